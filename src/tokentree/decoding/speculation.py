"""Drafts as hypotheses made ahead of time, so that their logits are there when the search arrives."""

from collections.abc import Sequence
from copy import copy
from functools import partial

from ..backends.protocol import Path, Traits
from ..drafting.budget import Budget
from ..drafting.copying.alignment import Aligner
from ..drafting.copying.cursor import Cursor, Guess
from ..drafting.draft_model import Consultant
from ..drafting.tree import Extension, grow, worthwhile_depth
from ..errors import ConstraintError
from ..results import Source, Stats
from .hypothesis import Hypothesis
from .rules import Rules

_MAX_SCORED = 32  # Forced tokens in one pass, where each needs a row of logits.


class Speculation:
    def __init__(
        self,
        rules: Rules,
        stats: Stats,
        budget: Budget,
        start: tuple[Aligner, Cursor] | None,
        traits: Traits,
        consultant: Consultant | None = None,
    ) -> None:
        self._traits = traits
        self._consultant = consultant
        self._rules = rules
        self._stats = stats
        self._budget = budget
        self._aligner = start[0] if start else None
        self._start = start[1] if start else None
        self._single = not rules.options.beams or rules.options.beams == 1
        self._ahead: dict[tuple[Path, int], Hypothesis] = {}
        self._unison = 0.0
        """A running average of how often every beam took its likeliest guess."""

    def follow(self, root: Hypothesis) -> Hypothesis:
        root.cursor = self._start
        return root

    def paths(self, alive: Sequence[Hypothesis]) -> list[Path]:
        """Where the next pass should give logits: at the live hypotheses, and along forced text and drafts."""
        chains = [self._with_forced(one) for one in alive]
        tips = [chain[-1] for chain in chains if not chain[-1].owed and not chain[-1].finish]
        drafts: list[Hypothesis] = []
        self._start = None  # It remembers every cursor after it.
        if self._aligner and tips and tips[0].cursor:
            costs = self._budget.costs()
            if self._single:
                consult = self._consult if self._consultant else None
                drafts = grow(
                    tips[0],
                    tips[0].cursor,
                    self._aligner,
                    costs,
                    self._guess,
                    consult,
                    chain=not self._traits.trees,
                )
            else:
                drafts = self._abreast(self._aligner, tips, worthwhile_depth(self._unison, costs))
        self._stats.drafted_tokens += sum(draft.source != "forced" for draft in drafts)
        self._stats.rejected_prediction_tokens += sum(draft.source == "prediction" for draft in drafts)
        ahead = [*(one for chain in chains for one in chain[1:]), *drafts]
        self._ahead = {(one.path.parent, one.path.token): one for one in ahead}
        wanted = [one for one in (*alive, *ahead) if not one.finish and not self._rules.skips(one)]
        for one in wanted if self._traits.partial else ():
            one.path.focus = partial(self._rules.focus, one)
        return [one.path for one in wanted]

    def extend(self, parent: Hypothesis, token: int) -> Hypothesis:
        """The search has chosen `token`. If it was drafted, the child's path is one that has logits."""
        if draft := self._ahead.get((parent.path, token)):
            child = copy(draft)
            child.parent = parent
        else:
            child = self._rules.extend(parent, token)
        child.cursor = parent.cursor
        if self._consultant:
            self._consultant.learn(parent.path, token)
        if self._aligner and parent.cursor and child.count:
            if self._single and not parent.owed:
                self._aligner.learn(parent.cursor, token)
            child.cursor = self._aligner.advance(parent.cursor, token, child.piece)
        return child

    def passed(self, parents: Sequence[Hypothesis], alive: Sequence[Hypothesis]) -> None:
        """The search has stepped from `parents` to `alive`."""
        for path in {one.path for one in alive if one.source in ("prediction", "lookup", "draft")}:
            if draft := self._ahead.get((path.parent, path.token)):
                self._stats.accepted_tokens += 1
                self._stats.accepted_prediction_tokens += draft.source == "prediction"
                self._stats.rejected_prediction_tokens -= draft.source == "prediction"
        if self._aligner and not self._single:
            aligner = self._aligner
            guessed = {(one.path, aligner.likeliest(one.cursor)[1]) for one in parents if one.cursor}
            agreed = all((one.path.parent, one.path.token) in guessed or one.source == "forced" for one in alive)
            self._unison += 0.2 * (agreed - self._unison)
        for parent in parents:
            parent.retire()

    def _consult(
        self, node: Hypothesis, known: list[Guess], reach: float, price: float, rate: float
    ) -> list[Guess]:
        seconds = self._budget.seconds()
        if not self._consultant or not seconds:
            return known
        return self._consultant.guesses(node, known, reach, price, rate / seconds)

    def _abreast(self, aligner: Aligner, tips: list[Hypothesis], depth: int) -> list[Hypothesis]:
        """Beams step together, so a draft helps only if every beam has one and takes it."""
        drafts: list[Hypothesis] = []
        for _ in range(depth):
            row = []
            for tip in tips:
                assert tip.cursor
                chance, token, source = aligner.likeliest(tip.cursor)
                if not chance or not (added := self._guess(tip, token, source)):
                    return drafts
                child = added[0][0]
                child.cursor = aligner.advance(tip.cursor, token, child.piece)
                row.append(child)
            drafts += (tips := row)
        return drafts

    def _with_forced(self, first: Hypothesis) -> list[Hypothesis]:
        chain = [first]
        while not (last := chain[-1]).finish and (token := self._rules.forced(last)) is not None:
            if len(chain) > _MAX_SCORED and not self._rules.skips(last):
                break
            child = self._rules.extend(last, token)
            if self._aligner and last.cursor:
                child.cursor = self._aligner.advance(last.cursor, token, child.piece)
            chain.append(child)
        return chain

    def _guess(self, parent: Hypothesis, token: int, source: Source) -> Extension[Hypothesis]:
        try:
            if not self._rules.permits(parent, token):
                return []
            chain = self._with_forced(self._rules.extend(parent, token, source))
        except ConstraintError:  # The output may never get here. If it does, the error is raised then.
            return []
        if chain[-1].finish:  # Nothing needs logits after the end.
            chain = [] if self._rules.skips(chain[0]) else chain[:-1]
        return [(one, one.path.token, one.piece) for one in chain]
