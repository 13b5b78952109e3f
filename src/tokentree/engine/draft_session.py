"""One sample's use of a draft model."""

from ..backends.protocol import Logits, Path
from ..backends.rows import in_memory
from ..errors import Error
from .base import BaseEngine
from .scheduling.steps import Steps
from .scheduling.tasks import Task


class DraftSession:
    """Call it with a path. Between calls it is a paused task, so the last path stays cached."""

    def __init__(self, engine: BaseEngine) -> None:
        self._engine = engine
        self._rows: list[Logits] = []
        self._wanted: list[Task[None]] = []
        self._task: Task[None] = Task([], 0)
        self._paths: list[Path] = []
        self._task.steps = _collect(self._paths, self._rows, self._wanted)
        self._task.resume(None)

    def __call__(self, path: Path) -> Logits:
        if self._engine.busy:  # Waiting would hold up the other model's pass, and could wait for itself.
            raise Error("the model is busy")
        task = self._task
        self._paths[:] = [path]
        self._wanted[:] = [task]
        self._engine.run(self._wanted, lambda: bool(self._rows) or task.done)
        if task.done:
            task.result()
        return self._rows.pop()


def _collect(paths: list[Path], rows: list[Logits], wanted: list[Task[None]]) -> Steps[None]:
    """What the task needs is changed from outside, and it is no longer waited for once it has that."""
    while True:
        found = yield paths
        wanted.clear()
        rows += map(in_memory, found)
