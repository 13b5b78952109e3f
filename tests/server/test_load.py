"""Many clients, rude clients and guards."""

import json
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.toy import END, Toy
from tools import assets
from tools.servers import tokentree_server

LONG = {"prompt": [2, 3], "max_tokens": 400, "banned_tokens": [END], "lookup": False, "temperature": 0}


class Stepped(Toy):
    """Makes a pass only when allowed to."""

    def __init__(self, **limits):
        super().__init__(**{"context": 8192, **limits})
        self.allowed, self.waiting, forward = threading.Semaphore(0), threading.Event(), self.runtime.forward

        def held(slots):
            self.waiting.set()
            assert self.allowed.acquire(timeout=30)
            return forward(slots)

        self.runtime.forward = held

    def free(self):
        self.allowed.release(100_000)


def until(server, metric):
    for _ in range(3000):
        if f"tokentree_{metric}.0\n" in server.http.get("/metrics").text:
            return time.sleep(0.05)
        time.sleep(0.01)
    raise AssertionError(f"{metric} was never reached")


def raw_request(server, body):
    connection, data = socket.create_connection(server.address), json.dumps(body).encode()
    connection.sendall(
        b"POST /v1/completions HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%s" % (len(data), data)
    )
    return connection


def test_requests_share_passes_and_a_long_prompt_goes_in_pieces(serve):
    server = serve(toy := Stepped(batch=512))
    bodies = [LONG | {"prompt": [2, token], "max_tokens": 40} for token in (3, 4, 5)] + [
        LONG | {"prompt": [6] * 900, "max_tokens": 1}
    ]
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(server.http.post, "/v1/completions", json=bodies[0])]
        assert toy.waiting.wait(30)
        futures += [pool.submit(server.http.post, "/v1/completions", json=body) for body in bodies[1:]]
        until(server, "active_requests 4")
        toy.free()
    alone = Toy(context=8192)
    for body, future in zip(bodies, futures, strict=True):
        assert future.result().json()["choices"][0]["text"] == alone.generate(**body).text
    assert len(toy.runtime.passes) < 60
    assert max(map(len, toy.runtime.passes)) < 80


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_stops_costing_within_a_pass(serve, stream):
    server = serve(toy := Stepped())
    with raw_request(server, LONG | {"stream": stream}):
        assert toy.waiting.wait(30)
    until(server, "cancelled_requests_total 1")
    toy.free()
    assert server.http.post("/v1/completions", json=LONG | {"max_tokens": 1}).status_code == 200
    assert len(toy.runtime.passes) == 2


def test_a_reader_that_never_reads_holds_nobody_up(serve):
    server = serve(Toy(context=8192), queue=1)
    with raw_request(server, LONG | {"stream": True, "n": 16, "logprobs": 16}):
        until(server, 'tokens_total{kind="completion"} 6400')
        assert server.http.post("/v1/completions", json=LONG).status_code == 200


def test_a_full_queue_gives_429(serve):
    server = serve(toy := Stepped(), queue=1)
    with raw_request(server, LONG):
        assert toy.waiting.wait(30)
        response = server.http.post("/v1/completions", json=LONG)
    toy.free()
    assert (response.status_code, response.headers["Retry-After"]) == (429, "1")
    assert response.json()["error"]["type"] == "rate_limit_error"


def test_a_key_guards_every_route_that_uses_the_model(serve):
    server = serve(Toy(), keys=["one", "two"])
    paths = server.http.get("/openapi.json").json()["paths"]
    for path, method in ((path, method) for path, methods in paths.items() for method in methods):
        is_open = path in ("/", "/health", "/metrics") or path.startswith("/playground/")
        for key in "", "Bearer on", "Bearer two":
            status = server.http.request(method, path, headers={"Authorization": key}).status_code
            assert (status == 401) == (key != "Bearer two" and not is_open)


def test_other_origins_are_refused_unless_allowed(serve):
    server = serve(Toy(), origins=["https://good.example"])
    body, port = LONG | {"max_tokens": 1}, server.address[1]
    rebound = {"Origin": f"http://evil.example:{port}", "Host": f"evil.example:{port}"}
    for headers in (
        {"Origin": "https://evil.example"},
        {"Origin": "null"},
        {"Origin": "http://localhost:1"},
        rebound,
    ):
        assert server.http.post("/v1/completions", json=body, headers=headers).status_code == 403
    assert server.http.post("/v1/completions", json=body, headers={"Origin": server.url}).status_code == 200
    allowed = server.http.post("/v1/completions", json=body, headers={"Origin": "https://good.example"})
    assert (allowed.status_code, allowed.headers["Access-Control-Allow-Origin"]) == (200, "https://good.example")


@pytest.mark.parametrize(
    ("content", "status"),
    [
        (b'{"prompt": "a", "max_tokens": 1}', 200),
        (b"{", 400),
        (b"\xff", 400),
        (b"[" * 100_000, 400),
        (b'{"prompt": "\\ud800"}', 400),
        (b'{"prompt": "a", "\\ud800": 1}', 400),
        (b'{"prompt": "a", "temperature": NaN}', 400),
        (b" " * (17 << 20), 413),
    ],
    ids=["as-a-form", "cut", "binary", "deep", "surrogate", "surrogate-key", "nan", "large"],
)
def test_odd_bodies(serve, content, status):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    response = serve(Toy()).http.post("/v1/completions", content=iter([content]), headers=form)
    assert response.status_code == status
    assert ("error" in response.json()) == (status != 200)


def test_sigterm_finishes_the_running_requests():
    with tokentree_server(assets.gguf(assets.SMALL), "--alias", "gpt-4o") as server:
        body = {"prompt": "Once upon a time", "max_tokens": 60, "stream": True, "banned_tokens": [0, 2]}
        with httpx.stream("POST", f"{server.url}/v1/completions", json=body, timeout=60) as response:
            lines = filter(None, response.iter_lines())
            assert '"model":"gpt-4o"' in next(lines)
            server.process.send_signal(signal.SIGTERM)
            *_, last, done = lines
        assert ('"finish_reason":"length"' in last, done, server.process.wait(60)) == (True, "data: [DONE]", 0)


def test_a_short_request_does_not_wait_for_a_long_prompt_or_long_forced_text():
    toy = Toy(context=8192, batch=64)
    long, short = toy.stream([6] * 2000, max_tokens=1), toy.stream([2, 3], max_tokens=1)
    toy._engine.run([long._task, short._task], lambda: short._task.done)
    assert len(toy.runtime.passes) == 1
    forced, evaluate, sizes = (
        toy.stream("c", regex="(c ){400}[ab]", max_tokens=900),
        toy._engine.backend.evaluate,
        [],
    )
    toy._engine.backend.evaluate = lambda *work: sizes.append(evaluation := evaluate(*work)) or evaluation
    assert len(forced.result.text) == 801
    assert max(evaluation.tokens for evaluation in sizes) < 100
