"""Exact sampling that looks closely at only a few tokens.

Each token gets a random waiting time E, and the one with the largest score - log E wins: the Gumbel-max trick.
The times depend on a key alone, so rounding in the logits matters only if the best two nearly tie. Only the
shortest times are drawn outright. All other tokens wait longer than the last of those, so they can win only
with a score near the best (Mussmann, Levy and Ermon, 2017).
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..backends.protocol import Logits
from ..options import Options
from ..text.vocabulary import Ids

_ARRIVALS = 256
_GROUP = 16
_GOLDEN, _MIX_1, _MIX_2 = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)


def sample(scores: Logits, best: int, options: Options, key: Sequence[int]) -> int:
    """A token by the options' temperature, top-k, top-p and min-p. `best` is the one with the highest score."""
    row = _Row(scores, best, options)
    noise = _Noise(key, len(scores))
    floor = max(row.top_k_floor, row.score_at(math.log(options.min_p)) if options.min_p else -math.inf)
    while True:
        token = row.winner(noise, floor)
        if row.in_nucleus(token):
            return token
        # No token that scores as low is in the nucleus either, so the winner is among the higher ones.
        floor = float(np.nextafter(scores[token], np.float32(np.inf)))


class _Noise:
    """The waiting times: the first arrivals of a Poisson process over all tokens, and then each token's own."""

    def __init__(self, key: Sequence[int], width: int) -> None:
        random = np.random.default_rng(key)
        self.first_tokens: Ids = (random.random(_ARRIVALS) * width).astype(np.intp)
        self.first_times = np.cumsum(random.standard_exponential(_ARRIVALS)) / width
        self._seed = np.uint64(random.bit_generator.random_raw())

    def later_times(self, tokens: Ids) -> NDArray[np.float64]:
        """From SplitMix64, a generator that can jump straight to a token's place in its stream."""
        bits = self._seed + tokens.astype(np.uint64) * _GOLDEN
        bits = (bits ^ (bits >> 30)) * _MIX_1
        bits = (bits ^ (bits >> 27)) * _MIX_2
        uniform = (((bits ^ (bits >> 31)) >> 11) + 0.5) * 2.0**-53
        times: NDArray[np.float64] = self.first_times[-1] - np.log(uniform)
        return times


class _Row:
    """A level is a score less the best one, divided by the temperature: the logarithm of a token's weight."""

    def __init__(self, scores: Logits, best: int, options: Options) -> None:
        self._scores = scores
        self._best = best
        self._peak = float(scores[best])
        self._options = options
        self._temperature = options.effective_temperature

    def score_at(self, level: float) -> float:
        return max(self._peak + level * self._temperature, float(np.finfo(np.float32).min))

    def winner(self, noise: _Noise, floor: float) -> int:
        """Among the tokens that score at least `floor`."""
        eligible = self._scores[noise.first_tokens] >= floor
        early = noise.first_tokens[eligible]
        early_keys = self._levels(self._scores[early]) - np.log(noise.first_times[eligible])
        to_beat = max(early_keys.max(initial=-np.inf), -math.log(noise.later_times(np.array([self._best]))[0]))
        late = np.flatnonzero(self._scores >= max(floor, self.score_at(to_beat + math.log(noise.first_times[-1]))))
        late_keys = self._levels(self._scores[late]) - np.log(noise.later_times(late))
        return int(np.concatenate([early, late])[np.concatenate([early_keys, late_keys]).argmax()])

    def in_nucleus(self, token: int) -> bool:
        """Whether the tokens that score higher hold less than `top_p` of the weight."""
        top_p = self._options.top_p
        if top_p == 1 or self._scores[token] == self._peak:
            return True
        above = self._weight(self._scores[np.flatnonzero(self._scores > self._scores[token])])
        return above < top_p * self._least_total or above < top_p * self._total

    @cached_property
    def top_k_floor(self) -> float:
        count = self._options.top_k
        if not 0 < count < len(self._scores):
            return -math.inf
        scores = self._scores
        if count <= len(self._maxima):  # That many groups each hold a score of at least this.
            scores = scores[np.flatnonzero(scores >= np.partition(self._maxima, -count)[-count])]
        return float(np.partition(scores, -count)[-count])

    @cached_property
    def _maxima(self) -> Logits:
        """The best score in each of many small groups. Most of the weight is in them."""
        whole = len(self._scores) // _GROUP * _GROUP
        maxima: Logits = self._scores[:whole].reshape(_GROUP, -1).max(axis=0)
        return maxima

    @cached_property
    def _least_total(self) -> float:
        return self._weight(self._maxima) if self.top_k_floor == -math.inf else 0.0

    @cached_property
    def _total(self) -> float:
        if self.top_k_floor == -math.inf:
            return self._weight(self._scores)
        return self._weight(self._scores[np.flatnonzero(self._scores >= self.top_k_floor)])

    def _levels(self, scores: Logits) -> NDArray[np.float64]:
        return (scores.astype(np.float64) - self._peak) / self._temperature

    def _weight(self, scores: Logits) -> float:
        with np.errstate(over="ignore"):
            levels = scores - np.float32(self._peak)
            levels *= np.float32(1 / self._temperature)
        return float(np.exp(levels, out=levels).sum())
