"""Idle sequences copied out of a runtime whose every cell costs time."""

from typing import NamedTuple, Protocol

import numpy as np

from .store import Found, State, Store, Tokens, shared_length


class Portable(Protocol):
    def measure(self, sequence: int) -> int:
        """The bytes that `save` would return."""

    def save(self, sequence: int) -> State: ...

    def restore(self, sequence: int, state: State) -> bool: ...


class Entry(NamedTuple):
    tokens: Tokens
    state: State
    salt: int

    def shared(self, tokens: Tokens, salt: int) -> int:
        return shared_length(self.tokens, tokens) if salt == self.salt else 0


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
        ids, size = np.array(tokens, np.int32), self.runtime.measure(sequence)
        if size > self._limit or any(entry.shared(ids, salt) == len(ids) for entry in self.entries):
            return
        self.entries = [entry for entry in self.entries if entry.shared(ids, salt) < 0.9 * len(entry.tokens)]
        while size + sum(entry.state.nbytes for entry in self.entries) > self._limit:
            del self.entries[0]
        self.entries.append(Entry(ids, self.runtime.save(sequence), salt))

    def find(self, tokens: list[int], salt: int, least: int) -> Found | None:
        """The state that covers the most of `tokens`, if that is at least `least`."""
        ids = np.array(tokens, np.int32)
        shared, at = max(((entry.shared(ids, salt), at) for at, entry in enumerate(self.entries)), default=(0, 0))
        if self.store and (stored := self.store.find(tokens, salt, max(least, shared + 1))):
            return stored
        if shared < least:
            return None
        entry = self.entries.pop(at)
        self.entries.append(entry)
        return Found(entry.state, len(entry.tokens), shared)
