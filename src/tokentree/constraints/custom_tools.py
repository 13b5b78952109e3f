"""Holds the input of a custom tool to its grammar, whichever way the model's format quotes and escapes it."""

import json
import re
from collections.abc import Callable, Mapping
from copy import copy
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import cached
from numpy.typing import NDArray

from ..backends.protocol import Logits
from ..chat.replies import symbols as sym
from ..chat.replies.parser import CallParser, MalformedCallError, ParsedCall
from ..tokenizer.vocabulary import Vocabulary
from .arguments import fed
from .protocol import Constraint

_INPUT = re.compile(
    r"""[^:]*:\s*"((?:[^"\\]|\\u[dD][89abAB]\w\w\\u\w{4}|\\u(?![dD][89abAB])\w{4}|\\[^u])*)("?)""", re.S
)
_PROBE = "\0"
_OPEN_ESCAPE = re.compile(r"(\\u[dD][89abAB]\w\w)?(\\(u\w{0,3})?)?\Z")
_OPEN_CHARACTER = re.compile(r"([\xc0-\xdf]|[\xe0-\xef][\x80-\xbf]?|[\xf0-\xf7][\x80-\xbf]{0,2})\Z")
_ESCAPES = r"\n", r"\"", r"\\", r"\t", r"\r", r"\u00e9", r"\ud83d\ude00"
_NEGLIGIBLE = 16.0  # A token whose score is this far below that of an allowed one is masked without a look.


class CustomInput(NamedTuple):
    text: str = ""
    has_begun: bool = False
    has_ended: bool = False


def custom_input(arguments: str) -> CustomInput:
    """Reads the start of a custom call's JSON."""
    found = _INPUT.match(arguments)
    return CustomInput(json.loads(f'"{found[1]}"', strict=False), True, bool(found[2])) if found else CustomInput()


class _Reading(NamedTuple):
    """How far the calls have been read."""

    head: str = ""
    """The symbols so far, less the middle of any input that has passed."""
    done: int = 0
    """The calls that need no more watching."""
    is_other: bool = False
    """Whether a call of a tool without a grammar is open."""
    held: str = ""
    """Inside an input, the symbols after `head` that may be part of an escape or of the end."""
    inside: Constraint | None = None
    """The input's grammar, after all that came before `held`."""
    known: int = 0
    """The characters of the input that `head` has."""


class CustomInputs(Constraint):
    """The parser of calls says what a token adds to the input. It is fed only the call's head and the token."""

    name = "tools"

    def __init__(
        self,
        calls: Constraint,
        grammars: Mapping[str, Constraint],
        parser: Callable[[], CallParser],
        vocabulary: Vocabulary,
    ) -> None:
        self._calls, self._grammars, self._parser, self._vocabulary = calls, grammars, parser, vocabulary
        self._reading = _Reading()
        self._follow(calls)

    @property
    def forced(self) -> int | None:  # type: ignore[override]
        return None if self._reading.inside or self._reading.held else self._calls.forced

    def allows(self, token: int, piece: bytes) -> bool:
        return self._calls.allows(token, piece) and (self._reading.is_other or bool(self._after(token, piece)))

    def advance(self, token: int, piece: bytes) -> Constraint:
        following = copy(self)
        following._reading = self._after(token, piece) or self._reading
        following._follow(self._calls.advance(token, piece))
        return following

    def mask(self, scores: Logits, vocabulary: Vocabulary, owed: bytes) -> None:
        self._calls.mask(scores, vocabulary, owed)
        if self._reading.is_other:
            return
        inside = None if self._reading.held else self._reading.inside
        doubtful = np.flatnonzero((scores > -np.inf) & (_may_delimit(vocabulary) if inside else True))
        kept = scores[doubtful]
        if inside:
            inside.mask(scores, vocabulary, owed)
        scores[doubtful] = -np.inf
        best = float(scores.max())
        for at in np.argsort(-kept).tolist():
            token, score = int(doubtful[at]), float(kept[at])
            if score < best - _NEGLIGIBLE:
                break
            if self._after(token, vocabulary.pieces[token][len(owed) :]):
                scores[token], best = score, max(best, score)

    def _follow(self, calls: Constraint) -> None:
        self._calls, self.complete, self.ended = calls, calls.complete, calls.ended
        self.pending, self.retract, self.reason = calls.pending, calls.retract, calls.reason

    def _after(self, token: int, piece: bytes) -> _Reading | None:
        """`None` if the token breaks an input's grammar."""
        now, symbols = self._reading, sym.of_piece(token, piece)
        text = now.head + now.held + symbols
        if now.is_other and not re.search(r"[^\w\s]", symbols):  # No call ends with these.
            return now._replace(head=text)
        call = self._open_call(text)
        if call and call.name not in self._grammars:
            return _Reading(text, now.done + call.complete, is_other=not call.complete)
        written, has_begun, has_ended = custom_input(call.arguments if call else "")
        if not call or not has_begun:
            return _Reading(text, now.done)
        start = now.inside or self._grammars[call.name]
        if not (grammar := self._fed(start, written[now.known :])):
            return None
        if has_ended:
            return _Reading(text, now.done + 1) if grammar.complete else None
        if self._written(text + _PROBE) != written + _PROBE:
            return now._replace(held=now.held + symbols) if self._can_go_on(start, text, grammar.complete) else None
        if now.inside:
            return now._replace(held="", inside=grammar)
        return _Reading(text, now.done, inside=grammar, known=len(written))

    def _can_go_on(self, start: Constraint, text: str, may_end: bool) -> bool:
        """Whether some end of the character, escape or marker that `text` stops in would be allowed."""
        if part := _OPEN_CHARACTER.search(text[-3:]):
            before = self._written(text.removesuffix(part[0]) + _PROBE)[self._reading.known : -1]
            return bool(self._fed(start, before, part[0]))
        begun = len(next(_OPEN_ESCAPE.finditer(text[-12:]))[0])
        ends = [escape[begun:] for escape in _ESCAPES if len(escape) > begun] if begun else [""]
        flushed = (self._written(text + end + _PROBE) for end in ends)
        added = (one[self._reading.known : -1] for one in flushed if one.endswith(_PROBE))
        return any((may_end and not begun) or self._fed(start, one) for one in added)

    def _fed(self, grammar: Constraint, text: str, symbols: str = "") -> Constraint | None:
        return fed(grammar, text.encode(errors="replace").decode("latin-1") + symbols, self._vocabulary)

    def _written(self, text: str) -> str:
        call = self._open_call(text)
        try:
            return custom_input(call.arguments).text if call else ""
        except ValueError:
            return ""

    def _open_call(self, text: str) -> ParsedCall | None:
        parser = self._parser()
        try:
            parser.feed(text)
        except MalformedCallError:
            return None
        return next(iter(parser.calls[self._reading.done :]), None)


@cached(WeakKeyDictionary(), key=lambda vocabulary: vocabulary)
def _may_delimit(vocabulary: Vocabulary) -> NDArray[np.bool_]:
    """For each token, whether it may be more than plain text inside a string."""
    pattern = re.compile(rb"""[\\"'<\n\[\]]|^$""")
    return np.array([bool(pattern.search(piece)) for piece in vocabulary.pieces])
