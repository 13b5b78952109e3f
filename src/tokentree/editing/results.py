"""What an edit returns."""

from dataclasses import dataclass, field
from typing import Any

from ..results import Completion


@dataclass(frozen=True, slots=True)
class Change:
    """At `line` of the original, counted from 1, `old` became `new`. Both are whole lines with their endings."""

    line: int
    old: str
    new: str


@dataclass(frozen=True, slots=True)
class EditResult(Completion[Any]):
    """An edited text. `tokens` and `logprobs` are those of the rewritten parts, and `stats` covers every step."""

    diff: str = ""
    """A unified diff, which is empty if nothing changed."""
    changes: list[Change] = field(default_factory=list)
    parts: list[str] = field(default_factory=list)
    """The names of the parts that were rewritten, whether or not they came back changed."""
