"""The threads that wait for tasks."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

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
