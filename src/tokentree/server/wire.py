"""JSON and errors as they go over the wire."""

import json
import logging
from typing import Any

from starlette.responses import JSONResponse

from ..errors import ConstraintError, ContextError, Error, IncompleteError, InputError, RemoteError

Json = dict[str, Any]
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class Rejection(Error):
    """A request that is turned away with this status."""

    def __init__(self, status: int, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.param = param


def encode(value: object) -> bytes:
    """In ASCII, because an error may quote text that is not valid Unicode."""
    return json.dumps(value, separators=(",", ":")).encode()


class Plain(JSONResponse):
    def render(self, content: object) -> bytes:
        return encode(content)


def describe(error: BaseException) -> tuple[int, Json]:
    """The status and OpenAI's error object."""
    status, message = 500, str(error)
    if isinstance(error, Rejection):
        status = error.status
    elif isinstance(error, InputError | ConstraintError | IncompleteError):
        status = 400
    elif isinstance(error, RemoteError):
        status = error.status if error.status in (400, 429) and error.status else 502
    else:
        logging.getLogger("uvicorn.error").error("A request failed", exc_info=error)
        message = message if isinstance(error, Error) else "the server failed; its log has the cause"
    kind = _TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
    code = "context_length_exceeded" if isinstance(error, ContextError) else None
    return status, {
        "error": {"message": message, "type": kind, "param": getattr(error, "param", None), "code": code}
    }


def failure(error: BaseException) -> Plain:
    status, body = describe(error)
    headers = {429: {"Retry-After": "1"}, 401: {"WWW-Authenticate": "Bearer"}}.get(status)
    return Plain(body, status, headers)


def finite(logprob: float) -> float:
    """JSON has no infinity. OpenAI writes this in its place."""
    return logprob if logprob > -9999 else -9999.0
