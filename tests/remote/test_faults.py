"""Servers that stall, give up or answer oddly."""

import asyncio
import subprocess
import sys

import pytest

import tokentree
from tests.remote.fake import Handler, Stall, reciting, sse
from tokentree.remote.hosted.dialects import OpenAiApi

ASK = [{"role": "user", "content": "Hello"}]
FIRST = sse({"choices": [{"index": 0, "delta": {"content": "a"}}]})


def answer(finish="stop", usage=None, **message):
    return 200, {"choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": usage}


def assert_freed(fake, model):
    """The server saw the connection close, and the model's only slot serves another call."""
    assert fake.hung_up.acquire(timeout=30)
    fake.logits = reciting("aa")
    assert model.generate(ASK, timeout=30).text == "aa"


@pytest.mark.parametrize("method", ["generate", "choose"])
def test_a_timeout_closes_a_call_that_does_not_stream(fake, method):
    model, arguments = fake.connect(concurrency=1), [ASK, ["yes", "no"]][: 1 + (method == "choose")]
    getattr(model, method)(*arguments)
    fake.faults = [Stall()]
    with pytest.raises(tokentree.CallTimeoutError):
        getattr(model, method)(*arguments, timeout=1.5)
    assert_freed(fake, model)


def test_cancelling_closes_a_call_and_drops_one_that_waits_for_a_slot(fake):
    model, fake.faults = fake.connect(concurrency=1), [Stall()]

    async def abandon():
        calls = [asyncio.create_task(model.aio.generate(ASK)) for _ in range(2)]
        while not fake.bodies:
            await asyncio.sleep(0.01)
        for call in calls:
            call.cancel()
        await asyncio.gather(*calls, return_exceptions=True)

    asyncio.run(abandon())
    assert_freed(fake, model)


def test_closing_a_stream_frees_its_slot_while_the_server_is_silent(fake):
    model, fake.faults = fake.connect(concurrency=1), [Stall(FIRST)]
    with model.stream(ASK) as stream:
        assert next(stream).text == "a"
    assert_freed(fake, model)


@pytest.mark.parametrize(("stall", "streams"), [(Stall(FIRST, ": ping\n\n"), True), (Stall("", " "), False)])
def test_keep_alives_do_not_hold_off_the_connections_timeout(fake, stall, streams):
    model, fake.faults = fake.connect(timeout=1.5, max_retries=0), [stall]
    with pytest.raises(tokentree.RemoteError, match="timed out"):
        list(model.stream(ASK)) if streams else model.generate(ASK)
    assert fake.hung_up.acquire(timeout=30)


def test_an_unread_stream_does_not_hold_up_the_exit(fake):
    fake.faults = [Stall(FIRST)]
    program = f"import tokentree; stream = tokentree.connect({fake.url!r}).stream({ASK!r}); next(stream)"
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


@pytest.mark.parametrize("finish", ["abort", "error", "something new"])
def test_an_answer_that_the_server_gave_up_on_is_an_error(fake, finish):
    model = fake.connect()
    for call in lambda: model.generate(ASK), lambda: model.choose(ASK, ["yes", "no"], means="schema"):
        fake.faults = [answer(finish, content="yes")]
        with pytest.raises(tokentree.RemoteError, match=finish):
            call()


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("body", [{"error": {"message": "out of credit"}}, {"error": "out of credit"}])
def test_an_error_under_status_200_gives_the_servers_message(fake, body, streams):
    for fault in [body, FIRST + sse(body)][: 1 + streams]:
        fake.faults = [(200, fault)]
        with pytest.raises(tokentree.RemoteError, match="reported an error: out of credit"):
            list(fake.connect().stream(ASK)) if streams else fake.connect().generate(ASK)


def test_choose_recovers_from_a_failed_tokenize_and_from_an_odd_reply(fake):
    model, fake.logits = fake.connect(tokenizer=None), reciting("no")

    def means():
        return model.choose(ASK, ["yes", "no"]).means

    assert means() == "schema"
    fake.tokenizes = True
    assert means() == "bias"
    fake.faults = [answer(content="Well")]
    assert [means(), means()] == ["schema", "bias"]


def test_a_server_that_goes_on_ignoring_a_bias_is_asked_ever_less(fake):
    model, fake.logits, fake.obeys_bias = fake.connect(), reciting("well"), False
    for _ in range(12):
        model.choose(ASK, ["yes", "no"])
    assert sum("logit_bias" in body for body in fake.bodies) == 3


def test_a_string_is_sent_as_chat_where_it_cannot_be_continued(fake):
    model, fake.logits = fake.connect(tokenizer=None), reciting("aa")
    fake.faults = [(404, {"error": {"message": "This is a chat model."}})]
    with pytest.warns(UserWarning, match="sent as a user message"):
        assert [model.generate("Hello").stats.requests for _ in range(2)] == [2, 1]
    assert fake.bodies[-1]["messages"] == ASK
    with pytest.raises(tokentree.InputError, match="suffix and healing need"):
        model.generate("Hello", suffix="!")


def test_openai_gets_only_what_its_client_describes(fake, monkeypatch):
    from openai.types.chat import completion_create_params as described

    monkeypatch.setattr("tokentree.remote.engine.HostedApi", OpenAiApi)
    model, fake.logits = fake.connect(), reciting("aa")
    earlier = {"role": "assistant", "content": "Hi", "reasoning_content": "Hm"}
    with pytest.warns(UserWarning, match="sent as a user message"):
        model.generate("Hello", stop=list("12345"), seed=1, logprobs=2, cache_salt="x")
    list(model.stream([*ASK, earlier, *ASK], think=500, tools=[{"name": "now"}], parallel_tool_calls=False))
    model.choose(ASK, ["yes", "no"], think=False)
    sent = {name for body in fake.bodies for name in body}
    assert sent <= described.CompletionCreateParamsStreaming.__annotations__.keys() - {"max_tokens"}
    assert len(fake.bodies[0]["stop"]) == 4
    assert fake.bodies[1]["messages"][1] == {"role": "assistant", "content": "Hi"}


def test_stop_strings_past_the_servers_four_are_applied_here(fake):
    model, fake.logits = fake.connect(), reciting("aa bb bc dd")
    stream = model.stream(ASK, stop=[*"1234", "bc d"])
    assert "".join(chunk.text for chunk in stream) == "aa bb "
    assert (stream.result.finish_reason, stream.result.stop) == ("stop", "bc d")
    assert model.generate(ASK, stop=[*"1234", "bc"]).text == "aa bb "
    assert "".join(chunk.text for chunk in model.stream(ASK, stop=[*"1234", "dd!"])) == "aa bb bc dd"


def test_reasoning_that_takes_every_token_is_said(fake):
    spent = answer("length", {"completion_tokens_details": {"reasoning_tokens": 256}}, content="")
    fake.faults = [spent]
    with pytest.raises(tokentree.IncompleteError, match="all 256 tokens for reasoning"):
        fake.connect().generate(ASK)


@pytest.mark.parametrize(
    "error",
    [
        {"message": "Too long. Lower it, or stop.", "code": "context_length_exceeded"},
        {"message": "This model's maximum context length is 8192 tokens. However, you requested 9000."},
        {"message": "the request exceeds the available context size, try increasing it"},
        {"message": "prompt is too long: 300000 tokens > 200000 maximum"},
    ],
)
def test_an_overflow_is_a_context_error(fake, error):
    fake.faults = [(400, {"error": error})]
    with pytest.raises(tokentree.ContextError) as caught:
        fake.connect().generate(ASK, max_tokens=9, stop="x")
    assert isinstance(caught.value, tokentree.RemoteError)


def test_a_query_in_the_url_arrives_as_it_was_written(fake, monkeypatch):
    paths = []
    monkeypatch.setattr(Handler, "log_request", lambda handler, *_: paths.append(handler.path))
    assert tokentree.connect(f"{fake.url}?sig=a%2Bb%3D").name == "fake"
    assert paths == ["/v1/models?sig=a%2Bb%3D"]
