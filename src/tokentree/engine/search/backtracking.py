"""Steps back when a constraint fails an output after the fact, and goes on another way."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np

from ...backends.protocol import Logits
from ...constraints.protocol import Constraint
from ...errors import ConstraintError
from ...tokenizer.vocabulary import Vocabulary
from ..decoding.hypothesis import Hypothesis
from ..decoding.rules import Rules
from .protocol import Search

MAX_TRIES = 64
"""For one value."""
_NARROW_TRIES = 16  # After these, any text that is still held may be taken back, not just the text at fault.
_REWRITES = 8  # All tries together may discard this many times `max_tokens`.
_LEAST_BUDGET = 4096
_DISCOUNT = 0.1  # Of the hope for a place, for each time that it has been tried.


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


class _Failure:
    """A hypothesis that a constraint failed, or after which every token is forbidden.

    Its offsets are in all that was written, with any reasoning and tool calls.
    """

    def __init__(self, last: Hypothesis) -> None:
        self.last = last
        steps = last.lineage()
        self.output = b"".join(step.written for step in steps)
        self.starts = dict(zip(steps, accumulate((len(step.written) for step in steps), initial=0), strict=False))
        self.blamed = max(len(self.output) - (last.retract or last.pending), 0)
        """Where the text at fault starts."""
        self.floor = self.blamed
        """How much has to stay, since a stream may have shown it."""
        if last.retract and last.parent:
            self.floor = max(min(self.blamed, self.starts[last] - last.parent.pending), 0)
        self.exhausted: set[Hypothesis] = set()
        """The steps that turned out to have no other way on."""

    def choices(self, start: int) -> list[Hypothesis]:
        """The steps past `start` at which another token could have come."""
        steps = (step for step, at in self.starts.items() if step.written and at + len(step.written) > start)
        return [step for step in steps if step.allowed_logprob < 0 and step not in self.exhausted]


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
        self._last: tuple[_Failure, Hypothesis] | None = None
        """The last failure, and the step of it that was taken back."""
        self._reason = ""

    def recover(self, search: Search, stuck: Hypothesis) -> None:
        """If the last step left `search` with nothing, restart it. `stuck` is the best that it had before."""
        if not search.alive and not search.finished:
            search.restart(self.step_back(search.failed or stuck))

    def step_back(self, last: Hypothesis) -> Hypothesis:
        """A live ancestor of `last` that cannot go the same way again. Raises `ConstraintError` if none is left."""
        failure = self._failure(last)
        step = self._step_to_redo(failure)
        if step is None or step.parent is None:
            if not self._reason or not (failure.last.retract or failure.last.pending):
                raise self._rules.dead_end(failure.last)
            raise ConstraintError(f"{self._reason}; stepping back found no way round it")
        at = failure.starts[step]
        before = failure.output[:at]
        self._last = failure, step
        self._budget -= failure.last.count - step.parent.count + 1
        self._visits[at] += 1
        self._banned.append(before + step.written)
        banned = [text[at:] for text in self._banned if text.startswith(before) and text != before]
        detour = _Detour(banned, failure.output[at : failure.floor], max(at - failure.floor, 0))
        start = self._revive(step.parent)
        start.constraints = (detour, *start.constraints)
        return start

    def _failure(self, last: Hypothesis) -> _Failure:
        """The failure to mend: this one, or the one before if this only shows that its detour led nowhere."""
        failure = _Failure(last)
        if self._last and not last.retract and self._banned[-1].startswith(failure.output):
            before, step = self._last
            if len(failure.output) > before.starts[step]:  # It began to spell the banned text with other tokens.
                self._banned.append(failure.output)
            else:
                before.exhausted.add(step)
            return before
        self._banned = [text for text in self._banned if text.startswith(failure.output[: failure.floor])]
        reasons = [f"the {one.name} was not met: {one.reason}" for one in last.constraints if one.retract]
        self._reason = reasons[0].removesuffix(": ") if reasons else self._reason
        return failure

    def _step_to_redo(self, failure: _Failure) -> Hypothesis | None:
        """In turn: where another token was likeliest, ever further from the end, and where the fault starts."""
        tries = self._tries[failure.blamed]
        self._tries[failure.blamed] += 1
        steps = (failure.choices(failure.blamed) if tries < _NARROW_TRIES else []) or failure.choices(failure.floor)
        if not steps or tries >= MAX_TRIES or self._budget <= 0:
            return None
        if tries % 2:
            return steps[-1 - (tries // 2) % len(steps)]
        if tries % 4:
            return steps[0]

        def promise(step: Hypothesis) -> float:
            return -math.expm1(step.allowed_logprob) * _DISCOUNT ** self._visits[failure.starts[step]]

        return max(reversed(steps), key=promise)
