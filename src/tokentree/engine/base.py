"""What `Model` asks of a local or a remote engine, and how its callers wait."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from ..errors import Error
from ..options import Options, Prompt
from ..results import Completion, Emit, Score
from .choice.chooser import ChoiceMaker
from .decoding.model_spec import ModelSpec
from .scheduling.callers import Caller
from .scheduling.steps import T
from .scheduling.tasks import Task


class BaseEngine(ABC):
    """Turns requests into tasks, and works on those that someone is waiting for."""

    def __init__(self, width: int) -> None:
        self.width = width
        """How many tasks are worth running at once."""
        self._lock = threading.Lock()
        self._callers: list[Caller] = []
        self._closed = False
        self.busy = False
        """Whether some thread has the turn to make passes."""

    @property
    @abstractmethod
    def spec(self) -> ModelSpec | None:
        """Absent for a hosted API, which takes text and not tokens."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def predicts(self) -> bool:
        """Whether it takes a prediction."""

    @abstractmethod
    def generation(self, prompt: Prompt, options: Options, emit: Emit | None) -> Task[Completion]:
        """Like `chooser` and `scoring`, it checks the request and returns a task that is not yet started."""

    @abstractmethod
    def chooser(self, options: object) -> ChoiceMaker: ...

    @abstractmethod
    def scoring(self, prompt: Prompt, continuation: str | Sequence[int]) -> Task[Score]: ...

    @abstractmethod
    def tokenize(self, text: str) -> list[int]: ...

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
