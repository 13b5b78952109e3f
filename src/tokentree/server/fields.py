"""The body fields that all routes share, and what becomes of those that we lack."""

from typing import Annotated, Any, Optional

from pydantic import BaseModel, ConfigDict, Field, SkipValidation, StrictInt, create_model

from ..options import ChoiceOptions, Options
from .wire import Json, Rejection

# Without `fail_fast`, a long list of the wrong kind gives one error for each entry.
Ids = Annotated[list[StrictInt], Field(fail_fast=True)]
Texts = Annotated[list[str], Field(fail_fast=True)]
Objects = Annotated[list[Json], Field(fail_fast=True)]
Prompts = str | Ids | Texts | Annotated[list[Ids], Field(fail_fast=True)]

_HARMLESS = {
    *("user", "metadata", "store", "service_tier", "safety_identifier", "request_id", "verbosity"),
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "cache_control", "client_metadata"),
    *("keep_alive", "cache_prompt", "id_slot", "n_keep", "n_discard", "n_cache_reuse"),
    *("t_max_prompt_ms", "timings_per_token", "return_progress", "sse_ping_interval", "verbose"),
    # These tune samplers that are refused when they are on.
    *("mirostat_tau", "mirostat_eta", "dynatemp_exponent", "xtc_threshold", "dry_base", "dry_allowed_length"),
    *("dry_penalty_last_n", "dry_sequence_breakers"),
}
# The only values that ask for nothing. For any other unknown field those are the empty ones: false, 0 or [].
_OFF: dict[str, tuple[object, ...]] = {
    "function_call": ("none", "auto"),
    "modalities": (["text"],),
    "best_of": (1,),
    "typical_p": (1,),
    "top_n_sigma": (-1, 0),
    "min_keep": (0, 1),
    "truncation": ("disabled",),
    "reasoning_effort": ("none",),
    "reasoning_budget": (-1,),
    "thinking_budget_tokens": (-1,),
    "spaces_between_special_tokens": (True, False),
    "add_special_tokens": (),
    "detokenize": (True,),
    "include_reasoning": (True,),
    "reasoning_format": ("none",),
    "parse_tool_calls": (True,),
    "enable_thinking": (),
    "thinking": (),
    "thinking_token_budget": (),
    "prompt_logprobs": (),
    "allowed_token_ids": (),
    "truncate_prompt_tokens": (),
}
# A request can name no code and no other model.
_PRIVATE = "logits_processors", "draft_model", "drafters", "constraints", "on_chunk"
_NOT_PASSED = *_PRIVATE, "timeout"  # The server times the whole request, its wait in the queue included.


class Body(BaseModel):
    model_config = ConfigDict(extra="allow")

    model: str | None = Field(default=None, description="Any name: the server has one model.")
    timeout: float | None = Field(default=None, gt=0, description="Seconds.")

    def check_unknown(self) -> None:
        """Refuse any unknown field that asks for something."""
        for name, value in (self.model_extra or {}).items():
            asks = value not in _OFF[name] if name in _OFF else bool(value)
            if asks and value is not None and name not in _HARMLESS:
                raise Rejection(400, f"{name!r:.60} is not supported; leave it out", name[:60])

    def given(self, kind: type[Options | ChoiceOptions]) -> Json:
        """The library's options that were sent."""
        self.check_unknown()
        fields = ((name, field) for name, field in kind.model_fields.items() if name not in _NOT_PASSED)
        return present({field.alias or name: getattr(self, name) for name, field in fields})


def present(values: Json) -> Json:
    return {name: value for name, value in values.items() if value is not None}


def _with_options(kind: type[Options | ChoiceOptions]) -> Any:
    """They are listed for the OpenAPI page. The library checks them, so that its messages apply."""
    fields: Json = {
        name: (Annotated[Optional[field.annotation], SkipValidation], Field(default=None, alias=field.alias))  # noqa: UP045
        for name, field in kind.model_fields.items()
        if name not in _NOT_PASSED
    }
    return create_model(f"With{kind.__name__}", __base__=Body, **fields)


OptionsBody: Any = _with_options(Options)
ChooseBody: Any = _with_options(ChoiceOptions)
