"""A row of logits, in memory or still on an accelerator, and what can be learned of one cheaply."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Logits = NDArray[np.float32]
Ranking = list[tuple[float, int]]
"""The `RANKED` likeliest tokens, best first, each after its share of their joint probability."""
RANKED = 8
_GROUP = 64


class DeviceRow(ABC):
    """Logits on an accelerator. Most rows of a draft are never read, and greedy decoding needs one token."""

    @abstractmethod
    def best(self) -> int | None:
        """The token with the highest logit, or `None` if that is not finite."""

    @abstractmethod
    def ranking(self) -> Ranking: ...

    @abstractmethod
    def __array__(self, dtype: object = None, copy: bool | None = None) -> Logits:
        """The whole row, copied to memory."""


Row = Logits | DeviceRow
Rows = Logits | Sequence[Row]


def in_memory(row: Row) -> Logits:
    return np.asarray(row)


def best(row: Row) -> int | None:
    """The token with the highest logit, or `None` if that is not finite."""
    if isinstance(row, DeviceRow):
        return row.best()
    token = int(row.argmax())
    return token if np.isfinite(row[token]) else None


def ranking(row: Row) -> Ranking:
    """Empty if the best logit is not finite."""
    if isinstance(row, DeviceRow):
        return row.ranking()
    maxima = row[: len(row) // _GROUP * _GROUP].reshape(_GROUP, -1).max(axis=0)
    # That many groups each hold a logit of at least this, so most of the row needs no sorting.
    floor = np.partition(maxima, -RANKED)[-RANKED] if len(maxima) >= RANKED else -np.inf
    tokens = np.flatnonzero(row >= floor)
    tokens = tokens[np.argsort(-row[tokens], kind="stable")[:RANKED]]
    if not len(tokens) or not np.isfinite(row[tokens[0]]):
        return []
    weights = np.exp(row[tokens] - row[tokens[0]])
    return list(zip((weights / weights.sum()).tolist(), tokens.tolist(), strict=True))
