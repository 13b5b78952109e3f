"""Fields that vLLM and llama-server have, pieces of characters, and the routes about the model."""

import json

import openai
import pytest

from tests.toy import BYTES, END, START, Toy, reciter, tokenizer

ASK = [{"role": "user", "content": "ab"}]
ROUTES = {
    "/v1/chat/completions": {"messages": ASK},
    "/v1/completions": {"prompt": "ab"},
    "/completion": {"prompt": "ab"},
}


def written(response):
    answer = response.json()
    assert response.status_code == 200, answer
    if "choices" not in answer:
        return answer["content"]
    return answer["choices"][0].get("text") or answer["choices"][0]["message"]["content"]


@pytest.mark.parametrize("route", ROUTES)
def test_other_servers_fields_mean_what_they_mean_there(serve, route):
    toy = Toy(words=tokenizer(BYTES), context=48)
    http, prompt = serve(toy).http, next(iter(ROUTES[route].values()))
    base = {"temperature": 1, "seed": 1, "top_p": 1, "min_p": 0, "top_k": 0, "max_tokens": 30}
    for fields, options in (
        ({"top_k": -1}, {}),
        ({"n_predict": -2}, {"max_tokens": 48}),
        ({"max_tokens": -1}, {"max_tokens": 48}),
        ({"n_predict": 3}, {"max_tokens": 3}),
        ({"verbosity": "low", "tool_choice": "none", "tools": [], "mirostat": 0}, {}),
        ({"repeat_penalty": 0.05}, {"repetition_penalty": 0.05}),
        ({"ignore_eos": True, "logit_bias": [[END, 50]]}, {"banned_tokens": END}),
        ({"structured_outputs": {"choice": ["x", "y"]}}, {"choices": ["x", "y"]}),
        (
            {"json_schema": {"type": "boolean"}, "show_schema": False},
            {"schema": {"type": "boolean"}, "show_schema": False},
        ),
    ):
        expected = toy.generate(prompt, **base | options).text
        assert written(http.post(route, json=ROUTES[route] | base | fields)) == expected, fields


def test_skip_special_tokens(serve):
    words = tokenizer(BYTES)
    http = serve(reciter([*words.encode("a"), START, *words.encode("b")])).http
    for fields, text in ({}, "ab"), ({"skip_special_tokens": False}, "a<s>b"):
        assert written(http.post("/v1/completions", json={"prompt": "Q", **fields})) == text


@pytest.mark.parametrize(
    "fields",
    [
        {"detokenize": False},
        {"add_special_tokens": False},
        {"prompt_logprobs": 0},
        {"allowed_token_ids": []},
        {"echo": True},
        {"think": True},
        {"cache_salt": 3},
        {"schema": {"type": "string"}, "json_schema": {"type": "number"}},
        {"schema": {"$schema": "http://["}},
    ],
)
def test_a_field_that_is_not_obeyed_is_refused_even_when_false(serve, fields):
    response = serve(Toy()).http.post("/v1/completions", json={"prompt": "a", **fields})
    assert response.status_code == 400
    assert next(iter(fields)) in response.json()["error"]["message"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_character_of_several_tokens(serve, stream):
    server = serve(reciter("x€😀y"))
    answer = server.client.completions.create(model="x", prompt="Q", logprobs=100, temperature=0, stream=stream)
    parts = [chunk.choices[0].logprobs for chunk in (answer if stream else [answer])]
    tokens = [token for part in parts for token in part.tokens]
    assert tokens[:5] == ["x", r"bytes:\xe2", r"bytes:\x82", r"bytes:\xac", r"bytes:\xf0"]
    assert [offset for part in parts for offset in part.text_offset] == [0, 1, 1, 1, 2, 2, 2, 2, 3, 4]
    assert "\ufffd" not in json.dumps([part.to_dict() for part in parts], ensure_ascii=False)
    traced = server.http.post("/v1/completions", json={"prompt": "Q", "beams": 1, "trace": True}).json()
    steps = traced["choices"][0]["trace"]
    assert b"".join(bytes(step["bytes"][step["kept"].index(True)]) for step in steps).decode() == "x€😀y"


@pytest.mark.parametrize("prompt", ["a", ["a", "b"]])
def test_a_timeout_is_not_retried(serve, prompt):
    toy = Toy()
    response = serve(toy).http.post("/v1/completions", json={"prompt": prompt, "timeout": 1e-9})
    assert (response.status_code, response.headers["x-should-retry"], toy.runtime.passes) == (408, "false", [])


def test_a_choice_has_its_named_groups(serve):
    answer = serve(Toy()).http.post("/v1/completions", json={"prompt": "c", "regex": "a(?P<rest>bc)"}).json()
    field = answer["choices"][0]["fields"]["rest"]
    assert (field["value"], field["span"]) == ("bc", [1, 3])


def test_tokenize_in_both_dialects(serve):
    toy = Toy(words=tokenizer(BYTES))
    http, text = serve(toy).http, "ab</s>é"

    def tokens(**body):
        return http.post("/tokenize", json=body).json()["tokens"]

    ids = toy.tokenize(text)
    assert tokens(content=text) == tokens(prompt=text, add_special_tokens=False) == ids
    assert tokens(prompt=text) == tokens(content=text, add_special=True) == [START, *ids]
    assert toy.spell(tokens(content=text, parse_special=False)).decode() == text
    assert [one["piece"] for one in tokens(content=text, with_pieces=True)] == ["ab", "</s>", [0xC3], [0xA9]]
    assert http.post("/detokenize", json={"tokens": ids}).json()["content"] == text
    for route, body in ("/tokenize", {}), ("/tokenize", {"content": "\ud800"}), ("/detokenize", {"tokens": [-1]}):
        assert http.post(route, content=json.dumps(body)).status_code == 400


def test_one_model_by_its_name(serve):
    models = serve(Toy(), name="org/toy").client.models
    assert (models.retrieve("org/toy").id, models.retrieve("org/toy").max_model_len) == ("org/toy", 512)
    with pytest.raises(openai.NotFoundError, match="org/toy"):
        models.retrieve("other")
