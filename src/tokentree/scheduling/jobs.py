"""A job does no I/O: it yields the paths that it needs, receives their logits, and returns its result."""

from collections.abc import Callable, Generator, Iterable, Sequence
from itertools import accumulate
from typing import TypeVar

from ..backends.protocol import Logits, Path

T = TypeVar("T")
Job = Generator[Sequence[Path], Sequence[Logits], T]


def fetch(paths: Iterable[Path]) -> Job[dict[Path, Logits]]:
    distinct = list(dict.fromkeys(paths))
    return dict(zip(distinct, (yield distinct), strict=True))


def together(
    jobs: Iterable[Job[T]], width: int, start: int, room: int, on_width: Callable[[int], None]
) -> Job[list[T]]:
    """Run up to `width` jobs at a time in shared passes, each at its own pace.

    The later ones pause while their tokens past `start` would not fit in `room` beside the others'.
    """
    waiting = enumerate(jobs)
    running: dict[int, tuple[Job[T], Sequence[Path]]] = {}
    results: dict[int, T] = {}

    def resume(number: int, job: Job[T], logits: Sequence[Logits] | None) -> None:
        try:
            running[number] = job, next(job) if logits is None else job.send(logits)
        except StopIteration as stop:
            running.pop(number, None)
            results[number] = stop.value

    while True:
        while len(running) < width and (fresh := next(waiting, None)):
            resume(*fresh, None)
        if not running:
            return [results[number] for number in sorted(results)]
        sizes = accumulate(paths[-1].length - start + len(paths) for _, paths in running.values())
        served = list(running.items())[: max(1, sum(size <= room for size in sizes))]
        on_width(len(served))
        logits = yield from fetch(path for _, (_, paths) in served for path in paths)
        for number, (job, paths) in served:
            resume(number, job, [logits[path] for path in paths])
        del logits
