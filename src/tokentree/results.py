"""What calls return."""

from dataclasses import dataclass, field
from typing import Literal

Source = Literal["model", "healed", "prediction", "lookup", "forced"]
FinishReason = Literal["stop", "length"]


@dataclass(slots=True)
class Stats:
    """What a call cost, summed over its samples."""

    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
    drafted_tokens: int = 0
    accepted_tokens: int = 0
    forced_tokens: int = 0
    forward_passes: int = 0
    requests: int = 0
    prefill_seconds: float = 0.0
    decode_seconds: float = 0.0


@dataclass(frozen=True, slots=True)
class TokenLogprob:
    """A token and the model's own log-probability for it. `top` lists the likeliest tokens there."""

    token: int
    bytes: bytes
    logprob: float
    top: tuple["TokenLogprob", ...] = ()

    @property
    def text(self) -> str:
        return self.bytes.decode(errors="replace")


@dataclass(frozen=True, slots=True)
class Chunk:
    """A piece of streamed text, where it came from, and the sample that it belongs to."""

    text: str
    source: Source
    index: int = 0


@dataclass(frozen=True, slots=True)
class Completion:
    """Generated text. `alternatives` holds all `n` results, starting with this one."""

    text: str
    tokens: list[int]
    finish_reason: FinishReason
    stats: Stats
    heal: str = "off"
    logprob: float | None = None
    logprobs: list[TokenLogprob] | None = None
    score: float | None = None
    alternatives: list["Completion"] = field(default_factory=list, repr=False)


@dataclass(frozen=True, slots=True)
class Score:
    """How likely the model finds a continuation: the total, and each token's share."""

    logprob: float
    logprobs: list[TokenLogprob]
    stats: Stats

    def __float__(self) -> float:
        return self.logprob
