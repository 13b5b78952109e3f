"""Trees on one flat key-value cache, told apart by the attention mask."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers.cache_utils import Cache, DynamicLayer

from ..caches.cells import FlatRuntime, Indices
from ..machine import idle_cells
from ..protocol import Slot
from ..rows import Rows
from .network import Network


class _Layer(DynamicLayer):
    """A layer's cells. A pass sees the first `used` and writes its own behind them."""

    def __init__(self) -> None:
        super().__init__()
        self.used = 0
        self.size = 0
        self.stores: list[Any] = []

    def update(self, keys: Any, values: Any, *_: Any, **__: Any) -> tuple[Any, Any]:
        if not self.stores:
            self.stores = [new.new_empty((1, new.shape[1], self.size, new.shape[3])) for new in (keys, values)]
        end = self.used + keys.shape[2]
        all_keys, all_values = self.stores
        all_keys[:, :, self.used : end] = keys
        all_values[:, :, self.used : end] = values
        return all_keys[:, :, :end], all_values[:, :, :end]

    def get_seq_length(self) -> int:
        return self.used

    def resize(self, size: int, filled: int) -> None:
        self.size = size
        for at, old in enumerate(self.stores):
            self.stores[at] = old.new_empty((1, old.shape[1], size, old.shape[3]))
            self.stores[at][:, :, :filled] = old[:, :, :filled]


class TreeRuntime(FlatRuntime):
    def __init__(self, network: Network, idle_bytes: int | None) -> None:
        self._network = network
        config = network.config
        self.batch = 2048 if network.accelerated else 512
        layers = config.per_layer_config if getattr(config, "is_heterogeneous", False) else [config]
        cell_bytes = config.num_hidden_layers * max(map(_cell_numbers, layers)) * network.dtype.itemsize
        free = torch.cuda.mem_get_info(network.device)[0] if network.device.type == "cuda" else None
        super().__init__(network.context, network.rows, idle_cells(idle_bytes, cell_bytes, free))
        kinds = getattr(config, "layer_types", None)
        self._mixed = "sliding_attention" in (kinds or ())
        self._window = getattr(config, "sliding_window", None) if self._mixed or not kinds else None

    def clear(self) -> None:
        self._cache = Cache(layers=[_Layer() for _ in range(self._network.config.num_hidden_layers)])
        super().clear()

    def spare(self, context: int) -> "TreeRuntime":
        return TreeRuntime(self._network, idle_bytes=0)

    def close(self) -> None:
        self.clear()
        self._network.close()

    def forward(self, slots: Sequence[Slot]) -> Rows:
        network = self._network
        with torch.inference_mode():
            hidden = self._place(slots)
            end = hidden.shape[1]
            start = end - len(slots)
            positions = self.positions[start:end]
            mask = near = self._mask(hidden)
            if self._window and positions.max() >= self._window:
                near = self._mask(hidden | (self.positions[:end] <= positions[:, None] - self._window))
            for layer in self._cache.layers:
                layer.used = start
            return network(
                [slot.token for slot in slots],
                slots,
                self._cache,
                attention_mask={"full_attention": mask, "sliding_attention": near} if self._mixed else near,
                position_ids=network.tensor(positions[None].astype(np.int64)),
            )[0]

    def _mask(self, hidden: NDArray[np.bool_]) -> Any:
        network = self._network
        mask = torch.zeros(hidden.shape, dtype=network.dtype, device=network.device)
        return mask.masked_fill_(network.tensor(hidden), torch.finfo(network.dtype).min)[None, None]

    def _copy(self, sources: Indices, targets: Indices) -> None:
        origin, goal = self._network.tensor(sources), self._network.tensor(targets)
        for layer in self._cache.layers:
            for store in layer.stores:
                store.index_copy_(2, goal.to(store.device), store.index_select(2, origin.to(store.device)))

    def _resize(self, size: int, filled: int) -> None:
        for layer in self._cache.layers:
            layer.resize(size, filled)


def _cell_numbers(config: Any) -> int:
    """How many numbers a token's key and value have in one layer."""
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    depth = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return int(2 * heads * depth)
