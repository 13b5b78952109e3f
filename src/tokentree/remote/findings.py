"""What has been found out about a server. Bad news expires, so that one fault does not last for good."""

import math
import time
from collections.abc import Callable
from threading import RLock
from typing import Generic, TypeVar

from ..deadline import check_deadline
from .client import POLL_SECONDS

T = TypeVar("T")
_LONGEST_SECONDS = 600.0
_LONGEST_CALLS = 256


class Finding(Generic[T]):
    """A cached answer. Bad news, which by default is a false value, is sought again, ever less often."""

    def __init__(self, find: Callable[[], T], is_final: Callable[[T], bool] = bool) -> None:
        self._find = find
        self._is_final = is_final
        self._lock = RLock()
        self._value: T
        self._expiry = -math.inf
        self._lifetime = 0.0

    def __call__(self) -> T:
        while not self._lock.acquire(timeout=POLL_SECONDS):
            check_deadline()
        try:
            if time.monotonic() >= self._expiry:
                self._value = self._find()
                self._expiry = math.inf if self._is_final(self._value) else time.monotonic() + self._lifetime
                self._lifetime = min(2 * self._lifetime + 1, _LONGEST_SECONDS)
            return self._value
        finally:
            self._lock.release()


class Refusals:
    """The fields and routes that a server has refused in the last ten minutes."""

    def __init__(self) -> None:
        self._expiries: dict[str, float] = {}

    def add(self, name: str) -> None:
        self._expiries[name] = time.monotonic() + _LONGEST_SECONDS

    def __contains__(self, name: str) -> bool:
        return time.monotonic() < self._expiries.get(name, -math.inf)


class Backoff:
    """For a means that a server seems to ignore. After each failure, more calls go without it."""

    def __init__(self) -> None:
        self._skipped = 0
        self._penalty = 1

    def due(self) -> bool:
        """Whether this call should try it."""
        self._skipped -= 1
        return self._skipped < 0

    def failed(self) -> None:
        self._skipped = self._penalty
        self._penalty = min(4 * self._penalty or 1, _LONGEST_CALLS)

    def succeeded(self) -> None:
        self._skipped = self._penalty = 0
