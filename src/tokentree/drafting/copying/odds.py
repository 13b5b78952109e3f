"""How often each kind of guess is right: a softmax over the candidates and "none of them", learned online."""

import json
import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cache
from importlib import resources

Feature = tuple[Hashable, ...]
_RATE = 0.03


@cache
def _priors() -> dict[Feature, float]:
    """Starting weights, written by `python -m benchmarks.decoding.fit_priors`."""
    table = json.loads(resources.files(__package__).joinpath("priors.json").read_text())
    return {tuple(int(w) if w.isdigit() else w for w in name.split()): value for name, value in table.items()}


class Odds:
    def __init__(self) -> None:
        self.weights: dict[Feature, float] = defaultdict(float, _priors())

    def chances(self, candidates: Sequence[Sequence[Feature]], doubt: float = 0.0) -> list[float]:
        """`doubt` is taken off each candidate's log-odds."""
        weight = self.weights.__getitem__
        odds = [math.exp(min(sum(map(weight, features)) - doubt, 12.0)) for features in candidates]
        total = 1.0 + sum(odds)
        return [value / total for value in odds]

    def learn(
        self, candidates: Sequence[Sequence[Feature]], chances: Sequence[float], right: Sequence[bool]
    ) -> None:
        """One gradient step on the log-likelihood of the token that came."""
        hit = sum(chance for chance, correct in zip(chances, right, strict=True) if correct)
        for features, chance, correct in zip(candidates, chances, right, strict=True):
            step = _RATE * ((chance / hit if correct and hit else 0.0) - chance)
            if abs(step) > 3e-4:
                for feature in features:
                    self.weights[feature] += step
