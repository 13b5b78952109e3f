"""The caller's own logits processors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..backends.protocol import Logits
from ..errors import InputError
from ..options import LogitsProcessor


def run_processors(
    processors: Sequence[LogitsProcessor], prompt: list[int], output: list[int], scores: Logits
) -> Logits:
    """`scores` may be overwritten. Each processor gets lists of its own."""
    for processor in processors:
        result = processor(prompt.copy(), output.copy(), scores)
        if not isinstance(result, np.ndarray) or result.shape != scores.shape or result.dtype.kind != "f":
            raise InputError(
                f"a logits processor must return a float array of shape {scores.shape}, "
                f"but {processor!r:.80} returned {result!r:.60}"
            )
        forbidden = result <= max(np.finfo(result.dtype).min, np.finfo(np.float32).min)
        if forbidden.any():
            scores = np.where(forbidden, -np.inf, result).astype(np.float32, copy=False)
        else:
            scores = result.astype(np.float32)  # A copy, since the processor may keep its array.
    return scores


def transformers_processor(processor: Any) -> LogitsProcessor:
    """Adapt a transformers `LogitsProcessor`, which must keep no state between calls."""
    import torch

    def adapted(prompt_ids: list[int], output_ids: list[int], logits: Logits) -> Logits:
        ids = torch.tensor([prompt_ids + output_ids])
        result: Logits = processor(ids, torch.from_numpy(logits)[None])[0].numpy()
        return result

    return adapted
