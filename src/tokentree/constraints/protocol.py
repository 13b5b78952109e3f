"""What a rule on the output implements."""

from abc import ABC, abstractmethod

import numpy as np

from ..backends.protocol import Logits
from ..tokenizer.vocabulary import Vocabulary


class Constraint(ABC):
    """A rule's state after some output. It never changes, so drafts and beams can fork it.

    `piece` is the bytes that a token adds to the output. It is empty for a special token, and only the
    token's end where healing has it spell the end of the prompt too. Only `allows` is required.
    """

    name: str = "constraints"
    """The option that asked for it, for error messages."""
    complete: bool = True
    """Whether the output may end here."""
    ended: bool = False
    """Whether nothing can follow, so that the output ends without an end token."""
    forced: int | None = None
    """The token that must come next, if there is only one. It is then written without asking the model."""
    pending: int = 0
    """How many of the last bytes may still be taken back. Streams hold them."""
    retract: int = 0
    """Above 0 once the output has failed: how many of the last bytes are at fault."""
    reason: str = ""
    """Once the output has failed, why."""

    @abstractmethod
    def allows(self, token: int, piece: bytes) -> bool:
        """Whether the token may come next. It is never an end token."""

    def advance(self, token: int, piece: bytes) -> "Constraint":
        """The state after an allowed token."""
        return self

    def mask(self, scores: Logits, vocabulary: Vocabulary, owed: bytes) -> None:
        """Set each forbidden token's score to minus infinity. Only tokens that start with `owed` matter.

        This asks `allows` about every token. Override it where there is a quicker way.
        """
        tokens = vocabulary.starting_with(owed, longer=True) if owed else np.flatnonzero(scores > -np.inf)
        for token in tokens.tolist():
            if token not in vocabulary.ends and not self.allows(token, vocabulary.pieces[token][len(owed) :]):
                scores[token] = -np.inf

    def allows_end(self, token: int) -> bool:
        """Whether this end token may come next."""
        return self.complete

    def completed_by(self, data: bytes) -> bool:
        """Whether the output could end after `data`, the start of a token. A stop string counts only there."""
        return self.complete


class Failed(Constraint):
    """An output that no token can save."""

    complete = False

    def __init__(self, name: str, retract: int, reason: str) -> None:
        self.name = name
        self.retract = self.pending = retract
        self.reason = reason

    def allows(self, token: int, piece: bytes) -> bool:
        return False

    def mask(self, scores: Logits, vocabulary: Vocabulary, owed: bytes) -> None:
        scores.fill(-np.inf)
