"""Which tasks take part in the next forward pass."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from ..backends.protocol import Backend, Path
from .driver import Caller
from .journal import Journal
from .passes import SHORT_PASS, Pass
from .tasks import HEADROOM, Task

_HEAD_START = 8  # Passes that a small new request gets without the large ones.
_NARROW = 4  # Hypotheses. A task with more is large.
_TURN = 128  # Passes that a deterministic task waits for others at most, and then gains at least.


@dataclass
class _Record:
    """What the scheduler knows of a task."""

    own_tokens: int
    """The tokens of its prompt that it does not share with the oldest task."""
    passes: int = 0
    suspect: bool = False
    """Whether a pass that it shared has failed."""
    journal: Journal | None = None


class Scheduler:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        # Held weakly, so that an abandoned stream costs nothing. A dict keeps them oldest first.
        self._records: WeakKeyDictionary[Task[Any], _Record] = WeakKeyDictionary()
        self._last_journal: Journal | None = None
        self._large_waited = 0
        self._deterministic_waited = 0
        self._turn_left = 0

    def next_tasks(self, callers: Sequence[Caller]) -> list[Task[Any]]:
        if len(callers) == 1 and not self._last_journal:
            tasks = list(callers[0].tasks)
            if len(tasks) == 1 and tasks[0].decoding and not tasks[0].done and not tasks[0].deterministic:
                return tasks  # The usual step of a lone call, which leaves nothing to decide.
        wanted = dict.fromkeys(task for caller in callers for task in caller.tasks if not task.done)
        if len(wanted) > 1:
            wanted = dict.fromkeys(task for task in self._records if task in wanted) | wanted
        ordinary = [task for task in wanted if not task.deterministic]
        deterministic = self._turn_holder() or next((task for task in wanted if task.deterministic), None)
        if deterministic and self._is_turn_of(deterministic, contested=bool(ordinary)):
            return [deterministic]
        self._switch_to(None)
        tasks = self._admit(ordinary)
        if suspect := next((task for task in tasks if self._records[task].suspect), None):
            return [suspect]
        return self._favour_newcomers(tasks, callers) if len(callers) > 1 else tasks

    def journal(self, task: Task[Any]) -> Journal | None:
        """A deterministic task's way to the back end."""
        return self._records[task].journal if task.deterministic else None

    def held_paths(self, work: Pass) -> list[Path]:
        """The paths that tasks still wait for after this pass. The cache should not let go of them."""
        return [
            path
            for task in self._records
            if not task.done and work.served.get(task) != len(task.needs)
            for path in task.needs
        ]

    def served(self, task: Task[Any]) -> None:
        record = self._records[task]
        record.passes += 1
        record.suspect = False

    def isolate(self, tasks: Sequence[Task[Any]]) -> None:
        """Run each task alone until it has had logits."""
        for task in tasks:
            self._records.setdefault(task, _Record(len(task.prompt))).suspect = True

    def _turn_holder(self) -> Task[Any] | None:
        """A stream keeps its turn while its reader is away, or each chunk would cost it a whole replay."""
        if self._turn_left:
            for task, record in self._records.items():
                if record.journal and record.journal is self._last_journal and not task.done:
                    return task
        self._turn_left = 0
        return None

    def _is_turn_of(self, task: Task[Any], *, contested: bool) -> bool:
        """A deterministic task runs alone, so it gives way to the others, though not for ever."""
        record = self._records.setdefault(task, _Record(len(task.prompt)))
        journal = record.journal = record.journal or Journal(self._backend)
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
        if self._last_journal and self._last_journal is not journal:
            self._last_journal.rewind()
        self._last_journal = journal

    def _admit(self, tasks: Sequence[Task[Any]]) -> list[Task[Any]]:
        """As many tasks as fit in the cache together, oldest first. The others wait, even if they have begun."""
        backend = self._backend
        admitted: list[Task[Any]] = []
        cells = batch_size = 0
        crowded = False
        for task in tasks:
            small = backend.trees and self._is_small(task)
            if len(admitted) >= backend.max_batch_size:
                break
            if task not in self._records:  # Even if it must wait, so that it is older than those that overtake it.
                self._records[task] = _Record(_unshared(task, admitted))
            record = self._records[task]
            if (crowded or batch_size >= backend.max_batch_size) and not small:
                continue
            needed = (record.own_tokens if admitted else len(task.prompt)) + _expected_growth(task)
            if admitted and cells + needed > backend.context:
                crowded = True  # Only small tasks may overtake this one.
                continue
            admitted.append(task)
            cells += needed
            batch_size += task.progress.batch_size
        return admitted

    def _favour_newcomers(self, tasks: list[Task[Any]], callers: Sequence[Caller]) -> list[Task[Any]]:
        """Beside a long prompt or many beams each pass is slow, so a small new request gets a few without them."""
        small = [task for task in tasks if self._is_small(task)]
        lone = {caller.tasks[0] for caller in callers if len(caller.tasks) == 1}
        newcomer = any(task in lone and self._records[task].passes < _HEAD_START for task in small)
        if newcomer and len(small) < len(tasks) and self._large_waited < _HEAD_START:
            self._large_waited += 1
            return small
        self._large_waited = 0
        return tasks

    @staticmethod
    def _is_small(task: Task[Any]) -> bool:
        return task.progress.batch_size <= _NARROW and (task.decoding or len(task.prompt) <= SHORT_PASS)


def _unshared(task: Task[Any], admitted: Sequence[Task[Any]]) -> int:
    shared = os.path.commonprefix([task.prompt, admitted[0].prompt]) if admitted else ()  # noqa: RUF071
    return len(task.prompt) - len(shared)


def _expected_growth(task: Task[Any]) -> int:
    written = max(task.needs[0].length - len(task.prompt), 0) if task.needs else 0
    return min(task.growth, task.progress.batch_size * (written + HEADROOM))
