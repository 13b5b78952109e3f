import logging
import socket
import threading
import traceback

import pytest

import tokentree
from tests.remote.fake import reciting

ASK = [{"role": "user", "content": "Hello"}]
KEY = "sk-very-secret"


def test_a_prediction_is_passed_and_reported(fake):
    fake.logits = reciting("aa bb")
    result = fake.connect().generate(ASK, prediction="aa cc")
    assert fake.bodies[0]["prediction"] == {"type": "content", "content": "aa cc"}
    stats = result.stats
    assert (result.text, stats.accepted_prediction_tokens, stats.rejected_prediction_tokens) == ("aa bb", 4, 3)


def test_streams_and_logprobs(fake):
    fake.logits = reciting("aa bb")
    stream = fake.connect().stream(ASK)
    assert [chunk.text for chunk in stream] == list("aa bb")
    assert (stream.result.stats.completion_tokens, stream.result.stats.requests) == (2, 1)
    details = fake.connect().generate(ASK, logprobs=3).logprobs
    assert [(one.text, len(one.top)) for one in details] == [("aa", 3), (" bb", 3)]


def test_a_default_gives_way_to_a_refusal_but_a_choice_does_not(fake):
    fake.logits, fake.refuses = reciting("aa"), {"temperature", "max_tokens", "prediction"}
    model = fake.connect()
    assert model.generate(ASK, max_tokens=9).text == "aa"
    assert fake.bodies[-1]["max_completion_tokens"] == 9
    for option in {"temperature": 0.5}, {"prediction": "aa"}:
        with pytest.raises(tokentree.RemoteError, match=next(iter(option))):
            model.generate(ASK, **option)


@pytest.mark.parametrize("refuses", [set(), {"prediction"}])
def test_edit(fake, refuses):
    fake.logits, fake.refuses = reciting("Here:\n````python\nx = 2\n````\nDone."), refuses
    assert fake.connect().edit("x = 1\r\n", "Make it 2.").text == "x = 2\r\n"
    assert fake.bodies[0]["prediction"]["content"] == "x = 1\n"
    fake.logits = reciting("I would rather not.")
    with pytest.raises(tokentree.IncompleteError, match="no file"):
        fake.connect().edit("x = 1\n", "Make it 2.")


def test_a_string_prompt_is_healed_by_mask(fake):
    def logits(prompt, tokens):
        return reciting({"zz": " ab", "zz ab": " cd"}.get(prompt, "??"))(prompt, tokens)

    fake.logits = logits
    result = fake.connect().generate("zz a", max_tokens=5)
    assert (result.text, result.heal, result.stats.requests) == ("b cd", "dynamic-once", 2)
    assert fake.connect().generate("zz a", heal="off").text == "??"


def test_a_schema_is_checked_afterwards(fake):
    def schema(kind):
        return {"type": "object", "properties": {"choice": {"type": kind}}, "required": ["choice"]}

    assert fake.connect().generate(ASK, schema=schema("string")).value == {"choice": "free"}
    with pytest.raises(tokentree.ConstraintError, match="breaks the schema"):
        fake.connect().generate(ASK, schema=schema("integer"))
    fake.logits = reciting("bb")
    assert fake.connect().generate(ASK, choices=["aa", "bb"]).value == "bb"


@pytest.mark.parametrize(
    "option", [{"beams": 2}, {"regex": "a"}, {"top_k": 3}, {"banned": "a"}, {"heal": "exact"}, {"lookup": True}]
)
def test_nothing_is_dropped_silently(fake, option):
    with pytest.raises(tokentree.InputError, match=f"cannot take {next(iter(option))}"):
        fake.connect().generate(ASK, **option)
    assert not fake.bodies


@pytest.mark.parametrize("fault", [(429, {}), (503, {}), "drop"])
def test_passing_faults_are_retried_and_lasting_ones_reported(fake, fault):
    fake.logits, fake.faults = reciting("aa"), [fault]
    result = fake.connect().generate(ASK)
    assert (result.text, result.stats.requests) == ("aa", 2)
    fake.faults = [fault] * 2
    with pytest.raises(tokentree.RemoteError, match=r"127\.0\.0\.1"):
        fake.connect(max_retries=1).generate(ASK)


@pytest.mark.parametrize("fault", ["cut", (200, {"choices": [{"index": 7}]}), (200, "<html>")])
def test_a_broken_answer_is_an_error(fake, fault):
    fake.logits, fake.faults = reciting("aa"), [fault]
    with pytest.raises(tokentree.RemoteError):
        _ = fake.connect().stream(ASK).result if fault == "cut" else fake.connect().generate(ASK)


def test_the_key_shows_in_no_error_or_log(fake, caplog):
    caplog.set_level(logging.DEBUG)
    fake.faults = [(401, {"error": {"message": f"Incorrect API key: {KEY}"}})]
    with pytest.raises(tokentree.RemoteError, match="check the API key") as caught:
        fake.connect(api_key=KEY).generate(ASK)
    assert KEY not in "".join(traceback.format_exception(caught.value)) + caplog.text
    with pytest.raises(tokentree.InputError) as caught:
        fake.connect(api_key=f"{KEY}\nx")
    assert KEY not in str(caught.value)


def test_the_environment_gives_the_url_and_a_dead_one_is_named(fake, monkeypatch):
    fake.logits = reciting("aa")
    monkeypatch.setenv("OPENAI_BASE_URL", fake.url)
    assert tokentree.connect().generate(ASK).text == "aa"
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(tokentree.RemoteError, match="server is running"):
            tokentree.connect(f"http://127.0.0.1:{unused.getsockname()[1]}", max_retries=0).generate(ASK)
    with pytest.raises(tokentree.InputError, match="must look like"):
        tokentree.connect("localhost:8000")


def test_batches_keep_their_order_and_a_bounded_number_in_flight(fake):
    fake.logits, fake.gate = lambda question, tokens: reciting(question)(question, tokens), threading.Barrier(4)
    prompts = [[{"role": "user", "content": str(number)}] for number in range(12)]
    results = fake.connect(concurrency=4).generate_many([*prompts, 5], on_error="return")
    assert [getattr(one, "text", None) for one in results] == [*map(str, range(12)), None]
    assert fake.most_in_flight == 4


def test_a_default_limit_that_is_too_large_is_dropped(fake):
    fake.logits, fault = reciting("aa"), (400, {"error": {"message": "max_tokens is too large: 256."}})
    fake.faults = [fault]
    assert fake.connect().generate(ASK).text == "aa"
    fake.faults = [fault]
    with pytest.raises(tokentree.RemoteError, match="too large"):
        fake.connect().generate(ASK, max_tokens=256)


def test_a_prediction_refused_beside_another_field_is_sent_again_without_it(fake):
    fake.logits = reciting("````\nx\n````")
    fake.faults = [(400, {"error": {"message": "presence_penalty is not supported with prediction"}})]
    model = fake.connect()
    assert [model.edit("y\n", "Fix.", presence_penalty=value).text for value in (0.5, 0)] == ["x\n"] * 2
    assert ["prediction" in body for body in fake.bodies] == [True, False, True]


def test_healing_that_cannot_be_done_is_not_claimed(fake):
    assert fake.connect().generate("a", max_tokens=1).heal == "off"
    with pytest.raises(tokentree.InputError, match="several tokens"):
        fake.connect().generate("a", heal="last")


def test_a_schema_that_is_refused_as_strict_is_sent_again_as_loose(fake):
    fake.faults = [(400, {"error": {"message": "Invalid schema for response_format 'output'"}})]
    schema = {"type": "object", "properties": {"choice": {"type": "string"}}}
    assert fake.connect().generate(ASK, schema=schema).value == {"choice": "free"}
    assert [body["response_format"]["json_schema"]["strict"] for body in fake.bodies] == [True, False]
