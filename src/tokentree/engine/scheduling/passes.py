"""How much of each task's work goes into one forward pass."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ...backends.protocol import Backend, Path
from ...drafting.budget import Budget
from .tasks import Task

SHORT_PASS = 64
"""Tokens. A pass of this size is about as efficient on a CPU as a longer one."""
_LAST_STRETCH = 16  # At least, so that a recurrent model can still keep a state a little before the prompt's end.
_LONGEST_WAIT = 20  # In single steps: how long a pass may keep a caller that has just come waiting.


@dataclass
class Pass:
    served: dict[Task[Any], int] = field(default_factory=dict)
    """The tasks that get logits, and how many rows each."""
    paths: list[Path] = field(default_factory=list)
    """Where logits are wanted."""
    warm: list[Path] = field(default_factory=list)
    """A stretch of a long prompt, to compute without logits."""


def pass_size(budget: Budget) -> int | None:
    """The most tokens for one task in a pass of a shared model, or None where wide passes are quick anyway."""
    costs = budget.lone_costs()
    if costs[-1] <= _LONGEST_WAIT:
        return None
    return max(SHORT_PASS, sum(cost <= _LONGEST_WAIT for cost in costs))


def fill_pass(backend: Backend, tasks: Sequence[Task[Any]], limit: int | None) -> Pass:
    """Long prompts go in a stretch at a time, so that other tasks keep going and Ctrl-C is heard."""
    size = min(backend.batch, limit) if limit and backend.branches else backend.batch
    if backend.branches and len(tasks) > 1 and any(task.decoding for task in tasks):
        size = min(size, max(backend.batch // 8, SHORT_PASS))
    work, room = Pass(), size
    long: tuple[Task[Any], Path, int] | None = None
    for task in tasks:
        needs = task.needs[len(task.rows) :]
        if limit and backend.trees:
            needs = needs[:limit]
        trunk = _longest_trunk(needs)
        cached = backend.cached(trunk.parent)
        if not task.decoding:
            _report_prefill(task, cached, trunk.length)
        if task.done:
            continue
        missing = trunk.length - cached
        if missing <= room or (task.decoding and missing <= SHORT_PASS):
            work.served[task] = len(needs)
            work.paths += needs
            if not task.decoding:
                room -= missing
        elif not long:
            long = task, trunk, cached
    if long:  # Short prompts go ahead of it, but it always gets some of the pass.
        task, trunk, cached = long
        missing = trunk.length - cached
        stretch = min(max(room, size // 2, 1), max(missing - _LAST_STRETCH, missing // 2))
        task.prefilled += stretch
        work.warm.append(trunk.ancestor(cached + stretch))
    return work


def _longest_trunk(paths: Sequence[Path]) -> Path:
    """Of the paths that do not just go on from another, the longest. It has the most tokens left to read."""
    if len(paths) == 1:
        return paths[0]
    members = set(paths)
    return max((path for path in paths if path.parent not in members), key=lambda path: path.length)


def _report_prefill(task: Task[Any], cached: int, total: int) -> None:
    task.stats.cached_tokens = max(min(cached, len(task.prompt)) - task.prefilled, 0)
    try:
        if task.on_prefill:
            task.on_prefill(cached, total)
    except Exception as error:  # The callback is the caller's, so only its own call fails.
        task.fail(error)
