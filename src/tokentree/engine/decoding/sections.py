"""A reply with sections as one constraint, which passes from phase to phase as the model writes.

Each phase sorts the symbols of a token into parts, and applies the rules of its own section alone: the request's
bans and constraints in the answer, the tools' grammar in a call, and only the budget in the reasoning.
"""

from abc import abstractmethod
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np

from ...backends.protocol import Logits
from ...chat.replies import symbols as sym
from ...chat.replies.reader import Reader, Section, Segment, SegmentKind
from ...constraints.arguments import fed
from ...constraints.protocol import Constraint
from ...errors import ConstraintError
from ...tokenizer.vocabulary import Vocabulary
from .reply_spec import ReplySpec


class Phase(Constraint):
    parts: tuple[Segment, ...] = ()
    """What the last token made certain."""
    thinking = False
    calling = False

    @abstractmethod
    def take(self, token: int, symbols: str) -> "Phase | None":
        """The phase after `symbols`, which are all of `token` or its end, or `None` if they are forbidden."""

    def flush(self) -> tuple[Segment, ...]:
        """The parts that are held back, for when the output ends here."""
        return ()

    def allows(self, token: int, piece: bytes) -> bool:
        return self.take(token, sym.of_piece(token, piece)) is not None

    def advance(self, token: int, piece: bytes) -> "Phase":
        if not (following := self.take(token, sym.of_piece(token, piece))):
            raise ConstraintError(f"the {self.name} and the other rules leave no way to go on; ban fewer tokens")
        return following

    def after(self, parts: Sequence[Segment], token: int = 0, rest: str = "") -> "Phase | None":
        """This phase, entered by a token that made `parts` and may have a `rest` that belongs here."""
        entered = self.take(token, rest) if rest else copy(self)
        if entered:
            entered.parts = (*parts, *(entered.parts if rest else ()))
        return entered


class Free(Phase):
    """The model writes as it likes, and its markers say what. `left` is the tokens that it may still think for."""

    def __init__(self, reply: ReplySpec, reader: Reader, bans: Sequence[Constraint], left: float) -> None:
        self.name = reply.name
        self.thinking = reader.thinking
        self.complete = not (self.thinking and reply.must_go_on)
        self._reply = reply
        self._reader = reader
        self._bans = bans
        self._left = left

    def take(self, token: int, symbols: str) -> Phase | None:
        if self.thinking:
            return self._think(token, symbols)
        reply, before = self._reply, self._reader
        if token in reply.names and not before.held and not before.exits[before.section].begins(symbols):
            before = replace(before, section="answer")  # A special token that shows in the text begins the answer.
        reader, parts = before.feed(symbols)
        if reader.section == "call":
            calls = reply.calls and fed(reply.calls, parts[-1][1], reply.vocabulary)
            return Constrained("tool_call", [calls]).after(parts) if calls else None
        if reader.thinking and self._left < 0:  # It opened the block once before, and had it closed.
            return None
        if reader.thinking:
            return Free(reply, reader, reply.answer, self._left)._within_budget(parts, 1 if self._left < 1 else 0)
        bans, piece = self._bans, sym.to_bytes(symbols)
        if reader.held or any(kind == "text" for kind, _ in parts):
            if not all(ban.allows(token, piece) for ban in bans):
                return None
            bans = [ban.advance(token, piece) for ban in bans]
        return Free(reply, reader, bans, self._left).after(parts)

    def _think(self, token: int, symbols: str) -> Phase | None:
        reader, parts = self._reader.feed(symbols)
        if reader.thinking:
            return Free(self._reply, reader, self._bans, self._left)._within_budget(parts, 1)
        reader, parts, size = self._reader, [], 0
        while reader.thinking:  # Only the symbols up to the closing marker are this phase's.
            reader, more = reader.feed(symbols[size])
            parts += more
            size += 1
        return _after_reasoning(self._reply, self._left - 1).after(parts, token, symbols[size:])

    def _within_budget(self, parts: list[Segment], spent: int) -> Phase | None:
        """This phase, or the one that closes the block, finishing a marker that the model has begun."""
        self._left -= spent
        if self._left > 0:
            return self.after(parts)
        held, close = self._reader.held, self._reply.close
        begun = held.lstrip(sym.WHITESPACE)
        rest = close.lstrip(sym.WHITESPACE)[len(begun) :] if begun or held.endswith(close[0]) else close
        return _after_reasoning(self._reply, self._left, rest).after([*parts, ("marker", held)])

    def flush(self) -> tuple[Segment, ...]:
        return tuple(self._reader.feed("", final=True)[1])

    def allows_end(self, token: int) -> bool:
        return self.complete if self.thinking else all(ban.allows_end(token) for ban in self._bans)

    def mask(self, scores: Logits, vocabulary: Vocabulary, owed: bytes) -> None:
        """Apart from the bans, only a token that completes a marker can be forbidden."""
        suspects = self._reply.completing(self._reader, owed)
        kept = scores[suspects]
        for ban in () if self.thinking else self._bans:
            ban.mask(scores, vocabulary, owed)
        for token, score in zip(suspects, kept.tolist(), strict=True):
            allowed = score > -np.inf and self.allows(token, vocabulary.pieces[token][len(owed) :])
            scores[token] = score if allowed else -np.inf


class Forced(Phase):
    """Symbols that are written for the model. With `heals`, their last token may run on into the next phase."""

    name = "think"
    complete = False
    thinking = True

    def __init__(
        self, reply: ReplySpec, symbols: str, then: Phase, heals: bool, tokens: Sequence[int] = ()
    ) -> None:
        self._reply = reply
        self._symbols = symbols
        self._then = then
        self._heals = heals
        self._tokens = tokens or sym.to_tokens(reply.tokenizer, symbols)
        is_open = heals and len(self._tokens) == 1 and reply.vocabulary.pieces[self._tokens[0]]
        self.forced = None if is_open else self._tokens[0]

    def take(self, token: int, symbols: str) -> Phase | None:
        if symbols.startswith(self._symbols):
            return self._then.after([("marker", self._symbols)], token, symbols[len(self._symbols) :])
        if not self._symbols.startswith(symbols):
            return None
        tokens = self._tokens[1:] if symbols == sym.of_token(self._reply.vocabulary, self._tokens[0]) else ()
        following = Forced(self._reply, self._symbols[len(symbols) :], self._then, self._heals, tokens)
        return following.after([("marker", symbols)])

    def allows(self, token: int, piece: bytes) -> bool:
        if self.forced is not None:
            return token == self.forced
        return piece.startswith(sym.to_bytes(self._symbols)) and super().allows(token, piece)

    def mask(self, scores: Logits, vocabulary: Vocabulary, owed: bytes) -> None:
        """Where a bias or a processor forbids the usual token, the text may be spelled another way."""
        usual = vocabulary.pieces[self._tokens[0]]
        allowed = [self._tokens[0]]
        if self.forced is None:
            allowed = [
                one for one in vocabulary.starting_with(usual).tolist() if self.allows(one, vocabulary.pieces[one])
            ]
        if not allowed or scores[allowed].max() == -np.inf:
            allowed = vocabulary.prefixes_of(usual)
        kept = scores[allowed]
        scores.fill(-np.inf)
        scores[allowed] = kept


class Constrained(Phase):
    """The last section, in which no marker is looked for: a constrained answer, or the tool calls."""

    def __init__(self, kind: SegmentKind, constraints: Sequence[Constraint]) -> None:
        self.name = constraints[-1].name
        self.calling = kind == "tool_call"
        self.complete = all(one.complete for one in constraints)
        self.ended = has_ended(constraints)
        self.pending = max(one.pending for one in constraints)
        self.retract = max(one.retract for one in constraints)
        self.reason = next((one.reason for one in constraints if one.retract), "")
        self._kind: SegmentKind = kind
        self._constraints = constraints

    @cached_property
    def forced(self) -> int | None:  # type: ignore[override]
        return next((one.forced for one in self._constraints if one.forced is not None), None)

    def take(self, token: int, symbols: str) -> Phase | None:
        piece = sym.to_bytes(symbols)
        return self.advance(token, piece) if self.allows(token, piece) else None

    def allows(self, token: int, piece: bytes) -> bool:
        return all(one.allows(token, piece) for one in self._constraints)

    def advance(self, token: int, piece: bytes) -> Phase:
        following = Constrained(self._kind, [one.advance(token, piece) for one in self._constraints])
        following.parts = ((self._kind, sym.of_piece(token, piece)),)
        return following

    def mask(self, scores: Logits, vocabulary: Vocabulary, owed: bytes) -> None:
        for one in self._constraints:
            one.mask(scores, vocabulary, owed)

    def allows_end(self, token: int) -> bool:
        return all(one.allows_end(token) for one in self._constraints)

    def completed_by(self, data: bytes) -> bool:
        return all(one.completed_by(data) for one in self._constraints)


class AnswerOrCalls(Phase):
    """A constrained answer or tool calls. Both are followed, and their parts held back, until one is ruled out."""

    def __init__(self, branches: Sequence[Phase]) -> None:
        self.name = " or ".join(branch.name for branch in branches)
        self.complete = any(branch.complete for branch in branches)
        self._branches = branches
        """The `parts` of each are all that it has made."""

    def take(self, token: int, symbols: str) -> Phase | None:
        piece = sym.to_bytes(symbols)
        allowing = (branch for branch in self._branches if not branch.ended and branch.allows(token, piece))
        left = [one for branch in allowing if (one := branch.after(branch.parts, token, symbols))]
        return AnswerOrCalls(left) if len(left) > 1 else next(iter(left), None)

    def flush(self) -> tuple[Segment, ...]:
        return max(self._branches, key=lambda branch: branch.complete).parts

    def allows_end(self, token: int) -> bool:
        return any(branch.allows_end(token) for branch in self._branches)

    def mask(self, scores: Logits, vocabulary: Vocabulary, owed: bytes) -> None:
        masked = [scores.copy() for _ in self._branches]
        for branch, row in zip(self._branches, masked, strict=True):
            branch.mask(row, vocabulary, owed)
        np.max(masked, axis=0, out=scores)


def first_phase(reply: ReplySpec) -> Phase:
    reader = Reader(reply.exits, reply.section)
    if reader.thinking:
        return Free(reply, reader, reply.answer, reply.budget)
    return _after_markers(reply, reply.section, reply.budget, "", "")


def _after_reasoning(reply: ReplySpec, left: float, close: str = "") -> Phase:
    """What follows the closing marker, or `close`, the part of it that is still to be written."""
    gap = reply.encode(reply.format.gap) if close or reply.must_go_on else ""
    return _after_markers(reply, "between", left, close + gap, sym.of_text(reply.begun))


def _after_markers(reply: ReplySpec, section: Section, left: float, lead: str, begun: str) -> Phase:
    opener = reply.encode(reply.format.answer_open) if section == "between" else ""
    # A model whose reasoning was cut off tends to open the block again, unless the answer is opened for it.
    if begun or (not reply.calls and (reply.constrained or (lead and opener))):
        lead, opener, section = lead + opener + begun, "", "answer"
    phase: Phase
    if reply.calls and reply.required:
        phase = Constrained("tool_call", [reply.calls])
    elif reply.calls and reply.constrained:
        phase = AnswerOrCalls(
            [_forced(reply, opener, Constrained("text", reply.answer)), Constrained("tool_call", [reply.calls])]
        )
    elif reply.constrained:
        phase = Constrained("text", reply.answer)
    else:
        phase = Free(reply, Reader(reply.exits, section), reply.answer, left)
    return _forced(reply, lead, phase, heals=reply.heals and bool(begun))


def _forced(reply: ReplySpec, symbols: str, then: Phase, *, heals: bool = False) -> Phase:
    return Forced(reply, symbols, then, heals) if symbols else then


def has_ended(constraints: Sequence[Constraint]) -> bool:
    """Whether one constraint leaves nothing to follow, and the others accept an end here."""
    return any(one.ended for one in constraints) and all(one.ended or one.complete for one in constraints)
