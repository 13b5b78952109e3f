"""Each limit, just inside it and just outside."""

import asyncio
import json
import logging
import random
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.server.test_load import LONG, Stepped, raw_request, until
from tests.toy import BYTES, Toy, tokenizer
from tokentree.server.app import create_app
from tokentree.server.limits import count_values
from tokentree.server.wire import encode, encode_in_pieces

MB = 1 << 20
EURO = "€"


@pytest.mark.parametrize(
    ("route", "body", "named"),
    [
        ("/v1/completions", {"prompt": ["a"] * 4, "prediction": EURO * (MB - 1)}, "prediction"),
        ("/v1/completions", {"prompt": ["a"] * 4, "sources": [EURO * (MB // 2)]}, "sources"),
        ("/v1/completions", {"prompt": "a", "banned": ["a" * 1001]}, "banned"),
        ("/v1/completions", {"prompt": "a", "choices": [f"{at}{EURO * 100}" for at in range(4000)]}, "1,048,576"),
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


def test_a_given_max_tokens_fails_only_if_the_logprobs_outgrow_their_room(serve, monkeypatch):
    monkeypatch.setattr("tokentree.server.limits.MAX_LOGPROBS", 60)
    http, body = serve(Toy()).http, {"prompt": "c", "n": 2, "logprobs": 2, "max_tokens": 400}
    assert http.post("/v1/completions", json=body | {"regex": "ab"}).json()["choices"][1]["text"] == "ab"
    response = http.post("/v1/completions", json=body | {"ignore_eos": True})
    assert response.status_code == 400
    assert "max_tokens to 10" in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("/v1/completions", {"prompt": [[2]] * 9, "n": 128, "max_tokens": 1}),
        ("/v1/completions", {"prompt": "a", "max_tokens": 1, "stop": [EURO * 1000]}),
        ("/v1/completions", {"prompt": "a", "max_tokens": 1, "banned_tokens": [[2] * 1000] * 1000}),
        ("/v1/completions", {"prompt": "a", "max_tokens": 1, "choices": list(map(str, range(30_000)))}),
        ("/v1/choose", {"prompt": "a", "options": [f"{' STOP' * 250}{at}" for at in range(1700)], "prune": True}),
    ],
    ids=["samples", "stop", "values", "choices", "options"],
)
def test_what_the_first_release_served_is_served(serve, route, body):
    response = serve(Toy(words=tokenizer(BYTES))).http.post(route, json=body)
    assert response.status_code == 200, response.text


def test_an_answer_in_pieces_is_the_same_json():
    draw = random.Random(0)

    def value(depth):
        if depth == 0 or draw.random() < 0.2:
            return draw.choice([None, 1.5, 'é"', (1, 2), list(range(draw.choice([0, 1025, 1152])))])
        items = [value(depth - 1) for _ in range(draw.randrange(3))]
        return items if draw.random() < 0.5 else dict(zip([7, 'a"'], items, strict=False))

    for data in (value(7) for _ in range(200)):
        assert b"".join(encode_in_pieces({"a": iter([data])})) == encode({"a": [data]})


def test_values_are_counted_outside_strings_only():
    draw = random.Random(0)

    def text():
        return "".join(draw.choices('\\",[{é', k=draw.randrange(6)))

    def value(depth):
        """A value, the commas and opening brackets that it needs, and the brackets alone."""
        if depth == 0 or draw.random() < 0.3:
            return text(), (0, 0)
        items = [value(depth - 1) for _ in range(draw.randrange(4))]
        marks = max(len(items), 1) + sum(inner[0] for _, inner in items), 1 + sum(inner[1] for _, inner in items)
        if draw.random() < 0.5:
            return [item for item, _ in items], marks
        return {f"{at}{text()}": item for at, (item, _) in enumerate(items)}, marks

    for _ in range(300):
        data, marks = value(4)
        assert count_values(bytearray(json.dumps(data, ensure_ascii=draw.random() < 0.5).encode())) == marks


@pytest.mark.parametrize(
    "make",
    [
        lambda: [{"type": "additional_tools", "tools": [{"type": f"hosted_{at}"} for at in range(100_000)]}],
        lambda: [{"role": "system", "content": "x" * 80}] * 100_000,
    ],
    ids=["tools", "system messages"],
)
def test_many_items_are_not_compared_or_copied_pair_by_pair(serve, make):
    """That would take minutes."""
    body = {"input": [*make(), {"role": "user", "content": "x" * MB}], "timeout": 20}
    assert "1 MB" in serve(Toy()).http.post("/v1/responses/input_tokens", json=body).text


def test_too_many_values_are_refused_before_parsing(serve):
    http = serve(Toy()).http
    assert http.post("/v1/completions", json=LONG | {"metadata": [[]] * 400_001}).status_code == 413
    assert http.post("/v1/completions", json=LONG | {"metadata": [0] * 4_000_001}).status_code == 413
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


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_stops_reading_is_given_up(monkeypatch, caplog, stream):
    monkeypatch.setattr("tokentree.server.exchange.SILENCE_SECONDS", 0.05)
    caplog.set_level(logging.INFO, "tokentree.server")
    unread = [{"type": "http.request", "body": json.dumps(LONG | {"stream": stream, "max_tokens": 9}).encode()}]

    async def never(*_):
        await asyncio.Event().wait()

    async def receive():
        return unread.pop() if unread else await never()

    scope = {"type": "http", "method": "POST", "path": "/v1/completions", "headers": [], "query_string": b""}
    asyncio.run(asyncio.wait_for(create_app(Toy(), "toy")(scope, receive, never), 30))
    assert "(the client stopped reading)" in caplog.text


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
    hasty = LONG | {"user": large["user"], "timeout": 0.01}
    with ThreadPoolExecutor(1) as pool:
        with raw_request(server, LONG | {"user": large["user"]}):
            assert toy.waiting.wait(30)
            second = pool.submit(server.http.post, "/tokenize", json=large)
            until(server, "active_requests 2")
            assert server.http.post("/tokenize", json={"content": "a"}).status_code == 200
            assert server.http.post("/v1/completions", json=hasty).status_code == 408
            assert server.http.post("/tokenize", json=large | {"timeout": 0.01}).status_code == 408
            assert not second.done()
        assert second.result().status_code == 200
    toy.free()
