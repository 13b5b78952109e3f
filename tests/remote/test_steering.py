"""Steering against the local decoder, on toy models behind a stand-in for vLLM."""

import json
from collections import Counter
from contextlib import ExitStack

import jsonschema
import numpy as np
import pytest

import tokentree
from tests.engine.test_sections import ASK, CALL, HARMONY, QWEN, TOOLS, scripted, streamed
from tests.remote.fake_vllm import FakeVllm
from tests.toy import BYTES, Toy, tokenizer
from tokentree.extend import Constraint
from tokentree.options import Default

THOUGHT = "<think>\nHm é</think>\n\n"


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def start(toy, **settings):
            server = stack.enter_context(FakeVllm(toy, **settings))
            stack.callback(server.shutdown)
            return server

        yield start


def essence(result):
    return result.text, result.reasoning, result.tool_calls, result.cut_call, result.finish_reason


@pytest.mark.parametrize("special", [False, True])
@pytest.mark.parametrize(
    ("reply", "options"),
    [
        ("It is 7.", {"think": True}),
        ("It is 7.", {"think": 2, "max_tokens": 20}),
        ("It is 7.", {"think": False, "max_tokens": 8}),
        ("It is 7.", {"think": True, "regex": "It is [0-6]"}),
        ("Hm, it is 7.", {"think": True, "stop": ["m", "a", "b", "c", "d"]}),
        ("Hm, 7.", {"think": True, "banned": "Hm", "max_tokens": 20}),
        (CALL, {"think": True, "tools": TOOLS}),
        (CALL, {"think": True, "tools": TOOLS, "max_tokens": 60}),
        (CALL.replace('"days": 2', '"days": 9'), {"tools": TOOLS, "tool_choice": "weather", "max_tokens": 120}),
    ],
)
def test_reasoning_and_tool_calls_equal_the_local_ones(serve, reply, options, special):
    toy = scripted(QWEN, THOUGHT + reply, special=special)
    assert essence(streamed(serve(toy).connect(), **options)) == essence(toy.generate(ASK, **options))


def test_reasoning_takes_one_request_and_not_the_answers_tokens(serve):
    thought = "Hm, it takes more than 25 tokens to see why"
    text = f"<|channel|>analysis<|message|>{thought}<|end|><|start|>assistant<|channel|>final<|message|>7"
    result = serve(scripted(HARMONY, text)).connect().generate(ASK, think=True, max_tokens=Default(25))
    assert (result.reasoning, result.text, result.finish_reason) == (thought, "7", "stop")
    assert result.stats.requests <= 2


def test_choose_thinks_first(serve):
    toy = scripted(QWEN, "<think>\nHm, let me see about that</think>\n\nno")
    found, expected = (model.choose(ASK, ["yes", "no"], think=True) for model in (serve(toy).connect(), toy))
    assert (found.value, found.reasoning) == ("no", expected.reasoning)
    assert found.stats.requests < 8


@pytest.mark.parametrize("seed", range(4))
def test_a_schema_that_no_grammar_can_say_is_met_by_stepping_back(serve, seed):
    schema = {"type": "array", "items": {"type": "integer", "minimum": 0, "maximum": 3, "not": {"const": 2}}}
    schema |= {"uniqueItems": True, "minItems": 3, "maxItems": 3}
    remote = serve(Toy(words=tokenizer(BYTES))).connect()
    stream = remote.stream("a", schema=schema, temperature=seed / 2, seed=seed, max_tokens=40, heal="off")
    text = "".join(chunk.text for chunk in stream)
    jsonschema.validate(json.loads(text), schema)
    assert (text, stream.result.means) == (stream.result.text, "steered")


def test_quotes_and_groups_have_the_local_spans_and_confidence(serve):
    toy, source = Toy(words=tokenizer(BYTES)), 'a "b" c\nab ba'
    schema = {"type": "array", "items": {"type": "string", "format": "quote"}, "minItems": 2, "maxItems": 2}
    for options in {"schema": schema, "sources": [source]}, {"regex": "(?P<x>[a-c]{2})-(?P<y>[0-9])"}:
        found, expected = (
            one.generate("a", heal="off", max_tokens=40, **options) for one in (serve(toy).connect(), toy)
        )
        assert found.text == expected.text
        assert len(found.fields) == 2
        for name, field in expected.fields.items():
            assert found.fields[name].span == field.span
            assert found.fields[name].confidence == pytest.approx(field.confidence, rel=0.1)


class Even(Constraint):
    def allows(self, token, piece):
        return token % 2 == 0


@pytest.mark.parametrize("speculates", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"constraints": [Even()]},
        {"banned": ["a", "b"]},
        {"stop": list("abcde")},
        {"regex": "[^a]{4}"},
        {"logprobs": 1},
    ],
)
def test_rules_hold_with_and_without_logit_bias(serve, options, speculates):
    pairs = [bytes([a, b]) for a in range(48, 88) for b in range(48, 88)]  # More than one request can name.
    toy = Toy(words=tokenizer([*BYTES, *pairs]))
    remote = serve(toy, speculates=speculates).connect()
    for prompt in [5], [6, 7], [8]:
        first = toy.generate(prompt, max_tokens=1).tokens
        for ban in {"banned_tokens": first}, {"logit_bias": {first[0]: -np.inf}}:
            found, expected = (model.generate(prompt, max_tokens=6, **options, **ban) for model in (remote, toy))
            assert found.tokens == expected.tokens


def test_named_probabilities_are_right_where_speculation_cannot_list_them(serve):
    toy = Toy(words=tokenizer(BYTES))
    remote = serve(toy, speculates=True).connect()
    assert remote.score("a", "xyz").logprob == pytest.approx(toy.score("a", "xyz").logprob, abs=1e-4)
    found, expected = (model.choose("a", list("bcdxyz"), heal="off") for model in (remote, toy))
    assert found.probabilities == pytest.approx(expected.probabilities, abs=found.error_bound + 1e-3)
    assert found.error_bound < 0.1
    for option in {"min_p": 0.1, "temperature": 1}, {"logit_bias": {5: 1}}:
        with pytest.raises(tokentree.InputError, match="while it speculates"):
            remote.generate("a", **option)


def test_steered_samples_have_the_masked_distribution(serve):
    words = tokenizer(BYTES)
    row = np.full(len(words.vocabulary), -9.0, np.float32)
    row[[words.encode(letter)[0] for letter in "abcd"]] = np.log([0.1, 0.25, 0.15, 0.5])
    remote = serve(Toy(lambda _: row, words)).connect()
    result = remote.generate([5], regex="[a-c]", max_tokens=1, n=200, temperature=1, seed=0)
    drawn, expected = Counter(one.text for one in result.alternatives), {"a": 40, "b": 100, "c": 60}
    assert sum((drawn[text] - count) ** 2 / count for text, count in expected.items()) < 13.8


def test_a_server_that_holds_its_grammar_back_is_steered(serve):
    toy = Toy(words=tokenizer(BYTES))
    remote, options = serve(toy).connect(), {"schema": {"enum": ["ab", "cd"]}, "heal": "off"}
    assert "".join(chunk.text for chunk in remote.stream("a", **options)) == toy.generate("a", **options).text
    with pytest.raises(tokentree.InputError, match="cannot enforce this itself"):
        remote.generate("a", means="native", **options)


def test_one_failed_listing_does_not_last(serve):
    server = serve(Toy(words=tokenizer(BYTES)))
    server.get_faults = [(503, {"error": {"message": "warming up"}})]
    remote = server.connect(max_retries=0)
    with pytest.raises(tokentree.InputError, match="warming up"):
        remote.score("a", "b")
    assert remote.score("a", "b").logprob < 0


def test_the_salt_goes_with_every_request_and_an_abort_is_an_error(serve):
    server = serve(Toy(words=tokenizer(BYTES)))
    remote = server.connect()
    remote.generate("a", regex="a")
    server.bodies.clear()
    remote.generate("ab", banned="a", max_tokens=4, cache_salt="a/b")
    remote.choose("a", ["b", "c"], cache_salt="a/b")
    (salt,) = {body.get("cache_salt") for body in server.bodies}
    assert salt.isalnum()
    server.finish = "abort"
    with pytest.raises(tokentree.RemoteError, match="'abort'"):
        remote.generate([5], max_tokens=2)


@pytest.mark.parametrize("speculates", [False, True])
@pytest.mark.parametrize("option", ["banned_tokens", "logit_bias"])
@pytest.mark.parametrize("count", [1, 1500])
def test_bans_hold_where_the_server_cannot_take_them_as_biases(serve, speculates, option, count):
    toy = Toy(words=tokenizer([*BYTES, *(f"w{number}".encode() for number in range(2000))]))
    liked = toy.generate([5, 6], max_tokens=1).tokens
    bans = [*range(300, 299 + count), *liked]
    options = {option: bans if option == "banned_tokens" else dict.fromkeys(bans, -100), "max_tokens": 6}
    remote = serve(toy, speculates=speculates).connect().generate([5, 6], **options)
    assert remote.tokens == toy.generate([5, 6], **options).tokens


def test_more_biases_than_vllm_holds_are_never_sent(serve):
    server = serve(Toy(words=tokenizer([*BYTES, *(f"w{number}".encode() for number in range(2000))])))
    with pytest.raises(tokentree.InputError, match="1,024 biases"):
        server.connect().generate([5, 6], logit_bias=dict.fromkeys(range(5, 1030), 1.0))
