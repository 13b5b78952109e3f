"""Token Recycling (Luo and others, 2024): what nearly followed a token before may follow it the next time."""

from collections.abc import Callable, Mapping
from itertools import islice
from typing import NamedTuple

from ..backends.protocol import Path
from ..backends.rows import RANKED, Row, ranking
from .protocol import Drafter, Guess

Tail = tuple[int, int, int]
"""The last tokens. Its last one, two and three are contexts, of the orders 0, 1 and 2."""
_ORDERS = 3
_CONTEXTS = 30_000  # About 15 MB.
_MEMORY = 6  # About this many of a context's last rows make its entry.
_RATE = 0.01
_LEAST_CHANCE = 0.02


class _Entry(NamedTuple):
    rows: int
    tokens: tuple[int, ...]
    shares: tuple[float, ...]


class RunnersUp:
    """The mean of the rows of logits that came after each context, over all requests. The oldest go first."""

    def __init__(self) -> None:
        self._table: dict[tuple[int, ...], _Entry] = {}
        self._weights = [[0.4], [0.2, 0.4], [0.1, 0.2, 0.5]]
        """By the number of orders that know a tail: how often the next token comes from each one's entry."""

    def add(self, tail: Tail, row: Row) -> None:
        if not (ranked := ranking(row)):
            return
        shares, tokens = zip(*ranked, strict=True)
        table, new = self._table, _Entry(1, tokens, shares)
        for order in range(_ORDERS):
            old = table.pop(context := tail[-1 - order :], None)
            table[context] = _mixed(old, new) if old else new
        if len(table) > _CONTEXTS:
            for context in list(islice(table, _CONTEXTS // 4)):
                del table[context]

    def chances(self, tail: Tail) -> dict[int, float]:
        entries = self._entries(tail)
        chances: dict[int, float] = {}
        for entry, weight in zip(entries, self._weights[len(entries) - 1], strict=False):
            for token, share in zip(entry.tokens, entry.shares, strict=True):
                chances[token] = chances.get(token, 0.0) + weight * share
        return chances

    def learn(self, tail: Tail, token: int) -> None:
        """One step of online expectation maximisation, where a token that no entry has counts for none."""
        entries = self._entries(tail)
        weights = self._weights[len(entries) - 1]
        parts = [
            weight * entry.shares[entry.tokens.index(token)] if token in entry.tokens else 0.0
            for entry, weight in zip(entries, weights, strict=False)
        ]
        total = sum(parts) or 1.0
        for order, part in enumerate(parts):
            weights[order] += _RATE * (part / total - weights[order])

    def _entries(self, tail: Tail) -> list[_Entry]:
        entries: list[_Entry] = []
        while len(entries) < _ORDERS and (entry := self._table.get(tail[-1 - len(entries) :])):
            entries.append(entry)
        return entries


def _mixed(old: _Entry, new: _Entry) -> _Entry:
    rate = 1 / min(old.rows + 1, _MEMORY)
    shares = {token: share * (1 - rate) for token, share in zip(old.tokens, old.shares, strict=True)}
    for token, share in zip(new.tokens, new.shares, strict=True):
        shares[token] = shares.get(token, 0.0) + share * rate
    tokens = tuple(sorted(shares, key=shares.__getitem__, reverse=True)[:RANKED])
    return _Entry(old.rows + 1, tokens, tuple(shares[token] for token in tokens))


class Recycler(Drafter):
    """Its guesses are many and unsure, so it rests unless `pays` says that wide passes are nearly free."""

    def __init__(self, runners_up: RunnersUp, pays: Callable[[], bool]) -> None:
        self._runners_up = runners_up
        self._pays = pays
        self._active = pays()

    def start(self, prompt: Path) -> Tail:
        return _tail(prompt)

    def advance(self, state: Tail, token: int, piece: bytes) -> Tail:
        return state[1], state[2], token

    def guesses(self, state: Tail) -> list[Guess]:
        if not self._active:
            return []
        chances = self._runners_up.chances(state)
        return [(chance, token, "lookup") for token, chance in chances.items() if chance > _LEAST_CHANCE]

    def learn(self, state: Tail, token: int) -> None:
        if self._active:
            self._runners_up.learn(state, token)

    def observe(self, rows: Mapping[Path, Row]) -> None:
        self._active = self._pays()
        if self._active:
            for path, row in rows.items():
                self._runners_up.add(_tail(path), row)


def _tail(path: Path) -> Tail:
    return path.parent.parent.token, path.parent.token, path.token
