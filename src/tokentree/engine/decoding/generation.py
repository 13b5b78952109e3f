"""Puts together the task for one `generate` call."""

import secrets
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from ...backends.protocol import Logits
from ...drafting.budget import Budget
from ...drafting.draft_model import DraftModel
from ...drafting.experience import Experience
from ...results import Completion, Emit
from ..scheduling.steps import Steps, together
from ..scheduling.tasks import HEADROOM, Progress, Task
from ..search.beams import Beams
from ..search.confidence import judge
from ..search.particles import Resample, Stochastic
from ..search.protocol import Fan, Search
from ..search.sampling import Sampling
from .drafters import Drafters
from .hypothesis import Hypothesis
from .loop import decode
from .model_spec import ModelSpec
from .plan import Plan
from .rules import Rules
from .speculation import Speculation
from .watchers import Tracer


def generation(
    spec: ModelSpec, plan: Plan, experience: Experience, emit: Emit | None, draft_model: DraftModel | None = None
) -> Task[Completion]:
    """The task for a planned request, not yet started."""
    options = plan.rules.options
    room = spec.context - len(plan.tokens)
    length = min(plan.most_tokens, room)
    samples_that_fit = room // max(min(length, HEADROOM), 1)
    batch_size = options.beams or max(1, min(options.n, spec.traits.max_batch_size, samples_that_fit))
    alone = options.deterministic and not spec.invariant
    task: Task[Completion] = Task(plan.tokens, batch_size * length, deterministic=alone)
    task.progress.batch_size = batch_size
    task.steps = Generation(spec, plan, experience, task.progress, emit, draft_model).steps()
    return task


class Generation:
    def __init__(
        self,
        spec: ModelSpec,
        plan: Plan,
        experience: Experience,
        progress: Progress,
        emit: Emit | None = None,
        draft_model: DraftModel | None = None,
    ) -> None:
        self._spec = spec
        self._plan = plan
        self._emit = emit
        self._progress = progress
        self._options = options = plan.rules.options
        self._drafters = Drafters(spec, plan, experience, draft_model)
        self._seed = secrets.randbits(64) if options.seed is None else options.seed
        self._budget = experience.budget
        if options.deterministic:  # This budget is never told the time, so its drafts do not follow the clock.
            self._seed = options.seed or 0
            self._budget = Budget()
            self._budget.batch_size = progress.batch_size

    def steps(self) -> Steps[Completion]:
        """One beam search, or `n` samples side by side."""
        if self._options.beams:
            results = yield from self._search(0)
        else:
            start = len(self._plan.tokens)
            searches = map(self._search, range(self._options.n))
            room = self._spec.context - start
            progress = self._progress
            samples = yield from together(searches, progress.batch_size, start, room, progress.set_batch_size)
            results = [result for (result,) in samples]
        return replace(results[0], alternatives=results)

    def _search(self, index: int) -> Steps[list[Completion]]:
        """Run the decode loop once, and return its results, best first."""
        plan, stats = self._plan, self._progress.stats
        search = self._new_search(index)
        output = plan.output(index, self._emit) if self._emit else None
        tracer = Tracer() if self._options.trace else None
        watchers: list[Callable[[Search], None]] = [watcher for watcher in (output, tracer) if watcher]
        outcomes = yield from decode(
            plan.opening, search, plan.rules, self._speculation(search), watchers, plan.format
        )
        lasts = [outcome.last for outcome in outcomes]
        if output and self._emit:
            output.finish(lasts[0])
            for rank, runner_up in enumerate(lasts[1:], 1):
                plan.output(rank, self._emit).finish(runner_up)
        self._progress.worth_keeping.append(lasts[0].path)
        trace = tracer.steps(lasts) if tracer else None
        more: dict[str, Any] = {"trace": trace, "error_bound": plan.opening.unseen}
        results = []
        for rank, (last, score) in enumerate(outcomes):
            shares = yield from judge(plan.format, last, self._spec)
            results.append(plan.completion(last, stats, index + rank, shares, score=score, **more))
        return results

    def _new_search(self, index: int) -> Search:
        options = self._options
        if not options.beams:
            return Sampling(options, self._seed, index, by_byte=self._plan.opening.mode == "exact")
        if options.beam_mode == "stochastic":
            return Stochastic(options, self._seed)
        return Resample(options, self._seed) if options.beam_mode == "resample" else Beams(options)

    def _speculation(self, search: Search) -> Speculation:
        rules, drafters = self._plan.rules, self._drafters
        pick = partial(_foresee, search, rules) if drafters.may_be_slow and isinstance(search, Sampling) else None
        drafter = drafters.for_sample()
        return Speculation(rules, self._progress.stats, self._budget, drafter, self._spec.traits, pick)


def _foresee(search: Sampling, rules: Rules, hypothesis: Hypothesis, logits: Logits) -> int:
    return search.foresee(Fan(hypothesis, logits, rules, rules.extend))
