"""An output in the making."""

from dataclasses import dataclass
from typing import Any

from ...backends.protocol import Path
from ...chat.replies.reader import Segment, of_kind
from ...constraints.protocol import Constraint
from ...results import FinishReason, Source, TokenLogprob


@dataclass(slots=True, eq=False, repr=False)
class Hypothesis:
    """Never changed while a search holds it, so forking one is free."""

    path: Path
    constraints: tuple[Constraint, ...]
    owed: bytes = b""
    """The end of the prompt, which healing removed and the next tokens must spell again."""
    parent: "Hypothesis | None" = None
    piece: bytes = b""
    """The bytes that the last token adds to the text, or to the tool calls after it. Reasoning adds none."""
    count: int = 0
    """Output tokens, not counting those that only repeat the prompt."""
    length: int = 0
    """Output bytes."""
    size: int = 0
    """Bytes of the text that are certain: neither a stop string nor possibly the start of one."""
    held: bytes = b""
    inert: frozenset[int] = frozenset()
    """Offsets in `held` where no stop string counts, because a constraint is not satisfied there."""
    finish: FinishReason | None = None
    source: Source = "model"
    logprob: float = 0.0
    weight: float = 0.0
    """The logarithm of what a search weighs it by."""
    score: float = 0.0
    """What a beam search ranks its results by."""
    allowed_logprob: float = 0.0
    """The last token's log-probability among those that the rules allowed, where a result reports confidence."""
    closing_logprob: float = 0.0
    """The same for all the tokens together that would close a JSON value as this one does."""
    detail: TokenLogprob | None = None
    pending: int = 0
    """The last output bytes that a constraint may still take back."""
    retract: int = 0
    """Above 0 if a constraint has failed: how many of the last output bytes are at fault."""
    draft_state: Any = None
    written: bytes = b""
    """The new bytes of the last token, whatever section they are in."""
    parts: tuple[Segment, ...] = ()
    """In a reply with sections, what the last token made certain."""
    thought: int = 0
    """Output tokens that are reasoning, or the markers around it."""
    stop: str | None = None
    """The stop string that ended it."""

    @property
    def settled(self) -> int:
        """Output bytes that a stream may show."""
        return max(min(self.size, self.length - max(self.pending, self.retract)), 0)

    @property
    def complete(self) -> bool:
        """Whether the constraints let the output end here."""
        return all(constraint.complete for constraint in self.constraints)

    def retire(self) -> None:
        """It stays on as history, so let go of the large states that only its children needed."""
        self.constraints = ()
        self.draft_state = None

    def lineage(self, after: int = -1) -> list["Hypothesis"]:
        """The steps that led here: all, or those that end past the first `after` bytes."""
        steps, step = [], self
        while step.parent and step.length > after:
            steps.append(step)
            step = step.parent
        return steps[::-1]

    def tokens(self) -> list[int]:
        return self.path.tokens(self.path.length - self.count)

    def data(self, start: int = 0) -> bytes:
        """The certain bytes, from `start` on."""
        data = b"".join(step.piece for step in self.lineage(start))
        skipped = self.length - len(data)
        return data[start - skipped : self.size - skipped]

    def text(self) -> str:
        return self.data().decode(errors="replace")

    def all_parts(self) -> list[Segment]:
        return [part for step in self.lineage() for part in step.parts]

    def identity(self) -> str:
        """Equal for outputs that say the same: the same text and calls, or else the same reasoning."""
        parts = self.all_parts()
        return self.text() + of_kind(parts, "tool_call") or of_kind(parts, "reasoning")
