"""The state of a constraint after some output."""

from typing import Protocol

from ..backends.protocol import Logits


class Constraint(Protocol):
    """Immutable, so that drafts and beams can fork it.

    `piece` is the new bytes of a token. A healed first token also repeats the end of the prompt, `owed`.
    """

    @property
    def name(self) -> str:
        """The option that asked for it."""

    def mask(self, scores: Logits, owed: bytes) -> None:
        """Set every forbidden token that starts with `owed` to minus infinity."""

    def allows(self, token: int, piece: bytes) -> bool: ...

    def advance(self, token: int, piece: bytes) -> "Constraint": ...
