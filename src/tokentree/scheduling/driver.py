"""What advances tasks while their callers wait."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..errors import Error
from .steps import T
from .tasks import Task


@dataclass(eq=False)
class Caller:
    """A thread that waits for some tasks, until a condition holds."""

    tasks: Sequence[Task[Any]]
    until: Callable[[], bool]
    woken: threading.Event = field(default_factory=threading.Event)

    @property
    def background(self) -> bool:
        return any(task.deadline and task.deadline.background for task in self.tasks)

    def ready(self) -> bool:
        for task in self.tasks:
            task.expire()
        return self.until()

    def sleep(self) -> None:
        """Until it is woken, or the first of its tasks' deadlines."""
        limits = (task.deadline.seconds_left() for task in self.tasks if task.deadline and not task.done)
        self.woken.wait(min(min(limits, default=math.inf), threading.TIMEOUT_MAX))
        self.woken.clear()


class Driver(ABC):
    """Work is done only on tasks that someone is waiting for."""

    def __init__(self, width: int) -> None:
        self.width = width
        """How many tasks are worth running at once."""
        self._lock = threading.Lock()
        self._callers: list[Caller] = []
        self._closed = False

    def run(self, tasks: Sequence[Task[Any]], until: Callable[[], bool]) -> None:
        """Advance `tasks` until the condition holds, which it must once they are done."""
        caller = Caller(tasks, until)
        try:
            with self._lock:
                self._callers = [*self._callers, caller]
            while not caller.ready():
                self.check_open()
                self._advance(caller)
        finally:
            with self._lock:
                self._callers = [other for other in self._callers if other is not caller]

    def finish(self, task: Task[T]) -> T:
        self.run([task], lambda: task.done)
        return task.result()

    def wake(self) -> None:
        """Wake the callers that have what they wait for, or all of them once the model is closed."""
        for caller in self._callers:
            if self._closed or caller.ready():
                caller.woken.set()

    def check_open(self) -> None:
        if self._closed:
            raise Error("the model is closed; load it again")

    @abstractmethod
    def _advance(self, caller: Caller) -> None:
        """Do some work for the caller, or have it done and sleep."""

    @abstractmethod
    def close(self) -> None: ...
