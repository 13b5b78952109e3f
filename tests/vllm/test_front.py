"""The launcher and the middleware, which need no vLLM."""

import json
import subprocess
import sys

import pytest
from fastapi import FastAPI, Request
from fastapi.testclient import TestClient

import tokentree
from tokentree.cli import app
from tokentree.options import MAX_PREDICTION
from tokentree.vllm.launch import Installed, launch
from tokentree.vllm.middleware import Predictions


@pytest.mark.parametrize(
    ("version", "method", "warned"),
    [
        ("0.32.0+cpu", "custom_class", False),
        ("0.33.1", "custom_class", False),
        ("0.34.0rc1", "tokentree", True),
        ("1.0.0", "tokentree", True),
    ],
)
def test_each_version_gets_its_settings(version, method, warned):
    command, warning = launch(["org/model", "-dp", "2"], Installed(version))
    assert command[3:7] == ["serve", "org/model", "-dp", "2"]
    assert json.loads(command[command.index("--speculative-config") + 1])["method"] == method
    assert ("Copying" in command[command.index("--worker-cls") + 1], bool(warning)) == (warned, warned)


@pytest.mark.parametrize("version", ["0.31.9", "0.4.0", "dev"])
def test_another_version_is_told_the_supported_ones(version):
    with pytest.raises(tokentree.LoadError, match=r"supports vLLM 0\.32 and 0\.33"):
        launch(["org/model"], Installed(version))


@pytest.mark.parametrize(
    "flag", ["--speculative-config", "--speculative_config={}", "-sc.method=ngram", "--async-scheduling"]
)
def test_flags_that_would_switch_the_plug_in_off_are_refused(flag):
    with pytest.raises(tokentree.InputError, match="leave out -"):
        launch(["org/model", flag], Installed("0.32.0"))


def test_the_plug_in_imports_no_runtime():
    program = "import sys, tokentree.cli, tokentree.vllm.drafts, tokentree.vllm.middleware; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "transformers", "llama_cpp", "llguidance", "openai"} & set(loaded.split())


@pytest.fixture
def client():
    api = FastAPI()
    api.add_middleware(Predictions, vllm=Installed("0.32.0"))
    api.get("/v1/models")(lambda: {"data": [{"id": "m"}]})

    @api.post("/v1/chat/completions")
    async def echo(request: Request):
        return {"body": (await request.body()).decode(), "length": int(request.headers["content-length"])}

    return TestClient(api)


def test_the_list_of_models_announces_the_plug_in(client):
    (card,) = client.get("/v1/models").json()["data"]
    assert (card["id"], card["tokentree"]["version"]) == ("m", tokentree.__version__)


@pytest.mark.parametrize("content", ["né", [{"type": "text", "text": "n"}, {"type": "text", "text": "é"}]])
def test_the_standard_field_reaches_the_scheduler(client, content):
    body = {"prediction": {"type": "content", "content": content}, "vllm_xargs": {"own": 1}, "n": 2}
    echo = client.post("/v1/chat/completions", json=body).json()
    assert json.loads(echo["body"]) == {"vllm_xargs": {"own": 1, "prediction": "né"}, "n": 2}
    assert echo["length"] == len(echo["body"].encode())


@pytest.mark.parametrize("body", ['{"messages": "a prediction"}', '{"prediction": ', '["prediction"]', "{}"])
def test_other_bodies_pass_as_they_are(client, body):
    assert client.post("/v1/chat/completions", content=body).json()["body"] == body


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: {"prediction": {"content": "é" * (MAX_PREDICTION // 2 + 1)}}, "the limit is"),
        (lambda: {"vllm_xargs": {"prediction": "a" * (MAX_PREDICTION + 1)}}, "the limit is"),
        (lambda: {"vllm_xargs": {"prediction": 5}}, "must be a string"),
        (lambda: {"prediction": {"content": [5]}}, "text parts"),
        (lambda: {"prediction": {"content": "\ud800"}}, "not valid Unicode"),
    ],
)
def test_a_bad_prediction_is_refused(client, make, cause):
    answer = client.post("/v1/chat/completions", content=json.dumps(make()))
    assert answer.status_code == 400
    assert cause in answer.json()["error"]["message"]


def test_the_command_passes_vllms_flags_on_as_they_are(monkeypatch):
    started = []
    monkeypatch.setattr("tokentree.vllm.launch.installed", lambda: Installed("0.33.0"))
    monkeypatch.setattr("os.execv", lambda _, command: started.extend(command))
    flags = ["org/model", "-dp", "2", "--port=1", "-q", "awq", "--help"]
    app(["vllm", *flags], standalone_mode=False)
    assert started[4 : 4 + len(flags)] == flags
