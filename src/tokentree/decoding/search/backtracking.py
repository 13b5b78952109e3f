"""Steps back when a constraint fails an output after the fact, and goes on another way."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from ...backends.protocol import Logits
from ...constraints.protocol import Constraint
from ...errors import ConstraintError
from ...text.vocabulary import Vocabulary
from ..hypothesis import Hypothesis
from ..rules import Rules
from .protocol import Search

MAX_TRIES = 64
"""For one value."""
_NARROW_TRIES = 16  # After these, any text that is still held may be taken back, not just the text at fault.
_REWRITES = 8  # All tries together may discard this many times `max_tokens`.
_LEAST_BUDGET = 4096


class _Detour(Constraint):
    """The output must go on with none of the `banned` texts, and with the bytes to `keep` if there are any."""

    def __init__(self, banned: Sequence[bytes], keep: bytes, pending: int) -> None:
        self._banned = banned
        self._keep = keep
        self.pending = pending if banned else 0

    def allows(self, token: int, piece: bytes) -> bool:
        return piece.startswith(self._keep) and not any(piece.startswith(text) for text in self._banned)

    def allows_end(self, token: int) -> bool:
        return not self._keep

    def advance(self, token: int, piece: bytes) -> Constraint:
        ahead = [text[len(piece) :] for text in self._banned if text.startswith(piece)]
        return _Detour(ahead, b"", self.pending + len(piece)) if self._banned else self

    def mask(self, scores: Logits, vocabulary: Vocabulary, owed: bytes) -> None:
        for text in self._banned:
            scores[vocabulary.starting_with(owed + text)] = -np.inf
        if self._keep:
            fitting = vocabulary.starting_with(owed + self._keep)
            kept = scores[fitting]
            scores.fill(-np.inf)
            scores[fitting] = kept


class Backtracker:
    """For one search. Only text that no stream has shown is taken back."""

    def __init__(self, rules: Rules, revive: Callable[[Hypothesis], Hypothesis]) -> None:
        self._rules = rules
        self._revive = revive
        self._budget = max(_REWRITES * rules.options.max_tokens, _LEAST_BUDGET)
        self._banned: list[bytes] = []
        """The starts of outputs that have failed, where a later step back could meet them again."""
        self._tries: Counter[int] = Counter()
        """By where the fault starts."""
        self._visits: Counter[int] = Counter()
        """By where the output went on from."""
        self._exhausted: set[Hypothesis] = set()
        self._last: tuple[Hypothesis, Hypothesis] | None = None
        """The last failure, and the step of it that was taken back."""
        self._reason = ""

    def recover(self, search: Search, stuck: Hypothesis) -> None:
        """If the last step left `search` with nothing, restart it. `stuck` is the best that it had before."""
        if search.alive or search.finished:
            return
        failure = search.failed or stuck
        if self._last and not failure.retract and self._banned[-1].startswith(_output(failure)):
            # There was no other way on from there, so try another place in the same failure.
            failure = self._last[0]
            self._exhausted.add(self._last[1])
        else:
            self._note(failure)
        step = self._step_to_redo(failure)
        if step is None or step.parent is None:
            raise self._give_up(failure)
        self._budget -= failure.count - step.parent.count + 1
        self._visits[step.parent.length] += 1
        before = _output(step.parent)
        floor = _floor(failure)
        self._banned.append(before + step.piece)
        banned = [text[len(before) :] for text in self._banned if text.startswith(before) and text != before]
        detour = _Detour(banned, step.piece[: max(floor - len(before), 0)], max(len(before) - floor, 0))
        start = self._revive(step.parent)
        start.constraints = (detour, *start.constraints)
        self._last = failure, step
        search.restart(start)

    def _note(self, failure: Hypothesis) -> None:
        settled = _output(failure)[: _floor(failure)]
        self._banned = [text for text in self._banned if text.startswith(settled)]
        self._exhausted.clear()
        reasons = [f"the {one.name} was not met: {one.reason}" for one in failure.constraints if one.retract]
        self._reason = reasons[0].removesuffix(": ") if reasons else self._reason

    def _step_to_redo(self, failure: Hypothesis) -> Hypothesis | None:
        """In turn: where another token was likeliest, ever further from the end, and where the fault starts."""
        blamed = failure.length - (failure.retract or failure.pending)
        tries = self._tries[blamed]
        self._tries[blamed] += 1
        if tries >= MAX_TRIES or self._budget <= 0:
            return None
        held = failure.lineage(_floor(failure))
        steps = [step for step in held if step.piece and step.allowed_logprob < 0 and step not in self._exhausted]
        if tries < _NARROW_TRIES:
            steps = [step for step in steps if step.length > blamed] or steps
        if not steps:
            return None
        if tries % 2:
            return steps[-1 - (tries // 2) % len(steps)]
        if tries % 4:
            return steps[0]
        return max(reversed(steps), key=self._promise)

    def _promise(self, step: Hypothesis) -> float:
        """The probability of the other tokens, discounted for each earlier visit."""
        return -math.expm1(step.allowed_logprob) * 0.1 ** self._visits[step.length - len(step.piece)]

    def _give_up(self, failure: Hypothesis) -> ConstraintError:
        if not self._reason or not (failure.retract or failure.pending):
            return self._rules.dead_end(failure)
        return ConstraintError(f"{self._reason}; stepping back found no way round it")


def _floor(failure: Hypothesis) -> int:
    """How much of the output has to stay."""
    parent = failure.parent
    if failure.retract and parent:
        return max(min(failure.length - failure.retract, parent.length - parent.pending), 0)
    return max(failure.length - failure.pending, 0)


def _output(hypothesis: Hypothesis) -> bytes:
    return b"".join(step.piece for step in hypothesis.lineage())
