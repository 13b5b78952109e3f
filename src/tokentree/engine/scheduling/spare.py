"""A second, small cache, for other tasks to use while a deterministic one has the first."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ...backends.protocol import Backend, spare_of
from .tasks import Task

CONTEXT = 1024
"""The tokens of all its tasks together."""


class Spare:
    """It is made when it is needed, by the back end's `spare(context)`, which a back end need not have."""

    def __init__(self, backend: Backend) -> None:
        self._first = backend
        self._tried = False
        self._context = min(CONTEXT, backend.context)
        self.backend: Backend | None = None

    def admit(self, tasks: Sequence[Task[Any]]) -> list[Task[Any]]:
        """Those of `tasks` that fit in it together, shortest first."""
        admitted: list[Task[Any]] = []
        cells = 0
        for task in sorted(tasks, key=lambda task: task.length)[: self._first.max_batch_size]:
            cells += task.progress.batch_size * (task.length + 1)
            if cells > self._context:
                break
            admitted.append(task)
        return admitted if admitted and self._open() else []

    def release(self) -> None:
        """Let go of its memory until it is needed again. To close it would close the weights too."""
        self.backend = None
        self._tried = False

    def close(self) -> None:
        if self.backend:
            self.backend.close()
        self.backend = None

    def _open(self) -> bool:
        if not self._tried:
            self._tried = True
            with suppress(Exception):  # Without the memory for it, the tasks take turns on the first cache.
                self.backend = spare_of(self._first, self._context)
        return self.backend is not None
