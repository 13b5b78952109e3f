"""Text as it is generated."""

from collections import deque
from collections.abc import Callable
from typing import Generic, Self

from .errors import Error
from .results import Chunk, Completion, Value
from .scheduling.driver import Driver
from .scheduling.tasks import Task

CLOSED = "the stream was closed before it finished, so it has no result"


class Stream(Generic[Value]):
    """An iterator of chunks. A local model works only while someone waits for the next one."""

    def __init__(self, driver: Driver, task: Task[Completion[Value]], chunks: deque[Chunk]) -> None:
        self._driver = driver
        self._task = task
        self._chunks = chunks
        self._closed = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Chunk:
        if not self._chunks:
            self._driver.run([self._task], lambda: bool(self._chunks) or self._task.done)
        if self._closed:
            raise StopIteration
        if self._chunks:
            return self._chunks.popleft()
        self._task.result()  # Raises the task's error, if it failed.
        raise StopIteration

    @property
    def result(self) -> Completion[Value]:
        """The whole completion. Generates whatever has not been read yet."""
        return self._driver.finish(self._task)

    def on_prefill(self, report: Callable[[int, int], None]) -> None:
        """Have `report(done, total)` called with token counts while the prompt is read."""
        self._task.on_prefill = report

    def close(self) -> None:
        """Cancel the remaining work."""
        self._closed = True
        self._task.fail(Error(CLOSED))
        self._driver.wake()

    def __del__(self) -> None:
        self._task.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
