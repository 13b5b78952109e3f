"""OpenAI's `/v1/chat/completions`, with vLLM's and llama-server's additions."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from .. import Chunk, Completion, Model, Prompt, TokenLogprob
from .completions import Completions, OpenAIBody
from .exchange import Service
from .fields import Objects, present
from .logprobs import entries
from .wire import Json, Rejection


class ChatRequest(OpenAIBody):
    messages: Objects = Field(min_length=1)
    logprobs: bool | None = None
    top_logprobs: int | None = None
    chat_template_kwargs: Json | None = Field(default=None, description="Another name for template_args.")
    add_generation_prompt: bool | None = None
    continue_final_message: bool | None = Field(default=None, description="The default, for the assistant's.")
    add_special_tokens: Literal[False] | None = None

    def asked(self, model: Model) -> Json:
        if self.top_logprobs and not self.logprobs:
            raise Rejection(400, "top_logprobs needs logprobs: true", "top_logprobs")
        keywords = super().asked(model) | {"logprobs": (self.top_logprobs or 0) if self.logprobs else None}
        own = keywords.get("template_args", {})
        if isinstance(own, dict):  # The library refuses anything else.
            keywords["template_args"] = (self.chat_template_kwargs or {}) | own | self._turn() or None
        return present(keywords)

    def _turn(self) -> Json:
        """The template's argument, where the request ends otherwise than by the library's rule."""
        adds, continues = self.add_generation_prompt, self.continue_final_message
        unfinished = self.messages[-1].get("role") == "assistant"
        if continues and (adds or not unfinished):
            reason = "needs the assistant's message last, and no add_generation_prompt"
            raise Rejection(400, f"continue_final_message {reason}", "continue_final_message")
        if not unfinished:
            return {"add_generation_prompt": False} if adds is False else {}
        if continues is False and adds is False:
            reason = "set continue_final_message or add_generation_prompt"
            raise Rejection(400, f"the last message would be closed and no other begun; {reason}", "messages")
        return {"add_generation_prompt": True} if adds or continues is False else {}


def chat_of(messages: list[Json]) -> list[Json]:
    """Text messages as a chat template expects them."""
    for message in messages:
        if message.get("role") == "function" or message.get("function_call"):
            raise Rejection(400, "function_call is not supported; use tool_calls and the role 'tool'", "messages")
        content = message.get("content")
        for part in content if isinstance(content, list) else ():
            if isinstance(part, dict) and part.get("type", "text") != "text":
                raise Rejection(400, f"{part['type']!r:.40} content is not supported; send only text", "messages")
    return [_plain(present(message)) for message in messages]


def _plain(message: Json) -> Json:
    if message.get("role") == "developer":
        return message | {"role": "system"}
    return {"content": ""} | message if message.get("role") == "assistant" else message


class Chat(Completions):
    prefix = "chatcmpl"
    kind = "chat.completion"
    chunk_kind = "chat.completion.chunk"

    def __init__(self, service: Service, request: ChatRequest) -> None:
        super().__init__(service, request)
        self._begun: set[int] = set()

    def read_prompts(self) -> list[Prompt]:
        return [chat_of(self.request.messages)]

    def content(self, sample: Completion) -> Json:
        return {"message": {"role": "assistant", "content": sample.text, "refusal": None}}

    def delta(self, chunk: Chunk) -> Json:
        delta: Json = {} if chunk.index in self._begun else {"role": "assistant"}
        self._begun.add(chunk.index)
        return {"delta": delta | {"content": chunk.text}}

    def logprobs(self, index: int, tokens: Sequence[TokenLogprob]) -> Json:
        return {"content": entries(tokens), "refusal": None}
