"""A job with its state, and what runs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic

from ..backends.protocol import Logits, Path
from ..errors import Error
from ..results import Stats
from .jobs import Job, T

HEADROOM = 256
"""Tokens that a hypothesis is expected to add soon. Most stop far short of `max_tokens`."""


@dataclass
class Progress:
    """What a job tells the driver. It is apart from the task, so that no cycle keeps an abandoned one alive."""

    stats: Stats
    batch_size: int = 1
    worth_keeping: list[Path] = field(default_factory=list)

    def set_batch_size(self, batch_size: int) -> None:
        self.batch_size = batch_size


class Task(Generic[T]):
    """A job and its state."""

    def __init__(self, prompt: list[int], growth: int, *, deterministic: bool = False) -> None:
        self.job: Job[T]
        self.prompt = prompt
        self.growth = growth
        """The most tokens that it adds to the prompt."""
        self.deterministic = deterministic
        self.stats = Stats(prompt_tokens=len(prompt))
        self.progress = Progress(self.stats)
        self.on_prefill: Callable[[int, int], None] | None = None
        self.needs: Sequence[Path] = ()
        self.prefilled = 0
        self.decoding = False
        self.done = False
        self._result: T
        self._error: BaseException | None = None

    def result(self) -> T:
        if self._error:
            raise self._error
        return self._result

    def succeed(self, result: T) -> None:
        self._result, self.done = result, True

    def fail(self, error: BaseException) -> None:
        if not self.done:
            self._error, self.done = error, True

    def cancel(self) -> None:
        self.fail(Error("the call was cancelled before it finished, so it has no result"))

    def resume(self, logits: Sequence[Logits] | None) -> None:
        try:
            self.needs = next(self.job) if logits is None else self.job.send(logits)
        except StopIteration as stop:
            self.succeed(stop.value)
        except Exception as error:
            self.fail(error)
        except BaseException:
            self.fail(Error("the call was interrupted; make it again"))
            raise


class Scheduler(ABC):
    width: int
    """How many tasks are worth running at once."""
    _closed = False

    @abstractmethod
    def run(self, tasks: Sequence[Task[Any]], until: Callable[[], bool]) -> None:
        """Advance `tasks` until the condition holds, which it must once they are done."""

    @abstractmethod
    def wake(self) -> None:
        """Have waiting callers look at their conditions again."""

    @abstractmethod
    def close(self) -> None: ...

    def finish(self, task: Task[T]) -> T:
        self.run([task], lambda: task.done)
        return task.result()

    def check_open(self) -> None:
        if self._closed:
            raise Error("the model is closed; load it again")
