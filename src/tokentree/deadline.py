"""When a call has to stop: at its timeout, or once its async caller is cancelled."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from .errors import CallTimeoutError, Error, InputError

T = TypeVar("T")


class Deadline:
    """Shared by all the tasks that one call makes. It also ends when the deadline around it does."""

    def __init__(self, timeout: float | None = None, *, background: bool = False) -> None:
        self._outer = current_deadline()
        self._timeout = timeout
        self._end = math.inf if timeout is None else time.monotonic() + timeout
        self._cancelled = False
        self.background: bool = background or (self._outer is not None and self._outer.background)
        """Whether the call runs on a thread of ours, for an async caller."""

    def cancel(self) -> None:
        self._cancelled = True

    def error(self) -> Error | None:
        """Why the call must stop now, if it must."""
        if self._cancelled:
            return Error("the call was cancelled before it finished, so it has no result")
        if time.monotonic() >= self._end:
            return CallTimeoutError(f"the call was not done after {self._timeout:g} s; raise timeout")
        return self._outer.error() if self._outer else None

    def seconds_left(self) -> float:
        own = max(self._end - time.monotonic(), 0.0)
        return min(own, self._outer.seconds_left()) if self._outer else own

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Tasks that are made inside this block answer to the deadline."""
        outer = _current.set(self)
        try:
            yield
        finally:
            _current.reset(outer)


_current: ContextVar[Deadline | None] = ContextVar("deadline", default=None)


def current_deadline() -> Deadline | None:
    return _current.get()


def check_deadline() -> None:
    """Raise if the current call must stop. Long work outside the passes calls this now and then."""
    if (deadline := current_deadline()) and (error := deadline.error()):
        raise error


def interruptible(items: Iterable[T], every: int = 1024) -> Iterator[T]:
    """The items, with a look at the deadline after `every` of them."""
    for count, item in enumerate(items, 1):
        if not count % every:
            check_deadline()
        yield item


@contextmanager
def time_limit(timeout: object) -> Iterator[None]:
    """Apply a call's `timeout` option to the tasks that are made inside the block."""
    if timeout is None:
        yield
        return
    if not isinstance(timeout, int | float) or not timeout > 0:
        raise InputError(f"timeout must be a positive number of seconds, not {timeout!r:.40}")
    with Deadline(timeout).applied():
        yield
