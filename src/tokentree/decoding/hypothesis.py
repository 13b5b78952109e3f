"""An output in the making."""

from dataclasses import dataclass

from ..backends.protocol import Path
from ..constraints.protocol import Constraint
from ..results import FinishReason, Source, TokenLogprob


@dataclass(slots=True, eq=False, repr=False)
class Hypothesis:
    """Never changed once a search holds it, so forking one is free."""

    path: Path
    constraints: tuple[Constraint, ...]
    owed: bytes = b""
    """The end of the prompt, which healing removed and the next tokens must spell again."""
    parent: "Hypothesis | None" = None
    piece: bytes = b""
    """The new bytes of the last token."""
    count: int = 0
    """Output tokens, not counting those that only repeat the prompt."""
    size: int = 0
    """Output bytes that are certain: neither a stop string nor possibly the start of one."""
    held: bytes = b""
    finish: FinishReason | None = None
    source: Source = "model"
    logprob: float = 0.0
    detail: TokenLogprob | None = None

    def lineage(self, after: "Hypothesis | None" = None) -> list["Hypothesis"]:
        """The steps that led here, from the root or from just after an ancestor."""
        steps, step = [], self
        while step.parent and step is not after:
            steps.append(step)
            step = step.parent
        return steps[::-1]

    def tokens(self) -> list[int]:
        return self.path.tokens(self.path.length - self.count)

    def text(self) -> str:
        return b"".join(step.piece for step in self.lineage())[: self.size].decode(errors="replace")
