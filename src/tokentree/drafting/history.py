"""What a model has written for earlier requests, as one more text to copy from."""

from collections.abc import Sequence

from ..text.vocabulary import Vocabulary
from .corpus import Corpus

_TOKENS = 1 << 15  # It keeps between half of this and all of it.


class History:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._tokens: list[int] = []
        self.corpus = Corpus(vocabulary, "history")

    def add(self, tokens: Sequence[int]) -> None:
        self._tokens += tokens
        if len(self._tokens) > _TOKENS:
            tokens = self._tokens = self._tokens[-_TOKENS // 2 :]
            self.corpus = Corpus(self._vocabulary, "history")
        for token in tokens:
            self.corpus.append(token)
