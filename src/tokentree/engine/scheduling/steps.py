"""A task's steps do no I/O: they yield the paths that they need, receive their logits, and return a result."""

from collections.abc import Callable, Generator, Iterable, Sequence
from itertools import accumulate
from typing import TypeVar

from ...backends.protocol import Logits, Path
from ...backends.rows import Row, in_memory
from ...drafting.protocol import DraftPass

T = TypeVar("T")
Steps = Generator[Sequence[Path] | DraftPass, Sequence[Row], T]


def fetch(paths: Iterable[Path]) -> Steps[dict[Path, Logits]]:
    rows = yield from fetch_rows(paths)
    return {path: in_memory(row) for path, row in rows.items()}


def fetch_rows(paths: Iterable[Path]) -> Steps[dict[Path, Row]]:
    """As `fetch`, but rows that are on an accelerator stay there."""
    distinct = list(dict.fromkeys(paths))
    rows = yield distinct
    return dict(zip(distinct, rows, strict=True))


def together(
    samples: Iterable[Steps[T]], width: int, start: int, room: int, on_width: Callable[[int], None]
) -> Steps[list[T]]:
    """Run up to `width` samples at a time in shared passes, each at its own pace.

    The later ones pause while their tokens past `start` would not fit in `room` beside the others'.
    """
    waiting = enumerate(samples)
    running: dict[int, tuple[Steps[T], Sequence[Path]]] = {}
    results: dict[int, T] = {}

    def resume(number: int, steps: Steps[T], logits: Sequence[Row] | None) -> Steps[None]:
        try:
            need = next(steps) if logits is None else steps.send(logits)
            while isinstance(need, DraftPass):
                need = steps.send((yield need))
            running[number] = steps, need
        except StopIteration as stop:
            running.pop(number, None)
            results[number] = stop.value

    while True:
        while len(running) < width and (fresh := next(waiting, None)):
            yield from resume(*fresh, None)
        if not running:
            return [results[number] for number in sorted(results)]
        sizes = accumulate(paths[-1].length - start + len(paths) for _, paths in running.values())
        fitting = sum(size <= room for size in sizes)
        served = list(running.items())[: max(1, fitting)]
        on_width(len(served))
        logits = yield from fetch_rows(path for _, (_, paths) in served for path in paths)
        for number, (steps, paths) in served:
            yield from resume(number, steps, [logits[path] for path in paths])
        del logits
