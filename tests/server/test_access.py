"""Keys, what one client can learn of another, the log, the OpenAPI page and signals."""

import json
import logging
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright
from typer.testing import CliRunner

import tokentree
from tests.toy import BYTES, Toy, tokenizer
from tokentree.cli import app
from tokentree.server.app import create_app
from tools import assets

TEXT = "abc " * 20
ASK = [{"role": "user", "content": TEXT}]
BODIES = {
    "/v1/completions": {"prompt": TEXT, "max_tokens": 1},
    "/v1/chat/completions": {"messages": ASK, "max_tokens": 1},
    "/v1/responses": {"input": TEXT, "max_output_tokens": 1},
    "/v1/messages": {"messages": ASK, "max_tokens": 1},
    "/v1/choose": {"prompt": TEXT, "options": ["a", "b"]},
    "/v1/edit": {"text": TEXT, "instruction": "Keep it.", "max_tokens": 1},
    "/v1/extract": {"text": TEXT, "schema": {"type": "boolean"}},
    "/completion": {"prompt": TEXT, "n_predict": 1},
}


def bearer(key):
    return {"Authorization": f"Bearer {key}".encode()}


@contextmanager
def command(*flags):
    """A real `tokentree serve`, whose standard error can be read."""
    line = [sys.executable, "-m", "tokentree", "serve", "-m", assets.gguf(assets.SMALL), "--port", "0", *flags]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(found[0] for line in process.stderr if (found := re.search(r"http://\S+", line)))
            yield process, url
        finally:
            process.kill()


def test_a_passphrase_the_log_and_a_second_ctrl_c(monkeypatch):
    monkeypatch.setenv("TOKENTREE_API_KEY", "a long passphrase")
    with command() as (process, url), httpx.Client(base_url=url, timeout=60) as http:
        keys = "a", "long", "a long", "a long passphrase"
        assert [http.get("/v1/models", headers=bearer(key)).status_code for key in keys] == [401, 401, 401, 200]
        body = {"prompt": "Once", "max_tokens": 4000, "stream": True, "ignore_eos": True}
        with http.stream("POST", "/v1/completions", json=body, headers=bearer(keys[-1])):
            process.send_signal(signal.SIGINT)
            log = []
            for line in process.stderr:
                log.append(line)
                if "Finishing" in line:
                    process.send_signal(signal.SIGINT)
            assert process.wait(30) == -signal.SIGINT
    assert "GET /v1/models 200" in log[3]
    assert len(log) == 5, log


@pytest.mark.parametrize("key", ["", "  ", "one\ntwo"])
def test_a_key_that_would_guard_nothing_is_refused_before_loading(key):
    ended = CliRunner().invoke(app, ["serve", "-m", "missing.gguf", "--port", "0"], env={"TOKENTREE_API_KEY": key})
    assert "an API key" in str(ended.exception)
    with pytest.raises(tokentree.InputError, match="an API key"):
        create_app(Toy(), "toy", keys=["fine", key])


def test_only_a_whole_key_gets_in_by_either_header(serve):
    http = serve(Toy(), keys=["voilà", "from a file\n"]).http
    statuses = {
        "voilà": 200,
        "voil": 401,
        "voilà from a file": 401,
        "from a file": 200,
        "FROM A FILE": 401,
    }
    assert {key: http.get("/v1/models", headers=bearer(key)).status_code for key in statuses} == statuses
    assert http.get("/v1/models", headers=bearer("none") | {"x-api-key": "from a file"}).status_code == 200
    assert serve(Toy(), keys="secret").http.get("/v1/models", headers=bearer("s")).status_code == 401


@pytest.mark.parametrize("route", BODIES)
def test_keys_and_salts_do_not_share_cached_prompts(serve, route):
    toy = Toy(words=tokenizer(BYTES), context=8192, batch=512)
    http = serve(toy, keys=["one", "two"]).http

    def evaluated(key, **more):
        before = sum(map(len, toy.runtime.passes))
        http.post(route, json=BODIES[route] | more, headers=bearer(key))
        return sum(map(len, toy.runtime.passes)) - before

    cold = evaluated("one")
    assert evaluated("one") < cold - 30
    for key, more in ("two", {}), ("one", {"cache_salt": "x"}), ("two", {"cache_salt": "x"}):
        assert evaluated(key, **more) > cold - 5
        assert evaluated(key, **more) < cold - 30


def test_each_request_is_one_line_without_secrets(serve, caplog):
    caplog.set_level(logging.INFO, "tokentree.server")
    http = serve(Toy(), keys=["hunter2"]).http
    http.post("/v1/completions?key=hunter2", json={"prompt": [2, 3], "max_tokens": 1}, headers=bearer("hunter2"))
    http.get("/x%0Aforged%1B")
    http.get("/health")
    first, second = [record.getMessage() for record in caplog.records if record.name == "tokentree.server"][:2]
    assert re.fullmatch(r"127.0.0.1 POST /v1/completions 200 \S+s key=1 prompt=2 cached=0 completion=1", first)
    assert re.fullmatch(r"127.0.0.1 GET /x%0Aforged%1B 401 \S+s", second)


def test_the_openapi_page_needs_no_network_and_no_key(serve):
    program = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("no chromium on the PATH")
    server, foreign = serve(Toy(), keys=["secret"]), []

    def only_ours(route):
        if route.request.url.startswith(server.url):
            return route.continue_()
        foreign.append(route.request.url)
        return route.abort()

    quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program, args=quiet).new_page()
        page.route("**/*", only_ours)
        page.goto(f"{server.url}/docs")
        expect(page.get_by_text("Answer chat messages")).to_be_visible(timeout=60_000)
        expect(page.get_by_role("button", name="Authorize", exact=True)).to_be_visible()
    assert foreign == []
    assert "on_chunk" not in json.dumps(server.http.get("/openapi.json").json())
