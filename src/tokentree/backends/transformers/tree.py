"""Trees on one flat key-value cache, told apart by the attention mask."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers.cache_utils import Cache, DynamicLayer

from ..protocol import Logits, Slot, logit_rows
from .network import Network

# The tests hold each of these to a plain pass. Anything else runs as a chain.
VERIFIED = frozenset(
    {"gemma", "gpt2", "gpt_bigcode", "gpt_neox", "granite", "llama", "mistral", "mixtral", "olmo2"}
    | {"phi", "phi3", "qwen2", "qwen3", "qwen3_moe", "smollm3", "stablelm", "starcoder2"}
    | {"cohere2", "gemma2", "gemma3_text", "gpt_oss", "olmo3"}
)
_MOST_IDLE = 1 << 16  # Cells. Every pass looks through their table.
_GAP = 128  # Idle cells move out of the way this far ahead, so that they move rarely.


def scores_trees(model: Any) -> bool:
    """Our mask replaces the model's own, and some RoPE kinds depend on the pass's largest position."""
    config = model.config.get_text_config()
    rope = getattr(config, "rope_parameters", None) or {}
    ropes = [one for one in rope.values() if isinstance(one, dict)] or [rope]
    return (
        config.model_type in VERIFIED
        and model.config.model_type in (config.model_type, "gemma3", "llava")
        and type(model).__module__.startswith("transformers.models.")
        and config._attn_implementation in ("sdpa", "eager", "tokentree")
        and all(one.get("rope_type", "default") in ("default", "linear", "llama3", "yarn") for one in ropes)
        and set(getattr(config, "layer_types", None) or ()) <= {"full_attention", "sliding_attention"}
    )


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


class TreeRuntime:
    """Before each pass its cells are gathered at the front, so that idle ones cost no attention."""

    def __init__(self, network: Network, idle_bytes: int) -> None:
        self._network = network
        config = network.config
        self.context = network.context
        self.batch = 512 if network.device.type == "cpu" else 2048
        self.sequences = self.rows = logit_rows(network.width)
        heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        depth = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        cell_bytes = 2 * config.num_hidden_layers * heads * depth * network.dtype.itemsize
        self.room = min(idle_bytes // cell_bytes, _MOST_IDLE)
        self.capacity = max(self.context + self.rows, self.room)
        kinds = getattr(config, "layer_types", None)
        self._mixed = "sliding_attention" in (kinds or ())
        self._window = getattr(config, "sliding_window", None) if self._mixed or not kinds else None
        self.clear()

    def clear(self) -> None:
        self._cache = Cache(layers=[_Layer() for _ in range(self._network.config.num_hidden_layers)])
        self._members = np.zeros((self.sequences, 0), bool)  # Which cells each sequence has.
        self._users = np.zeros(0, np.int32)  # How many sequences have each cell.
        self._positions = np.zeros(0, np.int32)

    def close(self) -> None:
        self.clear()
        self._network.close()

    def fork(self, source: int, target: int, length: int) -> None:
        self._members[target] = self._members[source] & (self._positions < length)
        self._users += self._members[target]

    def cut(self, sequence: int, length: int) -> None:
        dropped = self._members[sequence] & (self._positions >= length)
        self._members[sequence] ^= dropped
        self._users -= dropped

    def forward(self, slots: Sequence[Slot]) -> Logits:
        network = self._network
        with torch.inference_mode():
            start = self._gather(list({sequence for slot in slots for sequence in slot.sequences}), len(slots))
            end = start + len(slots)
            self.room = max(self.room, min(end, self.capacity))  # That much memory is in use anyway.
            for cell, slot in enumerate(slots, start):
                self._members[slot.sequences, cell] = True
                self._users[cell] = len(slot.sequences)
                self._positions[cell] = slot.position
            positions = self._positions[start:end]
            hidden = ~self._members[[slot.sequences[0] for slot in slots], :end]
            hidden[:, start:] |= positions > positions[:, None]
            mask = near = self._mask(hidden)
            if self._window and positions.max() >= self._window:
                near = self._mask(hidden | (self._positions[:end] <= positions[:, None] - self._window))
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

    def _gather(self, sequences: list[int], new: int) -> int:
        """Move the cells of `sequences` to the front, with `new` free cells behind. Returns their number."""
        self._reserve(int(np.count_nonzero(self._users)) + new + _GAP)
        active = np.logical_or.reduce(self._members[sequences])
        count = int(np.count_nonzero(active))
        if active[:count].all() and not self._users[count : count + new].any():
            return count
        idle = (self._users > 0) & ~active
        edge = count + new + _GAP * bool(idle[: count + new].any())
        displaced = np.flatnonzero(idle[:edge])
        sources = [count + np.flatnonzero(active[count:]), displaced]
        targets = [np.flatnonzero(~active[:count]), edge + np.flatnonzero(~idle[edge:])[: len(displaced)]]
        self._move(np.concatenate(sources), np.concatenate(targets))
        return count

    def _move(self, sources: NDArray[np.intp], targets: NDArray[np.intp]) -> None:
        for table in self._members, self._users, self._positions:
            moved = table[..., sources]
            table[..., sources] = 0
            table[..., targets] = moved
        origin, goal = self._network.tensor(sources), self._network.tensor(targets)
        for layer in self._cache.layers:
            for store in layer.stores:
                store.index_copy_(2, goal.to(store.device), store.index_select(2, origin.to(store.device)))

    def _reserve(self, cells: int) -> None:
        old = len(self._users)
        if cells > old:
            size = cells + max(cells // 4, 256)
            filled = int(np.flatnonzero(self._users).max(initial=-1)) + 1
            for layer in self._cache.layers:
                layer.resize(size, filled)
            self._members = np.pad(self._members, ((0, 0), (0, size - old)))
            self._users = np.pad(self._users, (0, size - old))
            self._positions = np.pad(self._positions, (0, size - old))
