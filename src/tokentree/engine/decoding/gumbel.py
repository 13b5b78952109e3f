"""Exact sampling that looks closely at only a few tokens.

Each token gets a random waiting time E, and the one with the largest score - log E wins: the Gumbel-max trick.
The times depend on a key alone, so rounding in the logits matters only if the best two nearly tie. Only the
shortest times are drawn outright. All other tokens wait longer than the last of those, so they can win only
with a score near the best (Mussmann, Levy and Ermon, 2017).
"""

import math
from collections.abc import Sequence
from functools import cached_property
from hashlib import shake_128
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...backends.protocol import Logits
from ...backends.rows import DeviceRow, Excerpt
from ...options import Options
from ...tokenizer.vocabulary import Ids

_ARRIVALS = 128
_GROUP = 16
_EXCERPT = 1024  # The best tokens that leave an accelerator.
_OFFSETS = np.arange(_GROUP)[:, None]
_LOWEST = float(np.finfo(np.float32).min)
_GOLDEN, _MIX_1, _MIX_2 = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
_WORD = (1 << 64) - 1


def sample(scores: Logits, best: int, options: Options, key: Sequence[int]) -> int:
    """A token by the options' temperature, top-k, top-p and min-p. `best` is the one with the highest score."""
    return _Row(scores, best, options).draw(_Noise(key, len(scores)))


def sample_on_device(row: DeviceRow, forbidden: Ids, options: Options, key: Sequence[int]) -> int | None:
    """The token that `sample` gives, from an excerpt of the row. `None` if that does not settle it."""
    count = min(_EXCERPT, len(row))
    if options.top_k >= count:
        return None
    noise = _Noise(key, len(row))
    excerpt = row.excerpt(count, noise.first_tokens, forbidden, options.effective_temperature)
    if not math.isfinite(excerpt.total):
        return None
    scores = np.full(len(row), -np.inf, np.float32)
    scores[noise.first_tokens] = excerpt.asked
    scores[excerpt.tokens] = excerpt.logits
    try:
        return _ExcerptRow(scores, excerpt, options).draw(noise)
    except _BeyondExcerptError:
        return None


class _Noise:
    """The waiting times: the first arrivals of a Poisson process over all tokens, and then each token's own."""

    def __init__(self, key: Sequence[int], width: int) -> None:
        # A hash gives so few numbers sooner than a seeded generator starts.
        bits = np.frombuffer(shake_128(str(tuple(map(int, key))).encode()).digest(16 * _ARRIVALS + 8), "<u8")
        uniform = _uniform(bits)
        self.first_tokens: Ids = (uniform[:_ARRIVALS] * width).astype(np.intp)
        self.first_times = np.log(uniform[_ARRIVALS:-1]).cumsum() * (-1 / width)
        self.last_arrival = float(self.first_times[-1])
        self._seed = int(bits[-1])

    def later_times(self, tokens: Ids) -> NDArray[np.float64]:
        """From SplitMix64, a generator that can jump straight to a token's place in its stream."""
        bits: NDArray[Any] = tokens.astype(np.uint64) * _GOLDEN + self._seed
        bits = (bits ^ (bits >> 30)) * _MIX_1
        bits = (bits ^ (bits >> 27)) * _MIX_2
        return self.last_arrival - np.log(_uniform(bits ^ (bits >> 31)))

    def later_time(self, token: int) -> float:
        """The same for one token, for which plain integers are ten times as quick."""
        bits = (token * _GOLDEN + self._seed) & _WORD
        bits = (bits ^ (bits >> 30)) * _MIX_1 & _WORD
        bits = (bits ^ (bits >> 27)) * _MIX_2 & _WORD
        return self.last_arrival - math.log((((bits ^ (bits >> 31)) >> 12) + 0.5) * 2.0**-52)


def _uniform(bits: NDArray[np.uint64]) -> NDArray[np.float64]:
    """Strictly between 0 and 1."""
    uniform: NDArray[np.float64] = ((bits >> 12) + 0.5) * 2.0**-52
    return uniform


class _Row:
    """A level is a score less the best one, divided by the temperature: the logarithm of a token's weight."""

    def __init__(self, scores: Logits, best: int, options: Options) -> None:
        self._scores = scores
        self._best = best
        self._peak = float(scores[best])
        self._options = options
        self._temperature = options.effective_temperature

    def draw(self, noise: _Noise) -> int:
        min_p = self._options.min_p
        floor = max(self.top_k_floor, self.score_at(math.log(min_p)) if min_p else -math.inf)
        while True:
            token = self.winner(noise, floor)
            if self.in_nucleus(token):
                return token
            # No token that scores as low is in the nucleus either, so the winner is among the higher ones.
            floor = float(np.nextafter(self._scores[token], np.float32(np.inf)))

    def score_at(self, level: float) -> float:
        return max(self._peak + level * self._temperature, _LOWEST)

    def winner(self, noise: _Noise, floor: float) -> int:
        """Among the tokens that score at least `floor`."""
        early = self._scores[noise.first_tokens]
        keys = np.where(early >= floor, self._levels(early) - np.log(noise.first_times), -np.inf)
        first = keys.argmax()
        key, token = max(
            (float(keys[first]), int(noise.first_tokens[first])),
            (-math.log(noise.later_time(self._best)), self._best),
        )
        late = self._at_least(max(floor, self.score_at(key + math.log(noise.last_arrival))))
        if len(late) > 1:  # The best token is always among them, if any is.
            keys = self._levels(self._scores[late]) - np.log(noise.later_times(late))
            if keys[first := keys.argmax()] > key:
                return int(late[first])
        return token

    def in_nucleus(self, token: int) -> bool:
        """Whether the tokens that score higher hold less than `top_p` of the weight."""
        top_p, score = self._options.top_p, self._scores[token]
        if top_p == 1 or score == self._peak:
            return True
        rivals = self._scores[self._at_least(float(score))]
        weights = self._weights(rivals)
        above = float(weights[rivals > score].sum())
        # The whole row's weight takes longest by far, so two parts of it are tried first.
        return above < top_p * weights.sum() or above < top_p * self._least_total or above < top_p * self._total

    def _at_least(self, floor: float) -> Ids:
        """The tokens that score at least `floor`. A filter needs the groups anyway, and they shorten the search."""
        if (self._options.top_p < 1 or self._options.top_k) and len(self._scores) % _GROUP == 0:
            groups = (self._maxima >= floor).nonzero()[0]
            if 2 * _GROUP * len(groups) < len(self._maxima):
                members: Ids = (groups + _OFFSETS * len(self._maxima)).ravel()
                return members[self._scores[members] >= floor]
        return (self._scores >= floor).nonzero()[0]

    @cached_property
    def top_k_floor(self) -> float:
        return float(self._leaders.min()) if 0 < self._options.top_k < len(self._scores) else -math.inf

    @cached_property
    def _leaders(self) -> Logits:
        """The `top_k` best scores, and any that tie with the last."""
        count, scores = self._options.top_k, self._scores
        if count <= len(self._maxima):  # That many groups each hold a score of at least this.
            scores = scores[self._at_least(np.partition(self._maxima, -count)[-count])]
        leaders: Logits = scores[scores >= np.partition(scores, -count)[-count]]
        return leaders

    @cached_property
    def _maxima(self) -> Logits:
        """The best score in each of many small groups. Most of the weight is in them."""
        whole = len(self._scores) // _GROUP * _GROUP
        maxima: Logits = self._scores[:whole].reshape(_GROUP, -1).max(axis=0)
        return maxima

    @cached_property
    def _least_total(self) -> float:
        return float(self._weights(self._maxima).sum()) if self.top_k_floor == -math.inf else 0.0

    @cached_property
    def _total(self) -> float:
        return float(self._weights(self._scores if self.top_k_floor == -math.inf else self._leaders).sum())

    def _levels(self, scores: Logits) -> NDArray[np.float64]:
        return (scores.astype(np.float64) - self._peak) / self._temperature

    def _weights(self, scores: Logits) -> Logits:
        with np.errstate(over="ignore"):
            levels = scores - np.float32(self._peak)
            levels *= np.float32(1 / self._temperature)
        np.exp(levels, out=levels)
        return levels


class _BeyondExcerptError(Exception):
    pass


class _ExcerptRow(_Row):
    """Only the best tokens and the first arrivals have their scores."""

    def __init__(self, scores: Logits, excerpt: Excerpt, options: Options) -> None:
        super().__init__(scores, int(excerpt.tokens[0]), options)
        self._excerpt = excerpt
        if options.top_k:
            self._leaders = scores[self._at_least(float(excerpt.logits[options.top_k - 1]))]
        else:
            self._least_total = self._total = excerpt.total

    def _at_least(self, floor: float) -> Ids:
        reached = self._excerpt.logits >= floor
        if reached[-1]:
            raise _BeyondExcerptError
        return self._excerpt.tokens[reached]
