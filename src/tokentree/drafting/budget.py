"""What a pass of k tokens costs on this machine, learned from the passes that are made anyway."""

import math

import numpy as np

MAX_PASS = 256
_KNOTS = np.log([1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 32, 48, 64, 128, MAX_PASS])
# Row k - 1 interpolates the log-cost of k tokens from the knots.
_BLEND = np.stack([np.interp(np.log(np.arange(1, MAX_PASS + 1)), _KNOTS, row) for row in np.eye(len(_KNOTS))], 1)
_RELATIVE = _BLEND - _BLEND[0]
_NOISE = 0.1**2
_DRIFT = 0.03**2 + np.eye(len(_KNOTS)) * 0.003**2  # The machine's speed wanders; the curve's shape hardly.
_OPTIMISM = 0.5
_OWN_SECONDS = 1.5e-4  # About what it takes to guess and follow a token. It matters beside a fast GPU.


class Budget:
    """A Kalman filter on the logarithm of the cost curve.

    Neighbouring sizes are correlated, so one pass says something about all of them, while each keeps
    room for a kernel's tile sizes. Sizes not yet tried look a little cheap, so that they get tried.
    """

    def __init__(self) -> None:
        self.batch_size = 1
        """How many hypotheses share the next pass."""
        self._mean = np.log1p(0.2 * (np.exp(_KNOTS) - 1))
        slope = 0.1 * np.minimum.outer(_KNOTS, _KNOTS)
        self._covariance = 25.0 + slope + np.eye(len(_KNOTS)) * 0.06**2
        self._passes = self._size = self._repeats = 0
        self._costs: list[float] | None = None

    def observe(self, tokens: int, seconds: float) -> None:
        if not 0 < tokens <= MAX_PASS or seconds <= 0:
            return
        self._repeats = self._repeats + 1 if tokens == self._size else 0
        self._size = tokens
        if self._passes > 32 and self._repeats % 4:  # The same size again says little.
            return
        row = _BLEND[tokens - 1]
        self._covariance += _DRIFT
        gain = self._covariance @ row
        variance = float(row @ gain) + _NOISE
        limit = 2 * math.sqrt(variance)  # One stalled pass must not bend the curve.
        surprise = max(-limit, min(math.log(seconds) - float(row @ self._mean), limit))
        self._mean += gain * (surprise / variance)
        self._covariance -= gain[:, None] * (gain / variance)
        self._passes += 1
        if self._passes < 32 or self._passes % 8 == 0 or variance > 1.5 * _NOISE:  # Was there news?
            self._costs = None

    def seconds(self) -> float:
        """Each hypothesis's share of a pass without drafts, or 0 before any was timed."""
        if not self._passes:
            return 0.0
        return math.exp(_BLEND[min(self.batch_size, MAX_PASS) - 1] @ self._mean) / self.batch_size

    def lone_costs(self) -> list[float]:
        """The cost of a pass of 1, 2, 3... tokens, where a single step costs 1."""
        if self._costs is None:
            doubt = np.sqrt(np.abs(((_RELATIVE @ self._covariance) * _RELATIVE).sum(axis=1)))
            # A pass is never cheaper than a single step.
            passes = np.exp(np.maximum(_RELATIVE @ self._mean - _OPTIMISM * doubt, 0.0))
            own = _OWN_SECONDS / math.exp(self._mean[0])
            self._costs = ((passes + own * np.arange(1, MAX_PASS + 1)) / (1 + own)).tolist()
        return self._costs

    def costs(self) -> list[float]:
        """The cost of a pass in which every hypothesis drafts 0, 1, 2... tokens, where no draft costs 1."""
        if self.batch_size == 1:
            return self.lone_costs()
        shared = self.lone_costs()[self.batch_size - 1 :: self.batch_size] or [1.0]
        return [max(cost / shared[0], 1.0) for cost in shared]
