"""Drafts as hypotheses made ahead of time, so that their logits are there when the search arrives."""

from collections.abc import Sequence
from copy import copy

from ..backends.protocol import Path
from ..drafting.alignment import Aligner, Cursor
from ..drafting.budget import Budget
from ..drafting.tree import Extension, grow
from ..results import Source, Stats
from .hypothesis import Hypothesis
from .rules import Rules


class Guesser:
    def __init__(self, rules: Rules, stats: Stats, budget: Budget, start: tuple[Aligner, Cursor] | None) -> None:
        self._rules = rules
        self._stats = stats
        self._budget = budget
        self._aligner = start[0] if start else None
        self._cursor = start[1] if start else None
        self._ahead: dict[tuple[Path, int], Hypothesis] = {}

    def paths(self, alive: Sequence[Hypothesis]) -> list[Path]:
        """Where the next pass should give logits: at the live hypotheses, and along their drafts."""
        drafts: list[Hypothesis] = []
        root = next((hypothesis for hypothesis in alive if not hypothesis.owed), None)
        if root and self._aligner and self._cursor:
            drafts = grow(root, self._cursor, self._aligner, self._budget.costs(), self._guess)
        self._stats.drafted_tokens += len(drafts)
        self._ahead = {(draft.path.parent, draft.path.token): draft for draft in drafts}
        return [hypothesis.path for hypothesis in (*alive, *drafts)]

    def extend(self, parent: Hypothesis, token: int) -> Hypothesis:
        """The search has chosen `token`. If it was drafted, the child's path is one that has logits."""
        if draft := self._ahead.get((parent.path, token)):
            self._stats.accepted_tokens += 1
            child = copy(draft)
            child.parent = parent
        else:
            child = self._rules.extend(parent, token)
        if self._aligner and self._cursor and child.count:
            if not parent.owed:
                self._aligner.learn(self._cursor, token)
            self._cursor = self._aligner.advance(self._cursor, token, child.piece)
        return child

    def _guess(self, parent: Hypothesis, token: int, source: Source) -> Extension[Hypothesis]:
        if not self._rules.permits(parent, token):
            return []
        child = self._rules.extend(parent, token, source)
        return [] if child.finish else [(child, token, child.piece)]
