"""How many threads this process can really run, and how many of them are worth running."""

import loky
import psutil

_NARROW = 32  # Tokens. A wider pass is bound by arithmetic, and gains from every thread.
_GAIN = 0.9
_WINS = 3
_FIRST_WAIT, _LONGEST_WAIT = 32, 1024  # Single steps between two trials.


class ThreadChoice:
    """Narrow passes wait for memory and for their slowest thread, so on busy or unequal cores fewer can be faster.

    Now and then one step tries another count. That is taken if it beats the steps beside it several times running.
    """

    def __init__(self, most: int) -> None:
        self.most = self.count = most
        self._counts = sorted({most, max(3 * most // 4, 1), max(most // 2, 1)}, reverse=True)
        self._rival = 0
        self._wins = 0
        self._wait = self._until_trial = _FIRST_WAIT
        self._last_seconds = 0.0

    def next_count(self, tokens: int) -> int:
        if tokens == 1 and self._until_trial <= 0 and len(self._counts) > 1:
            rivals = [count for count in self._counts if count != self.count]
            return rivals[self._rival % len(rivals)]
        return self.count if tokens < _NARROW else self.most

    def observe(self, tokens: int, threads: int, seconds: float) -> None:
        if tokens != 1:
            return
        if threads == self.count:
            if seconds > 2 * self._last_seconds > 0:  # Something has changed, so the next trial is not far off.
                self._until_trial = min(self._until_trial, 2 * _FIRST_WAIT)
            self._last_seconds = seconds
            self._until_trial -= 1
        elif seconds >= _GAIN * self._last_seconds:
            self._rival += 1
            self._wins = 0
            self._wait = self._until_trial = min(4 * self._wait, _LONGEST_WAIT)
        elif self._wins + 1 < _WINS:
            self._wins += 1
            self._until_trial = 1
        else:
            self.count = threads
            self._wins = 0
            self._wait = self._until_trial = _FIRST_WAIT


def usable_cores() -> int:
    """The physical cores, or fewer where the process's affinity or its container's quota says so."""
    return int(min(loky.cpu_count(), psutil.cpu_count(logical=False) or loky.cpu_count()))
