"""Banned strings, tokens and token sequences."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..backends.protocol import Logits
from ..deadline import interruptible
from ..errors import utf8
from ..options import Options
from ..tokenizer.patterns import Patterns
from ..tokenizer.tokenizer import Tokenizer
from ..tokenizer.vocabulary import Ids, Vocabulary
from .protocol import Constraint


def named_in(texts: Iterable[str], tokenizer: Tokenizer) -> dict[int, bytes]:
    """The special tokens that these texts spell, with their names."""
    names = {name for text in texts for name in tokenizer.special_pattern.findall(text)}
    return {tokenizer.vocabulary.specials[name]: name.encode() for name in names}


def banned_by(options: Options, tokenizer: Tokenizer) -> list[Constraint]:
    """The bans that need a state. A single banned token is simply never allowed."""
    tokenizer.vocabulary.check((token for tokens in options.banned_tokens for token in tokens), "banned_tokens")
    bans: list[Constraint] = []
    if options.banned:
        bans.append(BannedText.of(tokenizer, options.banned))
    if sequences := [tokens for tokens in options.banned_tokens if len(tokens) > 1]:
        bans.append(BannedSequences.of(sequences))
    return bans


@dataclass(frozen=True)
class BannedText(Constraint):
    """Forbids the token that would complete a banned string, however its start was tokenised."""

    patterns: Patterns
    containing: Ids
    names: Mapping[int, bytes]
    """The special tokens that the strings spell. They count as their names, where others count as no bytes."""
    tail: bytes = b""
    name = "banned"

    @classmethod
    def of(cls, tokenizer: Tokenizer, texts: Sequence[str]) -> "BannedText":
        patterns = Patterns(utf8(text, "banned") for text in texts)
        each = interruptible(patterns.patterns, every=16)
        containing = {token for pattern in each for token in tokenizer.vocabulary.containing(pattern)}
        return cls(patterns, np.fromiter(containing, np.intp), named_in(texts, tokenizer))

    def mask(self, scores: Logits, vocabulary: Vocabulary, owed: bytes) -> None:
        scores[[token for token in self.names if not self.allows(token, b"")]] = -np.inf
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
        return not self.patterns.matches(self.tail + self.names.get(token, piece))

    def allows_end(self, token: int) -> bool:
        return token not in self.names or self.allows(token, b"")

    def advance(self, token: int, piece: bytes) -> "BannedText":
        tail = self.patterns.tail(self.tail + self.names.get(token, piece))
        return BannedText(self.patterns, self.containing, self.names, tail)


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


@dataclass(frozen=True)
class BannedTokens(Constraint):
    """For a reply with sections, where a ban holds in the answer alone."""

    tokens: frozenset[int]
    name = "banned_tokens"

    def allows(self, token: int, piece: bytes) -> bool:
        return token not in self.tokens

    def allows_end(self, token: int) -> bool:
        return token not in self.tokens

    def mask(self, scores: Logits, vocabulary: Vocabulary, owed: bytes) -> None:
        scores[list(self.tokens)] = -np.inf
