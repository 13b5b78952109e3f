"""A caller's examples: reading them, and finding those that are most like a text, in any script."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..deadline import interruptible
from ..errors import InputError
from ..options import MAX_EXAMPLES

_COMPARED = 2000  # Characters. A text's start says enough of what it is like.
_RIDGE = 0.3


def numbered(examples: object, what: str) -> Iterator[tuple[int, Any, Any]]:
    """Each example's number and its two halves, which `what` names."""
    if not isinstance(examples, Iterable):
        raise InputError(f"examples are pairs of {what}, not {examples!r:.60}")
    for number, example in enumerate(interruptible(examples), 1):
        if number > MAX_EXAMPLES:
            raise InputError(f"there may be up to {MAX_EXAMPLES:,} examples; give a sample")
        if isinstance(example, str) or not isinstance(example, Sequence) or len(example) != 2:
            raise InputError(f"example {number} must be a pair of {what}")
        yield number, example[0], example[1]


class Nearest:
    """Texts are compared by their words, their pairs of words, and runs of 2 to 4 characters."""

    def __init__(self, texts: Sequence[str]) -> None:
        from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
        from sklearn.pipeline import make_pipeline, make_union
        from sklearn.preprocessing import Normalizer

        hashed = {"alternate_sign": False, "dtype": np.float32, "n_features": 1 << 18}
        runs = HashingVectorizer(analyzer="char_wb", ngram_range=(2, 4), norm=None, **hashed)
        words = HashingVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]", binary=True, **hashed)
        features = make_union(make_pipeline(runs, TfidfTransformer(sublinear_tf=True)), words)
        self._features = make_pipeline(features, Normalizer())
        self._rows: Any = self._features.fit_transform([text[:_COMPARED] for text in texts])
        self._by_feature = self._rows.T.tocsr()
        self._keys = np.array([hash(same_text(text)) for text in texts])

    def similarities(self, text: str) -> NDArray[np.float32]:
        """The cosine with each example."""
        found: NDArray[np.float32] = (self._features.transform([text[:_COMPARED]]) @ self._by_feature).toarray()[0]
        return found

    def find(self, text: str, count: int) -> tuple[list[int], NDArray[np.float32]]:
        """The nearest first, with their similarities. An example of this very text is left out."""
        similarities = self.similarities(text)
        order = np.argsort(-similarities, kind="stable")
        found = order[self._keys[order] != hash(same_text(text))][:count]
        return found.tolist(), similarities[found]

    def weights(self, found: list[int], similarities: NDArray[np.float32]) -> NDArray[np.floating[Any]]:
        """For a vote: kernel ridge regression, in which examples that are alike share one voice."""
        rows = self._rows[found]
        return np.linalg.solve((rows @ rows.T).toarray() + _RIDGE * np.eye(len(found)), similarities)


def same_text(text: str) -> str:
    """Equal for texts that differ only in their spacing."""
    return " ".join(text.split())
