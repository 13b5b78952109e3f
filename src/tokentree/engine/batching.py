"""Many requests in shared passes, with their results in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from ..errors import Error
from ..options import Prompt, Request, check_many
from .base import BaseEngine
from .scheduling.steps import T
from .scheduling.tasks import Task

_AHEAD = 8  # Behind a slow request, this many times the engine's width may be finished and waiting.


def run_many(
    engine: BaseEngine,
    requests: Iterable[Prompt | Request],
    options: Mapping[str, Any],
    make: Callable[[Prompt, Mapping[str, Any]], Task[T]],
    on_error: str,
) -> Iterator[T | Exception]:
    check_many(requests, "prompts", on_error)

    def start(request: Prompt | Request) -> Task[T]:
        try:
            if isinstance(request, Request):
                return make(request.prompt, {**options, **request.options})
            return make(request, options)
        except Error as error:  # Reported in its turn, after the results before it.
            failed: Task[T] = Task([], 0)
            failed.fail(error)
            return failed

    def results() -> Iterator[T | Exception]:
        window: deque[Task[T]] = deque()
        try:
            yield from _in_order(engine, map(start, requests), window, on_error == "raise")
        finally:
            for task in window:
                task.cancel()

    return results()


def _in_order(
    engine: BaseEngine, tasks: Iterator[Task[T]], window: deque[Task[T]], raises: bool
) -> Iterator[T | Exception]:
    broken: Exception | None = None
    while True:
        running = [task for task in window if not task.done]
        try:
            while (
                not broken
                and len(running) < engine.width
                and len(window) < _AHEAD * engine.width
                and (task := next(tasks, None))
            ):
                window.append(task)
                if not task.done:
                    running.append(task)
        except Exception as error:  # The caller's iterable failed. What it gave before still counts.
            broken = error
        if not window:
            if broken:
                raise broken
            return
        if not window[0].done:
            _until_one_is_done(engine, running)
        while window and window[0].done:
            try:
                result: T | Exception = window.popleft().result()
            except Exception as error:
                if raises:
                    raise
                result = error
            yield result


def _until_one_is_done(engine: BaseEngine, tasks: list[Task[T]]) -> None:
    engine.run(tasks, lambda: any(task.done for task in tasks))
