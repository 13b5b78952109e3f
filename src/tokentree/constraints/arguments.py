"""What the grammar of tool calls cannot say: keywords that need a check, and that a number must end."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..backends.protocol import Logits
from ..chat.replies import symbols as sym
from ..chat.replies.parser import CallParser
from ..tokenizer.vocabulary import Vocabulary
from .protocol import Constraint, Failed

Check = Callable[[str], str]
"""Says what is wrong with the JSON of a call's arguments, if anything."""

_LONG_NUMBER = re.compile(r"(\.[0-9]{17}|[0-9]{64})[0-9]*\Z")
_TAIL = 128


def fed(grammar: Constraint, symbols: str, vocabulary: Vocabulary) -> Constraint | None:
    """The grammar after symbols that are already written, in whatever tokens, or `None` if they break it."""
    for at, part in enumerate(sym.SPECIAL.split(symbols)):
        piece = sym.to_bytes(part)
        # A grammar takes bytes one by one when they are not the token's own.
        token = ord(part) - 256 if at % 2 else int(vocabulary.pieces[0] == piece)
        if part and not grammar.allows(token, piece):
            return None
        grammar = grammar.advance(token, piece) if part else grammar
    return grammar


class Checks(NamedTuple):
    vocabulary: Vocabulary
    by_tool: Mapping[str, Check]
    """For the tools whose grammar lets wrong arguments through."""
    parser: Callable[[], CallParser]
    betweens: Sequence[str]
    value_ends: Sequence[str]
    """The symbols that come between two calls, and the first of any that can follow a number."""


class CheckedCalls(Constraint):
    """Holds back arguments that need a check, and fails if they are wrong once they close."""

    name = "tools"

    def __init__(
        self, grammar: Constraint, checks: Checks, text: str = "", passed: int = 0, tool: str = "", pending: int = 0
    ) -> None:
        self._grammar = grammar
        self._checks = checks
        self._text = text
        self._passed = passed
        """How many calls are known to be right."""
        self._tool = tool
        """The one whose arguments are being written, if any."""
        self.complete, self.ended, self.pending = grammar.complete, grammar.ended, pending

    @property
    def forced(self) -> int | None:  # type: ignore[override]
        return self._grammar.forced

    def allows(self, token: int, piece: bytes) -> bool:
        return not (piece[:1].isdigit() and self._number_must_end) and self._grammar.allows(token, piece)

    def mask(self, scores: Logits, vocabulary: Vocabulary, owed: bytes) -> None:
        for digit in b"0123456789" if self._number_must_end else ():
            scores[vocabulary.starting_with(bytes([digit]))] = -np.inf
        self._grammar.mask(scores, vocabulary, owed)

    @cached_property
    def _number_must_end(self) -> bool:
        """Whether the text ends in many digits, where the grammar would take the end of a number but no letter."""
        if not self._text[-17:].isdigit() or not _LONG_NUMBER.search(self._text[-_TAIL:]):
            return False
        grammar, vocabulary = self._grammar, self._checks.vocabulary
        return not fed(grammar, "x", vocabulary) and any(
            fed(grammar, end, vocabulary) for end in self._checks.value_ends
        )

    def advance(self, token: int, piece: bytes) -> Constraint:
        checks, grammar, symbols = self._checks, self._grammar.advance(token, piece), sym.of_piece(token, piece)
        text = self._text + symbols
        if not checks.by_tool:
            return CheckedCalls(grammar, checks, text[-_TAIL:])
        pending = self.pending + len(piece) if self._tool in checks.by_tool else 0
        between = any(one in text[-len(one) - len(symbols) :] for one in checks.betweens)
        if self._tool and not (grammar.complete or between or "}" in symbols):  # The arguments cannot have closed.
            return CheckedCalls(grammar, checks, text, self._passed, self._tool, pending)
        parser = checks.parser()
        parser.feed(text, final=grammar.complete)
        for passed, call in enumerate(parser.calls[self._passed :], self._passed):
            check = checks.by_tool.get(call.name)
            if passed > self._passed or not self._tool:  # This token began the call.
                pending = len(piece) if check else 0
            if not call.complete:
                return CheckedCalls(grammar, checks, text, passed, call.name, pending)
            if check and (problem := check(call.arguments)):
                return Failed(self.name, max(pending, 1), f"the arguments of {call.name} are wrong: {problem}")
        return CheckedCalls(grammar, checks, text, len(parser.calls))
