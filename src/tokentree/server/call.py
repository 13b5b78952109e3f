"""One request's use of the model."""

import asyncio
import hashlib
from collections.abc import Callable, Iterable
from typing import TypeVar

from starlette.types import Scope

from .. import CallTimeoutError, Stats
from ..deadline import time_limit
from ..results import total
from .fields import Body
from .service import Service
from .wire import Json, Rejection

T = TypeVar("T")

_FOR_EVER = 1e9


class Call:
    """A route is given this and its body. It runs on a thread, so it may use the model's plain methods."""

    def __init__(self, service: Service, scope: Scope, request: Body) -> None:
        self.model = service.model
        self.name = service.name
        self.metrics = service.metrics
        self.scope = scope
        self.stats = Stats()
        self._service = service
        self._request = request

    async def run(self, route: Callable[[], T]) -> T:
        """Wait for a place in the queue, check the body, and run the route, all within the request's `timeout`."""

        def checked() -> T:
            self._request.check_unknown()
            return route()

        timeout = self._request.timeout and min(self._request.timeout, _FOR_EVER)
        try:
            with time_limit(timeout):
                async with asyncio.timeout(timeout), self._service.place(self.scope["large"]):
                    return await self.on_thread(checked)
        except TimeoutError:
            raise CallTimeoutError(f"the request was not done after {timeout} s; raise timeout") from None

    async def on_thread(self, work: Callable[[], T]) -> T:
        """Cancelling this stops the model's work, and any that calls `check_deadline`."""
        return await self.model.aio.call(work)

    def with_defaults(self, keywords: Json) -> Json:
        """A chat's keywords, with the server's `think` and `template_args` where it says nothing of them."""
        defaults = self._service.defaults
        merged = defaults | keywords
        if "template_args" in defaults and isinstance(merged["template_args"], dict):
            merged["template_args"] = defaults["template_args"] | merged["template_args"]
        return merged

    def salted(self, keywords: Json) -> Json:
        """The keywords with a `cache_salt` that no other key has, whatever salt its client sends."""
        own, asked = self.scope.get("salt", ""), keywords.get("cache_salt", "")
        if not isinstance(asked, str):
            raise Rejection(400, "cache_salt must be a string", "cache_salt")
        if not own:
            return keywords
        return keywords | {"cache_salt": hashlib.sha256((own + asked).encode(errors="surrogatepass")).hexdigest()}

    def count(self, costs: Iterable[Stats]) -> None:
        """Note what the request cost, for its answer, the metrics and the log."""
        self.stats = self.scope["stats"] = total(costs)
        self.metrics.add(self.stats)
