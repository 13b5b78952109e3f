"""The keyword options of a call, checked before any work starts."""

import difflib
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Annotated, Any, Literal, Self, get_args, get_origin

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from ..errors import InputError, utf8
from .tools import read_choice, read_tools

Prompt = str | Sequence[Mapping[str, Any]] | Sequence[int]
LogitsProcessor = Callable[[list[int], list[int], NDArray[np.float32]], NDArray[np.float32]]

MAX_SAMPLES = 1024
MAX_BEAMS = 256
MAX_OPTIONS = 100_000
MAX_EXAMPLES = 100_000
MAX_PREDICTION = 4 << 20
"""Bytes."""


def labels(options: Any, name: str, *, empty: bool = False) -> dict[str, Any]:
    """The text of each member of a list, an `Enum` or a `Literal`, and the member that it stands for."""
    members = get_args(options) if get_origin(options) is Literal else options
    if isinstance(members, str | bytes) or not isinstance(members, Iterable) or get_origin(members):
        raise InputError(f"{name} must be a list of strings, an Enum or a Literal, not {options!r:.60}")
    found: dict[str, Any] = {}
    for count, member in enumerate(members, 1):
        if count > MAX_OPTIONS:
            raise InputError(f"there are more than {MAX_OPTIONS:,} {name}; split them into groups")
        text = (
            (member.value if isinstance(member.value, str) else member.name) if isinstance(member, Enum) else member
        )
        text = str(text) if isinstance(text, int | float) else text
        if not utf8(text, f"each of the {name}") and not empty:
            raise InputError(f"one of the {name} is empty; give it some text")
        if found.setdefault(text, member) != member:
            raise InputError(f"two of the {name} are both written {text!r}; make them differ")
    if not found:
        raise InputError(f"{name} is empty; give at least one")
    return found


def prediction_bytes(prediction: str) -> bytes:
    data = utf8(prediction, "the prediction")
    if len(data) > MAX_PREDICTION:
        raise InputError(f"the prediction has {len(data):,} bytes; the limit is {MAX_PREDICTION:,}")
    return data


def _several(value: object) -> object:
    if value is None:
        return ()
    return (value,) if isinstance(value, str) or not isinstance(value, Iterable) else value


_HANDLED_BY_MODEL = "timeout", "on_chunk", "on_prefill"
_Several = BeforeValidator(_several)
_Text = Annotated[str, Field(min_length=1)]


class _Keywords(BaseModel):
    """`docs/reference.md` explains each field."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    template_args: dict[str, Any] = {}
    think: Any = None
    deterministic: bool = False
    heal: str = "auto"
    means: Literal["auto", "local", "native", "steered", "logprobs", "bias", "schema"] = "auto"
    timeout: float | None = Field(default=None, gt=0, allow_inf_nan=True)
    cache_salt: str = Field(default="", max_length=1024)

    @field_validator("heal")
    @classmethod
    def _check_heal(cls, mode: str) -> str:
        if not re.fullmatch(r"auto|exact|off|last|dynamic|dynamic-once|rollback-[1-9]\d{0,2}", mode):
            raise ValueError("use auto, exact, off, last, dynamic-once, dynamic or rollback-N (N up to 999)")
        return mode

    @field_validator("think")
    @classmethod
    def _check_think(cls, think: Any) -> Any:
        if isinstance(think, bool) or (isinstance(think, str) and think == "auto"):
            return think
        if not isinstance(think, int | np.integer) or think < 0:
            raise ValueError("use True, False, 'auto' or the most tokens to think for")
        return int(think) or False

    @property
    def thinks(self) -> bool:
        """Whether the call asks for reasoning, with a budget or without."""
        return self.think != "auto" and bool(self.think)

    def changed(self) -> dict[str, Any]:
        """The options that differ from their defaults, less those that `Model` itself takes care of."""
        fields = type(self).model_fields
        return {
            name: value for name, value in self if name not in _HANDLED_BY_MODEL and value != fields[name].default
        }

    @classmethod
    def names(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def parse(cls, keywords: Mapping[str, Any]) -> Self:
        """Check a call's keywords. `None` stands for an option's default."""
        if unknown := keywords.keys() - cls.names():
            name = min(unknown)
            close = difflib.get_close_matches(name, cls.names(), n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"the options are {', '.join(cls.names())}"
            raise InputError(f"unknown option {name!r}; {hint}")
        try:
            return cls(**{name: value for name, value in keywords.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            reason = first["msg"].removeprefix("Value error, ")
            where = f"bad value {first['input']!r:.60} for {first['loc'][0]}: " if first["loc"] else ""
            raise InputError(where + reason) from None


class ChoiceOptions(_Keywords):
    normalize: bool = False
    calibrate: Any = False
    prune: bool | Annotated[float, Field(gt=0, le=1)] = False
    ignore_case: bool = False

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.prune and (self.normalize or self.calibrate is not False):
            raise ValueError("prune cannot prove a winner under normalize or calibrate; leave one out")
        if self.heal not in ("auto", "exact", "off"):
            raise ValueError("choose heals exactly or not at all; use heal='exact' or 'off'")
        return self


@dataclass(frozen=True)
class Default:
    """An option's value that the caller did not ask for, so that a server which refuses it is asked without it."""

    value: Any


class Options(_Keywords):
    max_tokens: int = Field(default=256, ge=0)
    stop: Annotated[tuple[_Text, ...], _Several] = ()
    seed: int | None = None
    n: int = Field(default=1, ge=1, le=MAX_SAMPLES)
    temperature: float = Field(default=0.0, ge=0)
    top_p: float = Field(default=1.0, ge=0, le=1)
    top_k: int = Field(default=0, ge=0)
    min_p: float = Field(default=0.0, ge=0, le=1)
    presence_penalty: float = Field(default=0.0, ge=-100, le=100)
    frequency_penalty: float = Field(default=0.0, ge=-100, le=100)
    repetition_penalty: float = Field(default=1.0, ge=0.01, le=100)
    logit_bias: dict[int, Annotated[float, Field(allow_inf_nan=True)]] = {}
    logprobs: int | None = Field(default=None, ge=0)
    suffix: str | None = None
    prediction: str | None = None
    lookup: Literal["auto"] | bool = "auto"
    draft_model: Any = None
    drafters: Annotated[tuple[Any, ...], _Several] = ()
    banned: Annotated[tuple[_Text, ...], _Several] = ()
    banned_tokens: Annotated[tuple[Annotated[tuple[int, ...], _Several, Field(min_length=1)], ...], _Several] = ()
    logits_processors: Annotated[tuple[Callable[..., Any], ...], _Several] = ()
    constraints: Annotated[tuple[Any, ...], _Several] = ()
    regex: str | None = None
    json_schema: Any = Field(default=None, alias="schema")  # Pydantic has its own use for that name.
    show_schema: bool = True
    grammar: str | None = None
    choices: Any = None
    tools: Any = ()
    """Once parsed, a tuple of `Tool`."""
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    skip_special_tokens: bool = True
    add_generation_prompt: bool = True
    sources: Annotated[tuple[str, ...], _Several] = ()
    beams: int | None = Field(default=None, ge=1, le=MAX_BEAMS)
    beam_mode: Literal["best", "diverse", "stochastic", "resample"] = "best"
    length_penalty: float = Field(default=1.0, ge=-10, le=10)
    early_stopping: Literal["never"] | bool = False
    beam_groups: int | None = Field(default=None, ge=1)
    diversity_penalty: float = Field(default=2.0, ge=0, le=1000)
    renormalize: bool = False
    trace: bool = False
    on_chunk: Callable[..., Any] | None = None
    on_prefill: Callable[..., Any] | None = None

    @classmethod
    def parse(cls, keywords: Mapping[str, Any]) -> "Options":
        defaults = {name: one.value for name, one in keywords.items() if isinstance(one, Default)}
        options = super().parse({name: value for name, value in keywords.items() if name not in defaults})
        return options.defaulting(**defaults) if defaults else options

    def defaulting(self, **defaults: Any) -> "Options":
        """With other defaults, which still do not count as asked for."""
        values = {**dict(self), **defaults, **{name: getattr(self, name) for name in self.model_fields_set}}
        values["schema"] = values.pop("json_schema")
        return Options.model_construct(self.model_fields_set, **values)

    @property
    def scored(self) -> bool:
        """Whether every token needs its log-probability."""
        return self.logprobs is not None or self.beams is not None or self.trace

    @property
    def effective_temperature(self) -> float:
        """What divides the logits. At temperature 0 beams use the model's own distribution."""
        return min(max(self.temperature, 1e-20), 1e20) if self.temperature else 1.0

    @property
    def penalises(self) -> bool:
        return bool(self.presence_penalty or self.frequency_penalty or self.repetition_penalty != 1)

    @property
    def truncates(self) -> bool:
        return bool(self.top_k or self.min_p or self.top_p < 1)

    @field_validator("choices")
    @classmethod
    def _keep_choices(cls, choices: Any) -> Any:
        return list(labels(choices, "choices", empty=True).values())

    @field_validator("tools")
    @classmethod
    def _read_tools(cls, tools: Any) -> Any:
        return read_tools(tools)

    @model_validator(mode="after")
    def _check_tool_choice(self) -> Self:
        read_choice(self.tool_choice, self.tools)
        return self

    @field_validator("logit_bias")
    @classmethod
    def _check_bias(cls, bias: dict[int, float]) -> dict[int, float]:
        if any(math.isnan(value) or value > 1e30 for value in bias.values()):
            raise ValueError("a bias must be a number up to 1e30, or minus infinity")
        return bias

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        formats = {
            "regex": self.regex,
            "schema": self.json_schema,
            "grammar": self.grammar,
            "choices": self.choices,
        }
        if len(given := [name for name, value in formats.items() if value is not None]) > 1:
            raise ValueError(f"{' and '.join(given)} each describe the whole output; give one of them")
        for name, modes in _BEAM_OPTIONS.items():
            if getattr(self, name) != Options.model_fields[name].default:
                if not self.beams:
                    raise ValueError(f"{name} belongs to beam search; give beams too")
                if self.beam_mode not in modes:
                    raise ValueError(f"{name} has no meaning with beam_mode={self.beam_mode!r}; leave it out")
        for name in "n", "beam_groups":
            if self.beams and (getattr(self, name) or 1) > self.beams:
                raise ValueError(f"{name}={getattr(self, name)} needs at least as many beams, not {self.beams}")
        return self


_BEAM_OPTIONS = {
    "beam_mode": ("best", "diverse", "stochastic", "resample"),
    "renormalize": ("best", "diverse", "stochastic", "resample"),
    "length_penalty": ("best", "diverse"),
    "early_stopping": ("best", "diverse"),
    "beam_groups": ("diverse",),
    "diversity_penalty": ("diverse",),
}


class Request:
    """A prompt for a `_many` method, with options that override the call's."""

    def __init__(self, prompt: Prompt, **options: Any) -> None:
        self.prompt = prompt
        self.options = options

    def __repr__(self) -> str:
        return f"Request({self.prompt!r}, **{self.options!r})"


def check_many(items: object, name: str, on_error: str) -> None:
    """The first and last arguments of a `_many` method."""
    if on_error not in ("raise", "return"):
        raise InputError(f"on_error must be 'raise' or 'return', not {on_error!r}")
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise InputError(f"give an iterable of {name}, not one {type(items).__name__}")
