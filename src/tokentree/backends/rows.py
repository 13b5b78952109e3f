"""A row of logits, in memory or still on an accelerator."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Logits = NDArray[np.float32]


class DeviceRow(ABC):
    """Logits on an accelerator. Most rows of a draft are never read, and greedy decoding needs one token."""

    @abstractmethod
    def best(self) -> int | None:
        """The token with the highest logit, or `None` if that is not finite."""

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
