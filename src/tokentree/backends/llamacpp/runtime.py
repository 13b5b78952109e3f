"""A model on llama.cpp. In its unified cache, a token with several sequence ids is a shared node."""

import ctypes
import time
import weakref
from collections.abc import Sequence
from typing import Any

import llama_cpp as lib
import numpy as np

from ...errors import Error, LoadError
from ..caches.store import State
from ..failures import check_context
from ..machine import free_memory
from ..protocol import REPEATABLE, Logits, Slot, logit_rows
from ..threads import ThreadChoice
from .native import BATCH, Context, Weights, last_error

_TREE_CELLS = 256  # Beyond the context, so that a tree can grow at its very end.
_STATES = 10  # Each recurrent state is allocated at once. This holds 8 beams, the prompt and a copy.
_IDLE_CELLS = 256  # On a CPU. Without flash attention, a pass spends time on idle cells too.
_LEAST_CONTEXT = 8192
_CACHE_FULL = 1  # llama_decode's status


class LlamaRuntime:
    """On a CPU it moves the cache to a larger context when it is full."""

    batch = BATCH

    def __init__(self, weights: Weights, context: int | None, threads: int) -> None:
        model = weights.model
        check_context(context, weights.trained_context())
        causal = weights.setting("attention.causal") != "false"
        if lib.llama_model_has_encoder(model) or lib.llama_model_is_diffusion(model) or not causal:
            raise LoadError("this is an encoder or diffusion model; tokentree runs decoder-only models")
        self.weights = weights
        self.stateful = bool(lib.llama_model_is_recurrent(model) or lib.llama_model_is_hybrid(model))
        self.windowed = bool(lib.llama_model_n_swa(model)) and not self.stateful
        self._width: int = lib.llama_vocab_n_tokens(weights.vocab)
        self.cell_bytes = (8 if weights.float32 else 4) * weights.layers() * weights.key_channels()
        """About what a token's keys and values take."""
        self.context = context or self._usual_context()
        self.rows = logit_rows(self._width)
        # llama.cpp may overwrite a cell that has left its only sequence's window, although a branch can go
        # back to it. It never overwrites a cell of two sequences, so there each of ours is a pair.
        self._copies = 2 if self.windowed else 1
        self.sequences = _STATES if self.stateful else max(self.rows // self._copies, 32)
        self.capacity = self.context + _TREE_CELLS
        self.room = self.capacity if weights.gpu else _IDLE_CELLS
        self._movable = not weights.gpu and not lib.llama_model_is_recurrent(model)
        self._threads = ThreadChoice(threads)
        self._open(self._size_for(0))
        self._batch = lib.llama_batch_init(self.batch, 0, self.sequences * self._copies)
        self._free_batch = weakref.finalize(self, lib.llama_batch_free, self._batch)
        self._free_batch.atexit = False
        self.invariant = False
        """Whether a token's logits have the same bits in any pass."""

    def try_kernels(self) -> bool:
        """Make a pass to see which of this architecture's work our kernels get. Returns whether it can use them."""
        self.forward([Slot(0, position, [0], wanted=True) for position in range(2)])
        routing = self._context.routing
        self.invariant = not routing.stock_sums
        self.clear()
        return not routing.misread_weights

    def forward(self, slots: Sequence[Slot]) -> Logits:
        adaptive = not REPEATABLE.get() and not self.weights.gpu
        self._fill_batch(slots)
        threads = self._threads.next_count(len(slots)) if adaptive else self._threads.most
        while True:
            lib.llama_set_n_threads(self._context.handle, threads, threads)
            start = time.perf_counter()
            status = lib.llama_decode(self._context.handle, self._batch)
            if status != _CACHE_FULL or not self._grow():
                break
        if status:
            raise Error(f"llama.cpp failed with status {status}: {last_error()}")
        lib.llama_synchronize(self._context.handle)
        if adaptive:
            self._threads.observe(len(slots), threads, time.perf_counter() - start)
        rows = sum(slot.wanted for slot in slots)
        if not rows:
            return np.empty((0, self._width), np.float32)
        logits: Logits = np.ctypeslib.as_array(lib.llama_get_logits(self._context.handle), (rows, self._width))
        return logits.copy()

    def fork(self, source: int, target: int, length: int) -> None:
        for offset in range(0, self._copies * self.sequences, self.sequences):
            lib.llama_memory_seq_cp(self._context.memory, source + offset, target + offset, 0, length)

    def cut(self, sequence: int, length: int) -> None:
        for offset in range(0, self._copies * self.sequences, self.sequences):
            if not lib.llama_memory_seq_rm(self._context.memory, sequence + offset, length, -1):
                raise Error("llama.cpp cannot cut this model's cache")

    def measure(self, sequence: int) -> int:
        return int(lib.llama_state_seq_get_size(self._context.handle, sequence))

    def save(self, sequence: int) -> State:
        state = np.empty(self.measure(sequence), np.uint8)
        lib.llama_state_seq_get_data(self._context.handle, *_buffer(state), sequence)
        return state

    def restore(self, sequence: int, state: State) -> bool:
        while not lib.llama_state_seq_set_data(self._context.handle, *_buffer(state), sequence):
            if not self._grow():
                return False
        return True

    def clear(self) -> None:
        context, first_size = self._context, self._size_for(0)
        if not context.free.alive or (REPEATABLE.get() and context.cells != first_size):
            context.free()
            self._open(first_size)
        lib.llama_memory_clear(self._context.memory, self.stateful)

    def spare(self, context: int) -> "LlamaRuntime":
        return LlamaRuntime(self.weights, context, self._threads.most)

    def close(self) -> None:
        self._free_batch()
        self._context.free()
        del self.weights

    def _usual_context(self) -> int:
        """The model's own, as far as a third of the free memory holds it. On a GPU it is all allocated at once."""
        fitting = 0 if self.weights.gpu else free_memory() // 3 // self.cell_bytes // 1024 * 1024
        return min(self.weights.trained_context(), max(fitting, _LEAST_CONTEXT))

    def _fill_batch(self, slots: Sequence[Slot]) -> None:
        batch = self._batch
        batch.n_tokens = len(slots)
        tokens, positions, wanted = batch.token, batch.pos, batch.logits
        counts, ids = batch.n_seq_id, batch.seq_id
        for at, slot in enumerate(slots):
            tokens[at], positions[at], wanted[at] = slot.token, slot.position, slot.wanted
            sequences = slot.sequences
            if self.windowed:
                sequences = sequences + [sequence + self.sequences for sequence in sequences]
            counts[at] = len(sequences)
            for number, sequence in enumerate(sequences):
                ids[at][number] = sequence

    def _grow(self) -> bool:
        """The old context goes first, so that memory never holds both."""
        old = self._context
        if old.cells >= self.capacity:
            return False
        state = np.empty(lib.llama_state_get_size(old.handle), np.uint8)
        lib.llama_state_get_data(old.handle, *_buffer(state))
        old.free()
        self._open(self._size_for(old.cells))
        if not lib.llama_state_set_data(self._context.handle, *_buffer(state)):
            raise Error(f"llama.cpp could not move its cache: {last_error()}")
        return True

    def _size_for(self, cells: int) -> int:
        return min(max(2 * cells, BATCH), self.capacity) if self._movable else self.capacity

    def _open(self, cells: int) -> None:
        self._context = Context(self.weights, cells, self.sequences * self._copies, self.rows, self._threads.most)


def _buffer(state: State) -> tuple[Any, int]:
    return state.ctypes.data_as(ctypes.POINTER(ctypes.c_uint8)), len(state)
