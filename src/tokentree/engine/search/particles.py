"""The two random beam searches. Their noise depends on the seed, the step and the beam alone."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ...options import Options
from ..decoding.hypothesis import Hypothesis
from .protocol import Fan, Search, largest, log_sum_exp
from .weights import are_roots, step_weights

Floats = NDArray[np.float64]


class _Population(Search):
    """Finished hypotheses keep their places, and compete with the others at each step."""

    def __init__(self, options: Options, seed: int) -> None:
        super().__init__(options)
        self._width = options.beams or 1
        self._seed = seed % (1 << 64)
        self._steps = 0

    def _noise(self, beam: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, self._steps, beam])


class Stochastic(_Population):
    """Samples without replacement, by the Gumbel top-k trick on a tree (Kool, van Hoof and Welling, 2019).

    A score is a log-probability plus Gumbel noise: the largest such key of any output below the hypothesis.
    """

    def step(self, fans: Sequence[Fan]) -> None:
        pool: list[tuple[float, Fan | Hypothesis, int, float]] = [(one.score, one, 0, 0) for one in self.finished]
        for beam, (fan, step) in enumerate(zip(fans, step_weights(fans, renormalize=True), strict=True)):
            weights = step.astype(np.float64) + fan.hypothesis.weight
            keys = weights - np.log(self._noise(beam).standard_exponential(len(weights)))
            top = largest(keys, self._width)
            best = keys[top] if are_roots(fans) or not top else _shifted(keys[top], fan.hypothesis.score)
            pool += [(key, fan, token, weights[token]) for key, token in zip(best.tolist(), top, strict=True)]
        members, places = [], self._width
        for key, owner, token, weight in sorted(pool, key=lambda entry: -entry[0]):
            if places:
                member = owner.take(token, float(weight)) if isinstance(owner, Fan) else owner
                member.score = key
                members.append(member)
                places -= not member.retract
        self._replace(members)
        self._steps += 1

    def restart(self, hypothesis: Hypothesis) -> None:
        super().restart(hypothesis)
        hypothesis.score = hypothesis.weight + float(self._noise(self._width).gumbel())


def _shifted(keys: Floats, peak: float) -> Floats:
    """Condition Gumbels, largest first, on their maximum being `peak`: -log(e^-peak - e^-max + e^-key)."""
    with np.errstate(divide="ignore"):
        gaps: Floats = np.log(-np.expm1(keys - keys[0])) - keys
    return -np.logaddexp(-peak, gaps)


class Resample(_Population):
    """Sequential Monte Carlo steering (Lew et al., 2023).

    A clone samples from the masked distribution, and its weight is multiplied by the share that the
    masks allowed. So an output's expected weight is the model's own probability of it.
    """

    def step(self, fans: Sequence[Fan]) -> None:
        pool: list[tuple[Fan | Hypothesis, int]] = [(one, 0) for one in self.finished]
        weights = [one.weight for one in self.finished]
        clones = self._width ** (2 if are_roots(fans) else 1)  # The first step stands for all the beams.
        steps = step_weights(fans, renormalize=self._options.renormalize)
        for beam, (fan, step) in enumerate(zip(fans, steps, strict=True)):
            if (allowed := log_sum_exp(step)) == -np.inf:
                continue
            drawn = _draw_many(np.exp(step - allowed), clones, self._noise(beam))
            for token, times in zip(*np.unique(drawn, return_counts=True), strict=True):  # Equal clones merge.
                pool.append((fan, int(token)))
                weights.append(fan.hypothesis.weight + allowed + math.log(times / clones))
        members = []
        for at, weight in down_sample(np.array(weights), self._width, self._noise(len(fans)).random()):
            owner, token = pool[at]
            members.append(owner.take(token, weight) if isinstance(owner, Fan) else owner)
            members[-1].weight = weight
        self._replace(members)
        self._steps += 1

    def results(self) -> list[Hypothesis]:
        by_text: dict[str, list[Hypothesis]] = {}
        for one in sorted(self.finished, key=lambda one: -one.logprob):
            by_text.setdefault(one.identity(), []).append(one)
        # Many weights are equal but for float error. Rounded, they stay in the order of their likelihood.
        for same in by_text.values():
            same[0].score = round(float(np.logaddexp.reduce([one.weight for one in same])), 4)
        return sorted((same[0] for same in by_text.values()), key=lambda one: -one.score)[: self._options.n]


def _draw_many(chances: NDArray[np.float32], count: int, noise: np.random.Generator) -> NDArray[np.intp]:
    """The Gumbel-max trick, which rounding rarely sways, first among blocks of tokens and then within one."""
    size = math.isqrt(len(chances)) + 1
    blocks = np.pad(chances, (0, size * size - len(chances))).reshape(size, size)
    chosen = (blocks.sum(axis=1) / noise.standard_exponential((count, size))).argmax(axis=1)
    within = (blocks[chosen] / noise.standard_exponential((count, size))).argmax(axis=1)
    tokens: NDArray[np.intp] = chosen * size + within
    return tokens


def down_sample(weights: Floats, count: int, uniform: float) -> list[tuple[int, float]]:
    """Fearnhead and Clifford (2003): keep `count` distinct items, with log-weights that stay unbiased.

    Items above a threshold are kept as they are. The others are drawn systematically, each with
    probability weight / threshold, and then weigh the threshold. Items stay in their order, since
    rounding would shuffle equal weights.
    """
    if len(weights) <= count:
        return list(enumerate(weights.tolist()))
    ranked = np.sort(weights)[::-1]
    thresholds = np.logaddexp.accumulate(ranked[::-1])[::-1][:count] - np.log(count - np.arange(count))
    threshold = float(thresholds[np.argmax(ranked[:count] <= thresholds)])
    marks = np.cumsum(np.exp(np.minimum(weights - threshold, 0)))  # A heavy item spans a whole step.
    drawn = np.unique(np.minimum(marks.searchsorted(uniform + np.arange(count), "right"), len(marks) - 1))
    return [(at, max(float(weights[at]), threshold)) for at in drawn.tolist()]
