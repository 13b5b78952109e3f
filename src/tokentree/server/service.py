"""What all requests share: the model, and the queue in front of it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from .. import Model
from .limits import MAX_RUNNING
from .metrics import Metrics
from .wire import Json, Rejection


class Service:
    def __init__(self, model: Model, name: str, metrics: Metrics, queue: int, defaults: Json) -> None:
        """`defaults` has `think` and `template_args`, for the chats that say nothing of them."""
        self.model = model
        self.name = name
        self.metrics = metrics
        self.active = 0
        self._queue = queue
        self._defaults = defaults
        self._running = 0
        """The bytes of the large bodies that are running."""
        self._line = asyncio.Lock()
        self._freed = asyncio.Event()

    def with_defaults(self, keywords: Json) -> Json:
        merged = self._defaults | keywords
        if "template_args" in self._defaults and isinstance(merged["template_args"], dict):
            merged["template_args"] = self._defaults["template_args"] | merged["template_args"]
        return merged

    @asynccontextmanager
    async def place(self, large: int) -> AsyncIterator[None]:
        """Count a request as running or waiting. One with a `large` body waits for room among its like."""
        if self.active >= self._queue:
            raise Rejection(429, f"{self._queue} requests are already running or waiting; try again shortly")
        self.active += 1
        taken = 0
        try:
            if large:
                await self._take_room(large)
                taken = large
            yield
        finally:
            self.active -= 1
            self._running -= taken
            self._freed.set()

    async def _take_room(self, size: int) -> None:
        async with self._line:
            while self._running and self._running + size > MAX_RUNNING:
                self._freed.clear()
                await self._freed.wait()
            self._running += size
