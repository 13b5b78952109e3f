"""Thinking, tools and records on a hosted API and on another tokentree server."""

import gc
import json
import weakref
from functools import partial

import pydantic
import pytest

import tokentree
from tests.engine.test_sections import ASK, CALL, QWEN, TOOLS, scripted, streamed
from tests.remote.fake import reciting, sse
from tests.remote.test_faults import answer
from tests.server.conftest import serving
from tests.toy import BYTES, Toy, tokenizer


def call(arguments, name="weather"):
    return {"id": "c1", "type": "function", "function": {"name": name, "arguments": arguments}}


@pytest.mark.parametrize(
    ("think", "effort", "limit"),
    [(False, "none", 256), (True, "medium", 4352), (200, "low", 456), (9000, "high", 9256), ("auto", None, 256)],
)
@pytest.mark.filterwarnings("ignore:the model reasoned")
def test_think_becomes_an_effort(fake, think, effort, limit):
    fake.faults = [answer(content="7", reasoning="Hm")]
    result = fake.connect().generate(ASK, think=think)
    assert (fake.bodies[0].get("reasoning_effort"), fake.bodies[0]["max_tokens"]) == (effort, limit)
    assert (result.text, result.reasoning) == ("7", "Hm")


@pytest.mark.parametrize(
    ("kind", "field"), [("vllm", "thinking_token_budget"), ("llamacpp", "thinking_budget_tokens")]
)
def test_an_engines_chat_route_gets_the_budget(fake, kind, field):
    fake.kind = kind
    fake.faults = [answer(content="7", reasoning="Hm")] * 2
    for think in 512, True:
        assert fake.connect().generate(ASK, think=think).text == "7"
    sent = [(body.get(field), body["chat_template_kwargs"]["enable_thinking"]) for body in fake.bodies]
    assert sent == [(512, True), (None, True)]


def test_a_model_without_reasoning_takes_only_think_false(fake):
    model, fake.logits, fake.refuses = fake.connect(), reciting("no"), {"reasoning_effort"}
    assert model.generate(ASK, think=False).text == model.choose(ASK, ["yes", "no"], think=False).value == "no"
    for ask in lambda: model.generate(ASK, think=True), lambda: model.choose(ASK, ["yes", "no"], think=True):
        with pytest.raises(tokentree.RemoteError, match="reasoning_effort"):
            ask()


def test_a_streamed_call_and_its_next_turn(fake):
    deltas = [
        {"reasoning_content": "Hm"},
        {"tool_calls": [{"index": 0, **call("")}]},
        *({"tool_calls": [{"index": 0, "function": {"arguments": part}}]} for part in ('{"city":', '"Oslo"}')),
    ]
    ending = {"choices": [{"delta": {}, "finish_reason": "tool_calls"}]}
    model, fake.faults = fake.connect(), [(200, sse(*({"choices": [{"delta": one}]} for one in deltas), ending))]
    result = streamed(model, tools=TOOLS, tool_choice="weather")
    assert fake.bodies[0]["tool_choice"] == {"type": "function", "function": {"name": "weather"}}
    assert result.tool_calls == [tokentree.ToolCall("weather", {"city": "Oslo"}, "c1")]
    assert result.finish_reason == "tool_calls"
    model.generate([*ASK, result.message, {"role": "tool", "tool_call_id": "c1", "content": "Rain"}], max_tokens=1)
    assert fake.bodies[1]["messages"][-2]["tool_calls"] == [call('{"city": "Oslo"}')]


@pytest.mark.parametrize(
    ("calls", "cause"),
    [
        ([call('{"city": 5}')], "break its schema"),
        ([call('{"city"')], "break its schema"),
        ([call("{}", "rm")], "not a tool"),
        ([], "ignored tool_choice"),
        ([call("", "now")] * 2, "several calls"),
    ],
)
def test_a_call_that_breaks_the_request_is_an_error(fake, calls, cause):
    fake.faults = [answer(content="a", tool_calls=calls)]
    with pytest.raises(tokentree.ConstraintError, match=cause):
        fake.connect().generate(ASK, tools=TOOLS, tool_choice="required", parallel_tool_calls=False)


def test_a_cut_call_is_reported_as_cut(fake):
    fake.faults = [answer("length", tool_calls=[call("{}", "now"), call('{"ci')])]
    result = fake.connect().generate(ASK, tools=TOOLS)
    assert ([one.name for one in result.tool_calls], result.cut_call.text) == (["now"], '{"ci')


class Note(pydantic.BaseModel):
    word: tokentree.Quote

    @pydantic.field_validator("word")
    @classmethod
    def known(cls, word):
        return word


def test_a_hosted_quote_is_checked_afterwards(fake):
    fake.faults = [answer(content=json.dumps({"word": word})) for word in ("blue", "green")]
    assert fake.connect().extract("a blue pot", Note).fields["/word"].span == (2, 6)
    with pytest.raises(tokentree.ConstraintError, match="breaks the schema"):
        fake.connect().extract("a blue pot", Note)


def test_another_tokentree_server_thinks_and_calls_tools():
    toy = scripted(QWEN, f"<think>\nHm é</think>\n\n{CALL}")
    with serving(toy) as server, tokentree.connect(server.url, api_key="none") as model:
        for options in (
            {"think": True, "tools": TOOLS},
            {"think": 2, "max_tokens": 20},
            {"think": False, "max_tokens": 3},
        ):
            found, expected = streamed(model, **options), toy.generate(ASK, **options)
            assert (found.message, found.finish_reason) == (expected.message, expected.finish_reason)
        assert model.choose(ASK, ["yes", "no"], think=True).reasoning == "Hm é"


def test_another_tokentree_server_quotes_and_keeps_salts_apart():
    toy, options = Toy(words=tokenizer(BYTES)), {"schema": Note, "sources": ["a blue pot"], "max_tokens": 40}
    with serving(toy) as server, tokentree.connect(server.url, api_key="none") as model:
        found, expected = (one.generate("a", **options).fields["/word"] for one in (model, toy))
        assert (found.value, found.span) == (expected.value, expected.span)
        salts = "ann", "ann", "bob"
        cached = [model.generate("abc" * 30, max_tokens=1, cache_salt=salt).stats.cached_tokens for salt in salts]
    assert [count > 0 for count in cached] == [False, True, False]


@pytest.mark.parametrize("index", [{}, {"index": 0}])
def test_streamed_calls_that_share_an_index_are_told_apart_by_their_ids(fake, index):
    parts = [{**index, **call(json.dumps({"city": city})), "id": city} for city in ("Oslo", "Rome")]
    events = [{"choices": [{"delta": {"tool_calls": [part]}}]} for part in parts]
    fake.faults = [(200, sse(*events, {"choices": [{"delta": {}, "finish_reason": "tool_calls"}]}))]
    calls = streamed(fake.connect(), tools=TOOLS).tool_calls
    assert [(one.id, one.arguments["city"]) for one in calls] == [("Oslo", "Oslo"), ("Rome", "Rome")]


def test_reasoning_that_could_not_be_switched_off_is_said(fake):
    fake.faults = [(400, {"error": {"message": "'reasoning_effort' does not support 'none'"}})]
    fake.faults += [answer(content="7", usage={"completion_tokens_details": {"reasoning_tokens": 64}})]
    with pytest.warns(UserWarning, match="although think is False"):
        assert fake.connect().generate(ASK, think=False).text == "7"


def test_a_callback_ends_one_of_several_samples(fake):
    events = [{"choices": [{"index": index, "delta": {"content": text}}]} for text in "abc" for index in (0, 1)]
    endings = [{"choices": [{"index": index, "delta": {}, "finish_reason": "stop"}]} for index in (0, 1)]
    fake.faults = [(200, sse(*events, *endings))]
    result = fake.connect().generate(ASK, n=2, on_chunk=lambda chunk: chunk.index == 0)
    assert [(one.text, one.finish_reason) for one in result.alternatives] == [("a", "length"), ("abc", "stop")]


def test_stop_strings_work_on_a_model_that_refuses_them(fake):
    model, fake.logits, fake.refuses = fake.connect(), reciting("ab cd ef"), {"stop"}
    assert model.generate(ASK, stop=" cd").text == "ab"
    assert "".join(chunk.text for chunk in model.stream(ASK, stop=[" cx", "d e"])) == "ab c"
    assert ["stop" in body for body in fake.bodies] == [True, False, False]


def test_an_error_in_a_callback_is_not_blamed_on_the_server(fake):
    model, fake.logits = fake.connect(), reciting("aa")
    with pytest.raises(KeyError, match="mine"):
        model.generate(ASK, on_chunk=lambda _: {}["mine"])


def test_a_finished_call_is_freed_without_the_cycle_collector(fake):
    model, fake.logits = fake.connect(), reciting("aa")
    listener = partial(lambda _: None)
    alive = weakref.ref(listener)
    gc.disable()
    try:
        model.generate(ASK, on_chunk=listener)
        del listener
        assert alive() is None
    finally:
        gc.enable()
