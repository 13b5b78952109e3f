"""The body fields that all routes share, and what becomes of those that we lack."""

from difflib import get_close_matches
from typing import Annotated, Any, Optional

from pydantic import BaseModel, ConfigDict, Field, SkipValidation, StrictInt, create_model

from ..options import ChoiceOptions, Options
from .wire import Json, Rejection

# Without `fail_fast`, a long list of the wrong kind gives one error for each entry.
Ids = Annotated[list[StrictInt], Field(fail_fast=True)]
Texts = Annotated[list[str], Field(fail_fast=True)]
Objects = Annotated[list[Json], Field(fail_fast=True)]
Prompts = str | Ids | Texts | Annotated[list[Ids], Field(fail_fast=True)]

# Clients send ever more labels and hints, so an unknown field is ignored. These would change the answer.
_LACKED = {
    *("functions", "audio", "web_search_options", "background", "prompt", "mcp_servers", "container", "documents"),
    *("echo", "min_tokens", "stop_token_ids", "bad_words", "use_beam_search", "include_stop_str_in_output"),
    *("guided_json", "guided_regex", "guided_choice", "guided_grammar", "structural_tag", "chat_template"),
    *("mirostat", "dry_multiplier", "xtc_probability", "dynatemp_range", "tfs_z", "grammar_triggers", "lora"),
    *("image_data", "multimodal_data", "prompt_embeds", "assets", "prediction", "response_format", "n_probs"),
    *("stream", "n_predict", "max_completion_tokens", "repeat_penalty", "ignore_eos", "structured_outputs"),
}
# The only values that ask for nothing. For those above, they are the empty ones: false, 0 or [].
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
_MOST_UNKNOWN = 100  # Of more, none is compared with our names.
# A request can name no code and no other model.
_PRIVATE = "logits_processors", "draft_model", "drafters", "constraints", "on_chunk", "on_prefill"
_NOT_PASSED = *_PRIVATE, "timeout"  # The server times the whole request, its wait in the queue included.


class Body(BaseModel):
    model_config = ConfigDict(extra="allow")

    model: str | None = Field(default=None, description="Any name: the server has one model.")
    timeout: float | None = Field(default=None, gt=0, description="Seconds.")

    def check_unknown(self) -> None:
        """Refuse a field that would change the answer if we had it, or that looks like a slip for one of ours."""
        ours = [field.alias or name for name, field in type(self).model_fields.items()]
        unknown = self.model_extra or {}
        for name, value in unknown.items():
            if value is None or (value in _OFF[name] if name in _OFF else not value):
                continue
            if name in _OFF or name in _LACKED or name in Options.names():
                raise Rejection(400, f"{name!r:.60} is not supported; leave it out", name)
            if len(unknown) <= _MOST_UNKNOWN and (close := get_close_matches(name[:60], ours, 1, 0.9)):
                raise Rejection(400, f"{name!r:.60} is not supported; did you mean {close[0]!r}?", name[:60])

    def given(self, kind: type[Options | ChoiceOptions]) -> Json:
        """The library's options that were sent."""
        fields = ((name, field) for name, field in kind.model_fields.items() if name not in _NOT_PASSED)
        return present({field.alias or name: getattr(self, name) for name, field in fields})

    def sent(self, *names: str) -> Json:
        return present({name: getattr(self, name) for name in names})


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
