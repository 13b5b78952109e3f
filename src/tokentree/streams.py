"""Text as it is generated: an iterator, and its twin for asyncio."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from typing import Any, Generic, Self

from .engine.base import BaseEngine
from .engine.scheduling.tasks import Task
from .errors import Error
from .results import Chunk, Completion, Emit, Value

_CLOSED = "the stream was closed before it finished, so it has no result"


class Stream(Generic[Value]):
    """An iterator of chunks. A local model works only while someone waits for the next one."""

    def __init__(self, engine: BaseEngine, task: Task[Completion[Value]], chunks: deque[Chunk]) -> None:
        self._engine = engine
        self._task = task
        self._chunks = chunks
        self._closed = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Chunk:
        if not self._chunks:
            self._engine.run([self._task], lambda: bool(self._chunks) or self._task.done)
        if self._closed:
            raise StopIteration
        if self._chunks:
            return self._chunks.popleft()
        self._task.result()  # Raises the task's error, if it failed.
        raise StopIteration

    @property
    def result(self) -> Completion[Value]:
        """The whole completion. Generates whatever has not been read yet."""
        return self._engine.finish(self._task)

    def on_prefill(self, report: Callable[[int, int], None]) -> None:
        """Have `report(done, total)` called with token counts while the prompt is read."""
        self._task.on_prefill = report

    def close(self) -> None:
        """Cancel the remaining work."""
        self._closed = True
        self._task.fail(Error(_CLOSED))
        self._engine.wake()

    def __del__(self) -> None:
        self._task.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Mailbox:
    """Carries chunks from the thread that decodes to the event loop, which is woken once for each burst."""

    def __init__(self, on_chunk: Emit | None) -> None:
        self.chunks: deque[Chunk] = deque()
        self._on_chunk = on_chunk
        self._loop = asyncio.get_running_loop()
        self._news = asyncio.Event()
        self._told = False

    def post(self, chunk: Chunk) -> bool | None:
        enough = self._on_chunk(chunk) if self._on_chunk else None
        self.chunks.append(chunk)
        self.ring()
        return enough

    def ring(self, *_: object) -> None:
        if not self._told:
            self._told = True
            with suppress(RuntimeError):  # The event loop has closed.
                self._loop.call_soon_threadsafe(self._news.set)

    async def wait(self) -> None:
        await self._news.wait()
        self._news.clear()
        self._told = False

    def take(self) -> Chunk:
        """The next chunk, joined with those behind it that differ only in their text."""
        joined = self.chunks.popleft()
        label = replace(joined, text="", logprobs=())
        while self.chunks and replace(self.chunks[0], text="", logprobs=()) == label:
            chunk = self.chunks.popleft()
            joined = replace(joined, text=joined.text + chunk.text, logprobs=joined.logprobs + chunk.logprobs)
        return joined


class AsyncStream(Generic[Value]):
    """An async iterator of chunks. Closing it, dropping it or cancelling its reader stops the work."""

    def __init__(
        self, generate: Callable[[Emit], Coroutine[Any, Any, Completion[Value]]], on_chunk: Emit | None
    ) -> None:
        self._generate = generate
        self._on_chunk = on_chunk
        self._running: tuple[asyncio.Task[Completion[Value]], _Mailbox] | None = None
        self._closed = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        if self._closed:
            raise StopAsyncIteration
        call, mailbox = self._start()
        try:
            while not mailbox.chunks and not call.done():
                await mailbox.wait()
        except asyncio.CancelledError:
            self._cancel()
            raise
        if self._closed:
            raise StopAsyncIteration
        if mailbox.chunks:
            return mailbox.take()
        call.result()  # Raises the call's error, if it failed.
        raise StopAsyncIteration

    @property
    def result(self) -> Awaitable[Completion[Value]]:
        """Await it for the whole completion."""
        return self._result()

    async def aclose(self) -> None:
        """Cancel the remaining work."""
        self._cancel()

    def __del__(self) -> None:
        if self._running:
            call = self._running[0]
            with suppress(RuntimeError):  # The event loop has closed.
                call.get_loop().call_soon_threadsafe(call.cancel)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._cancel()

    def _start(self) -> tuple[asyncio.Task[Completion[Value]], _Mailbox]:
        if not self._running:
            mailbox = _Mailbox(self._on_chunk)
            call = asyncio.create_task(self._generate(mailbox.post))
            call.add_done_callback(mailbox.ring)
            self._running = call, mailbox
        return self._running

    def _cancel(self) -> None:
        self._closed = True
        if self._running:
            self._running[0].cancel()

    async def _result(self) -> Completion[Value]:
        if self._closed and (not self._running or self._running[0].cancelling()):
            raise Error(_CLOSED)
        try:
            return await self._start()[0]
        except asyncio.CancelledError:
            reader = asyncio.current_task()
            if self._closed and reader and not reader.cancelling():  # Another task has closed the stream.
                raise Error(_CLOSED) from None
            raise
