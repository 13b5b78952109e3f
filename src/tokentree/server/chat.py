"""OpenAI's `/v1/chat/completions`, with vLLM's and llama-server's additions."""

from collections.abc import Iterable, Sequence
from typing import Literal

from pydantic import Field

from .. import Chunk, Completion, Model, PartialCall, Prompt, TokenLogprob
from ..constraints.custom_tools import custom_input
from .call import Call
from .completions import Completions, OpenAIBody
from .conversation import ConversationBody, chat_of
from .fields import Objects, present
from .logprobs import entries
from .wire import Json, Rejection


class ChatRequest(OpenAIBody, ConversationBody):
    messages: Objects = Field(min_length=1)
    logprobs: bool | None = None
    top_logprobs: int | None = None
    continue_final_message: bool | None = Field(default=None, description="The default, for the assistant's.")
    add_special_tokens: Literal[False] | None = None
    include_reasoning: bool | None = None
    reasoning_format: Literal["auto", "deepseek", "none"] | None = Field(
        default=None, description="With none, the reasoning stays in the content, between its tags."
    )

    def chat(self) -> list[Json]:
        return chat_of(self.messages)

    def asked(self, model: Model) -> Json:
        if self.top_logprobs and not self.logprobs:
            raise Rejection(400, "top_logprobs needs logprobs: true", "top_logprobs")
        keywords = super().asked(model)
        keywords["logprobs"] = (self.top_logprobs or 0) if self.logprobs else None
        if self.reasoning_format == "none" and (keywords.get("think") or keywords.get("tools")):
            reason = "tools and a request to think keep the reasoning apart; leave out reasoning_format"
            raise Rejection(400, reason, "reasoning_format")
        return present(keywords | self._last_turn(keywords.get("template_args", {})))

    def _last_turn(self, arguments: Json) -> Json:
        """The library continues a last assistant message, unless the template is told to begin another."""
        adds, continues = self.add_generation_prompt, self.continue_final_message
        unfinished = self.messages[-1].get("role") == "assistant"
        if continues and (adds or not unfinished):
            reason = "needs the assistant's message last, and no add_generation_prompt"
            raise Rejection(400, f"continue_final_message {reason}", "continue_final_message")
        if continues:
            return {"add_generation_prompt": None}
        if unfinished and (adds is True or (adds is None and continues is False)):
            return {"template_args": arguments | {"add_generation_prompt": True}}
        return {}


class Chat(Completions):
    """Answer chat messages."""

    prefix = "chatcmpl"
    kind = "chat.completion"
    chunk_kind = "chat.completion.chunk"

    def __init__(self, call: Call, request: ChatRequest) -> None:
        super().__init__(call, request)
        self._hides_reasoning = request.include_reasoning is False
        self._begun: set[int] = set()
        self._arguments: dict[tuple[int, int], str] = {}
        """What has been streamed of each call, by its sample and its index."""

    def read(self, keywords: Json) -> tuple[list[Prompt], Json]:
        apart = {} if self.request.reasoning_format == "none" else {"think": "auto"}
        return [self.request.chat()], apart | self.call.with_defaults(keywords)

    def content(self, sample: Completion) -> Json:
        message: Json = sample.message | {"refusal": None}
        message.pop("reasoning_content", None)
        if sample.reasoning and not self._hides_reasoning:
            message |= _reasoning(sample.reasoning)
        if cut := sample.cut_call:
            message["tool_calls"] = [*message.get("tool_calls", ()), _call(cut, cut.text)]
        for call in message.get("tool_calls", ()):
            if self.is_custom(call["function"]["name"]):
                call |= _custom(**call.pop("function"))
        return {"message": message}

    def events(self, chunk: Chunk) -> Iterable[Json]:
        hidden = chunk.kind == "reasoning" and self._hides_reasoning
        return super().events(chunk) if not hidden or chunk.logprobs else ()

    def delta(self, chunk: Chunk) -> Json:
        delta: Json = {} if chunk.index in self._begun else {"role": "assistant"}
        self._begun.add(chunk.index)
        if chunk.call:
            delta["tool_calls"] = [self._call_delta(chunk, chunk.call)]
        elif chunk.kind == "text":
            delta["content"] = chunk.text
        elif not self._hides_reasoning:
            delta |= _reasoning(chunk.text)
        return {"delta": delta}

    def logprobs(self, index: int, tokens: Sequence[TokenLogprob]) -> Json:
        return {"content": entries(tokens), "refusal": None}

    def _call_delta(self, chunk: Chunk, call: PartialCall) -> Json:
        """Clients join the strings of a call's deltas, so its name and id go only in the first."""
        before = self._arguments.get((chunk.index, call.index))
        after = self._arguments[chunk.index, call.index] = (before or "") + chunk.text
        if not self.is_custom(call.name):
            shape = _call(call, after) if before is None else {"function": {"arguments": chunk.text}}
        elif before is None:
            shape = {"id": call.id} | _custom(call.name, after)
        else:
            shape = {"custom": {"input": custom_input(after).text[len(custom_input(before).text) :]}}
        return {"index": call.index} | shape


def _custom(name: str, arguments: str) -> Json:
    return {"type": "custom", "custom": {"name": name, "input": custom_input(arguments).text}}


def _call(call: PartialCall, arguments: str) -> Json:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}


def _reasoning(text: str) -> Json:
    """Under llama-server's name and vLLM's."""
    return {"reasoning_content": text, "reasoning": text}
