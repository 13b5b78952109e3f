"""tokentree and its peers behind one timing interface, each starting with an empty cache."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import tokentree
from tokentree.drafting.copying.odds import Odds

from ..common import rounds, speed_up, table

BONUS = 50.0


class Job(NamedTuple):
    prompt: list[int]
    max_tokens: int
    prediction: str | None = None
    target: list[int] | None = None
    """The output to steer to. The bonus is finite, because a mask would tell the drafter the answer."""
    stop: str | None = None
    sampling: Mapping[str, Any] = MappingProxyType({})

    def steer(self, position: int, logits: Any) -> Any:
        if self.target and position < len(self.target):
            logits[..., self.target[position]] += BONUS
        return logits


class Timing(NamedTuple):
    tokens: float
    seconds: float
    """Of the whole request."""


Runner = Callable[[Job], Timing]


def _timing(job: Job, tokens: Iterable[int], start: float) -> Timing:
    end, tokens = time.perf_counter(), list(tokens)
    if job.target and tokens != job.target:
        raise AssertionError("the output was not steered to its target")
    return Timing(len(tokens), end - start)


def forget(model: tokentree.Model) -> None:
    """Empty the cache, and drop the earlier outputs and all that the drafter has learned from them."""
    model._engine.backend.clear()
    model._engine.experience.histories.clear()
    model._engine.experience.odds = Odds()


def report(title: str, runners: Mapping[str, Runner], jobs: Sequence[Job]) -> None:
    """Each job is a round. Outputs can differ a little in length, so speeds are compared for each token written."""
    results = rounds(runners, jobs)
    seconds = {
        name: [one[1] / one[0] * results[next(iter(runners))][at][0] for at, one in enumerate(rows)]
        for name, rows in results.items()
    }
    report_seconds(title, seconds)


def report_seconds(title: str, seconds: Mapping[str, Sequence[float]]) -> None:
    """Everyone against the best of the peers."""
    best = min((name for name in seconds if not name.startswith("tokentree")), key=lambda name: sum(seconds[name]))
    rows = [[name, sum(own) / len(own), speed_up(own, seconds[best])] for name, own in seconds.items()]
    table(title, ["", "seconds a round", f"against {best}"], rows)


def ours(model: tokentree.Model, *, drafts: bool, **more: Any) -> Runner:
    def run(job: Job) -> Timing:
        for one in model, more.get("draft_model") or model:
            forget(one)
        steering = [lambda _, output, logits: job.steer(len(output), logits)] if job.target else []
        options = {"prediction": job.prediction} if drafts else {"lookup": False}
        start = time.perf_counter()
        result = model.generate(
            job.prompt,
            max_tokens=job.max_tokens,
            logits_processors=steering,
            stop=job.stop,
            **job.sampling,
            **options | more,
        )
        return _timing(job, result.tokens, start)

    return run


def transformers_peer(model: Any, lookup: int | None) -> Runner:
    import torch

    def run(job: Job) -> Timing:
        def steer(ids: Any, logits: Any) -> Any:
            return job.steer(ids.shape[1] - len(job.prompt), logits.clone())

        ids, start = torch.tensor([job.prompt]), time.perf_counter()
        output = model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            do_sample=False,
            max_new_tokens=job.max_tokens,
            prompt_lookup_num_tokens=lookup,
            logits_processor=[steer] if job.target else [],
        )
        return _timing(job, output[0, len(job.prompt) :].tolist()[: job.max_tokens], start)

    return run
