"""Who gets OpenAI's environment variables. The real client runs on a transport that sends nothing."""

from functools import partial
from types import SimpleNamespace

import httpx2
import openai
import pytest

import tokentree
from tests.cli.conftest import run as run

ASK = [{"role": "user", "content": "Q"}]
SECRETS = {
    "OPENAI_API_KEY": "secret-key",
    "OPENAI_ADMIN_KEY": "secret-admin",
    "OPENAI_ORG_ID": "secret-organisation",
    "OPENAI_PROJECT_ID": "secret-project",
    "OPENAI_CUSTOM_HEADERS": "X-Gateway: secret-header",
}
SENT = {"Bearer secret-key", "secret-organisation", "secret-project", "secret-header"}
GATEWAY = "https://gateway.test/ann/v1"


@pytest.fixture
def wire(monkeypatch):
    wire = SimpleNamespace(requests=[], moved={}, status=200)

    def answer(request):
        wire.requests.append(request)
        if host := wire.moved.get(request.url.host):
            return httpx2.Response(307, headers={"location": str(request.url.copy_with(host=host))})
        choice = {"index": 0, "message": {"content": "A"}, "finish_reason": "stop"}
        return httpx2.Response(wire.status, json={"data": [{"id": "m"}], "choices": [choice]})

    client = partial(httpx2.AsyncClient, transport=httpx2.MockTransport(answer), follow_redirects=True)
    monkeypatch.setattr(openai, "DefaultAsyncHttpxClient", client)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    for name, value in SECRETS.items():
        monkeypatch.setenv(name, value)
    return wire


def secrets(requests):
    assert requests
    return {value for request in requests for value in request.headers.values() if "secret" in value}


@pytest.mark.parametrize(
    ("base", "url", "trusted"),
    [
        (None, None, True),
        (None, "https://API.openai.com:443", True),
        (None, "https://eu.api.openai.com/v1", True),
        (GATEWAY, None, True),
        (GATEWAY, f"{GATEWAY}/", True),
        ("http://box.test:8000", "http://box.test:8000/v1", True),
        (None, "http://box.test:8000/v1", False),
        (None, "http://api.openai.com/v1", False),
        (None, "https://api.openai.com:8443/v1", False),
        (None, "https://api.openai.com.other.test/v1", False),
        (None, "https://api.openai.com@other.test/v1", False),
        (None, "https://other.test/api.openai.com", False),
        (GATEWAY, "https://gateway.test/bob/v1", False),
        (GATEWAY, "http://gateway.test/ann/v1", False),
        ("http://box.test:8000", "http://box.test:8001", False),
        ("not a URL", "http://box.test", False),
    ],
)
def test_the_environment_goes_only_where_it_is_meant_to(wire, monkeypatch, base, url, trusted):
    if base:
        monkeypatch.setenv("OPENAI_BASE_URL", base)
    assert tokentree.connect(url).generate(ASK).text == "A"
    assert secrets(wire.requests) == (SENT if trusted else set())


def test_another_server_gets_the_key_that_it_is_given_and_no_other(wire, monkeypatch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "authorization: Bearer secret-header")
    tokentree.connect("http://box.test", api_key="its-own").generate(ASK)
    assert {request.headers["authorization"] for request in wire.requests} == {"Bearer its-own"}
    assert not secrets(wire.requests)


@pytest.mark.parametrize("key", [None, "secret-given"])
def test_no_secret_follows_a_redirect_to_another_server(wire, key):
    wire.moved = {"api.openai.com": "other.test"}
    assert tokentree.connect(api_key=key).generate(ASK).text == "A"
    assert len(secrets(wire.requests)) == len(SENT)
    assert not secrets([request for request in wire.requests if request.url.host == "other.test"])


def test_a_server_that_wants_a_key_is_told_how_to_get_it(wire):
    wire.status = 401
    with pytest.raises(tokentree.RemoteError, match=r"goes only to OpenAI.*--url-key"):
        tokentree.connect("http://box.test").generate(ASK)


@pytest.mark.parametrize(
    "command", [("generate", "a", "--chat"), ("serve", "--port", 0, "--api-key", "secret-ours")]
)
@pytest.mark.parametrize("key", [None, "its-own"])
def test_commands_send_only_the_key_for_their_url(wire, run, monkeypatch, command, key):
    monkeypatch.setattr("tokentree.server.running.run", lambda *_, **__: None)
    flags = ["--url-key", key] if key else []
    assert run(None, *command, "--url", "http://box.test", *flags, variables=SECRETS).code == 0
    assert {request.headers["authorization"] for request in wire.requests} == {f"Bearer {key or 'none'}"}
    assert not secrets(wire.requests)
