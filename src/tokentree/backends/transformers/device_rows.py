"""The logits of a pass on an accelerator. Tokens are selected there, and a row is copied only if it is read."""

import math
from functools import cached_property
from typing import Any

import torch

from ..rows import RANKED, DeviceRow, Logits, Ranking


def device_rows(logits: Any) -> list[DeviceRow]:
    """Returns once the pass is done, so that it is timed truly and its errors are raised here."""
    whole = _Pass(logits)
    return [_Row(whole, at) for at in range(len(logits))]


class _Pass:
    """Each summary is made for all rows at once, since a wait for the device costs more than the work."""

    def __init__(self, logits: Any) -> None:
        self.logits = logits
        peaks, tokens = logits.max(dim=1)
        self.best: list[int] = torch.where(peaks.isfinite(), tokens, -1).tolist()

    @cached_property
    def rankings(self) -> list[Ranking]:
        values, tokens = self.logits.topk(min(RANKED, self.logits.shape[1]))
        pairs = zip(values.float().softmax(dim=1).tolist(), tokens.tolist(), strict=True)
        return [list(zip(shares, ids, strict=True)) if math.isfinite(shares[0]) else [] for shares, ids in pairs]


class _Row(DeviceRow):
    def __init__(self, whole: _Pass, at: int) -> None:
        self._pass = whole
        self._at = at

    def best(self) -> int | None:
        token = self._pass.best[self._at]
        return None if token < 0 else token

    def ranking(self) -> Ranking:
        return self._pass.rankings[self._at]

    def __array__(self, dtype: object = None, copy: bool | None = None) -> Logits:
        row: Logits = self._pass.logits[self._at].float().cpu().numpy()
        return row
