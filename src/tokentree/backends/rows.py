"""A row of logits, in memory or still on an accelerator."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Logits = NDArray[np.float32]


class Excerpt(NamedTuple):
    """The part of a row that sampling nearly always needs."""

    tokens: NDArray[np.intp]
    """The best ones, best first."""
    logits: Logits
    asked: Logits
    """The logits of the tokens that were asked for."""
    total: float
    """The weight of the whole row at the temperature, where the best token's is 1."""


class DeviceRow(ABC):
    """Logits on an accelerator. Most rows of a draft are never read, and decoding needs little of the rest."""

    @abstractmethod
    def best(self) -> int | None:
        """The token with the highest logit, or `None` if that is not finite."""

    @abstractmethod
    def excerpt(
        self, count: int, asked: NDArray[np.intp], forbidden: NDArray[np.intp], temperature: float
    ) -> Excerpt:
        """With the `count` best tokens, once the forbidden ones are at minus infinity."""

    @abstractmethod
    def __len__(self) -> int: ...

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
