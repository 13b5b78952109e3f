"""The OpenAI routes through the official client, with the library as the oracle."""

import json

import openai
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk

import tokentree
from tests.toy import BYTES, Toy, reciter, tokenizer

ASK = [{"role": "user", "content": "ab"}]
TEXT = "def total(rows):\n    return sum(é for é in rows)\n"


@pytest.fixture
def toy():
    return Toy(words=tokenizer(BYTES))


def test_samples_and_logprobs_equal_the_library_streamed_or_not(serve, toy):
    options = {"n": 2, "seed": 3, "max_tokens": 12, "presence_penalty": 0.5, "stop": ["ab"], "logit_bias": {40: 5}}
    expected = toy.generate(ASK, temperature=1, logprobs=2, **options).alternatives
    request = {"model": "any", "messages": ASK, "logprobs": True, "top_logprobs": 2, **options}
    request["prediction"] = {"type": "content", "content": expected[0].text}
    client = serve(toy).client
    whole = ChatCompletion.model_validate(client.chat.completions.create(**request).to_dict())
    stream = client.chat.completions.create(**request, stream=True, stream_options={"include_usage": True})
    *chunks, last = (ChatCompletionChunk.model_validate(chunk.to_dict()) for chunk in stream)
    assert whole.usage.completion_tokens == last.usage.completion_tokens == sum(len(one.tokens) for one in expected)
    for index, one in enumerate(expected):
        parts = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == index]
        assert whole.choices[index].message.content == "".join(part.delta.content for part in parts) == one.text
        assert (parts[0].delta.role, parts[-1].finish_reason) == ("assistant", one.finish_reason)
        for listed in (
            whole.choices[index].logprobs.content,
            [step for part in parts for step in part.logprobs.content],
        ):
            assert [(bytes(step.bytes), len(step.top_logprobs)) for step in listed] == [
                (step.bytes, 2) for step in one.logprobs
            ]
            assert [step.logprob for step in listed] == pytest.approx([step.logprob for step in one.logprobs])


@pytest.mark.parametrize("form", ["text", "parts", "bare"])
def test_a_prediction_is_counted(serve, form):
    old = TEXT.replace("sum", "max")
    content = [{"type": "text", "text": old[:9]}, {"type": "text", "text": old[9:]}] if form == "parts" else old
    prediction = old if form == "bare" else {"type": "content", "content": content}
    answer = serve(reciter(TEXT, after="<s>a\n")).client.chat.completions.create(
        model="x", messages=ASK, prediction=prediction
    )
    details = answer.usage.completion_tokens_details
    assert answer.choices[0].message.content == TEXT
    assert 20 < details.accepted_prediction_tokens < answer.usage.completion_tokens
    assert details.rejected_prediction_tokens > 0


def test_completions_take_several_prompts_and_our_options(serve, toy):
    options = {"beams": 3, "regex": "[a-c]{4}", "banned": "aa", "heal": "last"}
    answer = serve(toy).client.completions.create(
        model="x", prompt=["ab", "c a"], n=2, logprobs=1, extra_body=options
    )
    expected = [one for prompt in ("ab", "c a") for one in toy.generate(prompt, n=2, **options).alternatives]
    assert [(one.index, one.text) for one in answer.choices] == [(at, one.text) for at, one in enumerate(expected)]
    logprobs = answer.choices[0].logprobs
    assert ["".join(logprobs.tokens[:at]) for at in range(len(logprobs.tokens))] == [
        expected[0].text[:at] for at in logprobs.text_offset
    ]


def test_response_format_choose_and_models(serve, toy):
    server = serve(toy)
    schema = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    shape = {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}
    answer = server.client.chat.completions.create(
        model="x", messages=ASK, response_format=shape, user="me", tools=[]
    )
    assert json.loads(answer.choices[0].message.content) in ({"ok": True}, {"ok": False})
    chosen = server.http.post(
        "/v1/choose", json={"messages": ASK, "options": ["a", "bc"], "normalize": True}
    ).json()
    assert chosen["probabilities"] == pytest.approx(toy.choose(ASK, ["a", "bc"], normalize=True).probabilities)
    assert [model.id for model in server.client.models.list()] == ["toy"]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"tools": [{"type": "function"}]}, "tools"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "image_url"),
        ({"n": 129}, "limit of 128"),
        ({"beams": 65}, "limit of 64"),
        ({"stop": ["a"] * 1001}, "1,000"),
        ({"temperature": -1}, "temperature"),
        ({"temprature": 1}, "temprature"),
        ({"draft_model": "some/model"}, "draft_model"),
        ({"schema": {"$ref": "http://127.0.0.1:9/x"}}, r"\$ref"),
        ({"prediction": "x" * (5 << 20)}, "limit"),
        ({"messages": [{"role": "user", "content": "x" * 600}]}, "context holds 512"),
        ({"regex": "a", "banned": "a", "stream": True}, "forbidden"),
        ({"messages": 3}, "messages"),
    ],
)
def test_a_bad_request_is_a_400_that_names_the_cause(serve, toy, fields, named):
    with pytest.raises(openai.BadRequestError, match=named):
        serve(toy).client.chat.completions.create(model="x", messages=ASK, extra_body=fields)


def test_an_error_in_the_middle_of_a_stream(serve, toy):
    stream = serve(toy).client.completions.create(
        model="x", prompt="Q", stream=True, extra_body={"regex": "[ab]{9}c", "banned": "c", "lookup": False}
    )
    with pytest.raises(openai.APIError, match="forbidden"):
        list(stream)


def test_in_front_of_another_server(serve):
    behind = serve(reciter(TEXT, after="<s>a\n"))
    front = serve(tokentree.connect(behind.url, api_key="none"))
    stream = front.client.chat.completions.create(model="x", messages=ASK, stream=True, prediction=TEXT)
    assert "".join(chunk.choices[0].delta.content for chunk in stream) == TEXT
    refused = front.http.post("/v1/chat/completions", json={"messages": ASK, "trace": True})
    assert (refused.status_code, "trace" in refused.text) == (400, True)


@pytest.mark.parametrize(
    "options", [{"beams": 3, "n": 2, "banned": "a"}, {"choices": ["a", "b"], "heal": "last"}, {"regex": "a+b"}]
)
def test_connecting_to_it_gives_the_librarys_results(serve, toy, options):
    remote = tokentree.connect(serve(toy).url, api_key="none")
    found, expected = (model.generate("c a", max_tokens=5, **options) for model in (remote, toy))
    assert [one.text for one in found.alternatives] == [one.text for one in expected.alternatives]
    assert (found.heal, found.score) == (expected.heal, pytest.approx(expected.score))
    assert remote.choose("c", ["a", "b"]).probabilities == pytest.approx(toy.choose("c", ["a", "b"]).probabilities)
