"""Rules about single tokens: special ones that a stop or a ban names, and banned ones."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..backends.protocol import Logits
from ..tokenizer.tokenizer import Tokenizer
from ..tokenizer.vocabulary import Vocabulary
from .protocol import Constraint


def named_in(texts: Iterable[str], tokenizer: Tokenizer) -> dict[int, bytes]:
    """The special tokens that these texts spell, with their names."""
    names = {name for text in texts for name in tokenizer.special_pattern.findall(text)}
    return {tokenizer.vocabulary.specials[name]: name.encode() for name in names}


@dataclass(frozen=True)
class ByName(Constraint):
    """A ban that sees these special tokens as their names, where it would otherwise see no bytes."""

    ban: Constraint
    names: Mapping[int, bytes]
    name = "banned"

    def allows(self, token: int, piece: bytes) -> bool:
        return self.ban.allows(token, self.names.get(token, piece))

    def allows_end(self, token: int) -> bool:
        return self.ban.allows_end(token) and (token not in self.names or self.allows(token, b""))

    def advance(self, token: int, piece: bytes) -> "ByName":
        return replace(self, ban=self.ban.advance(token, self.names.get(token, piece)))

    def mask(self, scores: Logits, vocabulary: Vocabulary, owed: bytes) -> None:
        self.ban.mask(scores, vocabulary, owed)
        scores[[token for token in self.names if not self.allows(token, b"")]] = -np.inf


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
