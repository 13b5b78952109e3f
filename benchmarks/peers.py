"""tokentree and its peers behind one timing interface, each starting with an empty cache."""

import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import tokentree

BONUS = 50.0


class Job(NamedTuple):
    prompt: list[int]
    max_tokens: int
    prediction: str | None = None
    target: list[int] | None = None
    """The output to steer to. The bonus is finite, because a mask would tell the drafter the answer."""
    stop: str | None = None

    def steer(self, position: int, logits: Any) -> Any:
        if self.target and position < len(self.target):
            logits[..., self.target[position]] += BONUS
        return logits


class Timing(NamedTuple):
    tokens: float
    seconds: float
    decode_seconds: float


Runner = Callable[[Job], Timing]


def _timing(job: Job, tokens: Iterable[int], start: float, first: float) -> Timing:
    end, tokens = time.perf_counter(), list(tokens)
    if job.target and tokens != job.target:
        raise AssertionError("the output was not steered to its target")
    return Timing(len(tokens), end - start, end - first)


def ours(model: tokentree.Model, *, drafts: bool, **more: Any) -> Runner:
    def run(job: Job) -> Timing:
        for one in model, more.get("draft_model") or model:
            one._driver.backend.clear()
        model._runner.engine.histories.clear()
        steering = [lambda _, output, logits: job.steer(len(output), logits)] if job.target else []
        options = {"prediction": job.prediction} if drafts else {"lookup": False}
        start = time.perf_counter()
        stream = model.stream(
            job.prompt, max_tokens=job.max_tokens, logits_processors=steering, stop=job.stop, **options | more
        )
        next(stream, None)
        first = time.perf_counter()
        return _timing(job, stream.result.tokens, start, first)

    return run


class _Stopwatch:
    """A transformers streamer. Its first call brings the prompt, and its second the first output."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _: object) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def transformers_peer(model: Any, lookup: int | None) -> Runner:
    import torch

    def run(job: Job) -> Timing:
        def steer(ids: Any, logits: Any) -> Any:
            return job.steer(ids.shape[1] - len(job.prompt), logits.clone())

        watch, ids, start = _Stopwatch(), torch.tensor([job.prompt]), time.perf_counter()
        output = model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            do_sample=False,
            max_new_tokens=job.max_tokens,
            prompt_lookup_num_tokens=lookup,
            logits_processor=[steer] if job.target else [],
            streamer=watch,
        )
        return _timing(job, output[0, len(job.prompt) :].tolist()[: job.max_tokens], start, watch.times[1])

    return run


def llama_peer(file: str, threads: int, lookup: int | None, *, flash: bool = False) -> Runner:
    import llama_cpp
    from llama_cpp.llama_speculative import LlamaPromptLookupDecoding

    drafter = LlamaPromptLookupDecoding(num_pred_tokens=lookup) if lookup else None
    model = llama_cpp.Llama(
        file,
        n_ctx=3072,
        n_threads=threads,
        n_threads_batch=threads,
        flash_attn=flash,
        draft_model=drafter,
        logits_all=bool(lookup),
        verbose=False,
    )

    def run(job: Job) -> Timing:
        tokens: list[int] = []
        steering = llama_cpp.LogitsProcessorList([lambda _, logits: job.steer(len(tokens), logits)])
        model.reset()
        start = first = time.perf_counter()
        for token in model.generate(job.prompt, temp=0, logits_processor=steering if job.target else None):
            first = first if tokens else time.perf_counter()
            tokens.append(token)
            if len(tokens) == job.max_tokens or token == model.token_eos():
                break
        return _timing(job, tokens, start, first)

    return run
