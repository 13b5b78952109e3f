"""Banned strings and token sequences."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ..backends.protocol import Logits
from ..deadline import interruptible
from ..errors import utf8
from ..options import Options
from ..tokenizer.patterns import Patterns
from ..tokenizer.vocabulary import Ids, Vocabulary
from .protocol import Constraint


def banned_by(options: Options, vocabulary: Vocabulary) -> list[Constraint]:
    """The bans that need a state. A single banned token is simply never allowed."""
    vocabulary.check((token for tokens in options.banned_tokens for token in tokens), "banned_tokens")
    bans: list[Constraint] = []
    if options.banned:
        bans.append(BannedText.of(vocabulary, (utf8(text, "banned") for text in options.banned)))
    if sequences := [tokens for tokens in options.banned_tokens if len(tokens) > 1]:
        bans.append(BannedSequences.of(sequences))
    return bans


@dataclass(frozen=True)
class BannedText(Constraint):
    """Forbids the token that would complete a banned string, however its start was tokenised."""

    patterns: Patterns
    containing: Ids
    tail: bytes = b""
    name = "banned"

    @classmethod
    def of(cls, vocabulary: Vocabulary, strings: Iterable[bytes]) -> "BannedText":
        patterns = Patterns(strings)
        each = interruptible(patterns.patterns, every=16)
        containing = {token for pattern in each for token in vocabulary.containing(pattern)}
        return cls(patterns, np.fromiter(containing, np.intp))

    def mask(self, scores: Logits, vocabulary: Vocabulary, owed: bytes) -> None:
        if owed:
            suspects = np.intersect1d(self.containing, vocabulary.starting_with(owed)).tolist()
            pieces = vocabulary.pieces
            scores[[token for token in suspects if not self.allows(token, pieces[token][len(owed) :])]] = -np.inf
            return
        scores[self.containing] = -np.inf
        for start in range(len(self.tail)):
            for rest in self.patterns.remainders(self.tail[start:]):
                scores[vocabulary.starting_with(rest)] = -np.inf

    def allows(self, token: int, piece: bytes) -> bool:
        return not self.patterns.matches(self.tail + piece)

    def advance(self, token: int, piece: bytes) -> "BannedText":
        return BannedText(self.patterns, self.containing, self.patterns.tail(self.tail + piece))


@dataclass(frozen=True)
class BannedSequences(Constraint):
    """Forbids the last token of a sequence once the output ends in the others."""

    endings: dict[tuple[int, ...], list[int]]
    longest: int
    recent: tuple[int, ...] = ()
    name = "banned_tokens"

    @classmethod
    def of(cls, sequences: Sequence[tuple[int, ...]]) -> "BannedSequences":
        endings: dict[tuple[int, ...], list[int]] = {}
        for sequence in sequences:
            endings.setdefault(sequence[:-1], []).append(sequence[-1])
        return cls(endings, max(map(len, endings)))

    def _forbidden(self) -> list[int]:
        return [token for at in range(len(self.recent)) for token in self.endings.get(self.recent[at:], ())]

    def mask(self, scores: Logits, vocabulary: Vocabulary, owed: bytes) -> None:
        scores[self._forbidden()] = -np.inf

    def allows(self, token: int, piece: bytes) -> bool:
        return token not in self._forbidden()

    def allows_end(self, token: int) -> bool:
        return token not in self._forbidden()

    def advance(self, token: int, piece: bytes) -> "BannedSequences":
        return BannedSequences(self.endings, self.longest, (*self.recent, token)[-self.longest :])
