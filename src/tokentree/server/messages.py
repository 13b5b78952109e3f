"""Anthropic's `/v1/messages`."""

import json
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from .. import Chunk, Completion, Model
from .blocks import Block, InBlocks, blocks_of
from .completions import ResponseFormat
from .conversation import ConversationBody, result_text, text_of
from .fields import Objects, Texts, present
from .generating import Samples, joined
from .wire import Json, Rejection

_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}


class Turn(BaseModel):
    role: Literal["user", "assistant", "system"]
    content: str | Objects

    def messages(self) -> list[Json]:
        """In OpenAI's shape, where each tool result is a message of its own."""
        if isinstance(self.content, str):
            return [{"role": self.role, "content": self.content}]
        texts, thoughts, calls, results = [], [], [], []
        for block in self.content:
            match block.get("type"), self.role:
                case "tool_result", "user":
                    results.append(_result(block))
                case "tool_use", "assistant":
                    function = {"name": block.get("name"), "arguments": block.get("input")}
                    calls.append({"id": block.get("id"), "type": "function", "function": function})
                case "thinking" | "redacted_thinking", "assistant":
                    thoughts.append(text_of(block.get("thinking"), "messages"))
                case _:
                    texts.append(block)
        if results and not texts:
            return results
        more = {"reasoning_content": "\n".join(thoughts) or None, "tool_calls": calls or None}
        return [*results, {"role": self.role, "content": text_of(texts, "messages")} | present(more)]


def _result(block: Json) -> Json:
    text = result_text(block.get("content"), "messages")
    content = f"Error: {text}" if block.get("is_error") else text
    return {"role": "tool", "tool_call_id": block.get("tool_use_id"), "content": content}


class Thinking(BaseModel):
    type: str
    budget_tokens: int | None = Field(default=None, ge=0)

    def think(self) -> bool | int | str:
        if self.type == "enabled":
            return True if self.budget_tokens is None else self.budget_tokens
        return False if self.type == "disabled" else "auto"


class ToolChoice(BaseModel):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool | None = None

    def choice(self) -> object:
        return {"any": "required", "tool": {"name": self.name}}.get(self.type, self.type)


class OutputConfig(BaseModel):
    format: ResponseFormat | None = None
    effort: str | None = Field(default=None, description="Ignored. Give thinking a budget.")


class MessagesRequest(ConversationBody):
    messages: Annotated[list[Turn], Field(min_length=1, fail_fast=True)]
    system: str | Objects | None = None
    stop_sequences: Texts | None = None
    thinking: Thinking | None = None
    tools: Objects | None = None
    tool_choice: ToolChoice | None = None
    output_config: OutputConfig | None = None
    context_management: Json | None = Field(default=None, description="Ignored: nothing is ever cleared.")

    def chat(self) -> list[Json]:
        blocks = self.system
        # Claude Code begins with a line for Anthropic's billing. It differs by request, and would spoil the cache.
        if isinstance(blocks, list):
            blocks = [one for one in blocks if not str(one.get("text")).startswith("x-anthropic-billing-header:")]
        system = text_of(blocks, "system")
        messages = [message for turn in self.messages for message in turn.messages()]
        return [{"role": "system", "content": system}, *messages] if system else messages

    def offered(self) -> tuple[Any, Any]:
        """Anthropic's name for a function is "custom"."""
        tools = [
            one | {"type": "function"} if one.get("type") in ("custom", None) else one for one in self.tools or ()
        ]
        return tools, self.tool_choice and self.tool_choice.choice()

    def _think(self, template: str, arguments: Json) -> Any:
        return self.thinking.think() if self.thinking else super()._think(template, arguments)

    def asked(self, model: Model) -> Json:
        keywords = super().asked(model)
        if "logprobs" in keywords:
            raise Rejection(400, "this route has no place for logprobs; use /v1/chat/completions", "logprobs")
        if self.tool_choice and self.tool_choice.disable_parallel_tool_use:
            keywords["parallel_tool_calls"] = False
        shape = self.output_config and self.output_config.format
        return joined(keywords, {"stop": self.stop_sequences, "schema": shape.wanted() if shape else None})


class Messages(InBlocks):
    """Answer as Anthropic's Messages API does."""

    def whole(self, result: Samples) -> Json:
        content = [_content(block) for block in blocks_of(result[0])]
        return self._head() | {"content": content, "usage": self._usage()} | self._ending(result[0])

    def opening(self) -> Iterator[Json]:
        empty: Json = {"content": [], "stop_reason": None, "stop_sequence": None}
        usage = {"input_tokens": 0, "output_tokens": 0}  # The last delta has the counts.
        yield {"type": "message_start", "message": self._head() | empty | {"usage": usage}}

    def block_start(self, block: Block) -> Iterator[Json]:
        yield {"type": "content_block_start", "index": block.index, "content_block": _content(block)}

    def block_delta(self, block: Block, chunk: Chunk) -> Json:
        if block.call:
            delta = {"type": "input_json_delta", "partial_json": chunk.text}
        elif block.kind == "reasoning":
            delta = {"type": "thinking_delta", "thinking": chunk.text}
        else:
            delta = {"type": "text_delta", "text": chunk.text}
        return {"type": "content_block_delta", "index": block.index, "delta": delta}

    def block_end(self, block: Block) -> Iterator[Json]:
        yield {"type": "content_block_stop", "index": block.index}

    def closing(self, sample: Completion) -> Iterator[Json]:
        yield {"type": "message_delta", "delta": self._ending(sample), "usage": self._usage()}
        yield {"type": "message_stop"}

    def ping(self) -> Iterator[Json]:
        yield {"type": "ping"}

    def _head(self) -> Json:
        return {"id": f"msg_{self.id}", "type": "message", "role": "assistant", "model": self.call.name}

    def _ending(self, sample: Completion) -> Json:
        if sample.finish_reason == "stop" and sample.stop is not None:
            return {"stop_reason": "stop_sequence", "stop_sequence": sample.stop}
        context, length = self.call.model.context, self.call.stats.prompt_tokens + len(sample.tokens)
        is_full = sample.finish_reason == "length" and context and length >= context
        reason = "model_context_window_exceeded" if is_full else _STOP_REASONS[sample.finish_reason]
        return {"stop_reason": reason, "stop_sequence": None}

    def _usage(self) -> Json:
        """Anthropic's `input_tokens` leaves out the cached ones."""
        stats = self.call.stats
        return {
            "input_tokens": stats.prompt_tokens - stats.cached_tokens,
            "cache_read_input_tokens": stats.cached_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": stats.completion_tokens,
        }


def _content(block: Block) -> Json:
    if block.call:
        arguments = json.loads(block.text) if block.text and not block.cut else {}
        return {"type": "tool_use", "id": block.call.id, "name": block.call.name, "input": arguments}
    if block.kind == "reasoning":
        return {"type": "thinking", "thinking": block.text, "signature": ""}
    return {"type": "text", "text": block.text}
