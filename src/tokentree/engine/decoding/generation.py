"""Puts together the task for one `generate` call."""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate

from ...backends.protocol import Path
from ...backends.rows import Row
from ...drafting.draft_model import DraftModel
from ...drafting.experience import Experience
from ...drafting.protocol import DraftPass
from ...results import Completion, Emit
from ..scheduling.steps import Steps, T, fetch
from ..scheduling.tasks import HEADROOM, Progress, Task
from ..search.beams import Beams
from ..search.confidence import judge
from ..search.particles import Resample, Stochastic
from ..search.protocol import Search
from ..search.sampling import Sampling
from .drafters import Drafters
from .loop import decode
from .plan import Plan
from .watchers import Tracer


def generation(
    plan: Plan, experience: Experience, emit: Emit | None, draft_model: DraftModel | None = None
) -> Task[Completion]:
    """The task for a planned request, not yet started."""
    spec, options = plan.spec, plan.options
    room = spec.context - len(plan.tokens)
    length = min(plan.most_tokens, room)
    samples_that_fit = room // max(min(length, HEADROOM), 1)
    batch_size = options.beams or max(1, min(options.n, spec.traits.max_batch_size, samples_that_fit))
    alone = options.deterministic and not spec.invariant
    task: Task[Completion] = Task(plan.tokens, batch_size * length, deterministic=alone)
    task.progress.batch_size = batch_size
    task.steps = generate(plan, Drafters(plan, experience, batch_size, draft_model), task.progress, emit)
    return task


def generate(plan: Plan, drafters: Drafters, progress: Progress, emit: Emit | None = None) -> Steps[Completion]:
    """One beam search, or `n` samples side by side."""
    options, seed = plan.options, plan.options.seed
    if seed is None:
        seed = 0 if options.deterministic else secrets.randbits(64)

    def run(index: int) -> Steps[list[Completion]]:
        search = _new_search(plan, seed, index)
        output = plan.output(index, emit) if emit else None
        tracer = Tracer() if options.trace else None
        watchers = [watcher for watcher in (output, tracer) if watcher]
        lasts = yield from decode(plan, search, drafters.speculation(search, progress.stats), watchers)
        if output and emit:
            output.finish(lasts[0])
            for rank, runner_up in enumerate(lasts[1:], 1):
                plan.output(rank, emit).finish(runner_up)
        progress.worth_keeping.append(lasts[0].path)
        more = {"trace": tracer.steps(lasts) if tracer else None, "error_bound": plan.opening.unseen}
        results = []
        for rank, last in enumerate(lasts):
            shares = yield from judge(plan.format, last, plan.spec)
            results.append(plan.completion(last, progress.stats, index + rank, shares, **more))
        return results

    if options.beams:
        results = yield from run(0)
    else:
        samples = yield from _side_by_side(map(run, range(options.n)), plan, progress)
        results = [result for (result,) in samples]
    return replace(results[0], alternatives=results)


def _new_search(plan: Plan, seed: int, index: int) -> Search:
    options = plan.options
    if not options.beams:
        return Sampling(options, seed, index, by_byte=plan.opening.mode == "exact")
    if options.beam_mode == "stochastic":
        return Stochastic(options, seed)
    return Resample(options, seed) if options.beam_mode == "resample" else Beams(options)


def _side_by_side(samples: Iterable[Steps[T]], plan: Plan, progress: Progress) -> Steps[list[T]]:
    """Run a batch of samples at a time in shared passes, each at its own pace.

    The later ones pause while their tokens would not fit in the context beside the others'.
    """
    width, start = progress.batch_size, len(plan.tokens)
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
        progress.batch_size = max(1, sum(start + size <= plan.spec.context for size in sizes))
        served = list(running.items())[: progress.batch_size]
        logits = yield from fetch(path for _, (_, paths) in served for path in paths)
        for number, (steps, paths) in served:
            yield from resume(number, steps, [logits[path] for path in paths])
        del logits
