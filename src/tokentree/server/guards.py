"""What a request must pass before any route sees it."""

import hmac
import ipaddress
from collections.abc import Sequence
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .wire import Rejection, failure

MAX_BODY = 16 << 20
_OPEN = "/", "/health", "/metrics", "/docs", "/openapi.json"


class Guards:
    """Checks the origin, the key and the body's size. The key's number becomes `scope["owner"]`."""

    def __init__(self, app: ASGIApp, keys: Sequence[str], origins: Sequence[str]) -> None:
        self._app = app
        self._keys = [key.encode() for key in keys]
        self._origins = origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        headers = Headers(scope=scope)
        try:
            self._check_origin(headers)
            scope["owner"] = self._owner(headers) if self._keys and scope["path"] not in _OPEN else ""
            unread = [await _read(headers, receive)]
        except Rejection as error:
            await failure(error)(scope, receive, send)
            return

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        # curl calls its body a form unless told otherwise. Forms from other sites were stopped above.
        others = [pair for pair in scope["headers"] if pair[0] != b"content-type"]
        scope["headers"] = [*others, (b"content-type", b"application/json")]
        await self._app(scope, replay, send)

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

    def _owner(self, headers: Headers) -> str:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        given = given.strip() if scheme.lower() == "bearer" else headers.get("x-api-key", "")
        for number, key in enumerate(self._keys):
            if hmac.compare_digest(given.encode("latin-1"), key):
                return f"key {number}"
        raise Rejection(401, "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'")


async def _read(headers: Headers, receive: Receive) -> Message:
    too_large = Rejection(413, f"the body is over the limit of {MAX_BODY >> 20} MB")
    if int(headers.get("content-length", 0)) > MAX_BODY:
        raise too_large
    body = bytearray()
    while (message := await receive())["type"] == "http.request":
        body += message.get("body", b"")
        if len(body) > MAX_BODY:
            raise too_large
        if not message.get("more_body"):
            return {"type": "http.request", "body": bytes(body)}
    return message
