"""JSON over the official `openai` client, which does the retries. Errors become ours, without the key."""

import os
import re
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from threading import BoundedSemaphore, get_ident
from typing import Any
from urllib.parse import urlsplit

import openai

from ..errors import InputError, RemoteError
from .pool import Call

Json = dict[str, Any]
_paying: ContextVar[Call | None] = ContextVar("paying", default=None)
_CURES = {
    401: "check the API key",
    403: "check the API key",
    404: "check the URL and the model's name",
    429: "wait, lower the concurrency or raise max_retries",
}


class Unreachable(RemoteError):
    """No answer came."""


def _count(_: object) -> None:
    if call := _paying.get():
        call.count(requests=1)


class Client:
    def __init__(self, url: str | None, key: str | None, concurrency: int, timeout: float, retries: int) -> None:
        url = os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1" if url is None else url
        self._key = str(os.environ.get("OPENAI_API_KEY", "") if key is None else key).strip()
        if not re.fullmatch(r"[!-~]*", self._key):
            raise InputError("the API key has a space or a character that is not ASCII; copy it again")
        if not isinstance(timeout, int | float) or not timeout > 0 or not isinstance(retries, int) or retries < 0:
            raise InputError("timeout must be a positive number of seconds, and max_retries 0 or more")
        try:
            parts = urlsplit(url)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
        except (ValueError, AttributeError, TypeError):
            usable = False
        if not usable:
            raise InputError("the URL must look like http://localhost:8000/v1")
        path = parts.path.rstrip("/") or "/v1"
        self.base = f"{parts.scheme}://{parts.netloc}{path}"
        self.root = self.base.removesuffix("/v1")
        """Where an engine's own routes are."""
        self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}"
        self.concurrency = concurrency
        self._slots = BoundedSemaphore(concurrency)
        self._holders: set[int] = set()
        self._api = openai.OpenAI(
            base_url=self.base,
            api_key=self._key or "none",  # The client insists on one, though local servers need none.
            timeout=openai.Timeout(timeout, connect=min(timeout, 5.0)),
            max_retries=retries,
            default_query=dict(pair.partition("=")[::2] for pair in parts.query.split("&") if pair),
            http_client=openai.DefaultHttpxClient(event_hooks={"request": [_count]}),
        )

    def get(self, route: str) -> Json:
        with self._request(None):
            return _object(self._api.get(route, cast_to=object))

    def post(self, route: str, body: Mapping[str, Any], call: Call | None = None) -> Json:
        with self._request(call):
            return _object(self._api.post(route, body=body, cast_to=object))

    def events(self, route: str, body: Mapping[str, Any], call: Call) -> Generator[Json]:
        """Closing the iterator closes the connection, which stops the server's work."""
        kind, body = openai.Stream[object], {**body, "stream": True}
        with (
            self._request(call),
            self._api.post(route, body=body, cast_to=object, stream=True, stream_cls=kind) as sent,
        ):
            for event in sent:
                call.check()
                yield _object(event)

    def close(self) -> None:
        self._api.close()

    def redact(self, text: str) -> str:
        return text.replace(self._key, "[key]") if len(self._key) > 3 else text

    @contextmanager
    def _request(self, call: Call | None) -> Iterator[None]:
        me = get_ident()
        nested = me in self._holders  # Reading a stream can need the tokenize route, which must not wait for it.
        with nullcontext() if nested else self._slots:
            if call:
                call.check()
            _paying.set(call)
            self._holders.add(me)
            try:
                yield
            except RemoteError:
                raise
            except Exception as error:  # A broken stream raises the HTTP library's own errors.
                raise self._explain(error) from None
            finally:
                if not nested:
                    self._holders.discard(me)

    def _explain(self, error: Exception) -> RemoteError:
        if isinstance(error, openai.APIStatusError):
            status, body = error.status_code, error.body
            said = (
                f"{body.get('message', body)} {body.get('param') or ''}".strip() if isinstance(body, dict) else body
            )
            cure = _CURES.get(status, "try again later" if status >= 500 else "change the request")
            return RemoteError(f"{self.name} answered {status}: {self.redact(str(said)):.500} ({cure})", status)
        cause = self.redact(str(error.__cause__ or error) or type(error).__name__)
        slow = isinstance(error, openai.APITimeoutError)
        cure = "raise timeout" if slow else "check the URL and that the server is running"
        return Unreachable(f"the request to {self.name} failed: {cause:.300} ({cure})")


def _object(value: object) -> Json:
    if not isinstance(value, dict):
        raise RemoteError("the server's answer is not a JSON object; check that the URL is an API, as in .../v1")
    return value


@contextmanager
def well_formed() -> Iterator[None]:
    """Around code that reads a server's answer."""
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise RemoteError(
            f"the server's answer has an unexpected shape ({error!r:.80}); check its version"
        ) from error
