"""What drafting has learned from a model's earlier requests."""

from threading import Lock

from cachetools import LRUCache

from .budget import Budget
from .copying.history import History
from .copying.odds import Odds

_HISTORIES = 8  # Each holds up to about 25 MB.


class Experience:
    def __init__(self) -> None:
        self.budget = Budget()
        self.odds = Odds()
        self.histories: LRUCache[str, History] = LRUCache(_HISTORIES)
        self._lock = Lock()

    def history(self, cache_salt: str) -> History:
        """The earlier outputs of the requests that had this salt."""
        with self._lock:
            return self.histories.setdefault(cache_salt, History())
