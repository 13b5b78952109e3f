"""OpenAI's `/v1/responses`, without stored state."""

import json
from collections.abc import Iterator
from itertools import count
from typing import Any

from pydantic import BaseModel, Field

from .. import Chunk, Completion, Model
from ..constraints.custom_tools import custom_input
from .blocks import Block, InBlocks, blocks_of
from .call import Call
from .completions import ResponseFormat
from .conversation import ConversationBody, Effort
from .fields import Objects, Texts
from .generating import Samples, joined
from .logprobs import entries
from .offered_tools import SEPARATOR
from .response_items import chat_from, response_usage
from .wire import Json, Rejection

_PREFIXES = {"text": "msg", "reasoning": "rs", "tool_call": "fc"}
_EVENT_NAMES = {"text": "output_text", "reasoning": "reasoning_text", "tool_call": "function_call_arguments"}


class Reasoning(BaseModel):
    effort: Effort | None = None
    summary: str | None = Field(default=None, description="Ignored: the reasoning itself is given.")


class TextConfig(BaseModel):
    format: ResponseFormat | None = None


class ResponsesRequest(ConversationBody):
    input: str | Objects
    instructions: str | None = None
    max_output_tokens: int | None = None
    reasoning: Reasoning | None = None
    text: TextConfig | None = None
    include: Texts | None = None
    top_logprobs: int | None = None
    stream_options: Json | None = None
    previous_response_id: str | None = Field(default=None, description="Refused, as nothing is stored.")
    conversation: str | Json | None = Field(default=None, description="Refused, as nothing is stored.")

    def effort(self) -> Effort | None:
        return (self.reasoning and self.reasoning.effort) or super().effort()

    def offered(self) -> tuple[Any, Any]:
        items = [] if isinstance(self.input, str) else self.input
        loading = (item for item in items if item.get("type") in ("additional_tools", "tool_search_output"))
        more = [tool for item in loading if isinstance(item.get("tools"), list) for tool in item["tools"]]
        if not more or not isinstance(self.tools, list | None):
            return self.tools, self.tool_choice
        distinct: dict[str, Any] = {}
        for tool in [*(self.tools or ()), *more]:
            distinct.setdefault(json.dumps(tool, sort_keys=True), tool)
        return list(distinct.values()), self.tool_choice

    def asked(self, model: Model) -> Json:
        if self.previous_response_id or self.conversation:
            name = "previous_response_id" if self.previous_response_id else "conversation"
            raise Rejection(400, f"this server stores nothing; send the earlier items in input, not {name}", name)
        scored = self.top_logprobs or "message.output_text.logprobs" in (self.include or ())
        shape = self.text and self.text.format
        renamed = {
            "max_tokens": self.max_output_tokens,
            "logprobs": (self.top_logprobs or 0) if scored else None,
            "schema": shape.wanted() if shape else None,
        }
        keywords = joined(super().asked(model), renamed)
        if self.chat()[-1]["role"] == "assistant":  # On this route an earlier answer is never continued.
            keywords["template_args"] = keywords.get("template_args", {}) | {"add_generation_prompt": True}
        return keywords

    def chat(self) -> list[Json]:
        items = [{"role": "user", "content": self.input}] if isinstance(self.input, str) else self.input
        if self.instructions:
            items = [{"role": "system", "content": self.instructions}, *items]
        return chat_from(items, "input")


class Responses(InBlocks):
    """Answer as OpenAI's Responses API does, storing nothing."""

    def __init__(self, call: Call, request: ResponsesRequest) -> None:
        super().__init__(call, request)
        self._numbers = count()
        self._sent = 0
        """The characters of a custom call's input that have been streamed."""

    def whole(self, result: Samples) -> Json:
        return self._finished(result[0], blocks_of(result[0]))

    def opening(self) -> Iterator[Json]:
        for name in "created", "in_progress":
            yield self._event(name, response=self._response("in_progress"))

    def block_start(self, block: Block) -> Iterator[Json]:
        self._sent = 0
        empty: Json = {} if block.call else {"content": []}
        item = self._item(block) | {"status": "in_progress"} | empty
        yield self._event("output_item.added", output_index=block.index, item=item)
        if not block.call:
            yield self._event("content_part.added", **_place(block), part=_part(block))

    def block_delta(self, block: Block, chunk: Chunk) -> Json:
        if self._is_custom(block):
            delta = custom_input(block.text).text[self._sent :]
            self._sent += len(delta)
            return self._event("custom_tool_call_input.delta", **_place(block), delta=delta)
        more = {"logprobs": entries(chunk.logprobs)} if block.kind == "text" else {}
        return self._event(f"{_EVENT_NAMES[block.kind]}.delta", **_place(block), delta=chunk.text, **more)

    def block_end(self, block: Block) -> Iterator[Json]:
        name, place = f"{_EVENT_NAMES[block.kind]}.done", _place(block)
        if self._is_custom(block):
            yield self._event("custom_tool_call_input.done", **place, input=custom_input(block.text).text)
        elif block.call:
            yield self._event(name, **place, name=self._names(block.call.name)["name"], arguments=block.text)
        else:
            more = {"logprobs": entries(block.logprobs)} if block.kind == "text" else {}
            yield self._event(name, **place, text=block.text, **more)
            yield self._event("content_part.done", **place, part=_part(block))
        yield self._event("output_item.done", output_index=block.index, item=self._item(block))

    def closing(self, sample: Completion) -> Iterator[Json]:
        response = self._finished(sample, self.blocks)
        yield self._event(response["status"], response=response)

    def error_events(self, error: Json) -> Iterator[Json]:
        """Some clients watch for the first, and some for the second."""
        details = error["error"]
        yield error | details | {"type": "error", "sequence_number": next(self._numbers)}
        failed = {"error": {"code": "server_error", "message": details["message"]}}
        yield self._event("failed", response=self._response("failed") | failed)

    def ping(self) -> Iterator[Json]:
        yield self._event("in_progress", response=self._response("in_progress"))

    def _is_custom(self, block: Block) -> bool:
        return bool(block.call and self.is_custom(block.call.name))

    def _item(self, block: Block) -> Json:
        item: Json = {"id": _item_id(block), "status": "incomplete" if block.cut else "completed"}
        if block.call:
            item |= {"call_id": block.call.id, **self._names(block.call.name)}
            if self._is_custom(block):
                return item | {"type": "custom_tool_call", "input": custom_input(block.text).text}
            return item | {"type": "function_call", "arguments": block.text}
        if block.kind == "reasoning":
            return item | {"type": "reasoning", "summary": [], "content": [_part(block)]}
        return item | {"type": "message", "role": "assistant", "content": [_part(block)]}

    def _names(self, full: str) -> Json:
        """A tool's name and namespace, as the client knows them."""
        namespace = next((one.get("namespace") for one in self.keywords["tools"] if one.get("name") == full), None)
        if not namespace:
            return {"name": full}
        return {"name": full.removeprefix(f"{namespace}{SEPARATOR}"), "namespace": namespace}

    def _event(self, name: str, /, **fields: object) -> Json:
        return {"type": f"response.{name}", "sequence_number": next(self._numbers), **fields}

    def _response(self, status: str) -> Json:
        request, options = self.request, self.options
        shape = request.text.format if request.text else None
        return {
            "id": f"resp_{self.id}",
            "object": "response",
            "created_at": self.created,
            "model": self.call.name,
            "status": status,
            "output": [],
            "error": None,
            "incomplete_details": None,
            "instructions": request.instructions,
            "max_output_tokens": request.max_output_tokens,
            "temperature": options.temperature,
            "top_p": options.top_p,
            "text": {"format": shape.model_dump(by_alias=True, exclude_none=True) if shape else {"type": "text"}},
            "tools": [{"type": "function", "strict": True} | tool.spec["function"] for tool in options.tools],
            "tool_choice": options.tool_choice,
            "parallel_tool_calls": options.parallel_tool_calls,
            "store": False,
        }

    def _finished(self, sample: Completion, blocks: list[Block]) -> Json:
        cut = sample.finish_reason == "length"
        return self._response("incomplete" if cut else "completed") | {
            "output": [self._item(block) for block in blocks],
            "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
            "usage": response_usage(self.call.stats),
        }


def _item_id(block: Block) -> str:
    return f"{_PREFIXES[block.kind]}_{block.id}"


def _place(block: Block) -> Json:
    place = {"item_id": _item_id(block), "output_index": block.index}
    return place if block.call else place | {"content_index": 0}


def _part(block: Block) -> Json:
    if block.kind == "reasoning":
        return {"type": "reasoning_text", "text": block.text}
    return {"type": "output_text", "text": block.text, "annotations": [], "logprobs": entries(block.logprobs)}
