"""Which tasks take part in the next forward pass."""

import os
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from ...backends.protocol import Backend, Path
from .callers import Caller
from .journal import Journal
from .passes import SHORT_PASS, Pass
from .spare import Spare
from .tasks import HEADROOM, Task

_HEAD_START = 8  # Passes that a small new request gets without the large ones.
_NARROW = 4  # Hypotheses. A task with more is large.
_TURN = 128  # Passes that a deterministic task waits for others at most, and then gains at least.


class Scheduler:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        # Held weakly, so that an abandoned stream costs nothing. A dict keeps them oldest first.
        self._tasks: WeakKeyDictionary[Task[Any], None] = WeakKeyDictionary()
        self._last_journal: Journal | None = None
        self._large_waited = 0
        self._deterministic_waited = 0
        self._turn_left = 0
        self._spare = Spare(backend)
        self._spare_passes = 0
        """How many in a row have been on the spare cache, the one being made included."""
        self._guests_due = True

    def next_tasks(self, callers: Sequence[Caller]) -> list[Task[Any]]:
        if len(callers) == 1 and not self._last_journal:
            tasks = list(callers[0].tasks)
            if len(tasks) == 1 and tasks[0].decoding and not tasks[0].done and not tasks[0].deterministic:
                return tasks  # The usual step of a lone call, which leaves nothing to decide.
        wanted = dict.fromkeys(task for caller in callers for task in caller.tasks if not task.done)
        self._tasks.update(wanted)
        oldest_first = [task for task in self._tasks if task in wanted]
        ordinary = [task for task in oldest_first if not task.deterministic]
        waiting = [task for task in oldest_first if task.deterministic]
        deterministic = self._turn_holder() or next(iter(waiting), None)
        guests = self._guests(deterministic, ordinary) if deterministic else []
        if tasks := self._next_guests(guests, callers):
            return tasks
        ordinary = [task for task in ordinary if task not in guests]
        if deterministic:
            brief = None if ordinary else _overtaker(deterministic, waiting, callers)
            if self._is_turn_of(deterministic, contested=bool(ordinary or brief)):
                return [deterministic]
            if brief:
                self._switch_to(self._journal_for(brief))
                return [brief]
        self._switch_to(None)
        tasks = self._admit(ordinary)
        if suspect := next((task for task in tasks if task.suspect), None):
            return [suspect]
        return self._favour_newcomers(tasks, callers) if len(callers) > 1 else tasks

    @property
    def spare(self) -> Backend | None:
        """The spare cache, if the tasks that were picked last are to run there."""
        return self._spare.backend if self._spare_passes else None

    def close(self) -> None:
        self._spare.close()

    def held_paths(self, work: Pass) -> list[Path]:
        """The paths that tasks still wait for after this pass. The cache should not let go of them."""
        return [
            path
            for task in self._tasks
            if not task.done and not task.deterministic and work.served.get(task) != len(task.needs)
            for path in task.needs
        ]

    def _journal_for(self, task: Task[Any]) -> Journal:
        task.journal = task.journal or Journal(self._backend)
        return task.journal

    def _guests(self, deterministic: Task[Any], tasks: Sequence[Task[Any]]) -> list[Task[Any]]:
        """While a deterministic task has the cache, those that can go on without taking it away."""
        if self._journal_for(deterministic) is not self._last_journal:
            return []
        return self._spare.admit(
            [task for task in tasks if task.progress.batch_size <= _NARROW and not task.suspect]
        )

    def _next_guests(self, guests: list[Task[Any]], callers: Sequence[Caller]) -> list[Task[Any]]:
        """They get every other pass, and newcomers a few in a row. The rest are the deterministic task's."""
        newcomers = _newcomers(guests, callers)
        if newcomers and self._spare_passes < _HEAD_START:
            self._spare_passes += 1
            return newcomers
        if guests and self._guests_due:
            self._spare_passes += 1
            self._guests_due = False
            return guests
        self._spare_passes = 0
        self._guests_due = True
        return []

    def _turn_holder(self) -> Task[Any] | None:
        """A stream keeps its turn while its reader is away, or each chunk would cost it a whole replay."""
        if self._turn_left:
            for task in self._tasks:
                if task.journal and task.journal is self._last_journal and not task.done:
                    return task
        self._turn_left = 0
        return None

    def _is_turn_of(self, task: Task[Any], *, contested: bool) -> bool:
        """A deterministic task runs alone, so it gives way to the others, though not for ever."""
        journal = self._journal_for(task)
        if self._turn_left:
            self._turn_left -= 1
        elif contested:
            self._deterministic_waited += 1
            if self._deterministic_waited <= _TURN + journal.passes:
                return False
            self._turn_left = _TURN + journal.passes  # Catching up takes as many passes as it has made.
        elif self._last_journal not in (None, journal):
            self._turn_left = 2 * journal.passes  # So two streams that are read in turn swap less and less often.
        if self._turn_left or not journal.passes:
            self._deterministic_waited = 0
        self._switch_to(journal)
        return True

    def _switch_to(self, journal: Journal | None) -> None:
        if journal is self._last_journal:
            return
        if self._last_journal:
            self._last_journal.rewind()
        self._last_journal = journal
        if not journal:
            self._spare.release()
        for task in self._tasks:
            task.cached = False

    def _admit(self, tasks: Sequence[Task[Any]]) -> list[Task[Any]]:
        """As many tasks as fit in the cache together, oldest first. The others wait, even if they have begun."""
        backend = self._backend
        admitted: list[Task[Any]] = []
        cells = batch_size = 0
        crowded = False
        for task in tasks:
            if len(admitted) >= backend.max_batch_size:
                break
            if task.own_tokens is None:
                task.own_tokens = _unshared(task, admitted)
            if (crowded or batch_size >= backend.max_batch_size) and not (backend.trees and _is_small(task)):
                continue
            needed = (task.own_tokens if admitted else len(task.prompt)) + _expected_growth(task)
            if admitted and cells + needed > backend.context:
                crowded = True  # Only small tasks may overtake this one.
                continue
            admitted.append(task)
            cells += needed
            batch_size += task.progress.batch_size
        return admitted

    def _favour_newcomers(self, tasks: list[Task[Any]], callers: Sequence[Caller]) -> list[Task[Any]]:
        """Beside a long prompt or many beams each pass is slow, so a small new request gets a few without them."""
        small = [task for task in tasks if _is_small(task)]
        if _newcomers(small, callers) and len(small) < len(tasks) and self._large_waited < _HEAD_START:
            self._large_waited += 1
            return small
        self._large_waited = 0
        return tasks


def _newcomers(tasks: Sequence[Task[Any]], callers: Sequence[Caller]) -> list[Task[Any]]:
    return [task for task in _lone(tasks, callers) if _is_small(task) and task.passes < _HEAD_START]


def _is_small(task: Task[Any]) -> bool:
    """Whether it adds little to a pass."""
    return task.progress.batch_size <= _NARROW and (task.cached or task.length <= SHORT_PASS)


def _lone(tasks: Sequence[Task[Any]], callers: Sequence[Caller]) -> list[Task[Any]]:
    """Those that are all that their caller waits for."""
    lone = {caller.tasks[0] for caller in callers if len(caller.tasks) == 1}
    return [task for task in tasks if task in lone]


def _overtaker(first: Task[Any], waiting: Sequence[Task[Any]], callers: Sequence[Caller]) -> Task[Any] | None:
    """Among the waiting deterministic tasks, a brief one that may go ahead of a first one that is not."""
    if first.growth <= _TURN:
        return None
    return next((task for task in _lone(waiting, callers) if len(task.prompt) + task.growth <= _TURN), None)


def _unshared(task: Task[Any], admitted: Sequence[Task[Any]]) -> int:
    shared = os.path.commonprefix([task.prompt, admitted[0].prompt]) if admitted else ()  # noqa: RUF071
    return len(task.prompt) - len(shared)


def _expected_growth(task: Task[Any]) -> int:
    written = max(task.length - len(task.prompt), 0)
    return min(task.growth, task.progress.batch_size * (written + HEADROOM))
