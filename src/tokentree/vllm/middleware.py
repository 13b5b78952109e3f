"""In vLLM's API server: announces the plug-in, takes OpenAI's `prediction` field, and refuses bad ones."""

import json
from collections import deque
from collections.abc import Iterable

from starlette.datastructures import MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .. import __version__
from ..errors import InputError
from ..options import MAX_PREDICTION, prediction_bytes
from .launch import REGISTERS, Installed, installed

_MAX_BODY = 64 << 20  # This runs before the API key is checked, so a longer body is passed on unread.


class Predictions:
    """An ASGI middleware."""

    def __init__(self, app: ASGIApp, vllm: Installed | None = None) -> None:
        self._app = app
        self._announcement: dict[str, object] = {"version": __version__, "max_prediction_bytes": MAX_PREDICTION}
        if (vllm or installed()).series < REGISTERS:
            self._announcement |= {"max_allowed_token_ids": 1 << 30, "logprob_token_ids": True}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        method, path = scope.get("method"), scope.get("path", "")
        if method == "GET" and path.endswith("/v1/models"):
            await self._app(scope, receive, self._announcing(send))
        elif method == "POST" and path.endswith(("/v1/completions", "/v1/chat/completions")):
            await self._complete(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _announcing(self, send: Send) -> Send:
        """Holds the list of models back, to add the announcement to each."""
        held: list[Message] = []

        async def hold(message: Message) -> None:
            held.append(message)
            if message["type"] != "http.response.body" or message.get("more_body"):
                return
            start, body = held[0], _body(held)
            if start["status"] == 200:
                listing = json.loads(body)
                for card in listing["data"]:
                    card["tokentree"] = self._announcement
                body = json.dumps(listing).encode()
            _set_length(start, body)
            await send(start)
            await send({"type": "http.response.body", "body": body})

        return hold

    async def _complete(self, scope: Scope, receive: Receive, send: Send) -> None:
        messages = deque([await receive()])
        size = len(_body(messages))
        while messages[-1].get("more_body") and size <= _MAX_BODY:
            messages.append(await receive())
            size += len(messages[-1].get("body", b""))
        try:
            body = with_prediction_moved(_body(messages))
        except InputError as error:
            refusal = {"message": str(error), "type": "BadRequestError", "param": "prediction", "code": 400}
            await JSONResponse({"error": refusal}, 400)(scope, receive, send)
            return
        if body:
            messages = deque([{"type": "http.request", "body": body}])
            _set_length(scope, body)

        async def replay() -> Message:
            return messages.popleft() if messages else await receive()

        await self._app(scope, replay, send)


def with_prediction_moved(body: bytes) -> bytes | None:
    """A request with OpenAI's field moved to where the scheduler sees it, or nothing if it needs no change."""
    if b"prediction" not in body:
        return None
    try:
        request = json.loads(body)
        extras = {**(request.get("vllm_xargs") or {})}
    except (ValueError, RecursionError, AttributeError, TypeError):  # vLLM says what is wrong with it.
        return None
    standard = request.pop("prediction", None)
    if standard is not None:
        extras["prediction"] = _text_of(standard)
    prediction_bytes(extras.get("prediction", ""))  # Refuses one that is too long, or is not text.
    return None if standard is None else json.dumps(request | {"vllm_xargs": extras}).encode()


def _text_of(prediction: object) -> str:
    content = prediction.get("content") if isinstance(prediction, dict) else prediction
    if isinstance(content, list):
        texts = [part.get("text") if isinstance(part, dict) else None for part in content]
        content = "".join(map(str, texts)) if all(isinstance(text, str) for text in texts) else None
    if not isinstance(content, str):
        raise InputError('prediction must be {"type": "content", "content": ...}, with a string or text parts')
    return content


def _body(messages: Iterable[Message]) -> bytes:
    return b"".join(message.get("body", b"") for message in messages)


def _set_length(message: Message, body: bytes) -> None:
    headers = MutableHeaders(scope=message)
    del headers["transfer-encoding"]
    headers["content-length"] = str(len(body))
