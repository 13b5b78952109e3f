"""The body fields that all routes share, and what becomes of those that we lack."""

from collections.abc import Mapping
from typing import Annotated, Any, Optional

from pydantic import BaseModel, ConfigDict, Field, SkipValidation, create_model

from ..options import MAX_PREDICTION, ChoiceOptions, Options, Prompt
from .wire import Json, Rejection

MAX_PROMPTS = 64
LIMITS = {"n": 128, "beams": 64, "logprobs": 100}
MAX_LIST = 1000
"""Entries in `stop`, `banned` or `banned_tokens`, and the length of each."""

_HARMLESS = {
    *(
        "user",
        "metadata",
        "store",
        "service_tier",
        "safety_identifier",
        "prompt_cache_key",
        "prompt_cache_retention",
    ),
    *("parallel_tool_calls", "keep_alive", "cache_prompt", "id_slot", "n_keep", "n_discard", "n_cache_reuse"),
    *("t_max_prompt_ms", "timings_per_token", "return_progress", "sse_ping_interval", "verbose"),
    # These tune samplers that are refused when they are on.
    *("mirostat_tau", "mirostat_eta", "dynatemp_exponent", "xtc_threshold", "dry_base", "dry_allowed_length"),
    *("dry_penalty_last_n", "dry_sequence_breakers"),
}
_OFF: dict[str, tuple[object, ...]] = {
    "tool_choice": ("none", "auto"),
    "function_call": ("none", "auto"),
    "modalities": (["text"],),
    "best_of": (1,),
    "typical_p": (1,),
    "top_n_sigma": (-1,),
    "min_keep": (1,),
    "reasoning_effort": ("none",),
}
# A request can name no code and no other model.
_PRIVATE = "logits_processors", "draft_model", "drafters", "constraints", "on_chunk"


class Body(BaseModel):
    model_config = ConfigDict(extra="allow")

    model: str | None = Field(default=None, description="Any name: the server has one model.")

    def given(self, kind: type[Options | ChoiceOptions]) -> Json:
        """The library's options that were sent. Any unknown field that asks for something is refused."""
        for name, value in (self.model_extra or {}).items():
            if value and name not in _HARMLESS and value not in _OFF.get(name, ()):
                raise Rejection(400, f"{name!r:.60} is not supported; leave it out", name[:60])
        fields = ((name, field) for name, field in kind.model_fields.items() if name not in _PRIVATE)
        sent = {field.alias or name: getattr(self, name) for name, field in fields}
        return {name: value for name, value in sent.items() if value is not None}


def _with_options(kind: type[Options | ChoiceOptions]) -> Any:
    """They are listed for the OpenAPI page. The library checks them, so that its messages apply."""
    fields: Json = {
        name: (Annotated[Optional[field.annotation], SkipValidation], Field(default=None, alias=field.alias))  # noqa: UP045
        for name, field in kind.model_fields.items()
        if name not in _PRIVATE
    }
    return create_model(f"With{kind.__name__}", __base__=Body, **fields)


GenerateBody: Any = _with_options(Options)
ChooseBody: Any = _with_options(ChoiceOptions)


def within_limits(options: Mapping[str, Any], prompts: int) -> Options:
    parsed = Options.parse(options)
    if len(parsed.prediction or "") * prompts > MAX_PREDICTION:
        raise Rejection(
            400,
            f"the prediction, once for each prompt, is over the limit of {MAX_PREDICTION >> 20} MB",
            "prediction",
        )
    for name, limit in LIMITS.items():
        if (getattr(parsed, name) or 0) > limit:
            raise Rejection(400, f"{name} is over this server's limit of {limit}", name)
    for name in "stop", "banned", "banned_tokens":
        entries = getattr(parsed, name)
        if max([len(entries), *map(len, entries)]) > MAX_LIST:
            raise Rejection(400, f"{name} may have up to {MAX_LIST:,} entries, each up to that long", name)
    return parsed


def prompts_of(prompt: str | list[int] | list[str] | list[list[int]]) -> list[Prompt]:
    several: list[Any] = (
        list(prompt) if isinstance(prompt, list) and prompt and not isinstance(prompt[0], int) else [prompt]
    )
    if len(several) > MAX_PROMPTS:
        raise Rejection(400, f"a request may have up to {MAX_PROMPTS} prompts", "prompt")
    return several


def chat_of(messages: list[Json]) -> list[Json]:
    """Text messages as a chat template expects them."""
    for message in messages:
        if message.get("role") in ("tool", "function") or message.get("tool_calls") or message.get("function_call"):
            raise Rejection(400, "tools are not supported; leave out tool calls and their results", "messages")
        for part in content if isinstance(content := message.get("content"), list) else ():
            if isinstance(part, dict) and part.get("type", "text") != "text":
                raise Rejection(400, f"{part['type']!r:.40} content is not supported; send only text", "messages")
    renamed = (
        message | {"role": "system"} if message.get("role") == "developer" else message for message in messages
    )
    return [{name: value for name, value in message.items() if value is not None} for message in renamed]
