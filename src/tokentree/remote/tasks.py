"""A remote request in progress."""

import hashlib
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any

from ..engine.scheduling.steps import T
from ..engine.scheduling.tasks import Task

_MAX_THREADS = 1024


class RemoteTask(Task[Any]):
    """A task whose work is a plain function. Its statistics are what the server would bill."""

    def __init__(self, work: Callable[["RemoteTask"], Any] | None = None, cache_salt: str = "") -> None:
        super().__init__([], 0)
        self.work = work
        self.cache_salt = cache_salt
        self._began = 0.0
        self._lock = threading.Lock()

    @property
    def hashed_salt(self) -> str:
        """The salt in a length and an alphabet that every server takes."""
        return hashlib.sha256(self.cache_salt.encode(errors="surrogatepass")).hexdigest()

    def check(self) -> None:
        """Raises once nobody wants the result."""
        self.expire()
        if self.done:
            self.result()

    def count(self, **amounts: int) -> None:
        with self._lock:
            for name, amount in amounts.items():
                setattr(self.stats, name, getattr(self.stats, name) + amount)

    def first_token(self) -> None:
        self.stats.prefill_seconds = self.stats.prefill_seconds or time.perf_counter() - self._began

    def perform(self, work: Callable[["RemoteTask"], Any]) -> None:
        self._began = time.perf_counter()
        try:
            with self.deadline.applied() if self.deadline else nullcontext():
                result = work(self)
            self.first_token()
            self.stats.decode_seconds = time.perf_counter() - self._began - self.stats.prefill_seconds
            self.succeed(result)
        except BaseException as error:
            self.fail(error)


def side_by_side(work: Callable[[int], T], count: int, width: int) -> list[T]:
    """`work` for each number below `count`, up to `width` at a time. The first error drops those not begun."""
    if count == 1:
        return [work(0)]
    threads = ThreadPoolExecutor(width, thread_name_prefix="tokentree-remote")
    try:
        return list(threads.map(work, range(count)))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
