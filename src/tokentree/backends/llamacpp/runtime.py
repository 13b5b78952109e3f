"""A model on llama.cpp. In its unified cache, a token with several sequence ids is a shared node."""

import time
import weakref
from collections.abc import Sequence
from contextlib import suppress

import llama_cpp as lib
import numpy as np

from ...errors import Error, LoadError
from ..protocol import REPEATABLE, Logits, Slot, logit_rows
from ..threads import ThreadChoice
from . import state as states
from .attention import PADDING, AttentionChoice, measure_rates
from .context import BATCH, Context
from .native import Weights, last_error

_TREE_CELLS = 256  # Beyond the context, so that a tree can grow at its very end.
_STATES = 10  # Each recurrent state is allocated at once. This holds 8 beams, the prompt and a copy.
_CACHE_FULL = 1  # llama_decode's status


class LlamaRuntime:
    """On a CPU it moves the cache to a new context when that is full, or when the other attention is faster."""

    batch = BATCH

    def __init__(self, weights: Weights, context: int, threads: int) -> None:
        model = weights.model
        causal = weights.setting("attention.causal") != "false"
        if lib.llama_model_has_encoder(model) or lib.llama_model_is_diffusion(model) or not causal:
            raise LoadError("this is an encoder or diffusion model; tokentree runs decoder-only models")
        self._weights = weights
        self.stateful = bool(lib.llama_model_is_recurrent(model) or lib.llama_model_is_hybrid(model))
        self.windowed = bool(lib.llama_model_n_swa(model)) and not self.stateful
        spatial = lib.llama_model_rope_type(model) in (lib.LLAMA_ROPE_TYPE_MROPE, lib.LLAMA_ROPE_TYPE_IMROPE)
        self._layout = states.Layout(2 if lib.llama_model_n_swa(model) else 1, 20 if spatial else 8)
        self._width: int = lib.llama_vocab_n_tokens(weights.vocab)
        heads = weights.heads()
        self.cell_bytes = (8 if weights.float32 else 4) * weights.layers() * heads.keys * heads.size
        """About what a token's keys and values take."""
        self.context = context
        self.rows = logit_rows(self._width)
        # llama.cpp may overwrite a cell that has left its only sequence's window, although a branch can go
        # back to it. It never overwrites a cell of two sequences, so there each of ours is a pair.
        self._copies = 2 if self.windowed else 1
        self.sequences = _STATES if self.stateful else max(self.rows // self._copies, 32)
        self.capacity = context + _TREE_CELLS
        self.room = self.capacity if weights.gpu else PADDING  # With plain attention, idle cells cost time too.
        self._movable = not weights.gpu and not lib.llama_model_is_recurrent(model)
        self._threads = ThreadChoice(threads)
        self._attention: AttentionChoice | None = None
        if self._movable and not weights.float32:  # Flash attention adds up in half precision.
            with suppress(AttributeError):
                self._attention = AttentionChoice(measure_rates(heads, weights.layers(), threads))
        self._open(self._size_for(0), flash=self._attention is not None)
        self._batch = lib.llama_batch_init(self.batch, 0, self.sequences * self._copies)
        self._free_batch = weakref.finalize(self, lib.llama_batch_free, self._batch)
        self._free_batch.atexit = False

    def forward(self, slots: Sequence[Slot]) -> Logits:
        adaptive = not REPEATABLE.get() and not self._weights.gpu
        if adaptive and self._attention:
            self._choose_attention(self._attention, slots)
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
        return self._context.measure(sequence)

    def save(self, sequence: int) -> states.State:
        return self._context.save(sequence)

    def restore(self, sequence: int, state: states.State) -> bool:
        with suppress(ValueError):  # Then there was no switch, and llama.cpp checks the layout anyway.
            states.arrange(state, states.SEQUENCE_HEADER, self._layout, flash=self._context.flash)
        while not (restored := self._context.restore(state, sequence)) and self._grow():
            pass
        return restored

    def clear(self) -> None:
        context, first_size = self._context, self._size_for(0)
        if context.closed or (REPEATABLE.get() and (context.flash or context.cells != first_size)):
            context.close()
            self._open(first_size, flash=False)
        lib.llama_memory_clear(self._context.memory, self.stateful)

    def spare(self, context: int) -> "LlamaRuntime":
        return LlamaRuntime(self._weights, context, self._threads.most)

    def close(self) -> None:
        self._free_batch()
        self._context.close()
        del self._weights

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

    def _choose_attention(self, choice: AttentionChoice, slots: Sequence[Slot]) -> None:
        context, cells = self._context, slots[0].position
        if len(slots) > 1 and not self.stateful:  # Counting the cells of other sequences is too slow for each step.
            cells = max(cells, context.measure() // self.cell_bytes)
        # A move makes a new context, and copying a cell takes about as long as that takes to clear one.
        switch_seconds = self._open_seconds * (1 + cells / context.cells)
        flash = choice.next_is_flash(slots, cells, switch_seconds, flash=context.flash)
        if flash != context.flash:
            self._move(cells + len(slots), flash=flash)

    def _grow(self) -> bool:
        if self._context.cells >= self.capacity:
            return False
        self._move(self._context.cells, flash=self._context.flash)
        return True

    def _move(self, cells: int, *, flash: bool) -> None:
        """To a context with room for more than `cells`. The old one goes first, so that memory never holds both."""
        old, state = self._context, self._context.save()
        header = states.whole_header(state)
        if flash != old.flash:
            try:
                states.arrange(state, header, self._layout, flash=flash)
            except ValueError:
                self._attention = None
                return
        old.close()
        self._open(self._size_for(max(cells, states.cell_count(state, header))), flash=flash)
        if self._context.restore(state):
            return
        if flash != old.flash:  # This architecture has only one kind of attention, or a cache of its own.
            self._attention = None
            states.arrange(state, header, self._layout, flash=old.flash)
        self._context.close()
        self._open(self.capacity, flash=old.flash)
        if not self._context.restore(state):
            raise Error(f"llama.cpp could not move its cache: {last_error()}")

    def _size_for(self, cells: int) -> int:
        return min(max(2 * cells, BATCH), self.capacity) if self._movable else self.capacity

    def _open(self, cells: int, *, flash: bool) -> None:
        start, sequences = time.perf_counter(), self.sequences * self._copies
        self._context = Context(self._weights, cells, sequences, self.rows, self._threads.most, flash=flash)
        self._open_seconds = time.perf_counter() - start
