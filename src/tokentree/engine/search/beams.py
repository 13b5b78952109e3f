"""Beam search for the best outputs, in one group or in several that avoid each other."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ...options import Options
from ..decoding.hypothesis import Hypothesis
from .protocol import Fan, Search, distinct, largest
from .weights import step_weights


class _Group:
    """transformers' algorithm, so that `length_penalty` and `early_stopping` mean the same."""

    def __init__(self, options: Options, width: int, needed: int) -> None:
        self.alive: list[Hypothesis] = []
        self.finished: list[Hypothesis] = []
        self.failed: Hypothesis | None = None
        self._options = options
        self._width = width
        self._needed = needed

    def step(self, fans: Sequence[Fan], weights: Sequence[np.ndarray], taken: Counter[int]) -> None:
        """Continue with the best tokens. Those in `taken` rank lower, though their weights stay true."""
        ranks = np.concatenate(weights)
        size = len(weights[0])
        for token, times in taken.items():
            ranks[token::size] -= self._options.diversity_penalty * times
        alive: list[Hypothesis] = []
        reach = self._width * max(2, 1 + len(fans[0].rules.ends))
        rank = -1
        for at in largest(ranks, reach * (4 if self._options.stop else 1)):
            if len(alive) == self._width:
                break
            owner, token = divmod(at, size)
            child = fans[owner].take(token, float(weights[owner][token]))
            if child.retract:
                self.failed = self.failed or child
                continue
            rank += 1
            if rank < self._width:
                taken[token] += 1
            if not child.finish:
                alive.append(child)
            elif rank < self._width or (not alive and child.finish == "length" and self._lacks_results()):
                child.score = self._score(child.weight, child.count)
                self.finished.append(child)
        self.finished.sort(key=lambda one: -one.score)
        self.alive = alive if alive and self._can_improve(alive) else []

    def _score(self, weight: float, count: int) -> float:
        return float(weight / max(count, 1) ** self._options.length_penalty)

    def _lacks_results(self) -> bool:
        return len(distinct(self.finished)) < self._needed

    def _can_improve(self, alive: list[Hypothesis]) -> bool:
        options = self._options
        if len(self.finished) < self._width or self._lacks_results():
            return True
        if options.early_stopping is True or options.beams == 1:
            return False
        best = max(alive, key=lambda one: one.weight)
        longest = options.early_stopping == "never" and options.length_penalty > 0
        hope = self._score(best.weight, options.max_tokens if longest else best.count)
        return hope > self.finished[self._width - 1].score


class Beams(Search):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        beams = options.beams or 1
        count = (options.beam_groups or beams) if options.beam_mode == "diverse" else 1
        widths = [(beams + at) // count for at in reversed(range(count))]
        self._groups = [_Group(options, width, min(width, options.n)) for width in widths]

    def step(self, fans: Sequence[Fan]) -> None:
        steps = step_weights(fans, renormalize=self._options.renormalize)
        known = {fan.hypothesis: (fan, step + fan.hypothesis.weight) for fan, step in zip(fans, steps, strict=True)}
        taken: Counter[int] = Counter()
        started = any(group.alive for group in self._groups)  # If not, every group starts from all the fans.
        for group in self._groups:
            group.failed = None
            if members := [known[one] for one in (group.alive if started else self.alive)]:
                group.step([fan for fan, _ in members], [weights for _, weights in members], taken)
        self.alive = [one for group in self._groups for one in group.alive]
        self.finished = sorted(
            (one for group in self._groups for one in group.finished), key=lambda one: -one.score
        )
        self.failed = next((group.failed for group in self._groups if group.failed), None)

    def contenders(self) -> list[Hypothesis]:
        return self.alive + self.finished[:1]
