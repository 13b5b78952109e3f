"""Architectures that cannot score a tree: sequences on the model's own cache, fed as `generate` feeds it."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from transformers.cache_utils import DynamicLayer

from ..protocol import Slot
from ..rows import Row, Rows
from .network import Network


class ChainRuntime:
    def __init__(
        self, network: Network, *, copies: bool = False, resumes: bool = False, restarts: bool = True
    ) -> None:
        """`copies` says that the model's cache can be copied, and `resumes` that it takes several tokens at once.

        Where it does not resume, `restarts` lets it read the whole text again if that is quicker.
        """
        self._network = network
        self.sequences = 16 if copies else 1
        self._resumes = resumes
        self._restarts = restarts
        self.context = self.capacity = self.room = network.context
        self.batch = 512 if self._resumes else self.context
        self.rows = network.rows
        rope = getattr(network.config, "rope_parameters", None) or {}
        # LongRoPE changes every position's encoding once the text outgrows this length.
        self._rescale_at = rope.get("original_max_position_embeddings") if "long_factor" in rope else None
        self._held: dict[int, tuple[list[int], Any]] = {}

    def forward(self, slots: Sequence[Slot]) -> Rows:
        sequence = slots[0].sequences[0]
        tokens, cache = self._held.pop(sequence, ([], None))
        one_by_one = cache is not None and len(slots) > 1 and not self._resumes
        if one_by_one and self._restarts and 8 * len(slots) > len(tokens) and not self._rescale_at:
            cache, one_by_one = None, False
        rows: list[Row] = []
        for piece in [[slot] for slot in slots] if one_by_one else [slots]:
            if len(tokens) == self._rescale_at:
                cache = None
            start = 0 if cache is None else len(tokens)
            tokens = [*tokens, *(slot.token for slot in piece)]
            inputs = {}
            if "position_ids" in self._network.parameters:
                inputs["position_ids"] = torch.arange(start, len(tokens), device=self._network.device)[None]
            with torch.inference_mode():
                logits, cache = self._network(tokens[start:], piece, cache, **inputs)
            rows.extend(logits)
        self._held[sequence] = tokens, cache
        return rows

    def fork(self, source: int, target: int, length: int) -> None:
        tokens, cache = self._held[source]
        # Attention layers replace their tensors rather than change them, so copies can share those.
        layers = [layer for layer in cache.layers if type(layer) is DynamicLayer]
        shared = {id(tensor): tensor for layer in layers for tensor in (layer.keys, layer.values)}
        with torch.inference_mode():
            self._held[target] = tokens, copy.deepcopy(cache, shared)

    def cut(self, sequence: int, length: int) -> None:
        self._held.pop(sequence, None)

    def clear(self) -> None:
        self._held = {}

    def spare(self, context: int) -> "ChainRuntime":
        spare = copy.copy(self)
        spare._held = {}
        return spare

    def close(self) -> None:
        self.clear()
        self._network.close()
