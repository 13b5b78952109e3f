"""The one thread that makes every pass, so that the runtime keeps one set of compute threads."""

import asyncio
import threading
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..results import Chunk
from ..scheduling.driver import Driver
from ..scheduling.tasks import Task
from .metrics import Metrics
from .wire import Rejection


class Ticket:
    """One request's tasks. Their chunks wait here, so a slow reader holds nobody up."""

    def __init__(self) -> None:
        self.tasks: list[Task[Any]] = []
        self.chunks: deque[Chunk] = deque()
        self._loop = asyncio.get_running_loop()
        self._news = asyncio.Event()
        self._told = False

    @property
    def done(self) -> bool:
        return all(task.done for task in self.tasks)

    def notify(self) -> None:
        """From any thread: wake the reader if there is something for it."""
        if not self._told and (self.chunks or self.done):
            self._told = True
            with suppress(RuntimeError):  # The server has stopped.
                self._loop.call_soon_threadsafe(self._news.set)

    async def batches(self) -> AsyncIterator[list[Chunk]]:
        """The chunks of each pass, joined where they have one source."""
        while True:
            self._news.clear()
            self._told = False  # First, or news that comes in between would be lost.
            done = self.done
            batch: list[Chunk] = []
            while self.chunks:
                chunk = self.chunks.popleft()
                if batch and (batch[-1].index, batch[-1].source) == (chunk.index, chunk.source):
                    last = batch.pop()
                    chunk = replace(last, text=last.text + chunk.text, logprobs=last.logprobs + chunk.logprobs)
                batch.append(chunk)
            if batch:
                yield batch
            if done:
                return
            await self._news.wait()


class Worker:
    def __init__(self, driver: Driver, metrics: Metrics, limit: int) -> None:
        self._driver = driver
        self._metrics = metrics
        self._limit = limit
        self._admitted: set[Ticket] = set()
        self._running: list[Ticket] = []
        self._changed = threading.Event()
        self._stopping = False
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._work, name="tokentree", daemon=True)
        metrics.active.set_function(lambda: len(self._admitted))

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping = True
        self._poke()
        self._thread.join()

    def admit(self) -> Ticket:
        if len(self._admitted) >= self._limit:
            raise Rejection(429, f"{self._limit} requests are already running or waiting; try again shortly")
        self._admitted.add(ticket := Ticket())
        return ticket

    def submit(self, ticket: Ticket) -> None:
        with self._lock:
            self._running.append(ticket)
        self._poke()

    def release(self, ticket: Ticket) -> None:
        """Cancel whatever is left. It is not in the next pass."""
        self._admitted.discard(ticket)
        for task in ticket.tasks:
            task.cancel()
        ticket.notify()
        self._poke()

    def _poke(self) -> None:
        self._changed.set()
        self._driver.wake()

    def _work(self) -> None:
        while not self._stopping:
            self._changed.clear()
            if not self._advance():
                self._changed.wait()

    def _advance(self) -> bool:
        """Run the tasks until one ends or a request comes or goes. Returns whether there were any."""
        with self._lock:
            done = [ticket for ticket in self._running if ticket.done]
            self._running = [ticket for ticket in self._running if ticket not in done]
            tickets = list(self._running)
        for ticket in done:
            self._admitted.discard(ticket)
            ticket.notify()
            for task in ticket.tasks:
                self._metrics.add(task.stats)
        tasks = [task for ticket in tickets for task in ticket.tasks if not task.done]

        def interrupted() -> bool:
            for ticket in tickets:
                ticket.notify()
            return self._changed.is_set() or any(task.done for task in tasks)

        try:
            if tasks:
                self._driver.run(tasks, interrupted)
        except Exception as error:
            for task in tasks:
                task.fail(error)
        return bool(tickets)
