"""Prometheus metrics, and a log line for each request."""

import logging
import time
from urllib.parse import quote

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .. import Stats

log = logging.getLogger("tokentree.server")

_KINDS = "prompt", "cached", "completion", "drafted", "accepted", "forced"
_SECONDS = 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("tokentree_requests", "Answered requests.", ["route", "status"], registry=registry)
        self.seconds = Histogram(
            "tokentree_request_seconds", "Time to the last byte.", ["route"], buckets=_SECONDS, registry=registry
        )
        self.active = Gauge("tokentree_active_requests", "Requests that are running or waiting.", registry=registry)
        self.cancelled = Counter("tokentree_cancelled_requests", "Requests whose client left.", registry=registry)
        self._tokens = Counter(
            "tokentree_tokens", "Tokens, by what was done with them.", ["kind"], registry=registry
        )

    def add(self, stats: Stats) -> None:
        for kind in _KINDS:
            self._tokens.labels(kind).inc(getattr(stats, f"{kind}_tokens"))


class Measured:
    """Counts and logs each request. A route may leave its `stats`, and an unusual `ending`, in the scope."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start, status = time.perf_counter(), 0

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        await self._app(scope, receive, noting)
        seconds = time.perf_counter() - start
        log.info("%s", _line(scope, status, seconds))
        if status:  # The label is a route's own path, so that a client cannot make up new ones.
            route = getattr(scope.get("route"), "path", "other")
            self._metrics.requests.labels(route, status).inc()
            self._metrics.seconds.labels(route).observe(seconds)


def _line(scope: Scope, status: int, seconds: float) -> str:
    """It holds no prompt and no key. What the client chose is quoted, so that it cannot forge another line."""
    client = (scope.get("client") or ["-"])[0]
    words = [quote(text[:200], safe="/:", errors="replace") for text in (client, scope["method"], scope["path"])]
    words += [str(status or "-"), f"{seconds:.3f}s"]
    if "key" in scope:
        words.append(f"key={scope['key']}")
    if stats := scope.get("stats"):
        words += [f"{kind}={getattr(stats, f'{kind}_tokens')}" for kind in ("prompt", "cached", "completion")]
    if "ending" in scope:
        words.append(f"({scope['ending']})")
    return " ".join(words)
