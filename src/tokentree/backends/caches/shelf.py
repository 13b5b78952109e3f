"""Idle sequences copied out of a runtime whose every cell costs time."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from .store import Store


class Portable(Protocol):
    def measure(self, sequence: int) -> int:
        """The bytes that `save` would return."""

    def save(self, sequence: int) -> NDArray[np.uint8]: ...

    def restore(self, sequence: int, state: NDArray[np.uint8]) -> bool: ...


class Entry(NamedTuple):
    tokens: NDArray[np.int64]
    state: NDArray[np.uint8]
    salt: int

    def shared(self, tokens: NDArray[np.int64], salt: int) -> int:
        if salt != self.salt:
            return 0
        size = min(len(tokens), len(self.tokens))
        return int(np.append(self.tokens[:size] == tokens[:size], False).argmin())


class Shelf:
    """Holds up to `limit` bytes, and forgets the least recently used first. Behind it may be a `store` on disk."""

    def __init__(self, runtime: Portable, limit: int, store: Store | None = None) -> None:
        self.store = store
        self.runtime = runtime
        self.entries: list[Entry] = []
        self._limit = limit

    def has_room_for(self, sequence: int) -> bool:
        return self.runtime.measure(sequence) <= self._limit

    def put(self, sequence: int, tokens: list[int], salt: int) -> None:
        ids, size = np.array(tokens), self.runtime.measure(sequence)
        if size > self._limit or any(entry.shared(ids, salt) == len(ids) for entry in self.entries):
            return
        self.entries = [entry for entry in self.entries if entry.shared(ids, salt) < 0.9 * len(entry.tokens)]
        while size + sum(entry.state.nbytes for entry in self.entries) > self._limit:
            del self.entries[0]
        self.entries.append(Entry(ids, self.runtime.save(sequence), salt))

    def find(self, tokens: list[int], least: int, salt: int) -> tuple[Entry, int] | None:
        """The entry that shares the most with `tokens`, and how many, if that is at least `least`."""
        ids = np.array(tokens)
        shared, at = max(((entry.shared(ids, salt), at) for at, entry in enumerate(self.entries)), default=(0, 0))
        if self.store and (stored := self.store.find(tokens, salt, max(least, shared + 1), cuts=True)):
            return Entry(stored.tokens.astype(np.int64), stored.state, salt), stored.shared
        if shared < least:
            return None
        self.entries.append(self.entries.pop(at))
        return self.entries[-1], shared
