"""Speculative decoding: drafts are hypotheses made early, whose logits are there when the search arrives."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial

from ...backends.protocol import Logits, Path, Traits
from ...drafting.budget import Budget
from ...drafting.ensemble import merged
from ...drafting.protocol import Asking, Drafter, Stakes, likeliest
from ...drafting.tree import Extension, grow, worthwhile_depth
from ...errors import ConstraintError
from ...results import Source, Stats
from ..scheduling.steps import Steps
from ..search.protocol import Fan
from .hypothesis import Hypothesis
from .rules import Rules

_MAX_SCORED = 32  # Forced tokens in one pass, where each needs a row of logits.
_GUESSED = "prediction", "lookup", "draft"


class Speculation:
    """Drafts for one search. `pick`, if given, lets drafters make slow guesses with the search's own noise."""

    def __init__(
        self,
        rules: Rules,
        stats: Stats,
        budget: Budget,
        drafter: Drafter | None,
        traits: Traits,
        pick: Callable[[Fan], int] | None = None,
    ) -> None:
        self._rules = rules
        self._stats = stats
        self._budget = budget
        self._drafter = drafter
        self._traits = traits
        self._pick = pick
        self._single = (rules.options.beams or 1) == 1
        self._ahead: dict[tuple[Path, int], Hypothesis] = {}
        """The drafts of the last pass, by their parent's path and their token."""
        self._unison = 0.0
        """A running average of how often every beam took its likeliest guess."""

    def root(self, path: Path, owed: bytes) -> Hypothesis:
        root = self._rules.root(path, owed)
        if self._drafter:
            root.draft_state = self._drafter.start(path)
        return root

    def paths(self, alive: Sequence[Hypothesis]) -> Steps[list[Path]]:
        """Where the next pass should give logits: at the live hypotheses, and along forced text and drafts."""
        chains = [self._with_forced(one) for one in alive]
        tips = [chain[-1] for chain in chains if not chain[-1].owed and not chain[-1].finish]
        drafts = yield from self._draft(tips)
        self._stats.drafted_tokens += sum(draft.source != "forced" for draft in drafts)
        self._stats.rejected_prediction_tokens += sum(draft.source == "prediction" for draft in drafts)
        ahead = [*(one for chain in chains for one in chain[1:]), *drafts]
        self._ahead = {(one.path.parent, one.path.token): one for one in ahead}
        wanted = [one for one in (*alive, *ahead) if not one.finish and not self._rules.skips(one)]
        if self._traits.partial:
            for one in wanted:
                one.path.focus = partial(self._rules.focus, one)
        return [one.path for one in wanted]

    def extend(self, parent: Hypothesis, token: int) -> Hypothesis:
        """The search has chosen `token`. If it was drafted, the child's path is one that has logits."""
        if draft := self._ahead.get((parent.path, token)):
            child = copy(draft)
            child.parent = parent
        else:
            child = self._rules.extend(parent, token)
        if self._drafter and parent.draft_state is not None and self._single and not parent.owed:
            self._drafter.learn(parent.draft_state, token)
        return self._followed(parent, child)

    def passed(self, parents: Sequence[Hypothesis], alive: Sequence[Hypothesis]) -> None:
        """The search has stepped from `parents` to `alive`."""
        for path in {one.path for one in alive if one.source in _GUESSED}:
            if draft := self._ahead.get((path.parent, path.token)):
                self._stats.accepted_tokens += 1
                if draft.source == "prediction":
                    self._stats.accepted_prediction_tokens += 1
                    self._stats.rejected_prediction_tokens -= 1
        if (drafter := self._drafter) and not self._single:
            followed = (one for one in parents if one.draft_state is not None)
            guessed = {(one.path, likeliest(drafter, one.draft_state)[1]) for one in followed}
            agreed = all((one.path.parent, one.path.token) in guessed or one.source == "forced" for one in alive)
            self._unison += 0.2 * (agreed - self._unison)
        for parent in parents:
            parent.retire()

    def revive(self, retired: Hypothesis) -> Hypothesis:
        """A live copy of an earlier hypothesis, for a search that steps back. Its states are computed again."""
        steps = [retired]
        while steps[-1].parent:
            steps.append(steps[-1].parent)
        first = steps.pop()
        again = self.root(first.path, first.owed)
        for step in reversed(steps):
            parent, again = again, self._followed(again, self._rules.extend(again, step.path.token))
            parent.retire()
        revived = copy(retired)
        revived.constraints = again.constraints
        revived.draft_state = again.draft_state
        return revived

    def _draft(self, tips: list[Hypothesis]) -> Steps[list[Hypothesis]]:
        if not self._drafter or not tips or tips[0].draft_state is None:
            return []
        costs = self._budget.costs()
        if not self._single:
            return self._abreast(self._drafter, tips, worthwhile_depth(self._unison, costs))
        tip, pieces, chain = tips[0], self._rules.vocabulary.pieces, not self._traits.trees
        slow = self._with_slow_guesses if self._pick else None
        return (yield from grow(tip, tip.draft_state, self._drafter, costs, self._guess, pieces, slow, chain=chain))

    def _with_slow_guesses(
        self, node: Hypothesis, state: object, reach: float, price: float, tokens_per_pass: float
    ) -> Asking:
        assert self._drafter
        known = self._drafter.guesses(state)
        if not (seconds := self._budget.seconds()):
            return known
        best = likeliest(self._drafter, state)[0]
        stakes = Stakes(reach, best, price, tokens_per_pass / seconds, partial(self._foresee, node))
        return merged(known, (yield from self._drafter.ask(state, stakes)))

    def _foresee(self, node: Hypothesis, logits: Logits) -> int:
        assert self._pick
        return self._pick(Fan(node, logits, self._rules, self._rules.extend))

    def _abreast(self, drafter: Drafter, tips: list[Hypothesis], depth: int) -> list[Hypothesis]:
        """Beams step together, so a draft helps only if every beam has one and takes it."""
        drafts: list[Hypothesis] = []
        for _ in range(depth):
            row = []
            for tip in tips:
                chance, token, source = likeliest(drafter, tip.draft_state)
                if not chance or not (added := self._guess(tip, token, source)):
                    return drafts
                row.append(self._followed(tip, added[0][0]))
            drafts += row
            tips = row
        return drafts

    def _followed(self, parent: Hypothesis, child: Hypothesis) -> Hypothesis:
        """`child`, with the drafter's state moved on from its parent's."""
        if self._drafter and parent.draft_state is not None:
            if child.count:
                child.draft_state = self._drafter.advance(parent.draft_state, child.path.token, child.written)
            else:  # The token only spells more of the prompt again.
                child.draft_state = self._drafter.start(child.path)
        return child

    def _with_forced(self, first: Hypothesis) -> list[Hypothesis]:
        """A hypothesis, and those that its forced text leads to."""
        chain = [first]
        while not (last := chain[-1]).finish and (token := self._rules.forced(last)) is not None:
            if len(chain) > _MAX_SCORED and not self._rules.skips(last):
                break
            chain.append(self._followed(last, self._rules.extend(last, token)))
        return chain

    def _guess(self, parent: Hypothesis, token: int, source: Source) -> Extension[Hypothesis]:
        """What a guess adds to the draft: itself and any forced text after it, or nothing if it is forbidden."""
        try:
            if parent.retract or not self._rules.permits(parent, token):
                return []
            chain = self._with_forced(self._rules.extend(parent, token, source))
        except ConstraintError:  # The output may never get here. If it does, the error is raised then.
            return []
        if chain[-1].finish:  # Nothing needs logits after the end.
            chain = [] if self._rules.skips(chain[0]) else chain[:-1]
        return [(one, one.path.token, one.written) for one in chain]
