"""OpenAI's chat and completions routes."""

import secrets
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import accumulate
from typing import Any, Literal

from pydantic import BaseModel, Field, StrictInt

from ..options import Options, Prompt
from ..results import Chunk, Completion, Emit, TokenLogprob
from ..runner import LocalRunner
from ..scheduling.tasks import Task
from .exchange import Exchange, Service
from .fields import GenerateBody, chat_of, prompts_of, within_limits
from .wire import Json, Rejection, finite


class TextPart(BaseModel):
    type: Literal["text"] = "text"
    text: str


class Prediction(BaseModel):
    type: Literal["content"] = "content"
    content: str | list[TextPart]


class NamedSchema(BaseModel):
    body: Json | bool = Field(default=True, alias="schema")


class ResponseFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None
    body: Json | None = Field(default=None, alias="schema", description="With json_object, as in llama-server.")


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class OpenAIBody(GenerateBody):
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    max_completion_tokens: int | None = None
    response_format: ResponseFormat | None = None
    prediction: Prediction | str | None = None

    def options(self) -> Json:
        # A search is for the model's own best, so it keeps the library's default.
        options: Json = {"temperature": 0 if self.beams else 1} | self.given(Options)
        if self.max_completion_tokens is not None:
            options["max_tokens"] = self.max_completion_tokens
        if isinstance(self.prediction, Prediction):
            content = self.prediction.content
            options["prediction"] = content if isinstance(content, str) else "".join(part.text for part in content)
        if (shape := self.response_format) and shape.type != "text":
            if "schema" in options or (shape.type == "json_schema" and not shape.json_schema):
                raise Rejection(400, "give one schema, in response_format.json_schema.schema", "response_format")
            options["schema"] = shape.json_schema.body if shape.json_schema else shape.body or {"type": "object"}
        return options


class CompletionRequest(OpenAIBody):
    prompt: str | list[StrictInt] | list[str] | list[list[StrictInt]]


class ChatRequest(OpenAIBody):
    messages: list[Json] = Field(min_length=1)
    logprobs: bool | None = None
    top_logprobs: int | None = None
    chat_template_kwargs: Json | None = Field(default=None, description="Another name for template_args.")

    def options(self) -> Json:
        if self.top_logprobs and not self.logprobs:
            raise Rejection(400, "top_logprobs needs logprobs: true", "top_logprobs")
        renamed = {"template_args": self.chat_template_kwargs} if self.chat_template_kwargs else {}
        return renamed | super().options() | {"logprobs": self.top_logprobs or 0 if self.logprobs else None}


class Completions(Exchange):
    farewell = b"data: [DONE]\n\n"
    prefix, kind, chunk_kind = "cmpl", "text_completion", "text_completion"

    def __init__(self, service: Service, request: CompletionRequest | ChatRequest) -> None:
        super().__init__(service)
        self.streams = bool(request.stream)
        self._request = request
        self._head = {
            "id": f"{self.prefix}-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": service.name,
        }
        self._offsets: Counter[int] = Counter()
        self._listed: Counter[int] = Counter()
        """For each choice, the characters and the log-probabilities that were sent."""
        self._n, self._scored = 1, False

    def tasks(self, emit: Emit, owner: str) -> list[Task[Any]]:
        prompts, options = self._work()
        parsed = within_limits(options, len(prompts))
        self._n, self._scored = parsed.n, parsed.logprobs is not None

        def shifted(by: int, chunk: Chunk) -> bool | None:
            return emit(replace(chunk, index=chunk.index + by) if by else chunk)

        # A remote call can be cancelled only while it streams.
        listens = self.streams or not isinstance(self.service.model._runner, LocalRunner)
        emits = [partial(shifted, at * parsed.n) if listens else None for at in range(len(prompts))]
        return [
            self.service.model._generation(prompt, options | {"cache_salt": owner}, one)
            for prompt, one in zip(prompts, emits, strict=True)
        ]

    def whole(self, results: Sequence[Completion]) -> Json:
        choices = [
            self._choice(index, one.text, one.logprobs or ()) | _ending(one)
            for index, one in self._numbered(results)
        ]
        return self._head | {"object": self.kind, "choices": choices, **_totals(results)}

    def events(self, chunk: Chunk) -> Iterable[Json]:
        yield self._event([self._choice(chunk.index, chunk.text, chunk.logprobs) | {"source": chunk.source}])

    def last_events(self, results: Sequence[Completion]) -> Iterable[Json]:
        for index, one in self._numbered(results):
            rest = (one.logprobs or [])[self._listed[index] :]  # Tokens without text, such as the end.
            yield self._event([self._choice(index, "", rest) | _ending(one)])
        if self._request.stream_options and self._request.stream_options.include_usage:
            yield self._event([]) | _totals(results)

    def _work(self) -> tuple[list[Prompt], Json]:
        return prompts_of(self._request.prompt), self._request.options()

    def _numbered(self, results: Sequence[Completion]) -> Iterator[tuple[int, Completion]]:
        return (pair for at, result in enumerate(results) for pair in enumerate(result.alternatives, at * self._n))

    def _event(self, choices: list[Json]) -> Json:
        return self._head | {"object": self.chunk_kind, "choices": choices}

    def _choice(self, index: int, text: str, details: Sequence[TokenLogprob]) -> Json:
        choice = {"index": index, **self._content(index, text), "finish_reason": None}
        choice["logprobs"] = self._logprobs(index, details) if self._scored else None
        self._offsets[index] += len(text)
        self._listed[index] += len(details)
        return choice

    def _content(self, index: int, text: str) -> Json:
        return {"text": text}

    def _logprobs(self, index: int, details: Sequence[TokenLogprob]) -> Json:
        offsets = accumulate((len(one.text) for one in details), initial=self._offsets[index])
        return {
            "tokens": [one.text for one in details],
            "token_logprobs": [finite(one.logprob) for one in details],
            "top_logprobs": [{top.text: finite(top.logprob) for top in reversed(one.top)} for one in details],
            "text_offset": list(offsets)[:-1],
        }


class Chat(Completions):
    prefix, kind, chunk_kind = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def _work(self) -> tuple[list[Prompt], Json]:
        return [chat_of(self._request.messages)], {
            "max_tokens": self.service.model.context
        } | self._request.options()

    def _content(self, index: int, text: str) -> Json:
        if not self.streams:
            return {"message": {"role": "assistant", "content": text, "refusal": None}}
        return {"delta": ({} if index in self._offsets else {"role": "assistant"}) | {"content": text}}

    def _logprobs(self, index: int, details: Sequence[TokenLogprob]) -> Json:
        return {
            "content": [token_json(one) | {"top_logprobs": list(map(token_json, one.top))} for one in details],
            "refusal": None,
        }


def token_json(token: TokenLogprob) -> Json:
    return {"token": token.text, "logprob": finite(token.logprob), "bytes": list(token.bytes)}


def _ending(result: Completion) -> Json:
    ending: Json = {"finish_reason": result.finish_reason}
    if result.score is not None:
        ending["score"] = max(result.score, -1e30)
    if result.trace is not None:
        ending["trace"] = [step.plain() | {"weights": list(map(finite, step.weights))} for step in result.trace]
    return ending


def _totals(results: Sequence[Completion]) -> Json:
    stats = {name: sum(getattr(one.stats, name) for one in results) for name in asdict(results[0].stats)}
    usage = {
        "prompt_tokens": stats["prompt_tokens"],
        "completion_tokens": stats["completion_tokens"],
        "total_tokens": stats["prompt_tokens"] + stats["completion_tokens"],
        "prompt_tokens_details": {"cached_tokens": stats["cached_tokens"]},
        "completion_tokens_details": {name: count for name, count in stats.items() if "prediction" in name},
    }
    return {"usage": usage, "stats": stats, "heal": results[0].heal, "means": results[0].means}
