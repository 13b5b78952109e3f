"""Sends an answer, whole or as events, for as long as the client listens."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from itertools import chain
from typing import Any

from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from .. import AsyncStream
from ..deadline import check_deadline
from ..results import Emit
from .call import Call
from .generating import Generating
from .limits import SILENCE_SECONDS
from .wire import Json, describe, encode, encode_in_pieces, failure

_EVENTS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]
_PART = 1 << 20
_FIRST_PING = 0.5
PING_SECONDS = 10.0


class _DeafError(Exception):
    """The client reads no more."""


class Exchange(Response):
    """Runs `answer`, which sends the response, and cancels it if the client leaves."""

    def __init__(self, call: Call, answer: Callable[[Send], Awaitable[None]]) -> None:
        super().__init__()
        self._call = call
        self._answer = answer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def impatient(message: Message) -> None:
            try:
                async with asyncio.timeout(SILENCE_SECONDS):
                    await send(message)
            except OSError as error:
                raise _DeafError from error

        answering = asyncio.ensure_future(self._answer(impatient))
        leaving = asyncio.create_task(_disconnection(receive))
        try:
            await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
            if not answering.done():
                scope["ending"] = "the client left"
                self._call.metrics.cancelled.inc()
            elif isinstance(error := answering.exception(), _DeafError):
                scope["ending"] = "the client stopped reading"
            elif error:
                with suppress(_DeafError):
                    await failure(error, scope["path"])(scope, receive, impatient)
        finally:
            answering.cancel()
            leaving.cancel()


async def send_whole(call: Call, route: Callable[[], object], send: Send) -> None:
    answer = await call.run(route)
    body = await call.on_thread(lambda: _joined(encode_in_pieces(answer)))
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await _send_body(send, body, last=True)


class EventStream:
    """The model does not wait for the reader, so a slow one keeps no place in the queue."""

    def __init__(self, reply: Generating) -> None:
        self._reply = reply
        self._began = False
        self._silence = 0.0
        self._sending = asyncio.Lock()

    async def __call__(self, send: Send) -> None:
        reply, call = self._reply, self._reply.call
        try:
            samples = await self._send_chunks(send)
            body = await call.on_thread(lambda: self._encoded(reply.last_events(samples)))
        except Exception as error:
            if not self._began or isinstance(error, _DeafError):
                raise
            status, described = describe(error, call.scope["path"])
            call.scope["ending"] = f"failed with {status}"
            body = self._encoded(reply.error_events(described))
        await self._send(send, body + reply.farewell, last=True)

    async def _generate(self, emit: Emit) -> Any:
        return await self._reply.call.run(lambda: self._reply.run(emit))

    async def _send_chunks(self, send: Send) -> Any:
        """Returns the samples."""
        stream: AsyncStream[Any] = AsyncStream(self._generate, None)
        pinging = asyncio.create_task(self._ping(send))
        try:
            async with stream:
                async for chunk in stream:
                    if body := self._encoded(self._reply.events(chunk)):
                        await self._send(send, body)
                    await asyncio.sleep(0)  # Sending need not yield, and many chunks may be waiting.
                return await stream.result
        finally:
            pinging.cancel()

    async def _ping(self, send: Send) -> None:
        """Clients hang up on silence. A prompt that is being read is known to fit, so its status can go out."""
        with suppress(_DeafError):
            while True:
                await asyncio.sleep(_FIRST_PING)
                self._silence += _FIRST_PING
                if self._silence >= PING_SECONDS or (self._reply.is_reading and not self._began):
                    await self._send(send, self._encoded(self._reply.ping()) or bytearray(b": ping\n\n"))

    def _encoded(self, events: Iterable[Json]) -> bytearray:
        if not self._began:
            events = chain(self._reply.opening(), events)
        if self._reply.names_events:
            return _joined(b"event: %s\ndata: %s\n\n" % (one["type"].encode(), encode(one)) for one in events)
        return _joined(b"data: %s\n\n" % encode(one) for one in events)

    async def _send(self, send: Send, body: bytearray, *, last: bool = False) -> None:
        """The headers wait for the first text or ping, so that an early error still has its own status."""
        self._silence = 0.0
        async with self._sending:
            if not self._began:
                self._began = True
                await send({"type": "http.response.start", "status": 200, "headers": _EVENTS})
            await _send_body(send, body, last=last)


def _joined(pieces: Iterable[bytes]) -> bytearray:
    """A large answer takes seconds to write, so this stops once the client has left."""
    body = bytearray()
    for piece in pieces:
        check_deadline()
        body += piece
    return body


async def _send_body(send: Send, body: bytearray, *, last: bool) -> None:
    """In parts, because only between them does the server notice a client that stops reading."""
    for start in range(0, len(body) or 1, _PART):
        more = not last or start + _PART < len(body)
        await send({"type": "http.response.body", "body": bytes(body[start : start + _PART]), "more_body": more})


async def _disconnection(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
