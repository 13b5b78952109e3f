"""Any other architecture: one sequence on the model's own cache, fed the way `generate` feeds it."""

from collections.abc import Sequence
from typing import Any

import torch

from ..protocol import Logits, Slot, logit_rows
from .network import Network


class ChainRuntime:
    sequences = 1

    def __init__(self, network: Network) -> None:
        self._network = network
        self.context = self.batch = self.capacity = self.room = network.context
        self.rows = logit_rows(network.width)
        rope = getattr(network.config, "rope_parameters", None) or {}
        # LongRoPE changes every position's encoding once the text outgrows this length.
        self._rescale_at = rope.get("original_max_position_embeddings") if "long_factor" in rope else None
        self._tokens: list[int] = []
        self._cache: Any = None

    def forward(self, slots: Sequence[Slot]) -> Logits:
        network = self._network
        # Not every recurrent layer can take several tokens on top of a state.
        if len(slots) > 1 or len(self._tokens) == self._rescale_at:
            self._cache = None
        start = 0 if self._cache is None else len(self._tokens)
        self._tokens += [slot.token for slot in slots]
        inputs = {}
        if "position_ids" in network.parameters:
            inputs["position_ids"] = torch.arange(start, len(self._tokens), device=network.device)[None]
        with torch.inference_mode():
            logits, self._cache = network(self._tokens[start:], slots, self._cache, **inputs)
        return logits

    def fork(self, source: int, target: int, length: int) -> None:
        raise AssertionError("a single sequence cannot fork")

    def cut(self, sequence: int, length: int) -> None:
        del self._tokens[length:]
        self._cache = None

    def clear(self) -> None:
        self._tokens = []
        self._cache = None

    def close(self) -> None:
        self.clear()
        self._network.close()
