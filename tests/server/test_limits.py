"""Each limit, just inside it and just outside."""

import json
import random
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.server.test_load import LONG, Stepped, raw_request, until
from tests.toy import BYTES, Toy, tokenizer
from tokentree.server.limits import count_values

MB = 1 << 20
EURO = "€"


@pytest.mark.parametrize(
    ("route", "body", "named"),
    [
        ("/v1/completions", {"prompt": ["a"] * 4, "prediction": EURO * (MB - 1)}, "prediction"),
        ("/v1/completions", {"prompt": ["a"] * 4, "sources": [EURO * (MB // 2)]}, "sources"),
        ("/v1/completions", {"prompt": "a", "banned": [EURO * 400]}, "banned"),
        ("/v1/completions", {"prompt": ["a"] * 64, "n": 17}, "1,024"),
        ("/v1/completions", {"prompt": "a", "n": 128, "logprobs": 100, "max_tokens": 39}, "max_tokens to 38"),
        ("/v1/completions", {"prompt": "a", "choices": [f"{at}{EURO * 100}" for at in range(8000)]}, "2 MB"),
        ("/v1/choose", {"prompt": "a", "options": [f"{at}{EURO * 100}" for at in range(8000)]}, "2 MB"),
        ("/v1/edit", {"text": EURO * (MB // 2), "instruction": "a"}, "1 MB"),
        ("/v1/extract", {"text": EURO * (MB // 2), "schema": {}}, "1 MB"),
        ("/tokenize", {"content": EURO * (MB // 2)}, "1 MB"),
        ("/tokenize", {"messages": [{"role": "user", "content": EURO * (MB // 2)}]}, "1 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_sizes_count_bytes_and_every_prompt(serve, route, body, named):
    toy = Toy(words=tokenizer(BYTES))
    response = serve(toy).http.post(route, content=json.dumps(body, ensure_ascii=False))
    assert (response.status_code, toy.runtime.passes) == (400, [])
    assert named in response.json()["error"]["message"]


def test_an_unset_max_tokens_shrinks_to_the_room_for_logprobs(serve, monkeypatch):
    monkeypatch.setattr("tokentree.server.limits.MAX_LOGPROBS", 60)
    body = {"prompt": "a", "n": 2, "logprobs": 2, "ignore_eos": True}
    choice = serve(Toy()).http.post("/v1/completions", json=body).json()["choices"][0]
    assert (len(choice["logprobs"]["tokens"]), choice["finish_reason"]) == (10, "length")


def test_values_are_counted_outside_strings_only():
    draw = random.Random(0)

    def text():
        return "".join(draw.choices('\\",[{é', k=draw.randrange(6)))

    def value(depth):
        """A value, and the commas and opening brackets that it needs."""
        if depth == 0 or draw.random() < 0.3:
            return text(), 0
        items = [value(depth - 1) for _ in range(draw.randrange(4))]
        marks = max(len(items), 1) + sum(count for _, count in items)
        if draw.random() < 0.5:
            return [item for item, _ in items], marks
        return {f"{at}{text()}": item for at, (item, _) in enumerate(items)}, marks

    for _ in range(300):
        data, marks = value(4)
        assert count_values(bytearray(json.dumps(data, ensure_ascii=draw.random() < 0.5).encode())) == marks


def test_too_many_values_are_refused_before_parsing(serve):
    http = serve(Toy()).http
    assert http.post("/v1/completions", json=LONG | {"metadata": [[]] * 600_000}).status_code == 413
    assert http.post("/v1/completions", json=LONG | {"max_tokens": 1, "user": "[," * 600_000}).status_code == 200


def test_large_bodies_share_a_budget_that_never_keeps_out_small_ones(serve, monkeypatch):
    monkeypatch.setattr("tokentree.server.guards.MAX_BODIES", MB)
    server, large = serve(toy := Stepped()), LONG | {"user": "x" * 600_000, "max_tokens": 1}
    with raw_request(server, large):
        assert toy.waiting.wait(30)
        assert server.http.post("/v1/completions", json=large).status_code == 429
        assert server.http.post("/tokenize", json={"content": "a", "user": "x" * 200_000}).status_code == 200
    until(server, "active_requests 0")
    toy.free()
    assert server.http.post("/v1/completions", json=large).status_code == 200


def test_a_body_that_never_comes_is_given_up(serve, monkeypatch):
    monkeypatch.setattr("tokentree.server.guards.SILENCE_SECONDS", 0.05)
    with socket.create_connection(serve(Toy()).address) as connection:
        connection.sendall(b"POST /v1/completions HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{")
        assert connection.recv(100).startswith(b"HTTP/1.1 408")


def test_a_client_that_leaves_during_preparation_costs_no_pass(serve):
    toy = Stepped()
    native = toy.words.native

    def held(*arguments):
        toy.waiting.set()
        assert toy.allowed.acquire(timeout=30)
        return native(*arguments)

    toy.words.native = held
    server = serve(toy)
    with raw_request(server, LONG | {"prompt": "abc"}):
        assert toy.waiting.wait(30)
        assert server.http.get("/health").status_code == 200
    until(server, "cancelled_requests_total 1")
    toy.free()
    assert server.http.post("/v1/completions", json=LONG | {"max_tokens": 1}).status_code == 200
    assert len(toy.runtime.passes) == 1


def test_large_bodies_take_turns_and_small_ones_pass_them(serve, monkeypatch):
    monkeypatch.setattr("tokentree.server.service.MAX_RUNNING", MB)
    server, large = serve(toy := Stepped()), {"content": "a", "user": "x" * 600_000}
    with ThreadPoolExecutor(1) as pool:
        with raw_request(server, LONG | {"user": large["user"]}):
            assert toy.waiting.wait(30)
            second = pool.submit(server.http.post, "/tokenize", json=large)
            until(server, "active_requests 2")
            assert server.http.post("/tokenize", json={"content": "a"}).status_code == 200
            assert not second.done()
        assert second.result().status_code == 200
    toy.free()
