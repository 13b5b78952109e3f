"""Lets a deterministic task give way to others and still repeat exactly."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ...backends.protocol import REPEATABLE, Backend, Evaluation, Path
from .steps import T


class Journal:
    """Implements `Backend` by passing each call on and recording it.

    Rounding depends on how tokens were grouped into passes and on where they lie in the cache. Making the
    same calls again on an empty cache restores both, after other work has used it.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._calls: list[Callable[[], object]] = [backend.clear]
        self._replayed = 0
        self.passes = 0

    def __getattr__(self, trait: str) -> Any:
        return getattr(self._backend, trait)

    def rewind(self) -> None:
        """Other work has used the cache."""
        self._replayed = 0

    def catch_up(self) -> bool:
        """Make the recorded calls again, up to the next pass. Returns whether it made one."""
        while self._replayed < len(self._calls):
            result = self._make(self._calls[self._replayed])
            self._replayed += 1
            if isinstance(result, Evaluation):
                return True
        return False

    def evaluate(self, paths: Sequence[Path], warm: Sequence[Path] = (), hold: Sequence[Path] = ()) -> Evaluation:
        evaluation = self._record(partial(self._backend.evaluate, paths, warm, hold))
        self.passes += 1
        return evaluation

    def cached(self, path: Path) -> int:
        return self._record(partial(self._backend.cached, path))

    def keep(self, path: Path) -> None:
        self._record(partial(self._backend.keep, path))

    def _record(self, call: Callable[[], T]) -> T:
        result = self._make(call)
        self._calls.append(call)
        self._replayed += 1
        return result

    def _make(self, call: Callable[[], T]) -> T:
        outer = REPEATABLE.set(True)
        try:
            return call()
        except BaseException:  # Also Ctrl-C: the back end has emptied its cache.
            self.rewind()
            raise
        finally:
            REPEATABLE.reset(outer)
