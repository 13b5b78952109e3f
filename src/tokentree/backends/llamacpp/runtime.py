"""A llama.cpp context. In its unified cache, a token with several sequence ids is a shared node."""

import ctypes
import weakref
from collections.abc import Sequence
from typing import Any

import llama_cpp as lib
import numpy as np
from numpy.typing import NDArray

from ...errors import Error, LoadError
from ..protocol import Logits, Slot, logit_rows
from .native import Weights, last_error

_BYTES = ctypes.POINTER(ctypes.c_uint8)
_TREE_CELLS = 256  # Beyond the context, so that a tree can grow at its very end.
_CPU_ROOM = 256  # Without flash attention every cell costs time, idle or not, in steps of this many.
_STATES = 10  # Each recurrent state is allocated at once. This holds 8 beams, the prompt and a copy.


class LlamaRuntime:
    def __init__(self, weights: Weights, context: int, threads: int) -> None:
        model = weights.model
        causal = weights.metadata(f"{weights.metadata('general.architecture')}.attention.causal") != "false"
        if lib.llama_model_has_encoder(model) or lib.llama_model_is_diffusion(model) or not causal:
            raise LoadError("this is an encoder or diffusion model; tokentree runs decoder-only models")
        self.stateful = bool(lib.llama_model_is_recurrent(model) or lib.llama_model_is_hybrid(model))
        self.windowed = bool(lib.llama_model_n_swa(model)) and not self.stateful
        self._width: int = lib.llama_vocab_n_tokens(weights.vocab)
        head_size = lib.llama_model_n_embd(model) // max(lib.llama_model_n_head(model), 1)
        self.cell_bytes: int = (
            4 * lib.llama_model_n_layer(model) * max(lib.llama_model_n_head_kv(model), 1) * head_size
        )
        """About what a token's keys and values take."""
        self.context = context
        self.batch = 512
        self.rows = logit_rows(self._width)
        # llama.cpp may overwrite a cell that has left its only sequence's window, although a branch can go
        # back to it. It never overwrites a cell of two sequences, so there each of ours is a pair.
        self._copies = 2 if self.windowed else 1
        self.sequences = _STATES if self.stateful else max(self.rows // self._copies, 32)
        self.capacity = context + _TREE_CELLS
        self.room = self.capacity if weights.gpu else _CPU_ROOM

        params = lib.llama_context_default_params()
        params.n_ctx = max(self.capacity, self.batch)
        params.n_batch = params.n_ubatch = self.batch
        params.n_seq_max = self.sequences * self._copies
        params.swa_full = True
        params.n_outputs_max = max(self.rows, params.n_seq_max)  # Each sequence reserves a row of logits.
        params.n_threads = params.n_threads_batch = threads
        params.kv_unified = True
        params.no_perf = True
        params.offload_kqv = params.op_offload = weights.gpu
        if not weights.gpu:  # On a CPU it reads prompts faster, but decodes up to twice as slowly.
            params.flash_attn_type = lib.LLAMA_FLASH_ATTN_TYPE_DISABLED
        self._context = lib.llama_init_from_model(model, params)
        if not self._context:
            raise LoadError(f"cannot make a context of {context} tokens ({last_error()}); try a smaller context")
        self._memory = lib.llama_get_memory(self._context)
        self._batch = lib.llama_batch_init(self.batch, 0, params.n_seq_max)
        self._free = weakref.finalize(self, _free, self._context, self._batch, weights)
        self._free.atexit = False

    def forward(self, slots: Sequence[Slot]) -> Logits:
        batch = self._batch
        batch.n_tokens = len(slots)
        tokens, positions, wanted, counts, ids = (
            batch.token,
            batch.pos,
            batch.logits,
            batch.n_seq_id,
            batch.seq_id,
        )
        for at, slot in enumerate(slots):
            tokens[at], positions[at], wanted[at] = slot.token, slot.position, slot.wanted
            sequences = slot.sequences
            if self.windowed:
                sequences = sequences + [sequence + self.sequences for sequence in sequences]
            counts[at] = len(sequences)
            for number, sequence in enumerate(sequences):
                ids[at][number] = sequence
        if status := lib.llama_decode(self._context, batch):
            raise Error(f"llama.cpp failed with status {status}: {last_error()}")
        rows = sum(slot.wanted for slot in slots)
        if not rows:
            lib.llama_synchronize(self._context)
            return np.empty((0, self._width), np.float32)
        logits: Logits = np.ctypeslib.as_array(lib.llama_get_logits(self._context), (rows, self._width))
        return logits.copy()

    def fork(self, source: int, target: int, length: int) -> None:
        for offset in range(0, self._copies * self.sequences, self.sequences):
            lib.llama_memory_seq_cp(self._memory, source + offset, target + offset, 0, length)

    def cut(self, sequence: int, length: int) -> None:
        for offset in range(0, self._copies * self.sequences, self.sequences):
            if not lib.llama_memory_seq_rm(self._memory, sequence + offset, length, -1):
                raise Error("llama.cpp cannot cut this model's cache")

    def measure(self, sequence: int) -> int:
        return int(lib.llama_state_seq_get_size(self._context, sequence))

    def save(self, sequence: int) -> NDArray[np.uint8]:
        state = np.empty(self.measure(sequence), np.uint8)
        lib.llama_state_seq_get_data(self._context, state.ctypes.data_as(_BYTES), len(state), sequence)
        return state

    def restore(self, sequence: int, state: NDArray[np.uint8]) -> bool:
        return bool(lib.llama_state_seq_set_data(self._context, state.ctypes.data_as(_BYTES), len(state), sequence))

    def clear(self) -> None:
        lib.llama_memory_clear(self._memory, self.stateful)

    def close(self) -> None:
        self._free()


def _free(context: Any, batch: Any, _: Weights) -> None:
    lib.llama_batch_free(batch)
    lib.llama_free(context)
