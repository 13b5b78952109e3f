"""llama-server's routes, with the requests that editors send."""

import itertools
import json
import re
import shutil

import httpx
import pytest

from tests.toy import reciter
from tokentree.backends.llamacpp.native import Weights
from tokentree.backends.llamacpp.tokenizer import read_tokenizer
from tools import assets
from tools.servers import FLOAT32_ATTENTION, llama_server

TIMINGS = [
    f"timings/{stage}_{unit}"
    for stage in ("prompt", "predicted")
    for unit in ("n", "ms", "per_token_ms", "per_second")
]
VIM = {
    "id_slot": 0,
    "model": " ",
    "input_prefix": "def load():\n",
    "input_suffix": "\n    pass\n",
    "input_extra": [{"text": "x = '<fim_middle>'\n", "time": [1, 2], "filename": "a.py"}],
    "prompt": "    import nump",
    "n_predict": 128,
    "stop": [],
    "n_indent": 4,
    "top_k": 40,
    "top_p": 0.9,
    "stream": False,
    "samplers": ["top_k", "top_p", "infill"],
    "cache_prompt": True,
    "t_max_prompt_ms": 500,
    "t_max_predict_ms": 60_000,
    "response_fields": ["content", *TIMINGS, "truncated", "tokens_cached"],
}


@pytest.fixture(scope="module")
def starcoder():
    return read_tokenizer(
        Weights(bytes(assets.llama_source() / "models/ggml-vocab-starcoder.gguf"), vocabulary_only=True)
    )


@pytest.fixture
def coder(starcoder):
    """It goes on from the middle marker as if the last word had been moved there."""
    return reciter(" numpy\n    a = 1\n    b = 2\nprint(a)\nprint(b)\n", after="<fim_middle>", words=starcoder)


def test_llama_vim(serve, coder, starcoder):
    response = serve(coder).http.post("/infill", json=VIM)
    assert re.match(r'\{.*"content"\s*:"', response.text)  # It checks the text this way before it parses it.
    assert list(response.json()) == VIM["response_fields"]
    assert response.json()["content"] == "y\n    a = 1\n    b = 2\n"
    names = {token: name.encode() for name, token in starcoder.vocabulary.specials.items()}
    prompt = min(coder.runtime.seen, key=len)
    assert b"".join(names.get(token) or coder.pieces[token] for token in prompt).decode() == (
        "<repo_name>project\n<file_sep>a.py\nx = '<fim_middle>'\n<file_sep>file\n"
        "<fim_prefix>def load():\n    import<fim_suffix>\n    pass\n<fim_middle>"
    )
    assert prompt.count(starcoder.infill.middle) == 1


def test_warming_several_answers_and_the_time_limit(serve, coder, monkeypatch):
    http = serve(coder).http
    warm = {
        "input_prefix": "",
        "input_suffix": "",
        "prompt": "",
        "n_predict": 0,
        "samplers": [],
        "response_fields": [""],
    }
    assert http.post("/infill", json=VIM | warm).json() == {}
    answers = http.post("/infill", json=VIM | {"n_cmpl": 2, "response_fields": ["index", "timings/cache_n"]}).json()
    assert [one["index"] for one in answers] == [0, 1]
    assert answers[0]["timings/cache_n"] > 15
    monkeypatch.setattr(
        "tokentree.server.llama.time", type("Clock", (), {"perf_counter": itertools.count(1).__next__})
    )
    assert http.post("/infill", json=VIM | {"t_max_predict_ms": 500}).json()["content"].rstrip(" ") == "y\n"


def test_a_large_file_is_cut_to_fit_and_stays_cached(serve, coder):
    lines = "".join(f"value_{number} = {number}\n" for number in range(3000))
    large = VIM | {"input_prefix": lines, "input_suffix": lines, "input_extra": [{"text": lines[:900]}] * 30}
    http = serve(coder).http
    first, second = (
        http.post("/infill", json=large | {"prompt": line}).json() for line in ("    import nu", "    import num")
    )
    assert (first["truncated"], second["content"][:2]) == (True, "py")
    assert second["timings/prompt_n"] < 530 < 2000 < first["timings/prompt_n"] < 4096


def test_rendered_prompts_and_suffix_on_the_completions_route(serve, coder):
    create = serve(coder).client.completions.create
    rendered = "<fim_prefix>import nump<fim_suffix>\n<fim_middle>"
    for prompt in {"prompt": rendered}, {"prompt": "import nump", "suffix": "\n"}:
        assert create(model="x", stop=["\n"], **prompt).choices[0].text == "y"


def test_continue(serve):
    body = {
        "prompt": "Q",
        "stream": True,
        "n_predict": 99,
        "min_p": 0.1,
        "mirostat": 0,
        "stop": ["STOP"],
        "temperature": 0,
    }
    text = serve(reciter("a b STOP c")).http.post("/completion", json=body).text
    events = [json.loads(line.removeprefix("data: ")) for line in text.split("\n\n") if line]
    assert "".join(event["content"] for event in events) == "a b "
    assert [event["stop"] for event in events] == [False] * (len(events) - 1) + [True]
    assert (events[-1]["stop_type"], events[-1]["stopping_word"]) == ("word", "STOP")


def test_a_model_without_infill_tokens_says_so(serve):
    response = serve(reciter("a")).http.post("/infill", json=VIM)
    assert (response.status_code, "no infill tokens" in response.text) == (400, True)


def test_answers_have_the_real_llama_servers_shape(serve, on_llamacpp):
    program = shutil.which("llama-server") or pytest.skip("llama-server is not on the PATH")
    body = {
        "prompt": "def add(a, b):\n    c = a + b\n    return",
        "temperature": 0,
        "n_predict": 20,
        "n_probs": 2,
        "n_indent": 4,
    }
    with llama_server(program, assets.gguf(assets.SMALL, "f32"), "-c", "512", *FLOAT32_ATTENTION) as url:
        theirs = httpx.post(f"{url}/completion", json=body, timeout=60).json()
    ours = serve(on_llamacpp).http.post("/completion", json=body).json()
    assert {name: type(value) for name, value in ours.items()} == {
        name: type(value) for name, value in theirs.items()
    }
    assert ours["timings"].keys() >= theirs["timings"].keys()
    assert ours["completion_probabilities"][0].keys() == theirs["completion_probabilities"][0].keys()
    assert (ours["content"], ours["stop_type"]) == (theirs["content"], theirs["stop_type"])


@pytest.mark.parametrize(
    ("fields", "status"),
    [({"repeat_last_n": 0}, 200), ({"samplers": ["top_k"]}, 200), ({"repeat_last_n": 64}, 400)],
)
def test_penalties_follow_their_switches(serve, fields, status):
    body = {"prompt": "Q", "temperature": 0, "presence_penalty": 99, **fields}
    response = serve(reciter("ccc")).http.post("/completion", json=body)
    assert (response.status_code, response.json().get("content", "ccc")) == (status, "ccc")
