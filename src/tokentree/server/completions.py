"""OpenAI's `/v1/completions`, and what its chat route shares with it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Annotated, ClassVar, Literal

from pydantic import BaseModel, Field

from .. import Chunk, Completion, Model, Prompt, Stats, TokenLogprob
from .call import Call
from .fields import Prompts
from .generating import GenerateBody, Generating, Samples, joined, prompts_of, raw
from .logprobs import Columns, trace_step
from .wire import Json, Rejection


class TextPart(BaseModel):
    type: Literal["text"] = "text"
    text: str


class Prediction(BaseModel):
    type: Literal["content"] = "content"
    content: str | Annotated[list[TextPart], Field(fail_fast=True)]

    def text(self) -> str:
        return self.content if isinstance(self.content, str) else "".join(part.text for part in self.content)


class NamedSchema(BaseModel):
    body: Json | bool = Field(default=True, alias="schema")


class ResponseFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None
    body: Json | None = Field(default=None, alias="schema", description="With json_object, as in llama-server.")
    name: str | None = None

    def wanted(self) -> Json | bool | None:
        if self.type == "text":
            return None
        if self.json_schema:
            return self.json_schema.body
        if self.type == "json_schema" and self.body is None:
            raise Rejection(400, "give one schema, in response_format.json_schema.schema", "response_format")
        return self.body or {"type": "object"}


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class OpenAIBody(GenerateBody):
    stream_options: StreamOptions | None = None
    max_completion_tokens: int | None = None
    response_format: ResponseFormat | None = None
    prediction: Prediction | str | None = None

    def asked(self, model: Model) -> Json:
        keywords = super().asked(model)
        if self.max_completion_tokens is not None:
            keywords["max_tokens"] = self.max_completion_tokens
        if isinstance(self.prediction, Prediction):
            keywords["prediction"] = self.prediction.text()
        return joined(keywords, {"schema": self.response_format.wanted() if self.response_format else None})


class CompletionRequest(OpenAIBody):
    prompt: Prompts
    add_special_tokens: Literal[True] | None = Field(default=None, description="Send token ids to leave out BOS.")

    fills_context: ClassVar[bool] = False


class Completions(Generating):
    """Continue a prompt, or fill in before a suffix."""

    farewell = b"data: [DONE]\n\n"
    prefix = "cmpl"
    kind = chunk_kind = "text_completion"

    def __init__(self, call: Call, request: OpenAIBody) -> None:
        super().__init__(call, request)
        self._head = {"id": f"{self.prefix}-{self.id}", "created": self.created, "model": call.name}
        self._columns: defaultdict[int, Columns] = defaultdict(Columns)
        self._listed: Counter[int] = Counter()
        """For each choice, the log-probabilities that were sent."""

    def read(self, keywords: Json) -> tuple[list[Prompt], Json]:
        return prompts_of(self.request.prompt), raw(keywords)

    def content(self, sample: Completion) -> Json:
        return {"text": sample.text}

    def delta(self, chunk: Chunk) -> Json:
        return {"text": chunk.text}

    def logprobs(self, index: int, tokens: Sequence[TokenLogprob]) -> Json:
        return self._columns[index](tokens)

    def whole(self, result: Samples) -> Json:
        choices = (  # Each is made as it is written, since log-probabilities take far more memory in this shape.
            self._choice(index, self.content(sample), sample.logprobs or ()) | ending(sample)
            for index, sample in result.items()
        )
        return self._head | {"object": self.kind, "choices": choices} | self._totals(result)

    def events(self, chunk: Chunk) -> Iterable[Json]:
        yield self._event([self._choice(chunk.index, self.delta(chunk), chunk.logprobs) | {"source": chunk.source}])

    def last_events(self, result: Samples) -> Iterable[Json]:
        for index, sample in result.items():
            rest = (sample.logprobs or [])[self._listed[index] :]  # Tokens without text, such as the end.
            yield self._event([self._choice(index, self.delta(Chunk("", "model", index)), rest) | ending(sample)])
        if self.request.stream_options and self.request.stream_options.include_usage:
            yield self._event([]) | self._totals(result)

    def _event(self, choices: list[Json]) -> Json:
        return self._head | {"object": self.chunk_kind, "choices": choices}

    def _choice(self, index: int, content: Json, tokens: Sequence[TokenLogprob]) -> Json:
        self._listed[index] += len(tokens)
        logprobs = None if self.options.logprobs is None else self.logprobs(index, tokens)
        return {"index": index, **content, "finish_reason": None, "logprobs": logprobs}

    def _totals(self, result: Samples) -> Json:
        first, stats = result[0], self.call.stats
        return {"usage": usage(stats), "stats": asdict(stats), "heal": first.heal, "means": first.means}


def usage(stats: Stats) -> Json:
    return {
        "prompt_tokens": stats.prompt_tokens,
        "completion_tokens": stats.completion_tokens,
        "total_tokens": stats.prompt_tokens + stats.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": stats.cached_tokens},
        "completion_tokens_details": {
            "reasoning_tokens": stats.reasoning_tokens,
            "accepted_prediction_tokens": stats.accepted_prediction_tokens,
            "rejected_prediction_tokens": stats.rejected_prediction_tokens,
        },
    }


def ending(sample: Completion) -> Json:
    found: Json = {"finish_reason": sample.finish_reason}
    if sample.stop is not None:
        found["stop_reason"] = sample.stop
    if sample.fields:
        found["fields"] = {name: asdict(field) for name, field in sample.fields.items()}
    if sample.score is not None:
        found["score"] = max(sample.score, -1e30)
    if sample.trace is not None:
        found["trace"] = [trace_step(step) for step in sample.trace]
    return found
