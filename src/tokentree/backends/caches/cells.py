"""The base of the runtimes that keep all sequences in one flat key-value cache, and tell them apart by a mask."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..protocol import Slot

Indices = NDArray[np.intp]
_MOST_IDLE = 1 << 16  # Cells. Every pass looks through their table.
_GAP = 128  # Idle cells move out of the way this far ahead, so that they move rarely.


class FlatRuntime(ABC):
    """Knows which cells belong to which sequences. A subclass holds their keys and values.

    Before each pass its cells are gathered at the front, so that idle ones cost no attention.
    """

    def __init__(self, context: int, rows: int, idle_cells: int) -> None:
        self.context = context
        self.sequences = self.rows = rows
        self.room = min(idle_cells, _MOST_IDLE)
        self.capacity = max(context + rows, self.room)
        self.clear()

    @abstractmethod
    def _resize(self, size: int, filled: int) -> None:
        """Make room for the keys and values of `size` cells, and keep the first `filled`."""

    @abstractmethod
    def _copy(self, sources: Indices, targets: Indices) -> None: ...

    def clear(self) -> None:
        self._members = np.zeros((self.sequences, 0), bool)
        """Which cells each sequence has."""
        self._users = np.zeros(0, np.int32)
        """How many sequences have each cell."""
        self.positions = np.zeros(0, np.int32)

    def fork(self, source: int, target: int, length: int) -> None:
        self._members[target] = self._members[source] & (self.positions < length)
        self._users += self._members[target]

    def cut(self, sequence: int, length: int) -> None:
        dropped = self._members[sequence] & (self.positions >= length)
        self._members[sequence] ^= dropped
        self._users -= dropped

    def _place(self, slots: Sequence[Slot]) -> NDArray[np.bool_]:
        """Put the slots behind their sequences' cells. Returns which of all those cells each slot must not see."""
        start = self._gather(list({sequence for slot in slots for sequence in slot.sequences}), len(slots))
        end = start + len(slots)
        self.room = max(self.room, min(end, self.capacity))  # That much memory is in use anyway.
        for cell, slot in enumerate(slots, start):
            self._members[slot.sequences, cell] = True
            self._users[cell] = len(slot.sequences)
            self.positions[cell] = slot.position
        positions = self.positions[start:end]
        hidden: NDArray[np.bool_] = ~self._members[[slot.sequences[0] for slot in slots], :end]
        hidden[:, start:] |= positions > positions[:, None]
        return hidden

    def _gather(self, sequences: list[int], new: int) -> int:
        """Move the cells of `sequences` to the front, with `new` free cells behind. Returns their number."""
        self._reserve(int(np.count_nonzero(self._users)) + new + _GAP)
        active = np.logical_or.reduce(self._members[sequences])
        count = int(np.count_nonzero(active))
        if active[:count].all() and not self._users[count : count + new].any():
            return count
        idle = (self._users > 0) & ~active
        edge = count + new + (_GAP if idle[: count + new].any() else 0)
        displaced = np.flatnonzero(idle[:edge])
        sources = [count + np.flatnonzero(active[count:]), displaced]
        targets = [np.flatnonzero(~active[:count]), edge + np.flatnonzero(~idle[edge:])[: len(displaced)]]
        self._move(np.concatenate(sources), np.concatenate(targets))
        return count

    def _move(self, sources: Indices, targets: Indices) -> None:
        for table in self._members, self._users, self.positions:
            moved = table[..., sources]
            table[..., sources] = 0
            table[..., targets] = moved
        self._copy(sources, targets)

    def _reserve(self, cells: int) -> None:
        old = len(self._users)
        if cells > old:
            size = cells + max(cells // 4, 256)
            self._resize(size, int(np.flatnonzero(self._users).max(initial=-1)) + 1)
            self._members = np.pad(self._members, ((0, 0), (0, size - old)))
            self._users = np.pad(self._users, (0, size - old))
            self.positions = np.pad(self.positions, (0, size - old))
