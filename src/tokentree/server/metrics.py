"""Prometheus metrics."""

import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..results import Stats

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
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, status = time.perf_counter(), 0

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        await self._app(scope, receive, noting)
        if status:  # The label is a route's own path, so that a client cannot make up new ones.
            route = getattr(scope.get("route"), "path", "other")
            self._metrics.requests.labels(route, status).inc()
            self._metrics.seconds.labels(route).observe(time.perf_counter() - start)
