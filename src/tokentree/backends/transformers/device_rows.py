"""A pass's logits on an accelerator. The best tokens are found there, and a row is copied only if it is read."""

from typing import Any

import torch

from ..rows import DeviceRow, Logits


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

    def __array__(self, dtype: object = None, copy: bool | None = None) -> Logits:
        row: Logits = self._logits[self._at].float().cpu().numpy()
        return row
