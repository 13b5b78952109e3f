"""A constraint that starts part-way through the output."""

from copy import copy

import numpy as np

from ..backends.protocol import Logits
from ..errors import InputError, utf8
from ..tokenizer.patterns import Patterns
from ..tokenizer.vocabulary import Vocabulary
from .protocol import Constraint


class After(Constraint):
    """Leaves the output free up to the first `marker`, and holds all that follows it to `constraint`."""

    def __init__(self, marker: str, constraint: Constraint) -> None:
        self._marker = utf8(marker, "the marker")
        if not self._marker or not isinstance(constraint, Constraint):
            raise InputError("After needs a marker that is not empty, and a Constraint")
        self.name = constraint.name
        self._constraint = constraint
        self._patterns = Patterns([self._marker])
        self._tail = b""
        """The end of the output, where that could be the start of the marker."""

    def allows(self, token: int, piece: bytes) -> bool:
        rest = (self._tail + piece).partition(self._marker)[2]
        return not rest or self._constraint.allows(token, rest)

    def advance(self, token: int, piece: bytes) -> Constraint:
        text = self._tail + piece
        _, found, rest = text.partition(self._marker)
        if found:
            return self._constraint.advance(token, rest) if rest else self._constraint
        waiting = copy(self)
        waiting._tail = self._patterns.tail(text)
        return waiting

    def mask(self, scores: Logits, vocabulary: Vocabulary, owed: bytes) -> None:
        """Only a token that runs past the end of the marker can be forbidden."""
        suspects = vocabulary.containing(self._marker)
        for start in range(len(self._tail)):
            for rest in self._patterns.remainders(self._tail[start:]):
                suspects += vocabulary.starting_with(rest, longer=True).tolist()
        for token in suspects:
            if not self.allows(token, vocabulary.pieces[token][len(owed) :]):
                scores[token] = -np.inf

    def completed_by(self, data: bytes) -> bool:
        _, found, rest = (self._tail + data).partition(self._marker)
        return not found or self._constraint.completed_by(rest)
