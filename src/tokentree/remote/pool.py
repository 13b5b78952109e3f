"""Runs remote tasks, each on a thread of its own, since they spend their time waiting."""

import threading
import time
from collections.abc import Callable
from typing import Any

from ..errors import Error
from ..results import Chunk, Emit
from ..scheduling.driver import Caller, Driver
from ..scheduling.steps import T
from ..scheduling.tasks import Task


class Call(Task[Any]):
    """A task whose work is a plain function. Its statistics are what the server would bill."""

    def __init__(self, work: Callable[["Call"], Any] | None) -> None:
        super().__init__([], 0)
        self.work = work
        self._began = 0.0
        self._lock = threading.Lock()

    def check(self) -> None:
        """Raises once nobody wants the result."""
        if self.done:
            self.result()

    def count(self, **amounts: int) -> None:
        with self._lock:
            for name, amount in amounts.items():
                setattr(self.stats, name, getattr(self.stats, name) + amount)

    def first_token(self) -> None:
        self.stats.prefill_seconds = self.stats.prefill_seconds or time.perf_counter() - self._began

    def perform(self, work: Callable[["Call"], Any]) -> None:
        self._began = time.perf_counter()
        try:
            result = work(self)
            self.first_token()
            self.stats.decode_seconds = time.perf_counter() - self._began - self.stats.prefill_seconds
            self.succeed(result)
        except BaseException as error:
            self.fail(error)


class Pool(Driver):
    def __init__(self, width: int) -> None:
        super().__init__(width)
        self._running: set[Call] = set()

    def _advance(self, caller: Caller) -> None:
        try:
            with self._lock:
                for task in caller.tasks:
                    if isinstance(task, Call) and task.work and not task.done:
                        work, task.work = task.work, None
                        self._running.add(task)
                        threading.Thread(target=self._perform, args=(task, work), daemon=True).start()
            caller.sleep()
        except KeyboardInterrupt:
            for task in caller.tasks:
                task.cancel()
            raise

    def waking(self, emit: Emit) -> Emit:
        def emit_and_wake(chunk: Chunk) -> bool | None:
            enough = emit(chunk)
            self.wake()
            return enough

        return emit_and_wake

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for call in self._running:
                call.fail(Error("the model is closed; connect again"))
        self.wake()

    def _perform(self, call: Call, work: Callable[[Call], Any]) -> None:
        call.perform(work)
        with self._lock:
            self._running.discard(call)
        self.wake()


def side_by_side(work: Callable[[int], T], count: int, width: int) -> list[T]:
    """`work` for each number below `count`, up to `width` at a time."""
    numbers = iter(range(count))
    results: dict[int, T] = {}
    errors: list[Exception] = []

    def drain() -> None:
        try:
            while not errors and (number := next(numbers, None)) is not None:
                results[number] = work(number)
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=drain, daemon=True) for _ in range(min(count, width) - 1)]
    for thread in threads:
        thread.start()
    drain()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
    return [results[number] for number in range(count)]
