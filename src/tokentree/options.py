"""The keyword options of a call, checked before any work starts."""

import difflib
import math
import re
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from .errors import InputError

Prompt = str | Sequence[Mapping[str, Any]] | Sequence[int]
LogitsProcessor = Callable[[list[int], list[int], NDArray[np.float32]], NDArray[np.float32]]

MAX_SAMPLES = 1024


def utf8(text: str, name: str) -> bytes:
    """The bytes of a caller's text."""
    if not isinstance(text, str):
        raise InputError(f"{name} must be a string, not {type(text).__name__}")
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"{name} is not valid Unicode at offset {error.start}; decode it with the right encoding"
        ) from None


def _several(value: object) -> object:
    if value is None:
        return ()
    return (value,) if isinstance(value, str | Integral) or callable(value) else value


_Several = BeforeValidator(_several)
_Text = Annotated[str, Field(min_length=1)]


class Options(BaseModel):
    """`docs/reference.md` explains each field."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    max_tokens: int = Field(256, ge=0)
    stop: Annotated[tuple[_Text, ...], _Several] = ()
    seed: int | None = None
    n: int = Field(1, ge=1, le=MAX_SAMPLES)
    temperature: float = Field(0.0, ge=0)
    top_p: float = Field(1.0, ge=0, le=1)
    top_k: int = Field(0, ge=0)
    min_p: float = Field(0.0, ge=0, le=1)
    presence_penalty: float = Field(0.0, ge=-100, le=100)
    frequency_penalty: float = Field(0.0, ge=-100, le=100)
    repetition_penalty: float = Field(1.0, ge=0.01, le=100)
    logit_bias: dict[int, Annotated[float, Field(allow_inf_nan=True)]] = {}
    logprobs: int | None = Field(None, ge=0)
    template_args: dict[str, Any] = {}
    deterministic: bool = False
    heal: str = "auto"
    suffix: str | None = None
    prediction: str | None = None
    lookup: Literal["auto"] | bool = "auto"
    banned: Annotated[tuple[_Text, ...], _Several] = ()
    banned_tokens: Annotated[tuple[Annotated[tuple[int, ...], _Several, Field(min_length=1)], ...], _Several] = ()
    logits_processors: Annotated[tuple[Callable[..., Any], ...], _Several] = ()

    @field_validator("logit_bias")
    @classmethod
    def _check_bias(cls, bias: dict[int, float]) -> dict[int, float]:
        if any(math.isnan(value) or value > 1e30 for value in bias.values()):
            raise ValueError("a bias must be a number up to 1e30, or minus infinity")
        return bias

    @field_validator("heal")
    @classmethod
    def _check_heal(cls, mode: str) -> str:
        if not re.fullmatch(r"auto|exact|off|last|dynamic|dynamic-once|rollback-[1-9]\d{0,2}", mode):
            raise ValueError("use auto, exact, off, last, dynamic-once, dynamic or rollback-N (N up to 999)")
        return mode

    @classmethod
    def parse(cls, keywords: Mapping[str, Any]) -> Self:
        """Check a call's keywords. `None` stands for an option's default."""
        for name in keywords.keys() - cls.model_fields.keys():
            close = difflib.get_close_matches(name, cls.model_fields, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"the options are {', '.join(cls.model_fields)}"
            raise InputError(f"unknown option {name!r}; {hint}")
        try:
            return cls(**{name: value for name, value in keywords.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            reason = first["msg"].removeprefix("Value error, ")
            raise InputError(f"bad value {first['input']!r:.60} for {first['loc'][0]}: {reason}") from None


class Request:
    """A prompt for a `_many` method, with options that override the call's."""

    def __init__(self, prompt: Prompt, **options: Any) -> None:
        self.prompt = prompt
        self.options = options

    def __repr__(self) -> str:
        return f"Request({self.prompt!r}, **{self.options!r})"
