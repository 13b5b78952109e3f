"""Runs jobs on a back end, merging the trees of all that someone is waiting for into shared passes."""

import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from ..backends.protocol import Backend, Path
from ..drafting.budget import Budget
from ..errors import Error
from .tasks import HEADROOM, Scheduler, Task

_SHARED_PASS = 64  # Prompts go in by this many tokens, or an eighth of a batch, while others are decoding.


class Driver(Scheduler):
    """Has no thread of its own: one of the waiting callers makes each pass for all of them."""

    def __init__(self, backend: Backend, budget: Budget) -> None:
        self.backend = backend
        self.budget = budget
        self.width = max(1, backend.max_batch_size // 2)
        self._turn = threading.Condition()
        self._leader: int | None = None
        self._wanted: list[Sequence[Task[Any]]] = []
        # Held weakly, so that an abandoned stream costs nothing. A dict keeps them in order.
        self._started: weakref.WeakKeyDictionary[Task[Any], int] = weakref.WeakKeyDictionary()

    def run(self, tasks: Sequence[Task[Any]], until: Callable[[], bool]) -> None:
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

    def wake(self) -> None:
        with self._turn:
            self._turn.notify_all()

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
        """As many tasks as fit in the cache together, oldest first. The others wait, even if they have begun."""
        started = [task for task in self._started if not task.done]
        if alone := [task for task in started if task.deterministic]:
            return alone  # Even if paused: no other work may touch its cache.
        running: list[Task[Any]] = []
        cells = batch_size = 0
        for task in dict.fromkeys([*filter(set(wanted).__contains__, started), *wanted]):
            own = self._started.get(task)
            if own is None:
                own = len(task.prompt) - (_shared(task.prompt, running[0].prompt) if running else 0)
            written = max(task.needs[0].length - len(task.prompt), 0) if task.needs else 0
            cells += (own if running else len(task.prompt)) + min(
                task.growth, task.progress.batch_size * (written + HEADROOM)
            )
            if running and (
                cells > self.backend.context or batch_size >= self.backend.max_batch_size or task.deterministic
            ):
                break
            self._started[task] = own
            if task.deterministic:
                self.backend.clear()
                return [task]
            running.append(task)
            batch_size += task.progress.batch_size
        return running

    def _step(self, tasks: list[Task[Any]]) -> None:
        began = time.perf_counter()
        self.budget.batch_size = sum(task.progress.batch_size for task in tasks)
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
        if evaluation.timing:
            self.budget.observe(*evaluation.timing)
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
        size = self.backend.batch
        if self.backend.branches and len(tasks) > 1 and any(task.decoding for task in tasks):
            size = max(size // 8, min(size, _SHARED_PASS))
        served, room, long = [], size, None
        for task in tasks:
            needs = set(task.needs)
            first = max((path for path in task.needs if path.parent not in needs), key=lambda path: path.length)
            cached = self.backend.cached(first.parent)
            if not task.decoding:
                task.stats.cached_tokens = max(min(cached, len(task.prompt)) - task.prefilled, 0)
                if task.on_prefill:
                    task.on_prefill(cached, first.length)
            missing = first.length - cached
            if missing <= room or (task.decoding and missing <= _SHARED_PASS):
                served.append(task)
                room -= 0 if task.decoding else missing
            elif not long:
                long = task, first, cached
        if not long:
            return served, []
        task, first, cached = long  # Short prompts go ahead of it, but it always gets some of the pass.
        step = min(max(room, size // 2, 1), first.length - cached - 1)
        task.prefilled += step
        return served, [first.ancestor(cached + step)]


def _shared(first: list[int], second: list[int]) -> int:
    differences = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def _failure(cause: Exception) -> Error:
    if isinstance(cause, Error):
        return cause
    error = Error(f"the model's forward pass failed: {type(cause).__name__}: {cause}")
    error.__cause__ = cause
    return error
