"""llama-server's `/completion` and `/infill`, as editors use them."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar

from pydantic import BaseModel, Field

from .. import Chunk, Completion, Model, Prompt, Stats, TokenLogprob
from ..chat.cursor import at_cursor
from ..results import Emit
from .call import Call
from .fields import Prompts, Texts, present
from .generating import GenerateBody, Generating, Samples, prompts_of, raw
from .logprobs import entry
from .wire import Json, Rejection

_LINE_START = re.compile(r"\n([ \t]*)(?=[^ \t])")


class LlamaRequest(GenerateBody):
    prompt: Prompts = ""
    n_probs: int | None = None
    n_indent: int | None = Field(default=None, description="End at the first line that is indented less.")
    t_max_predict_ms: float | None = Field(default=None, description="After this long, end at the next line break.")
    return_tokens: bool | None = None
    response_fields: Texts | None = Field(default=None, max_length=1000)

    sampling: ClassVar[Json] = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05}

    def asked(self, model: Model) -> Json:
        keywords = raw(super().asked(model)) | present({"logprobs": self.n_probs or None})
        if isinstance(temperature := keywords.get("temperature"), int | float):
            keywords["temperature"] = max(temperature, 0)
        if self.beams and (self.n_indent or self.t_max_predict_ms):
            reason = "a search cannot end early; leave out beams, or n_indent and t_max_predict_ms"
            raise Rejection(400, reason, "beams")
        return keywords


class Extra(BaseModel):
    filename: str = "tmp"
    text: str


class InfillRequest(LlamaRequest):
    prompt: str = Field(default="", description="The current line, up to the cursor.")
    input_prefix: str = Field(default="", description="The lines above.")
    input_suffix: str = ""
    input_extra: list[Extra] | None = Field(default=None, max_length=1000)

    def end_tokens(self, model: Model) -> set[int]:
        markers = model.tokenizer.vocabulary.specials.values() if model.tokenizer else ()
        return super().end_tokens(model).union(markers)


class _Cutoff:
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
        start = len(self.text)
        last_line = max(self.text.rfind("\n"), 0)
        self.text += text
        for found in _LINE_START.finditer(self.text, last_line):
            if len(found[1]) < self._indent:
                self.text = self.text[: found.end()]
                self.reached = True
                break
        if "\n" in text and 0 < self._seconds < time.perf_counter() - self._began:
            self.reached = True
        return self.text[start:]


class Llama(Generating):
    """Continue a prompt, as llama-server does."""

    def __init__(self, call: Call, request: LlamaRequest) -> None:
        super().__init__(call, request)
        self.truncated = False
        self._cutoffs: defaultdict[int, _Cutoff] = defaultdict(lambda: _Cutoff(request))

    def read(self, keywords: Json) -> tuple[list[Prompt], Json]:
        return prompts_of(self.request.prompt), keywords

    def hear(self, chunk: Chunk, emit: Emit) -> bool:
        cutoff = self._cutoffs[chunk.index]
        if text := cutoff.cut(chunk.text):
            emit(replace(chunk, text=text))
        return cutoff.reached

    def whole(self, result: Samples) -> object:
        finals = self.last_events(result)
        return finals if len(self.prompts) * self.options.n > 1 else next(finals)

    def events(self, chunk: Chunk) -> Iterable[Json]:
        self._cutoffs[chunk.index].sent += len(chunk.logprobs)
        tokens = [one.token for one in chunk.logprobs]
        event = {"index": chunk.index, "content": chunk.text, "tokens": tokens, "stop": False}
        yield event | _probabilities(chunk.logprobs)

    def last_events(self, result: Samples) -> Iterator[Json]:
        for index, sample in result.items():
            final = self._final(index, sample)
            yield _selected(final, self.request.response_fields) if self.request.response_fields else final

    def _final(self, index: int, sample: Completion) -> Json:
        cutoff, stats, options = self._cutoffs[index], sample.stats, self.options
        limited = cutoff.reached or sample.finish_reason == "length"
        word = "" if limited else sample.stop or ""
        shown = *LlamaRequest.sampling, "seed", "stop", "presence_penalty", "frequency_penalty"
        settings = {name: getattr(options, name) for name in shown}
        settings |= {"n_predict": options.max_tokens, "repeat_penalty": options.repetition_penalty}
        return {
            "index": index,
            "content": "" if self.request.stream else cutoff.text,
            "tokens": sample.tokens if self.request.return_tokens else [],
            "id_slot": 0,
            "stop": True,
            "model": self.call.name,
            "tokens_predicted": len(sample.tokens),
            "tokens_evaluated": stats.prompt_tokens,
            "generation_settings": settings,
            "prompt": self.prompts[index // options.n],
            "has_new_line": "\n" in cutoff.text,
            "truncated": self.truncated,
            "stop_type": "limit" if limited else "word" if word else "eos",
            "stopping_word": word,
            "tokens_cached": stats.prompt_tokens + len(sample.tokens),
            "timings": _timings(stats),
            **_probabilities((sample.logprobs or [])[cutoff.sent :]),
        }


class Infill(Llama):
    """Complete at an editor's cursor, as llama-server does."""

    def read(self, keywords: Json) -> tuple[list[Prompt], Json]:
        model, request = self.call.model, self.request
        if not model.tokenizer or not model.context or request.suffix is not None:
            raise Rejection(400, "/infill needs a model with a tokenizer, and input_suffix in place of suffix")
        files = [(extra.filename, extra.text) for extra in request.input_extra or ()]
        prompt, suffix, self.truncated = at_cursor(
            model.tokenizer, request.input_prefix + request.prompt, request.input_suffix, files, model.context
        )
        return [prompt], keywords | {"suffix": suffix}


def _probabilities(tokens: Sequence[TokenLogprob]) -> Json:
    def with_id(token: TokenLogprob) -> Json:
        return {"id": token.token} | entry(token)

    steps = [with_id(token) | {"top_logprobs": [with_id(top) for top in token.top]} for token in tokens]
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
