"""What all requests share: the model, and the queue in front of it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from .. import Model
from .limits import MAX_RUNNING
from .metrics import Metrics
from .wire import Json, Rejection


class Service:
    def __init__(self, model: Model, name: str, queue: int, defaults: Json) -> None:
        self.model = model
        self.name = name
        self.defaults = defaults
        self.metrics = Metrics()
        self.metrics.active.set_function(lambda: self._active)
        self._active = 0
        self._queue = queue
        self._running = 0
        """The bytes of the large bodies that are running."""
        self._line = asyncio.Lock()
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def place(self, large: int) -> AsyncIterator[None]:
        """Count a request as running or waiting. One with a `large` body waits for room among its like."""
        if self._active >= self._queue:
            raise Rejection(429, f"{self._queue} requests are already running or waiting; try again shortly")
        self._active += 1
        taken = 0
        try:
            if large:
                async with self._line:
                    while self._running and self._running + large > MAX_RUNNING:
                        self._freed.clear()
                        await self._freed.wait()
                    self._running += large
                    taken = large
            yield
        finally:
            self._active -= 1
            self._running -= taken
            self._freed.set()
