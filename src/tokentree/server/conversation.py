"""What the chat, Responses and Messages routes share: thinking, and messages as the library takes them."""

import json
from typing import Any, Literal

from pydantic import Field

from .. import Model
from ..chat.replies.reasoning import reply_format_of
from .fields import present
from .generating import GenerateBody
from .offered_tools import callable_tools
from .wire import Json, Rejection

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

_BUDGETS = {"minimal": 128, "low": 512, "medium": 2048}
_SWITCHES = "enable_thinking", "thinking"


class ConversationBody(GenerateBody):
    chat_template_kwargs: Json | None = Field(default=None, description="Another name for template_args.")
    reasoning_effort: Effort | None = None
    enable_thinking: bool | None = None
    thinking_budget_tokens: int | None = Field(default=None, ge=-1, description="As in llama-server.")
    thinking_token_budget: int | None = Field(default=None, ge=-1, description="As in vLLM.")

    def effort(self) -> Effort | None:
        return self.reasoning_effort

    def offered(self) -> tuple[Any, Any]:
        """The tools and the `tool_choice`, in one of OpenAI's shapes."""
        return self.tools, self.tool_choice

    def asked(self, model: Model) -> Json:
        keywords = super().asked(model)
        arguments = keywords.get("template_args", {})
        if not isinstance(arguments, dict):
            raise Rejection(400, "template_args must be an object", "template_args")
        arguments = (self.chat_template_kwargs or {}) | arguments
        template = (model.tokenizer and model.tokenizer.template) or ""
        effort = self.effort()
        if effort and effort != "none" and "reasoning_effort" in template:
            arguments = {"reasoning_effort": effort} | arguments
        think = self._think(template, arguments)
        if think and model.tokenizer and not reply_format_of(model.tokenizer).close:
            think = None  # Clients send their own setting to any model, so only our `think` insists.
        tools, choice = callable_tools(*self.offered())
        own = {"template_args": arguments or None, "tools": tools or None, "tool_choice": choice}
        return present({"think": think} | keywords | own)

    def _think(self, template: str, arguments: Json) -> bool | int | None:
        """Where the template has no levels of effort, the lower ones are budgets."""
        effort = self.effort()
        if effort == "none" or self.enable_thinking is False:
            return False
        for budget in self.thinking_budget_tokens, self.thinking_token_budget:
            if budget not in (None, -1):
                return budget
        if effort:
            return True if "reasoning_effort" in template else _BUDGETS.get(effort, True)
        switches = [arguments.get(name) for name in _SWITCHES if name in template]
        return next((on for on in [self.enable_thinking, *switches] if isinstance(on, bool)), None)


def chat_of(messages: list[Json]) -> list[Json]:
    """OpenAI's text messages as a chat template expects them."""
    for message in messages:
        if message.get("role") == "function" or message.get("function_call"):
            raise Rejection(400, "function_call is not supported; use tool_calls and the role 'tool'", "messages")
        content = None if message.get("role") == "tool" else message.get("content")
        for part in content if isinstance(content, list) else ():
            if isinstance(part, dict) and part.get("type", "text") != "text":
                raise not_text(part["type"], "messages")
    return [_plain(present(message)) for message in messages]


def _plain(message: Json) -> Json:
    if message.get("role") == "developer":
        return message | {"role": "system"}
    if message.get("role") == "tool" and isinstance(message.get("content"), list):
        return message | {"content": result_text(message["content"], "messages")}
    return {"content": ""} | message if message.get("role") == "assistant" else message


def text_of(content: object, field: str) -> str:
    """A string, or a list of text parts in the shape of the Responses or Messages route."""
    if content is None or isinstance(content, str):
        return content or ""
    texts = []
    for part in parts_of(content, field):
        if part.get("type") in ("input_json", "refusal"):
            part = {"type": "text", "text": part.get("refusal") or json.dumps(part.get("data"), ensure_ascii=False)}
        if part.get("type") not in ("text", "input_text", "output_text", "reasoning_text", "summary_text"):
            raise not_text(part.get("type"), field)
        if not isinstance(part.get("text"), str):
            raise Rejection(400, f"a text part in {field} has no text", field)
        texts.append(part["text"])
    return "\n".join(texts)


def result_text(content: object, field: str) -> str:
    """A tool's result. It stays in the history, so what the model cannot read must not fail every later request."""
    if content is None or isinstance(content, str):
        return content or ""
    return "\n".join(map(_result_part, parts_of(content, field)))


def _result_part(part: Json) -> str:
    kind = str(part.get("type"))
    if kind == "tool_reference":
        return f"The tool {part.get('tool_name')} is loaded."
    if isinstance(part.get("text"), str):
        return str(part["text"])
    what = "An image" if "image" in kind else "Content that is not text"
    return f"[{what} was left out, as this model reads only text.]"


def parts_of(content: object, field: str) -> list[Json]:
    if not isinstance(content, list) or not all(isinstance(part, dict) for part in content):
        raise Rejection(400, f"content in {field} must be a string or a list of objects", field)
    return content


def not_text(kind: object, field: str) -> Rejection:
    return Rejection(400, f"{kind!r:.40} content is not supported; send only text and tool calls", field)
