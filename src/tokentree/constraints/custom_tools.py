"""Holds the input of a custom tool to its grammar, whichever way the model's format quotes and escapes it."""

import json
import re
from collections.abc import Callable, Mapping
from copy import copy
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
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
_ESCAPES = r"\n", r"\"", r"\\", r"\t", r"\r", r"\u00e9", r"\ud83d\ude00"
_NEGLIGIBLE = 16.0  # A token whose score is this far below that of an allowed one is masked without a look.
_delimiting: WeakKeyDictionary[Vocabulary, NDArray[np.bool_]] = WeakKeyDictionary()


class CustomInput(NamedTuple):
    text: str = ""
    has_begun: bool = False
    has_ended: bool = False


def custom_input(arguments: str) -> CustomInput:
    """Reads the start of a custom call's JSON."""
    found = _INPUT.match(arguments)
    return CustomInput(json.loads(f'"{found[1]}"', strict=False), True, bool(found[2])) if found else CustomInput()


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
        self._head = ""
        """The symbols so far, less the middle of any input that has passed."""
        self._held = ""
        """Inside an input, the symbols after `_head` that may be part of an escape or of the end."""
        self._inside: Constraint | None = None
        """The input's grammar, after all that came before `_held`."""
        self._known = self._done = 0
        """The characters of the input that `_head` has, and the calls that need no more watching."""
        self._is_clean = False
        """Whether `_head` ends inside an input, and not in the middle of an escape."""
        self._is_other = False
        """Whether a call of a tool without a grammar is open."""
        self._follow(calls)

    @property
    def forced(self) -> int | None:  # type: ignore[override]
        return None if self._inside else self._calls.forced

    def allows(self, token: int, piece: bytes) -> bool:
        return self._calls.allows(token, piece) and (
            self._is_other or self._after(sym.of_piece(token, piece)) is not None
        )

    def advance(self, token: int, piece: bytes) -> Constraint:
        symbols = sym.of_piece(token, piece)
        following = self._after(symbols) or copy(self)
        following._follow(self._calls.advance(token, piece))
        return following

    def mask(self, scores: Logits, vocabulary: Vocabulary, owed: bytes) -> None:
        self._calls.mask(scores, vocabulary, owed)
        if self._is_other:
            return
        inside = None if self._held else self._inside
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
            if self._after(sym.of_piece(token, vocabulary.pieces[token][len(owed) :])):
                scores[token], best = score, max(best, score)

    def _follow(self, calls: Constraint) -> None:
        self._calls, self.complete, self.ended = calls, calls.complete, calls.ended
        self.pending, self.retract, self.reason = calls.pending, calls.retract, calls.reason

    def _after(self, symbols: str) -> "CustomInputs | None":
        new, text = copy(self), self._head + self._held + symbols
        if self._is_other and not re.search(r"[^\w\s]", symbols):  # No call ends with these.
            new._head = text
            return new
        call = self._open_call(text)
        new._head, new._held, new._inside, new._known = text, "", None, 0
        new._is_clean = False
        new._is_other = bool(call and call.name not in self._grammars and not call.complete)
        if not call or call.name not in self._grammars:
            new._done += bool(call and call.complete)
            return new
        written, has_begun, has_ended = custom_input(call.arguments)
        if not has_begun:
            return new
        start = self._inside or self._grammars[call.name]
        if not (grammar := self._fed(start, written[self._known :])) or (has_ended and not grammar.complete):
            return None
        if has_ended:
            new._done += 1
        elif self._written(text + _PROBE) == written + _PROBE:
            new._inside = grammar
            new._head, new._known = (self._head, self._known) if self._is_clean else (text, len(written))
            new._is_clean = True
        elif self._can_go_on(start, text, grammar.complete):
            new._inside, new._head, new._held, new._known = start, self._head, self._held + symbols, self._known
            new._is_clean = self._is_clean
        else:
            return None
        return new

    def _can_go_on(self, start: Constraint, text: str, may_end: bool) -> bool:
        """Whether some end of the escape, or of the marker, that `text` stops in would be allowed."""
        begun = len(next(_OPEN_ESCAPE.finditer(text[-12:]))[0])
        ends = [escape[begun:] for escape in _ESCAPES if len(escape) > begun] if begun else [""]
        return any(
            flushed.endswith(_PROBE) and ((may_end and not begun) or self._fed(start, flushed[self._known : -1]))
            for flushed in (self._written(text + end + _PROBE) for end in ends)
        )

    def _fed(self, grammar: Constraint, text: str) -> Constraint | None:
        return fed(grammar, text.encode(errors="replace").decode("latin-1"), self._vocabulary)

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
        return next(iter(parser.calls[self._done :]), None)


def _may_delimit(vocabulary: Vocabulary) -> NDArray[np.bool_]:
    """For each token, whether it may be more than plain text inside a string."""
    if vocabulary not in _delimiting:
        pattern = re.compile(rb"""[\\"'<\n\[\]]|^$""")
        _delimiting[vocabulary] = np.array([bool(pattern.search(piece)) for piece in vocabulary.pieces])
    return _delimiting[vocabulary]
