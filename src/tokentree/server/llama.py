"""llama-server's `/completion` and `/infill`, as editors use them."""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import BaseModel, Field, StrictInt

from ..options import Options, Prompt
from ..results import Chunk, Completion, Emit, Stats, TokenLogprob
from ..scheduling.tasks import Task
from ..text.cursor import at_cursor
from ..text.tokenizer import Tokenizer
from .exchange import Exchange, Service
from .fields import GenerateBody, prompts_of, within_limits
from .openai import token_json
from .wire import Json, Rejection

_DEFAULTS = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05}
_PENALTIES = {"repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}
_INFILL_MIN_P = 0.4  # Like llama-server's infill sampler, this keeps only the strong candidates.


class LlamaRequest(GenerateBody):
    prompt: str | list[StrictInt] | list[str] | list[list[StrictInt]] = ""
    stream: bool | None = None
    n_predict: int | None = Field(
        default=None, description="-1 for no limit; 0 only reads the prompt into the cache."
    )
    n_cmpl: int | None = None
    n_probs: int | None = None
    n_indent: int | None = Field(default=None, description="End at the first line that is indented less.")
    t_max_predict_ms: float | None = Field(default=None, description="After this long, end at the next line break.")
    repeat_penalty: float | None = None
    repeat_last_n: int | None = None
    ignore_eos: bool | None = None
    return_tokens: bool | None = None
    samplers: list[str] | None = None
    logit_bias: list[tuple[int, bool | float]] | dict[int, bool | float] | None = None
    llama_schema: Json | None = Field(default=None, alias="json_schema")
    response_fields: list[str] | None = Field(default=None, max_length=1000)

    def options(self, tokenizer: Tokenizer | None, context: int | None) -> Json:
        renamed = {
            "max_tokens": self.n_predict,
            "n": self.n_cmpl,
            "logprobs": self.n_probs or None,
            "repetition_penalty": self.repeat_penalty,
            "schema": self.llama_schema,
        }
        options: Json = {} if self.beams else dict(_DEFAULTS)
        options |= self.given(Options) | {name: value for name, value in renamed.items() if value is not None}
        for name, unset in ("max_tokens", -1), ("seed", -1), ("top_k", -1), ("grammar", ""):
            if options.get(name) == unset:
                del options[name]
        if isinstance(temperature := options.get("temperature"), int | float):
            options["temperature"] = max(temperature, 0)
        if self.samplers is not None and options.get("temperature"):
            options |= {
                name: 1 if name == "temperature" else None for name in _DEFAULTS if name not in self.samplers
            }
            options["min_p"] = _INFILL_MIN_P if "infill" in self.samplers else options.get("min_p")
        bias = {
            token: -float("inf") if value is False else value
            for token, value in dict(self.logit_bias or ()).items()
        }
        if self.ignore_eos and tokenizer:
            markers = tokenizer.vocabulary.specials.values() if isinstance(self, InfillRequest) else ()
            bias |= dict.fromkeys(tokenizer.vocabulary.ends.union(markers), -float("inf"))
        penalties = [name for name, off in _PENALTIES.items() if options.get(name, off) != off]
        if self.repeat_last_n == 0 or (self.samplers is not None and "penalties" not in self.samplers):
            options |= dict.fromkeys(penalties)
        elif penalties and self.repeat_last_n not in (None, -1):
            raise Rejection(400, "penalties cover the whole text; use a repeat_last_n of -1 or 0", "repeat_last_n")
        return {"max_tokens": context} | options | {"logit_bias": bias}


class Extra(BaseModel):
    filename: str = "tmp"
    text: str


class InfillRequest(LlamaRequest):
    prompt: str = Field(default="", description="The current line, up to the cursor.")
    input_prefix: str = Field(default="", description="The lines above.")
    input_suffix: str = ""
    input_extra: list[Extra] | None = Field(default=None, max_length=1000)


class _Limits:
    """The text of one sample, ended by `n_indent` or `t_max_predict_ms`."""

    def __init__(self, request: LlamaRequest) -> None:
        self.text = ""
        self.reached = False
        self.sent = 0
        """Log-probabilities that were streamed."""
        self._indent = request.n_indent or 0
        self._seconds = max(request.t_max_predict_ms or 0, 0) / 1000
        self._began: float | None = None

    def cut(self, text: str) -> str:
        if self.reached:
            return ""
        self._began = self._began or time.perf_counter()
        start, line = len(self.text), max(self.text.rfind("\n"), 0)
        self.text += text
        for found in re.compile(r"\n([ \t]*)(?=[^ \t])").finditer(self.text, line):
            if len(found[1]) < self._indent:
                self.text, self.reached = self.text[: found.end()], True
                break
        self.reached |= "\n" in text and 0 < self._seconds < time.perf_counter() - self._began
        return self.text[start:]


class Llama(Exchange):
    def __init__(self, service: Service, request: LlamaRequest) -> None:
        super().__init__(service)
        self.streams = bool(request.stream)
        self._request = request
        self._limits: list[_Limits] = []
        self._options = Options()
        self._tokenizer: Tokenizer | None = None
        self._prompts: list[Prompt] = []
        self._truncated = False

    def tasks(self, emit: Emit, owner: str) -> list[Task[Any]]:
        model, request = self.service.model, self._request
        engine = model._runner.engine
        self._tokenizer = engine.tokenizer if engine else None
        options = request.options(self._tokenizer, model.context)
        prompts: list[Prompt] = prompts_of(request.prompt)
        self._options = within_limits(options, len(prompts))
        if self._options.beams and (request.n_indent or request.t_max_predict_ms):
            raise Rejection(
                400, "a search cannot end early; leave out beams, or n_indent and t_max_predict_ms", "beams"
            )
        if isinstance(request, InfillRequest):
            if not engine or request.suffix is not None:
                raise Rejection(
                    400, "/infill needs a local model or an engine, and input_suffix in place of suffix"
                )
            files = [(extra.filename, extra.text) for extra in request.input_extra or ()]
            before = request.input_prefix + request.prompt
            prompt, options["suffix"], self._truncated = at_cursor(
                engine.tokenizer, before, request.input_suffix, files, engine.context
            )
            prompts = [prompt]
        self._prompts = prompts
        self._limits = [_Limits(request) for _ in range(len(prompts) * self._options.n)]

        def limited(by: int, chunk: Chunk) -> bool:
            limits = self._limits[chunk.index + by]
            if text := limits.cut(chunk.text):
                emit(replace(chunk, text=text, index=chunk.index + by))
            return limits.reached

        return [
            model._generation(prompt, options | {"cache_salt": owner}, partial(limited, at * self._options.n))
            for at, prompt in enumerate(prompts)
        ]

    def whole(self, results: Sequence[Completion]) -> object:
        finals = list(self.last_events(results))
        return finals if len(self._limits) > 1 else finals[0]

    def events(self, chunk: Chunk) -> Iterable[Json]:
        self._limits[chunk.index].sent += len(chunk.logprobs)
        tokens = [one.token for one in chunk.logprobs]
        yield {
            "index": chunk.index,
            "content": chunk.text,
            "tokens": tokens,
            "stop": False,
            **_probabilities(chunk.logprobs),
        }

    def last_events(self, results: Sequence[Completion]) -> Iterator[Json]:
        for at, result in enumerate(results):
            for index, one in enumerate(result.alternatives, at * self._options.n):
                final = self._final(index, one)
                yield _selected(final, self._request.response_fields) if self._request.response_fields else final

    def _final(self, index: int, result: Completion) -> Json:
        limits, stats, options = self._limits[index], result.stats, self._options
        written = (
            self._tokenizer.vocabulary.spell(result.tokens).decode(errors="replace") if self._tokenizer else ""
        )
        word = next(
            (
                stop
                for stop in options.stop
                if (result.text + stop)[-len(stop) - 8 :] in written or written.endswith(stop)
            ),
            "",
        )
        limited = limits.reached or result.finish_reason == "length"
        settings = {
            name: getattr(options, name)
            for name in (*_DEFAULTS, "seed", "stop", "presence_penalty", "frequency_penalty")
        }
        return {
            "index": index,
            "content": "" if self.streams else limits.text,
            "tokens": result.tokens if self._request.return_tokens else [],
            "id_slot": 0,
            "stop": True,
            "model": self.service.name,
            "tokens_predicted": len(result.tokens),
            "tokens_evaluated": stats.prompt_tokens,
            "generation_settings": settings
            | {"n_predict": options.max_tokens, "repeat_penalty": options.repetition_penalty},
            "prompt": self._prompts[index // options.n],
            "has_new_line": "\n" in limits.text,
            "truncated": self._truncated,
            "stop_type": "limit" if limited else "word" if word else "eos",
            "stopping_word": "" if limited else word,
            "tokens_cached": stats.prompt_tokens + len(result.tokens),
            "timings": _timings(stats),
            **_probabilities((result.logprobs or [])[limits.sent :]),
        }


def _probabilities(details: Sequence[TokenLogprob]) -> Json:
    def entry(token: TokenLogprob) -> Json:
        return {"id": token.token} | token_json(token)

    steps = [entry(one) | {"top_logprobs": list(map(entry, one.top))} for one in details]
    return {"completion_probabilities": steps} if steps else {}


def _timings(stats: Stats) -> Json:
    timings: Json = {"cache_n": stats.cached_tokens}
    for name, count, seconds in (
        ("prompt", stats.prompt_tokens - stats.cached_tokens, stats.prefill_seconds),
        ("predicted", stats.completion_tokens, stats.decode_seconds),
    ):
        timings[f"{name}_n"], timings[f"{name}_ms"] = count, 1000 * seconds
        timings[f"{name}_per_token_ms"] = 1000 * seconds / max(count, 1)
        timings[f"{name}_per_second"] = count / seconds if seconds else 0.0
    return timings | {"draft_n": stats.drafted_tokens, "draft_n_accepted": stats.accepted_tokens}


def _selected(answer: Json, paths: Sequence[str]) -> Json:
    """Each field under its whole path, such as `timings/prompt_n`. Missing ones are left out."""
    selected = {}
    for path in paths:
        with suppress(LookupError, TypeError):
            value: Any = answer
            for name in path.split("/"):
                value = value[name]
            selected[path] = value
    return selected
