"""What the routes that generate text share: vLLM's and llama-server's names for options, and the call."""

import math
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field

from .. import Chunk, Completion, Model, Prompt, Request
from ..options import Options
from ..results import Emit
from .call import Call
from .fields import OptionsBody, Prompts, Texts, present
from .limits import MAX_LOGPROBS, MAX_PROMPTS, output_room, within_limits
from .wire import Json, Rejection

Samples = dict[int, Completion]
"""Those of all a request's prompts, by the index that their chunks have."""

_SAMPLERS_OFF = {"temperature": 1, "top_k": None, "top_p": None, "min_p": None}
_PENALTIES_OFF = {"repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}
_INFILL_MIN_P = 0.4  # Like llama-server's infill sampler, this keeps only the strong candidates.


class StructuredOutputs(BaseModel):
    model_config = ConfigDict(extra="forbid")

    body: Json | str | None = Field(default=None, alias="json")
    regex: str | None = None
    choice: Texts | None = None
    grammar: str | None = None
    json_object: bool | None = None

    def keywords(self) -> Json:
        schema = {"type": "object"} if self.json_object and self.body is None else self.body
        return present({"schema": schema, "regex": self.regex, "choices": self.choice, "grammar": self.grammar})


class GenerateBody(OptionsBody):
    stream: bool | None = None
    n_predict: int | None = Field(default=None, description="-1 or -2 for no limit; 0 only caches the prompt.")
    n_cmpl: int | None = None
    repeat_penalty: float | None = None
    repeat_last_n: int | None = None
    ignore_eos: bool | None = None
    samplers: Texts | None = None
    logit_bias: list[tuple[int, bool | float]] | dict[int, bool | float] | None = Field(
        default=None, max_length=300_000
    )
    llama_schema: Json | None = Field(default=None, alias="json_schema")
    structured_outputs: StructuredOutputs | None = Field(default=None, description="As in vLLM.")

    sampling: ClassVar[Json] = {"temperature": 1}
    """The route's defaults. A search is for the model's own best, so it keeps the library's."""
    fills_context: ClassVar[bool] = True
    """Whether `max_tokens` defaults to the rest of the context."""

    def asked(self, model: Model) -> Json:
        """The options that were sent, under the library's names. A route adds its own names to these."""
        keywords: Json = self.given(Options)
        if keywords.get("grammar") == "":
            del keywords["grammar"]
        renamed = {"max_tokens": self.n_predict, "n": self.n_cmpl, "repetition_penalty": self.repeat_penalty}
        keywords = joined(keywords | present(renamed), {"schema": self.llama_schema})
        return joined(keywords, self.structured_outputs.keywords() if self.structured_outputs else {})

    def keywords(self, model: Model) -> Json:
        """The keywords of the call."""
        asked = self.asked(model)
        keywords = asked if self.beams else self.sampling | asked
        if keywords.get("max_tokens", -1 if self.fills_context else 0) in (-1, -2):
            keywords["max_tokens"] = model.context
        for name in "seed", "top_k":
            if keywords.get(name) == -1:
                del keywords[name]
        self._switch_samplers(keywords)
        return present(keywords | {"logit_bias": self._bias(model) or None})

    def end_tokens(self, model: Model) -> set[int]:
        if not model.tokenizer:
            raise Rejection(400, "ignore_eos needs a local model, vLLM or llama-server; leave it out", "ignore_eos")
        return set(model.tokenizer.vocabulary.ends)

    def _switch_samplers(self, keywords: Json) -> None:
        if self.samplers is not None and keywords.get("temperature"):
            keywords |= {name: off for name, off in _SAMPLERS_OFF.items() if name not in self.samplers}
            if "infill" in self.samplers:
                keywords["min_p"] = _INFILL_MIN_P
        penalties = [name for name, off in _PENALTIES_OFF.items() if keywords.get(name, off) != off]
        if self.repeat_last_n == 0 or (self.samplers is not None and "penalties" not in self.samplers):
            keywords |= dict.fromkeys(penalties)
        elif penalties and self.repeat_last_n not in (None, -1):
            raise Rejection(400, "penalties cover the whole text; use a repeat_last_n of -1 or 0", "repeat_last_n")

    def _bias(self, model: Model) -> dict[int, float]:
        bias = {
            token: -math.inf if value is False else value for token, value in dict(self.logit_bias or ()).items()
        }
        return bias | dict.fromkeys(self.end_tokens(model), -math.inf) if self.ignore_eos else bias


def joined(keywords: Json, more: Json) -> Json:
    """Adds options that came under other names. Two names for one option must agree."""
    more = present(more)
    if twice := [name for name, value in more.items() if keywords.get(name, value) != value]:
        raise Rejection(400, f"two fields give different values for {twice[0]}; give one {twice[0]}", twice[0])
    return keywords | more


def raw(keywords: Json) -> Json:
    """For the routes whose answer is one text, with no place for reasoning or calls."""
    for name in "think", "tools":
        if keywords.get(name):
            raise Rejection(400, f"{name} needs chat messages; use /v1/chat/completions", name)
    return keywords


def prompts_of(prompt: Prompts) -> list[Prompt]:
    is_several = isinstance(prompt, list) and prompt and not isinstance(prompt[0], int)
    several: list[Any] = list(prompt) if is_several else [prompt]
    if len(several) > MAX_PROMPTS:
        raise Rejection(400, f"a request may have up to {MAX_PROMPTS} prompts", "prompt")
    return several


class Generating(ABC):
    """Runs a request. A route's subclass gives the shapes of its answer: whole, and as events."""

    names_events = False
    """Whether each event is announced by its type, as on the Responses and Messages routes."""
    farewell = b""

    def __init__(self, call: Call, request: GenerateBody) -> None:
        self.call = call
        self.request = request
        self.id = secrets.token_hex(12)
        self.created = int(time.time())
        self.prompts: list[Prompt] = []
        self.keywords: Json = {}
        self.options = Options()
        self.is_reading = False

    @abstractmethod
    def read(self, keywords: Json) -> tuple[list[Prompt], Json]:
        """The request's prompts, and its keywords with what the route adds to them."""

    @abstractmethod
    def whole(self, result: Samples) -> object: ...

    @abstractmethod
    def events(self, chunk: Chunk) -> Iterable[Json]: ...

    @abstractmethod
    def last_events(self, result: Samples) -> Iterable[Json]: ...

    def opening(self) -> Iterable[Json]:
        return ()

    def ping(self) -> Iterable[Json]:
        """What shows that the answer is still to come. Without any, a comment does."""
        return ()

    def error_events(self, error: Json) -> Iterable[Json]:
        return [error]

    def is_custom(self, tool: str) -> bool:
        return any(one.is_custom and one.name == tool for one in self.options.tools)

    def hear(self, chunk: Chunk, emit: Emit) -> bool | None:
        """On the thread that decodes. Returning `True` ends the sample."""
        return emit(chunk)

    def run(self, emit: Emit = lambda _: None) -> Samples:
        model = self.call.model
        self.prompts, self.keywords = self.read(self.call.salted(self.request.keywords(model)))
        self.options = within_limits(self.keywords, len(self.prompts))
        room = output_room(self.options, len(self.prompts), model.context)
        if room is None:
            return self._generate(emit)
        self.keywords["max_tokens"] = room
        samples = self._generate(emit)
        # Most samples end long before the `max_tokens` that was asked for, so only one that was cut is an error.
        cut = (one for one in samples.values() if one.finish_reason == "length")
        outgrown = any(len(one.logprobs or one.tokens) >= room for one in cut)
        if outgrown and self.request.asked(model).get("max_tokens", -1) not in (-1, -2):
            limit = f"an answer holds up to {MAX_LOGPROBS:,} log-probabilities"
            raise Rejection(400, f"{limit}; lower max_tokens to {room:,}, or ask for fewer", "max_tokens")
        return samples

    def _generate(self, emit: Emit) -> Samples:
        def heard(first: int, chunk: Chunk) -> bool | None:
            return self.hear(replace(chunk, index=first + chunk.index) if first else chunk, emit)

        def reading(done: int, total: int) -> None:
            self.is_reading = True

        # Even a request that does not stream listens, because only then can a remote call be cancelled.
        requests = [
            Request(prompt, on_chunk=partial(heard, at * self.options.n), on_prefill=reading, **self.keywords)
            for at, prompt in enumerate(self.prompts)
        ]
        if len(requests) == 1:  # A remote model then works on this thread, and waits for none of its own.
            results = [self.call.model.generate(requests[0].prompt, **requests[0].options)]
        else:
            results = list(self.call.model.generate_many(requests))
        self.call.count(result.stats for result in results)
        return {
            index: sample
            for at, result in enumerate(results)
            for index, sample in enumerate(result.alternatives, at * self.options.n)
        }
