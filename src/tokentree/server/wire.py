"""JSON, events and errors as they go over the wire."""

import json
import logging
from collections.abc import Iterator
from typing import Any

from starlette.responses import JSONResponse

from .. import (
    CallTimeoutError,
    ConstraintError,
    ContextError,
    EditError,
    Error,
    IncompleteError,
    InputError,
    RemoteError,
)

Json = dict[str, Any]

_LONG_LIST, _SLICE = 1024, 128
_OPENAI_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_ANTHROPIC_TYPES = _OPENAI_TYPES | {404: "not_found_error", 408: "timeout_error", 413: "request_too_large"}
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"X-Should-Retry": "false"},  # The official clients would try again, with the same `timeout`.
    429: {"Retry-After": "1"},
}
# The status and OpenAI's `code`. The first kind that an error is of counts.
_KINDS: dict[type[Error], tuple[int, str | None]] = {
    ContextError: (400, "context_length_exceeded"),
    InputError: (400, None),
    ConstraintError: (400, None),
    IncompleteError: (400, "incomplete"),
    CallTimeoutError: (408, "timeout"),
    EditError: (422, "edit_refused"),
}


class Rejection(Error):
    """A request that is turned away with this status."""

    def __init__(self, status: int, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.param = param


def encode(value: object) -> bytes:
    """In ASCII, because an error may quote text that is not valid Unicode."""
    return json.dumps(value, separators=(",", ":")).encode()


def encode_in_pieces(value: object, depth: int = 5) -> Iterator[bytes]:
    """As `encode`, which stops all other threads, a little at a time. An iterator is written as a list."""
    if isinstance(value, dict) and depth:
        yield b"{"
        for at, (key, item) in enumerate(value.items()):
            yield (b"," if at else b"") + encode({key: 0})[1:-2]
            yield from encode_in_pieces(item, depth - 1)
        yield b"}"
    elif isinstance(value, list) and len(value) > _LONG_LIST:
        for start in range(0, len(value), _SLICE):
            yield (b"," if start else b"[") + encode(value[start : start + _SLICE])[1:-1]
        yield b"]"
    elif isinstance(value, list | Iterator) and depth:
        yield b"["
        for at, item in enumerate(value):
            yield b"," if at else b""
            yield from encode_in_pieces(item, depth - 1)
        yield b"]"
    else:
        yield encode(value)


class Plain(JSONResponse):
    def render(self, content: object) -> bytes:
        return encode(content)


def describe(error: BaseException, path: str) -> tuple[int, Json]:
    """The status, and the error in the shape that the clients of this path expect."""
    status, code = _classified(error)
    message = str(error)
    if status == 500:
        logging.getLogger("uvicorn.error").error("A request failed", exc_info=error)
        if not isinstance(error, Error):
            message = "the server failed; its log has the cause"
    anthropic = path.startswith("/v1/messages")
    if isinstance(error, ContextError):  # LiteLLM and agents recognise an overflow by these words.
        lead = "prompt is too long" if anthropic else "This model's maximum context length is exceeded"
        counts = "{} tokens > {} maximum; ".format(*error.counts) if error.counts and anthropic else ""
        message = f"{lead}: {counts}{message}"
    if anthropic:
        kind = _ANTHROPIC_TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
        return status, {"type": "error", "error": {"type": kind, "message": message}}
    kind = _OPENAI_TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
    details = {"message": message, "type": kind, "param": getattr(error, "param", None), "code": code}
    if isinstance(error, EditError | IncompleteError):
        details["text"] = error.text
    return status, {"error": details}


def _classified(error: BaseException) -> tuple[int, str | None]:
    if isinstance(error, Rejection):
        return error.status, None
    if isinstance(error, RemoteError):
        return error.status if error.status and error.status in (400, 429) else 502, None
    return next((found for kind, found in _KINDS.items() if isinstance(error, kind)), (500, None))


def failure(error: BaseException, path: str) -> Plain:
    status, body = describe(error, path)
    return Plain(body, status, _HEADERS.get(status))
