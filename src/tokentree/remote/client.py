"""JSON over the official `openai` client, which does the retries. Errors become ours, without the key.

Requests run on one event loop in the background, because only there can one be dropped at any moment:
while it waits for a slot, for a retry or for a silent server. Callers are plain threads.
"""

import asyncio
import os
import re
import threading
from collections.abc import Awaitable, Callable, Generator
from contextlib import nullcontext
from contextvars import ContextVar
from functools import cache
from queue import Empty, SimpleQueue
from typing import Any

import openai

from ..deadline import check_deadline
from ..errors import ContextError, Error, InputError, RemoteError
from .address import Address
from .tasks import RemoteTask

Json = dict[str, Any]
_Request = Callable[[openai.AsyncOpenAI], Awaitable[object]]

POLL_SECONDS = 0.05
"""How often a waiting thread asks whether its result is still wanted."""
CLOSED = "the model is closed; connect again"
_END = object()
_CURES = {
    401: "check the API key",
    403: "check the API key",
    404: "check the URL and the model's name",
    429: "wait, lower the concurrency or raise max_retries",
}
_WITHHELD = (
    "OPENAI_API_KEY goes only to OpenAI and to OPENAI_BASE_URL; give this server's key as api_key or --url-key"
)
# The `openai` client adds headers from the environment: the organisation, the project and custom ones. A server
# that they are not meant for gets only these. The HTTP library drops Authorization in a redirect to another.
_COMMON_HEADERS = {"accept", "accept-encoding", "authorization", "connection", "content-length", "content-type"}
_COMMON_HEADERS |= {"cookie", "host", "user-agent"}
_OVERFLOW = re.compile(
    r"(?i)context.length.exceeded|maximum context length|(prompt|input) is too long"
    r"|exceeds? (the )?(available |model's )?context|input token count.*exceeds"
)


class Unreachable(RemoteError):
    """No answer came."""


class Overflow(RemoteError, ContextError):
    """The server found the request too long for the model's context."""


class Declined(RemoteError, InputError):
    """The model or a content filter declined this prompt. Other prompts may still get an answer."""


_current: ContextVar[tuple[RemoteTask | None, asyncio.Timeout]] = ContextVar("request")


@cache
def _event_loop(process: int) -> asyncio.AbstractEventLoop:
    """One for each process, since a fork leaves the thread behind."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="tokentree-http", daemon=True).start()
    return loop


class Client:
    def __init__(self, url: str | None, key: str | None, concurrency: int, timeout: float, retries: int) -> None:
        self.address = Address(url)
        self._owns_environment = self.address.owns_environment()
        ambient = os.environ.get("OPENAI_API_KEY", "")
        self._withheld = key is None and bool(ambient) and not self._owns_environment
        self._key = "" if self._withheld else str(ambient if key is None else key).strip()
        if not re.fullmatch(r"[!-~]*", self._key):
            raise InputError("the API key has a space or a character that is not ASCII; copy it again")
        if not isinstance(timeout, int | float) or not timeout > 0 or not isinstance(retries, int) or retries < 0:
            raise InputError("timeout must be a positive number of seconds, and max_retries 0 or more")
        self.root = self.address.base.removesuffix("/v1")
        """Where an engine's own routes are."""
        self.name = self.address.name
        self.concurrency = concurrency
        self._timeout = timeout
        self._retries = retries
        self._lock = threading.Lock()
        self._closed = False
        self._loop: asyncio.AbstractEventLoop | None = None
        self._api: openai.AsyncOpenAI
        self._slots: asyncio.Semaphore

    def get(self, route: str, **query: str) -> Json:
        return next(self._answers(lambda api: api.get(route, cast_to=object, options={"params": query}), None))

    def post(self, route: str, body: Json, task: RemoteTask | None = None) -> Json:
        """`task` pays for the request. One that runs no model has none, and needs no slot."""
        return next(self.answers(route, body, task, stream=False))

    def answers(self, route: str, body: Json, task: RemoteTask | None, *, stream: bool) -> Generator[Json]:
        """The whole answer, or its events. Closing the iterator closes the connection, so the server stops."""
        body = body | {"stream": True} if stream else body
        events = openai.AsyncStream[object]
        return self._answers(
            lambda api: api.post(route, body=body, cast_to=object, stream=stream, stream_cls=events), task
        )

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._loop:
                asyncio.run_coroutine_threadsafe(self._api.close(), self._loop)

    def redact(self, text: str) -> str:
        return text.replace(self._key, "[key]") if len(self._key) > 3 else text

    def _answers(self, request: _Request, task: RemoteTask | None) -> Generator[Json]:
        self._check(task)
        loop = self._connected()
        received: SimpleQueue[object] = SimpleQueue()
        sending = asyncio.run_coroutine_threadsafe(self._send(request, task, received), loop)
        try:
            while True:
                try:
                    answer = received.get(timeout=POLL_SECONDS)
                except Empty:
                    self._check(task)
                    continue
                self._check(task)
                if answer is _END:
                    return
                yield self._checked(answer)
        finally:
            sending.cancel()

    def _check(self, task: RemoteTask | None) -> None:
        if task:
            task.check()
        check_deadline()
        if self._closed:
            raise Error(CLOSED)

    def _connected(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            loop = _event_loop(os.getpid())
            if self._loop is not loop:
                hooks: dict[str, list[Any]] = {"request": [self._on_request], "response": [self._on_response]}
                key = self._key or "none"  # The client insists on one, though local servers need none.
                self._api = openai.AsyncOpenAI(
                    base_url=self.address.base,
                    api_key=key,
                    timeout=openai.Timeout(self._timeout, connect=min(self._timeout, 5.0)),
                    max_retries=self._retries,
                    default_query=self.address.query,
                    # OPENAI_CUSTOM_HEADERS could otherwise put its own Authorization in place of the key.
                    default_headers=None if self._owns_environment else {"Authorization": f"Bearer {key}"},
                    http_client=openai.DefaultAsyncHttpxClient(event_hooks=hooks),
                )
                self._slots = asyncio.Semaphore(self.concurrency)
                self._loop = loop
            return loop

    async def _send(self, request: _Request, task: RemoteTask | None, received: SimpleQueue[object]) -> None:
        """Puts the answers in `received`, and then `_END` or an error."""
        try:
            async with self._slots if task else nullcontext(), asyncio.timeout(None) as limit:
                _current.set((task, limit))
                answer = await request(self._api)
                if isinstance(answer, openai.AsyncStream):
                    await self._read(answer, received)
                else:
                    received.put(answer)
            received.put(_END)
        except Exception as error:  # A broken stream raises the HTTP library's own errors.
            received.put(self._explain(error))

    async def _read(self, events: openai.AsyncStream[object], received: SimpleQueue[object]) -> None:
        async with events:
            if "json" in events.response.headers.get("content-type", ""):  # It has answered with one object.
                await events.response.aread()
                received.put(events.response.json())
                return
            async for event in events:
                received.put(event)
                self._restart_clock()

    async def _on_request(self, request: Any) -> None:
        """Runs before each try and each redirect."""
        if not self._owns_environment or Address(str(request.url)).origin != self.address.origin:
            for name in set(request.headers) - _COMMON_HEADERS:
                del request.headers[name]
        task, limit = _current.get()
        limit.reschedule(None)  # Up to the headers, the `openai` client keeps the time and retries.
        if task:
            task.count(requests=1)

    async def _on_response(self, response: Any) -> None:
        if response.is_success:
            self._restart_clock()

    def _restart_clock(self) -> None:
        """The HTTP library starts its own at every byte, so keep-alive comments would hold it off for ever."""
        _current.get()[1].reschedule(asyncio.get_running_loop().time() + self._timeout)

    def _checked(self, answer: object) -> Json:
        if isinstance(answer, RemoteError):
            raise answer
        if not isinstance(answer, dict):
            raise RemoteError(
                "the server's answer is not a JSON object; check that the URL is an API, as in .../v1"
            )
        if answer.get("error") or answer.get("object") == "error":
            raise RemoteError(f"{self.name} reported an error: {self._message(answer.get('error') or answer)}")
        return answer

    def _explain(self, error: Exception) -> RemoteError:
        if isinstance(error, openai.APIStatusError):
            status = error.status_code
            said = f"{self.name} answered {status}: {self._message(error.body)}"
            if status in (400, 413, 422) and _OVERFLOW.search(f"{error.code} {said}"):
                return Overflow(f"{said} (shorten the prompt, or lower max_tokens)", status)
            if status == 400 and error.code in ("content_filter", "invalid_prompt"):
                return Declined(f"{said} (change the prompt)", status)
            if status in (401, 403) and self._withheld:
                return RemoteError(f"{said} ({_WITHHELD})", status)
            cure = _CURES.get(status, "try again later" if status >= 500 else "change the request")
            return RemoteError(f"{said} ({cure})", status)
        if isinstance(error, openai.APITimeoutError | TimeoutError):
            return Unreachable(f"the request to {self.name} timed out after {self._timeout:g} s (raise timeout)")
        if type(error) is openai.APIError:
            return RemoteError(f"{self.name} reported an error: {self._message(error.body)}")
        cause = self.redact(str(error.__cause__ or error) or type(error).__name__)
        cure = "check the URL and that the server is running"
        return Unreachable(f"the request to {self.name} failed: {cause:.300} ({cure})")

    def _message(self, body: object) -> str:
        if isinstance(body, dict):
            body = f"{body.get('message', body)} {body.get('param') or ''}".strip()
        return f"{self.redact(str(body)):.500}"


def cut_off() -> RemoteError:
    return RemoteError("the connection ended before the answer did; try again")
