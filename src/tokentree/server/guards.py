"""What a request must pass before any route sees it."""

import asyncio
import hashlib
import hmac
import ipaddress
import os
import sys
from collections.abc import Sequence
from urllib.parse import urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .. import InputError
from .limits import MAX_BODIES, MAX_BODY, SILENCE_SECONDS, SMALL_BODY, weight
from .wire import Rejection, failure

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_OPEN_PATHS = "/", "/health", "/metrics", "/docs", "/openapi.json"
_OPEN_FOLDERS = "/docs/", "/playground/"


def checked_keys(keys: Sequence[str]) -> list[bytes]:
    """The keys as a header carries them, which is without the whitespace around them."""
    checked = [os.fsencode(key).strip() for key in ([keys] if isinstance(keys, str) else keys)]
    if not all(checked):
        raise InputError("an API key is empty; give a key, or leave out --api-key and unset TOKENTREE_API_KEY")
    if any(b"\n" in key or b"\r" in key for key in checked):
        raise InputError("an API key has a line break, which no client can send; repeat --api-key for several keys")
    return checked


class Guards:
    """Checks the origin and the key, and then bounds both the body and all the bodies being served.

    Leaves in the scope the key's number as `key`, its hash as `salt`, and as `large` a large body's size, or 0.
    """

    def __init__(self, app: ASGIApp, keys: Sequence[bytes], origins: Sequence[str]) -> None:
        self._app = app
        self._keys = keys
        self._origins = origins
        self._held = 0
        """The large bodies together."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        headers, path = Headers(scope=scope), scope["path"]
        scope["large"] = 0
        try:
            if not path.startswith("/playground/"):  # The page needs its scripts to explain a refusal.
                self._check_origin(headers)
            if self._keys and path not in _OPEN_PATHS and not path.startswith(_OPEN_FOLDERS):
                key = self._find_key(headers)
                scope["key"] = self._keys.index(key) + 1
                scope["salt"] = hmac.new(key, b"cache_salt", hashlib.sha256).hexdigest()
            unread = [await self._read(scope, headers, receive)]
        except Rejection as error:
            await failure(error, path)(scope, receive, send)
        else:
            # curl calls its body a form unless told otherwise. Forms from other sites have been stopped.
            others = [pair for pair in scope["headers"] if pair[0] != b"content-type"]
            scope["headers"] = [*others, (b"content-type", b"application/json")]
            await self._app(scope, replay, send)
        finally:
            self._held -= scope["large"]

    def _check_origin(self, headers: Headers) -> None:
        origin = headers.get("origin")
        if origin is None or origin in self._origins or "*" in self._origins:
            return
        try:  # Any site can point its own name at this address, so only an address proves the same origin.
            parts = urlsplit(origin)
            own = parts.netloc == headers.get("host") and (
                parts.hostname == "localhost" or ipaddress.ip_address(parts.hostname or "")
            )
        except ValueError:
            own = False
        if not own:
            raise Rejection(403, f"pages from {origin:.200} may not call this server; start it with --allow-origin")

    def _find_key(self, headers: Headers) -> bytes:
        """Anthropic's clients may send both headers, with a placeholder in one."""
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        for given in bearer if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""):
            for key in self._keys:
                if hmac.compare_digest(given.encode("latin-1").strip(), key):
                    return key
        raise Rejection(401, "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'")

    async def _read(self, scope: Scope, headers: Headers, receive: Receive) -> Message:
        _check_size(int(headers.get("content-length", 0)))
        body = bytearray()
        while (message := await _next_part(receive))["type"] == "http.request":
            body += message.get("body", b"")
            self._hold(scope, len(body))
            if message.get("more_body"):
                continue
            if encoding := headers.get("content-encoding", "").lower().replace("identity", ""):
                body = _decompressed(body, encoding)
                self._hold(scope, len(body))
            if len(body) > SMALL_BODY:
                self._hold(scope, await run_in_threadpool(weight, body))
            return {"type": "http.request", "body": bytes(body)}
        return message

    def _hold(self, scope: Scope, size: int) -> None:
        """Small bodies are not counted, so that large ones can never lock them out."""
        _check_size(size)
        if size > SMALL_BODY:
            others = self._held - scope["large"]
            if others + size > MAX_BODIES:
                raise Rejection(429, f"{MAX_BODIES >> 20} MB of requests are being served; try again shortly")
            self._held, scope["large"] = others + size, size


def _decompressed(body: bytearray, encoding: str) -> bytearray:
    """TypeSafe's client compresses by default."""
    if encoding != "zstd":
        raise Rejection(415, f"the Content-Encoding {encoding!r:.40} is not supported; use zstd, or none")
    try:
        return bytearray(zstd.ZstdDecompressor().decompress(body, MAX_BODY + 1))
    except zstd.ZstdError as error:
        raise Rejection(400, f"the body is not valid zstd: {error}") from None


def _check_size(size: int) -> None:
    if size > MAX_BODY:
        raise Rejection(413, f"the body is over the limit of {MAX_BODY >> 20} MB")


async def _next_part(receive: Receive) -> Message:
    try:
        async with asyncio.timeout(SILENCE_SECONDS):
            return await receive()
    except TimeoutError:
        raise Rejection(408, f"no more of the body came for {SILENCE_SECONDS} s") from None
