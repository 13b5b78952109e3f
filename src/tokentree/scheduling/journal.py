"""Lets a deterministic task give way to others and still repeat exactly."""

from collections.abc import Callable, Sequence
from functools import partial

from ..backends.protocol import Backend, Evaluation, Path


class Journal:
    """Implements `Backend` by passing each call on and recording it.

    Rounding depends on how tokens were grouped into passes and on where they lie in the cache. Making the
    same calls again on an empty cache restores both, after other work has used it.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.context = backend.context
        self.batch = backend.batch
        self.max_batch_size = backend.max_batch_size
        self.branches = backend.branches
        self.trees = backend.trees
        self.partial = backend.partial
        self._calls: list[Callable[[], object]] = [backend.clear]
        self._replayed = 0
        self.passes = 0

    def rewind(self) -> None:
        """Other work has used the cache."""
        self._replayed = 0

    def catch_up(self) -> bool:
        """Make the recorded calls again, up to the next pass. Returns whether it made one."""
        while self._replayed < len(self._calls):
            self._replayed += 1
            if isinstance(self._calls[self._replayed - 1](), Evaluation):
                return True
        return False

    def evaluate(self, paths: Sequence[Path], warm: Sequence[Path] = (), hold: Sequence[Path] = ()) -> Evaluation:
        self.passes += 1
        self._record(partial(self._backend.evaluate, paths, warm, hold))
        return self._backend.evaluate(paths, warm, hold)

    def cached(self, path: Path) -> int:
        self._record(partial(self._backend.cached, path))
        return self._backend.cached(path)

    def keep(self, path: Path) -> None:
        self._record(partial(self._backend.keep, path))
        self._backend.keep(path)

    def clear(self) -> None:
        self._record(self._backend.clear)
        self._backend.clear()

    def close(self) -> None:
        self._backend.close()

    def _record(self, call: Callable[[], object]) -> None:
        self._calls.append(call)
        self._replayed += 1
