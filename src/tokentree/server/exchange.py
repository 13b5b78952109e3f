"""One request, from its place in the queue to its last byte."""

import asyncio
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any, Generic, TypeVar

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from .. import AsyncStream, CallTimeoutError, Chunk, Stats
from ..results import total
from .limits import SILENCE_SECONDS
from .service import Service
from .wire import Json, Rejection, describe, encode, encode_in_pieces, failure

Result = TypeVar("Result")
Emit = Callable[[Chunk], bool | None]

_EVENTS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]
_PART = 1 << 20
_FOR_EVER = 1e9
_FIRST_PING = 0.5
PING_SECONDS = 10.0


class Exchange(Response, ABC, Generic[Result]):
    """A route says how to run its request, and gives the shapes of its answer."""

    streams = False
    names_events = False
    """Whether each event is announced by its type, as on the Responses and Messages routes."""
    farewell = b""

    def __init__(self, service: Service, timeout: float | None = None) -> None:
        super().__init__()
        self._timeout = timeout and min(timeout, _FOR_EVER)
        self._over = False
        """Whether nobody waits for the answer any more."""
        self.service = service
        self.stats = Stats()
        self._scope: Scope = {}
        self._began = self.is_reading = False
        self._silence = 0.0
        self._sending = asyncio.Lock()

    def prepare(self) -> None:
        """Check the request. This may take a while, so it runs off the event loop."""

    @abstractmethod
    async def run(self, emit: Emit) -> Result:
        """Call the model. Cancelling this stops its work."""

    @abstractmethod
    def whole(self, result: Result) -> object: ...

    def events(self, chunk: Chunk) -> Iterable[Json]:
        return ()

    def waiting_events(self) -> Iterable[Json]:
        """What shows that the answer is still to come. Without any, a comment does."""
        return ()

    def last_events(self, result: Result) -> Iterable[Json]:
        return ()

    def error_events(self, error: Json) -> Iterable[Json]:
        return [error]

    def salted(self, keywords: Json) -> Json:
        """The call's keywords with a `cache_salt` that no other key has, whatever salt its client sends."""
        own, asked = self._scope.get("salt", ""), keywords.get("cache_salt", "")
        if not isinstance(asked, str):
            raise Rejection(400, "cache_salt must be a string", "cache_salt")
        if not own:
            return keywords
        return keywords | {"cache_salt": hashlib.sha256((own + asked).encode(errors="surrogatepass")).hexdigest()}

    def count(self, costs: Sequence[Stats]) -> None:
        """Note what the request cost, for its answer, the metrics and the log."""
        self.stats = total(costs)
        self._scope["stats"] = self.stats
        self.service.metrics.add(self.stats)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope = scope
        answering = asyncio.create_task(self._answer(receive, _impatient(send)))
        leaving = asyncio.create_task(_disconnection(receive))
        try:
            await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
            if answering.done():
                with suppress(OSError):  # The client has gone, or reads no more.
                    answering.result()
            else:
                scope["ending"] = "the client left"
                self.service.metrics.cancelled.inc()
        finally:
            self._over = True
            answering.cancel()
            leaving.cancel()

    async def _answer(self, receive: Receive, send: Send) -> None:
        try:
            await (self._answer_in_events(send) if self.streams else self._answer_whole(send))
        except _DeafError:
            self._scope["ending"] = "the client stopped reading"
        except Exception as error:
            if not self._began:
                await failure(error, self._scope["path"])(self._scope, receive, send)
                return
            status, body = describe(error, self._scope["path"])
            self._scope["ending"] = f"failed with {status}"
            await self._send_events(send, self._encoded(self.error_events(body)), last=True)

    async def _work(self, emit: Emit) -> Any:
        try:
            async with asyncio.timeout(self._timeout), self.service.place(self._scope["large"]):
                await run_in_threadpool(self.prepare)
                return await self.run(emit)
        except TimeoutError:
            raise CallTimeoutError(f"the request was not done after {self._timeout} s; raise timeout") from None

    def _joined(self, pieces: Iterable[bytes]) -> bytearray:
        """A large answer takes seconds to write, so this stops once the client has left."""
        body = bytearray()
        for piece in takewhile(lambda _: not self._over, pieces):
            body += piece
        return body

    async def _answer_whole(self, send: Send) -> None:
        result = await self._work(lambda _: None)
        body = await run_in_threadpool(lambda: self._joined(encode_in_pieces(self.whole(result))))
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await _send_body(send, body, last=True)

    async def _answer_in_events(self, send: Send) -> None:
        """The model does not wait for the reader, so a slow one keeps no place in the queue."""
        stream: AsyncStream[Any] = AsyncStream(self._work, None)
        pinging = asyncio.create_task(self._ping(send))
        try:
            async with stream:
                async for chunk in stream:
                    await self._send_events(send, self._encoded(self.events(chunk)))
                    await asyncio.sleep(0)  # Sending need not yield, and many chunks may be waiting.
                result: Any = await stream.result
        finally:
            pinging.cancel()
        await self._send_events(send, await run_in_threadpool(self._encoded, self.last_events(result)), last=True)

    async def _ping(self, send: Send) -> None:
        """Clients hang up on silence. A prompt that is being read is known to fit, so its status can go out."""
        with suppress(_DeafError):
            while True:
                await asyncio.sleep(_FIRST_PING)
                self._silence += _FIRST_PING
                if self._silence >= PING_SECONDS or (self.is_reading and not self._began):
                    await self._send_events(send, self._encoded(self.waiting_events()) or bytearray(b": ping\n\n"))

    def _encoded(self, events: Iterable[Json]) -> bytearray:
        if self.names_events:
            return self._joined(b"event: %s\ndata: %s\n\n" % (one["type"].encode(), encode(one)) for one in events)
        return self._joined(b"data: %s\n\n" % encode(one) for one in events)

    async def _send_events(self, send: Send, body: bytearray, *, last: bool = False) -> None:
        """The headers wait for the first text or ping, so that an early error still has its own status."""
        self._silence = 0.0
        async with self._sending:
            if not self._began:
                self._began = True
                await send({"type": "http.response.start", "status": 200, "headers": _EVENTS})
            await _send_body(send, body + self.farewell if last else body, last=last)


class _DeafError(OSError):
    """The client reads no more."""


def _impatient(send: Send) -> Send:
    async def limited(message: Message) -> None:
        try:
            async with asyncio.timeout(SILENCE_SECONDS):
                await send(message)
        except OSError as error:
            raise _DeafError from error

    return limited


async def _send_body(send: Send, body: bytearray, *, last: bool) -> None:
    """In parts, because only between them does the server notice a client that stops reading."""
    for start in range(0, len(body) or 1, _PART):
        more = not last or start + _PART < len(body)
        await send({"type": "http.response.body", "body": bytes(body[start : start + _PART]), "more_body": more})


async def _disconnection(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
