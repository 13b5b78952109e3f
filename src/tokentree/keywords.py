"""The keyword options as type checkers and editors see them. `options.py` checks them when a call is made."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from .constraints.protocol import Constraint
from .drafting.protocol import Drafter
from .options import LogitsProcessor, Prompt
from .results import Chunk


class DecideKeywords(TypedDict, total=False):
    template_args: Mapping[str, Any] | None
    think: Literal["auto"] | bool | int | None
    deterministic: bool | None
    means: str | None
    timeout: float | None
    cache_salt: str | None


class SharedKeywords(DecideKeywords, total=False):
    heal: str | None


class ChooseKeywords(SharedKeywords, total=False):
    normalize: bool | None
    calibrate: bool | Prompt | None
    prune: bool | float | None
    ignore_case: bool | None


class DecodingKeywords(SharedKeywords, total=False):
    """What `generate`, `edit` and `extract` all take."""

    max_tokens: int | None
    seed: int | None
    n: int | None
    temperature: float | None
    top_p: float | None
    top_k: int | None
    min_p: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    repetition_penalty: float | None
    logit_bias: Mapping[int, float] | None
    logprobs: int | None
    prediction: str | None
    lookup: Literal["auto"] | bool | None
    draft_model: object
    drafters: Drafter | Iterable[Drafter] | None
    banned: str | Iterable[str] | None
    banned_tokens: int | Iterable[int | Sequence[int]] | None
    constraints: Constraint | Iterable[Constraint] | None
    logits_processors: LogitsProcessor | Iterable[LogitsProcessor] | None
    beams: int | None
    beam_mode: str | None
    length_penalty: float | None
    early_stopping: Literal["never"] | bool | None
    beam_groups: int | None
    diversity_penalty: float | None
    renormalize: bool | None
    trace: bool | None


class ExtractKeywords(DecodingKeywords, total=False):
    instruction: str
    examples: Iterable[tuple[str, Any]]
    piece_tokens: int | None


class GenerateKeywords(DecodingKeywords, total=False):
    """All but `schema`, which is a parameter of its own because it decides the result's type."""

    stop: str | Iterable[str] | None
    suffix: str | None
    show_schema: bool | None
    regex: str | None
    grammar: str | None
    choices: Any
    tools: Iterable[Callable[..., Any] | Mapping[str, Any]] | None
    tool_choice: str | Callable[..., Any] | Mapping[str, Any] | None
    parallel_tool_calls: bool | None
    skip_special_tokens: bool | None
    add_generation_prompt: bool | None
    sources: str | Iterable[str] | None
    on_prefill: Callable[[int, int], None] | None
    on_chunk: Callable[[Chunk], bool | None] | None
