"""Drafters that know the sections of a reply."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ...backends.protocol import Path
from ...chat.replies import symbols as sym
from ...chat.replies.reader import Reader
from ...drafting.copying.alignment import Aligner
from ...drafting.copying.cursor import Cursor
from ...drafting.protocol import Drafter, Guess
from .reply_spec import ReplySpec
from .sections import Phase, first_phase

_IN_ORDER = 0.85  # The chance that a model writes the next key where its schema has it.


class _State(NamedTuple):
    cursor: Cursor
    reader: Reader | None
    """`None` once the answer has begun."""
    begun: int
    """Bytes that start the answer and are not predicted, which are still to come."""


class AtAnswer(Drafter):
    """Copies as `aligner` does, and sets it to the start of the prediction until the answer begins."""

    def __init__(self, aligner: Aligner, reader: Reader, begun: str) -> None:
        self._aligner = aligner
        self._reader = reader
        self._begun = len(begun.lstrip().encode())

    def start(self, prompt: Path) -> _State:
        return self._waiting(self._aligner.start(prompt), self._reader, self._begun)

    def guesses(self, state: _State) -> Sequence[Guess]:
        return self._aligner.guesses(state.cursor)

    def learn(self, state: _State, token: int) -> None:
        self._aligner.learn(state.cursor, token)

    def advance(self, state: _State, token: int, piece: bytes) -> _State:
        cursor = self._aligner.advance(state.cursor, token, piece)
        if not state.reader:
            return _State(cursor, None, 0)
        reader, parts = state.reader.feed(sym.of_piece(token, piece))
        written = sum(len(part) for kind, part in parts if kind in ("text", "tool_call"))
        if reader.section == "answer":
            written += len(reader.held)
            reader = Reader(reader.exits, "answer")
        if written and not state.begun:
            return _State(cursor, None, 0)
        if written > state.begun:  # The token that ends the begun text has run on.
            return _State(self._at(cursor, written - state.begun), None, 0)
        if reader.thinking and state.reader.thinking:
            return _State(cursor, reader, state.begun)
        return self._waiting(cursor, reader, state.begun - written)

    def _waiting(self, cursor: Cursor, reader: Reader, begun: int) -> _State:
        return _State(self._at(cursor, None if reader.thinking else 0), reader, begun)

    def _at(self, cursor: Cursor, offset: int | None) -> Cursor:
        """The cursor with its anchor at this offset of the prediction, or nowhere."""
        first = self._aligner.start()
        anchor = (first.anchor[0], offset) if first.anchor and offset is not None else None
        return Cursor(cursor.tail, cursor.piece, {anchor: 0} if anchor else {}, anchor, 0, first.trust)


class KeysInOrder(Drafter):
    """Guesses what the grammar of calls would force if keys came in the schema's order, until one does not."""

    def __init__(self, reply: ReplySpec) -> None:
        self._start = first_phase(replace(reply, answer=(), constrained=False, calls=reply.ordered_calls))

    def start(self, prompt: Path) -> Phase:
        return self._start

    def advance(self, phase: Phase | None, token: int, piece: bytes) -> Phase | None:
        return phase.take(token, sym.of_piece(token, piece)) if phase and not phase.ended else None

    def guesses(self, phase: Phase | None) -> Sequence[Guess]:
        token = phase.forced if phase and phase.calling else None
        return () if token is None else [(_IN_ORDER, token, "lookup")]
