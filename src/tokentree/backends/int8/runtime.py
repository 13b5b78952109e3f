"""The converted graph on ONNX Runtime. A pass is one call, which writes into our key-value cache in place."""

from collections.abc import Sequence
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from ...errors import LoadError
from ..caches.cells import FlatRuntime, Indices
from ..machine import idle_cells
from ..protocol import Logits, Slot, logit_rows
from .architecture import Architecture
from .conversion import EMBEDDINGS
from .quantisation import Floats

_HIDDEN = np.float32(-1e30)


class Int8Runtime(FlatRuntime):
    batch = 256

    def __init__(
        self, folder: Path, architecture: Architecture, context: int, threads: int, cache_bytes: int | None
    ) -> None:
        self._shape = shape = architecture
        cell_bytes = 2 * shape.layers * shape.key_heads * shape.head_size * 4
        super().__init__(context, logit_rows(shape.width), idle_cells(cache_bytes, cell_bytes))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        options.enable_mem_pattern = False  # It would plan again for each new length.
        # The graph is fused by hand. ONNX Runtime's own fusions would quantise all tokens of a pass alike.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        onnxruntime.disable_telemetry_events()
        try:
            self._session = onnxruntime.InferenceSession(folder / "graph.onnx", options, ["CPUExecutionProvider"])
            self._embeddings = np.load(folder / EMBEDDINGS, mmap_mode="r")
        except Exception as error:  # ONNX Runtime's errors share no base.
            raise LoadError(f"cannot load {folder}: {error!s:.200}; delete it to convert again") from error
        self._binding = self._session.io_binding()

    def clear(self) -> None:
        self._stores: dict[str, Floats] = {}
        super().clear()

    def spare(self, context: int) -> "Int8Runtime":
        spare = copy(self)
        spare._binding = self._session.io_binding()
        spare.room = spare.capacity = context + self.rows
        spare.clear()
        return spare

    def close(self) -> None:
        self.clear()
        self._session = self._binding = self._embeddings = None

    def forward(self, slots: Sequence[Slot]) -> Logits:
        wanted = [at for at, slot in enumerate(slots) if slot.wanted]
        inputs = self._inputs(slots, wanted or [0])
        for name, value in inputs.items():
            self._binding.bind_cpu_input(name, value)
        logits = np.empty((1, len(wanted) or 1, self._shape.width), np.float32)
        self._binding.bind_output("logits", "cpu", 0, np.float32, logits.shape, logits.ctypes.data)
        self._session.run_with_iobinding(self._binding)
        return logits[0, : len(wanted)]

    def _inputs(self, slots: Sequence[Slot], wanted: list[int]) -> dict[str, Any]:
        shape = self._shape
        hidden = self._place(slots)
        cells = hidden.shape[1]
        angles = self.positions[cells - len(slots) : cells, None].astype(np.float32) * shape.frequencies
        embeddings = self._embeddings[[slot.token for slot in slots]].astype(np.float32)
        return {
            "embeddings": embeddings[None] * np.float32(shape.embedding_scale),
            "cos": np.cos(angles),
            "sin": np.sin(angles),
            "order": np.arange(len(slots), dtype=np.int64)[None],
            "mask": (hidden * _HIDDEN)[None, None],
            "last_cell": np.array([cells - 1], np.int32),
            "cells": np.array(cells, np.int32),
            "wanted": np.array(wanted, np.int64),
        }

    def _resize(self, size: int, filled: int) -> None:
        shape = self._shape
        for name in (f"{kind}{layer}" for layer in range(shape.layers) for kind in ("keys", "values")):
            store = np.zeros((1, shape.key_heads, size, shape.head_size), np.float32)
            if filled:
                store[:, :, :filled] = self._stores[name][:, :, :filled]
            self._stores[name] = store
            place = "cpu", 0, np.float32, store.shape, store.ctypes.data
            self._binding.bind_input(name, *place)
            self._binding.bind_output(f"new_{name}", *place)

    def _copy(self, sources: Indices, targets: Indices) -> None:
        for store in self._stores.values():
            store[:, :, targets] = store[:, :, sources]
