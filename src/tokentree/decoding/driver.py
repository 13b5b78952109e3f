"""Runs jobs on a back end, merging the trees of all that someone is waiting for into shared passes."""

import threading
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic

from ..backends.protocol import Backend, Logits, Path
from ..drafting.budget import Budget
from ..errors import Error
from ..results import Stats
from .jobs import Job, T

MAX_LANES = 32
"""New tasks wait while this many hypotheses are being decoded."""


@dataclass
class Progress:
    """What a job tells the driver. It is apart from the task, so that no cycle keeps an abandoned one alive."""

    stats: Stats
    lanes: int = 1
    worth_keeping: list[Path] = field(default_factory=list)

    def set_lanes(self, lanes: int) -> None:
        self.lanes = lanes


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

    def fail(self, error: BaseException) -> None:
        if not self.done:
            self._error, self.done = error, True

    def resume(self, logits: Sequence[Logits] | None) -> None:
        try:
            self.needs = next(self.job) if logits is None else self.job.send(logits)
        except StopIteration as stop:
            self._result, self.done = stop.value, True
        except Exception as error:
            self.fail(error)
        except BaseException:
            self.fail(Error("the call was interrupted; make it again"))
            raise


class Driver:
    """Has no thread of its own: one of the waiting callers makes each pass for all of them."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.budget = Budget()
        self._turn = threading.Condition()
        self._leader: int | None = None
        self._closed = False
        self._wanted: list[Sequence[Task[Any]]] = []
        # Held weakly, so that an abandoned stream costs nothing. A dict keeps them in order.
        self._started: weakref.WeakKeyDictionary[Task[Any], int] = weakref.WeakKeyDictionary()

    def finish(self, task: Task[T]) -> T:
        self.run([task], lambda: task.done)
        return task.result()

    def run(self, tasks: Sequence[Task[Any]], until: Callable[[], bool]) -> None:
        """Advance `tasks` until the condition holds, which it must once they are done."""
        me = threading.get_ident()
        if self._leader == me:
            raise Error("the model was called from inside its own decoding; use a second model there")
        try:
            with self._turn:
                self._wanted.append(tasks)
            while True:
                with self._turn:
                    self._turn.wait_for(lambda: self._leader is None or until())
                    if until():
                        return
                    self.check_open()
                    self._leader = me
                    wanted = [task for group in self._wanted for task in group if not task.done]
                self._step(self._schedule(wanted))
                self._hand_over(me)
        finally:
            with self._turn:
                self._wanted = [group for group in self._wanted if group is not tasks]
            self._hand_over(me)

    def check_open(self) -> None:
        if self._closed:
            raise Error("the model is closed; load it again")

    def close(self) -> None:
        if self._leader == threading.get_ident():
            raise Error("the model cannot be closed from inside its own decoding")
        with self._turn:
            was_closed, self._closed = self._closed, True
            self._turn.wait_for(lambda: self._leader is None)
            if not was_closed:
                self.backend.close()

    def _hand_over(self, me: int) -> None:
        with self._turn:
            if self._leader == me:
                self._leader = None
                self._turn.notify_all()

    def _schedule(self, wanted: list[Task[Any]]) -> list[Task[Any]]:
        """The running tasks, and as many new ones, in order, as fit beside them."""
        started = [task for task in self._started if not task.done]
        if alone := [task for task in started if task.deterministic]:
            return alone  # Even if paused: no other work may touch its cache.
        running = [task for task in started if task in wanted]
        for task in wanted:
            if task in self._started:
                continue
            cells = len(task.prompt) + task.growth
            if running:
                cells -= _shared(task.prompt, running[0].prompt)
                full = cells + sum(self._started[other] for other in running) > self.backend.context
                if full or task.deterministic or sum(other.progress.lanes for other in running) >= MAX_LANES:
                    break
                if not self.backend.branches:
                    break
            self._started[task] = cells
            if task.deterministic:
                self.backend.clear()
                return [task]
            running.append(task)
        return running

    def _step(self, tasks: list[Task[Any]]) -> None:
        began = time.perf_counter()
        self.budget.lanes = sum(task.progress.lanes for task in tasks)
        for task in tasks:
            if not task.needs:
                task.resume(None)
        tasks = [task for task in tasks if not task.done]
        served, warm = self._fill_pass(tasks)
        paths = [path for task in served for path in task.needs]
        if not paths and not warm:
            return
        hold = [path for task in self._started if not task.done and task not in served for path in task.needs]
        try:
            evaluation = self.backend.evaluate(paths, warm, hold)
        except Exception as error:
            for task in tasks:
                task.fail(_failure(error))
            return
        if evaluation.passes == 1 and evaluation.tokens == len(paths) and not warm:
            self.budget.observe(evaluation.tokens, evaluation.seconds)
        for path in warm:
            self.backend.keep(path)
        rows = iter(evaluation.logits)
        for task in served:
            if not task.decoding:
                self.backend.keep(task.needs[0])
            task.resume([next(rows) for _ in task.needs])
            while task.progress.worth_keeping:
                self.backend.keep(task.progress.worth_keeping.pop())
        seconds = time.perf_counter() - began
        for task in tasks:
            task.stats.forward_passes += evaluation.passes
            if task.decoding:
                task.stats.decode_seconds += seconds
            else:
                task.stats.prefill_seconds += seconds
            task.decoding |= task in served

    def _fill_pass(self, tasks: list[Task[Any]]) -> tuple[list[Task[Any]], list[Path]]:
        """Long prompts go in a batch at a time, so that other tasks keep going and Ctrl-C is heard."""
        served, warm = [], []
        room = self.backend.batch
        for task in tasks:
            if not task.decoding:
                first = min(task.needs, key=lambda path: path.length)
                cached = self.backend.cached(first.parent)
                task.stats.cached_tokens = max(cached - task.prefilled, 0)
                if task.on_prefill:
                    task.on_prefill(cached, first.length)
                if first.length - cached > room:
                    if room:
                        warm.append(first.ancestor(cached + room))
                    task.prefilled, room = task.prefilled + room, 0
                    continue
                room -= first.length - cached
            served.append(task)
        return served, warm


def _shared(first: list[int], second: list[int]) -> int:
    differences = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def _failure(cause: Exception) -> Error:
    if isinstance(cause, Error):
        return cause
    error = Error(f"the model's forward pass failed: {type(cause).__name__}: {cause}")
    error.__cause__ = cause
    return error
