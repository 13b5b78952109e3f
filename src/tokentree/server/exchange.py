"""One request from its queue place to its last byte."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ..model import Model
from ..results import Chunk, Emit
from ..scheduling.tasks import Task
from .metrics import Metrics
from .wire import Json, Plain, describe, encode, failure
from .worker import Ticket, Worker

_EVENTS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]


@dataclass
class Service:
    model: Model
    name: str
    worker: Worker
    metrics: Metrics


class Exchange(Response, ABC):
    """A route gives its tasks and the shapes of its answer."""

    streams = False
    farewell = b""

    def __init__(self, service: Service) -> None:
        super().__init__()
        self.service = service
        self._began = False

    @abstractmethod
    def tasks(self, emit: Emit, owner: str) -> list[Task[Any]]:
        """Check the request. This may take a while, so it runs off the event loop."""

    @abstractmethod
    def whole(self, results: Sequence[Any]) -> object: ...

    def events(self, chunk: Chunk) -> Iterable[Json]:
        return ()

    def last_events(self, results: Sequence[Any]) -> Iterable[Json]:
        return ()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        worker = self.service.worker
        try:
            ticket = worker.admit()
        except Exception as error:
            await failure(error)(scope, receive, send)
            return
        watcher = asyncio.create_task(self._watch(receive, ticket))
        try:
            emit = ticket.chunks.append if self.streams else lambda _: None
            ticket.tasks = await run_in_threadpool(self.tasks, emit, scope["owner"])
            if not watcher.done():
                worker.submit(ticket)
                await self._answer(ticket, scope, receive, send)
        except Exception as error:
            with suppress(OSError):
                if self._began and not watcher.done():
                    await self._send(send, [describe(error)[1]], last=True)
                elif not watcher.done():
                    await failure(error)(scope, receive, send)
        finally:
            watcher.cancel()
            worker.release(ticket)

    async def _watch(self, receive: Receive, ticket: Ticket) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        if not ticket.tasks or not ticket.done:
            self.service.metrics.cancelled.inc()
        self.service.worker.release(ticket)

    async def _answer(self, ticket: Ticket, scope: Scope, receive: Receive, send: Send) -> None:
        async for batch in ticket.batches():
            await self._send(send, [event for chunk in batch for event in self.events(chunk)])
        results = [task.result() for task in ticket.tasks]
        if self.streams:
            await self._send(send, self.last_events(results), last=True)
        else:
            await Plain(self.whole(results))(scope, receive, send)

    async def _send(self, send: Send, events: Iterable[Json], *, last: bool = False) -> None:
        """The headers wait for the first text, so that an early error still has its own status."""
        body = b"".join(b"data: %s\n\n" % encode(event) for event in events) + self.farewell * last
        if not self._began:
            self._began = True
            await send({"type": "http.response.start", "status": 200, "headers": _EVENTS})
        await send({"type": "http.response.body", "body": body, "more_body": not last})
