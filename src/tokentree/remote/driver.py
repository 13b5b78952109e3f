"""Runs remote tasks, each on a thread of its own, since they spend their time waiting."""

import hashlib
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any

from ..errors import Error
from ..results import Chunk, Emit
from ..scheduling.driver import Caller, Driver
from ..scheduling.steps import T
from ..scheduling.tasks import Task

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


class RemoteDriver(Driver):
    def __init__(self, width: int) -> None:
        super().__init__(width)
        self._threads = ThreadPoolExecutor(_MAX_THREADS, thread_name_prefix="tokentree-remote")
        self._running: set[RemoteTask] = set()
        _drivers.add(self)

    def waking(self, emit: Emit | None) -> Emit | None:
        """`emit`, followed by waking whoever waits for its chunks."""
        if not emit:
            return None

        def emit_and_wake(chunk: Chunk) -> bool | None:
            enough = emit(chunk)
            self.wake()
            return enough

        return emit_and_wake

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for task in self._running:
                task.fail(Error("the model is closed; connect again"))
        self._threads.shutdown(wait=False)
        self.wake()

    def _advance(self, caller: Caller) -> None:
        try:
            with self._lock:
                self.check_open()
                for task in caller.tasks:
                    if isinstance(task, RemoteTask) and task.work and not task.done:
                        work, task.work = task.work, None
                        self._running.add(task)
                        self._threads.submit(self._perform, task, work)
            caller.sleep()
        except KeyboardInterrupt:
            for task in caller.tasks:
                task.cancel()
            raise

    def _perform(self, task: RemoteTask, work: Callable[[RemoteTask], Any]) -> None:
        task.perform(work)
        with self._lock:
            self._running.discard(task)
        self.wake()


def side_by_side(work: Callable[[int], T], count: int, width: int) -> list[T]:
    """`work` for each number below `count`, up to `width` at a time. The first error drops those not begun."""
    if count == 1:
        return [work(0)]
    threads = ThreadPoolExecutor(width, thread_name_prefix="tokentree-remote")
    try:
        return list(threads.map(work, range(count)))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


_drivers: "weakref.WeakSet[RemoteDriver]" = weakref.WeakSet()


def _close_all() -> None:
    for driver in list(_drivers):
        driver.close()


# Python waits for an executor's threads before `atexit` runs, so an unread stream would hold up the exit.
threading._register_atexit(_close_all)  # type: ignore[attr-defined]
