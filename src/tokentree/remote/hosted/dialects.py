"""Where the chat APIs of known servers differ from the common ground."""

from typing import Any, ClassVar

from ..client import Json
from .api import HostedApi


class OpenAiApi(HostedApi):
    """OpenAI's own, as its client describes it."""

    completes = False  # No models are left on that route.

    def outgoing(self, body: Json) -> Json:
        if "max_tokens" in body:  # Reasoning models refuse the old name.
            body["max_completion_tokens"] = body.pop("max_tokens")
        messages = body["messages"]
        body["messages"] = [{key: one[key] for key in one if not key.startswith("reasoning")} for one in messages]
        return body


class _EngineChatApi(HostedApi):
    """The chat route of an engine, whose template has the switch for thinking."""

    answering: ClassVar[Json] = {"chat_template_kwargs": {"enable_thinking": False}}
    budget_field: ClassVar[str]

    def thinking(self, think: Any) -> Json:
        if think is None or think == "auto":
            return {}
        switch = {"chat_template_kwargs": {"enable_thinking": think is not False}}
        return switch if isinstance(think, bool) else {**switch, self.budget_field: think}


class VllmChatApi(_EngineChatApi):
    continuing: Json | None = {"continue_final_message": True, "add_generation_prompt": False}  # noqa: RUF012
    takes_salt = True
    budget_field = "thinking_token_budget"


class LlamaChatApi(_EngineChatApi):
    continuing: Json | None = {}  # noqa: RUF012
    echoes = True
    max_stops = 1000
    budget_field = "thinking_budget_tokens"


class TokentreeApi(HostedApi):
    continuing: Json | None = {}  # noqa: RUF012
    takes_salt = True
    max_stops = 1000

    def thinking(self, think: Any) -> Json:
        return {} if think is None else {"think": think}
