"""A pass's logits on an accelerator. The best tokens are found there, and a row is copied only if it is read."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..rows import DeviceRow, Excerpt, Logits


def device_rows(logits: Any) -> list[DeviceRow]:
    """Waits for the device once for all rows, so the pass is timed truly and its errors are raised here."""
    peaks, tokens = logits.max(dim=1)
    best = torch.where(peaks.isfinite(), tokens, -1).tolist()
    return [_Row(logits, at, token if token >= 0 else None) for at, token in enumerate(best)]


class _Row(DeviceRow):
    def __init__(self, logits: Any, at: int, best: int | None) -> None:
        self._logits = logits
        self._at = at
        self._best = best

    def best(self) -> int | None:
        return self._best

    def excerpt(
        self, count: int, asked: NDArray[np.intp], forbidden: NDArray[np.intp], temperature: float
    ) -> Excerpt:
        """One copy goes each way. Token ids come back as float32, which is exact up to 16 million."""
        ids = torch.from_numpy(np.concatenate([asked, forbidden])).to(self._logits.device)
        row = self._logits[self._at].float().index_fill(0, ids[len(asked) :], -torch.inf)
        logits, tokens = row.topk(count)
        total = ((row - logits[0]) / temperature).exp().sum(0, keepdim=True)
        found = torch.cat([tokens.float(), logits, row[ids[: len(asked)]], total]).cpu().numpy()
        return Excerpt(
            found[:count].astype(np.intp), found[count : 2 * count], found[2 * count : -1], float(found[-1])
        )

    def __len__(self) -> int:
        return int(self._logits.shape[1])

    def __array__(self, dtype: object = None, copy: bool | None = None) -> Logits:
        row: Logits = self._logits[self._at].float().cpu().numpy()
        return row
