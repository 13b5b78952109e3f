"""What the grammar of tool calls cannot say: keywords that need a check, and that a number must end."""

import re
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..backends.protocol import Logits
from ..chat.replies import symbols as sym
from ..chat.replies.parser import CallParser
from ..tokenizer.vocabulary import Vocabulary
from .protocol import Constraint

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


@dataclass(frozen=True)
class Checks:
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

    def __init__(self, grammar: Constraint, checks: Checks) -> None:
        self._checks = checks
        self._grammar = grammar
        self._text = ""
        self._passed = 0
        """How many calls are known to be right."""
        self._open: str | None = None
        """The tool whose arguments are being written."""
        self.complete, self.ended = grammar.complete, grammar.ended

    @property
    def forced(self) -> int | None:  # type: ignore[override]
        return None if self.retract else self._grammar.forced

    def allows(self, token: int, piece: bytes) -> bool:
        if self.retract or (piece[:1].isdigit() and self._number_must_end):
            return False
        return self._grammar.allows(token, piece)

    def mask(self, scores: Logits, vocabulary: Vocabulary, owed: bytes) -> None:
        if self.retract:
            scores.fill(-np.inf)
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
        symbols = sym.of_piece(token, piece)
        following = copy(self)
        vars(following).pop("_number_must_end", None)
        following._grammar = grammar = self._grammar.advance(token, piece)
        following.complete, following.ended = grammar.complete, grammar.ended
        if not self._checks.by_tool:
            following._text = (self._text + symbols)[-_TAIL:]
            return following
        following._text = text = self._text + symbols
        following.pending += len(piece) if self._open in self._checks.by_tool else 0
        between = any(one in text[-len(one) - len(symbols) :] for one in self._checks.betweens)
        if self._open is None or grammar.complete or between or "}" in symbols:
            following._check(len(piece))
        return following

    def _check(self, size: int) -> None:
        """Read the calls again, after a token of `size` bytes."""
        parser = self._checks.parser()
        parser.feed(self._text, final=self.complete)
        was_open, self._open = self._open, None
        for call in parser.calls[self._passed :]:
            check = self._checks.by_tool.get(call.name)
            if not call.complete:
                self._open = call.name
                self.pending = self.pending if was_open else size if check else 0
                return
            if check and (problem := check(call.arguments)):
                self.retract = self.pending = max(self.pending, size, 1)
                self.reason = f"the arguments of {call.name} are wrong: {problem}"
                self.complete = self.ended = False
                return
            self._passed += 1
            was_open, self.pending = None, 0
