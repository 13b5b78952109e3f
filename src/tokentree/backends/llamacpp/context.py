"""A llama.cpp context. Its size is fixed when it is made."""

import ctypes
import weakref
from typing import Any

import llama_cpp as lib
import numpy as np
from numpy.typing import NDArray

from ...errors import LoadError
from .kernels import Routing
from .native import Weights, last_error

State = NDArray[np.uint8]
BATCH = 512
_BYTES = ctypes.POINTER(ctypes.c_uint8)


class Context:
    def __init__(self, weights: Weights, cells: int, sequences: int, rows: int, threads: int) -> None:
        self.cells = cells
        params = lib.llama_context_default_params()
        params.n_ctx = max(cells, BATCH)
        params.n_batch = params.n_ubatch = BATCH
        params.n_seq_max = sequences
        params.swa_full = True
        params.n_outputs_max = max(rows, sequences)  # Each sequence reserves a row of logits.
        params.n_threads = params.n_threads_batch = threads
        params.kv_unified = True
        params.no_perf = True
        params.offload_kqv = params.op_offload = weights.gpu
        if weights.float32:  # Flash attention, which llama.cpp otherwise prefers, reads the cache in float16.
            params.flash_attn_type = lib.LLAMA_FLASH_ATTN_TYPE_DISABLED
            params.type_k = params.type_v = lib.GGML_TYPE_F32
        self.routing = Routing(float32_file=weights.float32)
        if weights.kernels:
            weights.kernels.route(params, self.routing)
        self.handle = lib.llama_init_from_model(weights.model, params)
        if not self.handle:
            raise LoadError(f"cannot make a context of {cells} tokens ({last_error()}); try a smaller context")
        self.memory = lib.llama_get_memory(self.handle)
        self._free = weakref.finalize(self, _free, self.handle, weights)
        self._free.atexit = False

    @property
    def closed(self) -> bool:
        return not self._free.alive

    def measure(self, sequence: int | None = None) -> int:
        """The bytes of a sequence's state, or of all of them together."""
        if sequence is None:
            return int(lib.llama_state_get_size(self.handle))
        return int(lib.llama_state_seq_get_size(self.handle, sequence))

    def save(self, sequence: int | None = None) -> State:
        state = np.empty(self.measure(sequence), np.uint8)
        if sequence is None:
            lib.llama_state_get_data(self.handle, state.ctypes.data_as(_BYTES), len(state))
        else:
            lib.llama_state_seq_get_data(self.handle, state.ctypes.data_as(_BYTES), len(state), sequence)
        return state

    def restore(self, state: State, sequence: int | None = None) -> bool:
        if sequence is None:
            return bool(lib.llama_state_set_data(self.handle, state.ctypes.data_as(_BYTES), len(state)))
        return bool(lib.llama_state_seq_set_data(self.handle, state.ctypes.data_as(_BYTES), len(state), sequence))

    def close(self) -> None:
        self._free()


def _free(handle: Any, _: Weights) -> None:
    """The weights are passed so that they outlive the context."""
    lib.llama_free(handle)
