"""vLLM's scheduler, with our drafts in place of the worker's. vLLM still verifies them, so the text is its own."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.outputs import DraftTokenIds

from ..tokenizer.pretrained import read_tokenizer
from .drafts import Drafts, Texts, logger

_REPORT_SECONDS = 10.0


class DraftingScheduler(Scheduler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # With this table set, vLLM does not pad a request whose prompt is cached with a draft of blanks.
        self.dynamic_sd_lookup = [self.num_spec_tokens] * (self.scheduler_config.max_num_seqs + 1)
        self._scoring: set[str] = set()
        """Requests for the probabilities of named tokens, which a step with any draft in it does not give."""
        self._step_began = 0.0
        self._meter = _Meter()
        self._drafts: Drafts | None = None
        with _harmless():
            model = self.vllm_config.model_config
            tokenizer = read_tokenizer(cached_tokenizer_from_config(model), model.get_vocab_size())
            self._drafts = Drafts(tokenizer, self.num_spec_tokens)

    def add_request(self, request: Any) -> None:
        super().add_request(request)
        if request.sampling_params and request.sampling_params.logprob_token_ids:
            self._scoring.add(request.request_id)

    def schedule(self, *args: Any, **kwargs: Any) -> Any:
        self._step_began = time.perf_counter()
        if self._scoring:
            for request in self.running:
                request.spec_token_ids = []
        step = super().schedule(*args, **kwargs)
        if (drafts := self._drafts) is not None:
            with _harmless():
                for name in step.num_scheduled_tokens:
                    if name not in drafts:  # It is new, or back from being preempted.
                        drafts.start(name, _texts(self.requests[name]))
        return step

    def update_from_output(self, step: Any, model_output: Any) -> Any:
        counted: dict[str, Any] = {}
        if self._drafts is not None:
            with _harmless():
                self._time_step(self._drafts, step)
                counted = self._count_predictions(self._drafts, step, model_output)
        results = super().update_from_output(step, model_output)
        # vLLM sends the counts only when it ends a request here, but a stop string ends it in the API server.
        for output in (output for result in results.values() for output in result.outputs):
            if output.request_id in counted:
                output.spec_decode_metrics = counted[output.request_id]
        return results

    def update_draft_token_ids(self, blanks: Any) -> None:
        proposed: dict[str, list[int]] = {name: [] for name in blanks.req_ids}
        if (drafts := self._drafts) is not None:
            with _harmless():
                began = time.thread_time()
                requests = [self.requests[name] for name in proposed if name in drafts]
                decoding = [request for request in requests if not request.is_prefill_chunk]
                costs = drafts.costs(max(len(decoding), 1))
                for request in decoding:
                    proposed[request.request_id] = drafts.draft(request.request_id, request.output_token_ids, costs)
                self._meter.add(time.thread_time() - began, len(decoding))
        super().update_draft_token_ids(DraftTokenIds(list(proposed), list(proposed.values())))

    def _preempt_request(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        if self._drafts is not None:
            self._drafts.forget(request.request_id)
        return super()._preempt_request(request, *args, **kwargs)

    def _free_request(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        self._scoring.discard(request.request_id)
        if self._drafts is not None:
            self._drafts.forget(request.request_id)
            self._meter.report(len(self._drafts), idle=len(self.requests) == 1)
        return super()._free_request(request, *args, **kwargs)

    def _time_step(self, drafts: Drafts, step: Any) -> None:
        load = len(step.num_scheduled_tokens)
        drafted = sum(map(len, step.scheduled_spec_decode_tokens.values()))
        if load and step.total_num_scheduled_tokens == load + drafted:  # No prompt was read.
            drafts.observe(load, drafted, time.perf_counter() - self._step_began)

    def _count_predictions(self, drafts: Drafts, step: Any, model_output: Any) -> dict[str, Any]:
        """Total the prediction's share of the drafts in vLLM's lists for each step, which are otherwise empty."""
        counted = {}
        for name, tokens in step.scheduled_spec_decode_tokens.items():
            request = self.requests.get(name)
            if request is None or (metrics := request.spec_decode_metrics) is None:
                continue
            counted[name] = metrics
            if predicted := drafts.predicted(name, len(tokens)):
                sampled = model_output.sampled_token_ids[model_output.req_id_to_index[name]]
                accepted = drafts.predicted(name, max(len(sampled) - 1, 0))
                metrics.per_step_drafted = [sum(metrics.per_step_drafted) + predicted]
                metrics.per_step_accepted = [sum(metrics.per_step_accepted) + accepted]
        return counted


class _Meter:
    """Logs what drafting has cost since the last time: whenever the engine falls idle, and else now and then."""

    def __init__(self) -> None:
        self._seconds = 0.0
        self._drafts = 0
        self._reported = time.monotonic()

    def add(self, seconds: float, drafts: int) -> None:
        self._seconds += seconds
        self._drafts += drafts

    def report(self, held: int, *, idle: bool) -> None:
        if self._drafts and (idle or time.monotonic() - self._reported > _REPORT_SECONDS):
            logger.info(
                "tokentree: %d drafts at %.3f ms each; %d requests held",
                self._drafts,
                1000 * self._seconds / self._drafts,
                held,
            )
            self._seconds = self._drafts = 0
            self._reported = time.monotonic()


@contextmanager
def _harmless() -> Iterator[None]:
    """An error that left the scheduler would end the engine."""
    try:
        yield
    except Exception:
        logger.exception("tokentree: drafting failed, so vLLM goes on without these drafts")


def _texts(request: Any) -> Texts:
    params = request.sampling_params
    # vLLM draws other random numbers where it verifies a draft, so drafts would keep a seed from repeating.
    if params is None or request.max_tokens < 3 or (params.seed is not None and params.temperature):
        return Texts((), "", False, 0)
    extras = params.extra_args or {}
    prediction = extras.get("prediction")
    adapter = request.lora_request.lora_name if request.lora_request else None
    return Texts(
        request.prompt_token_ids or (),
        prediction if isinstance(prediction, str) else "",
        bool(extras.get("lookup", True)),
        request.max_tokens,
        (request.cache_salt, adapter),
    )
