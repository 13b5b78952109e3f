"""What a model has written so far, over all requests: which tokens followed which texts, and its usual edits."""

from collections.abc import Hashable
from itertools import islice

Counts = dict[int, float]
"""Recent next tokens, weighed by how recent. Their total is under the key `ALL`."""
ALL = -1
_CONTEXTS = 40_000
_RIVALS = 8


class History:
    """Forgets the contexts that it has not met for longest."""

    def __init__(self) -> None:
        self._table: dict[Hashable, Counts] = {}
        self.get = self._table.get

    def count(self, context: Hashable, token: int, decay: float) -> None:
        table = self._table
        counts = table.pop(context, None)
        if counts is None:
            table[context] = {ALL: 1.0, token: 1.0}
            for old in list(islice(table, _CONTEXTS // 4)) if len(table) > _CONTEXTS else ():
                del table[old]
            return
        counts = table[context] = {key: value * decay for key, value in counts.items()}
        if token not in counts and len(counts) > _RIVALS:
            del counts[min(counts, key=counts.__getitem__)]
        counts[token] = counts.get(token, 0.0) + 1
        counts[ALL] += 1


def ranked(counts: Counts) -> list[int]:
    return sorted(counts, key=counts.__getitem__, reverse=True)[1:]
