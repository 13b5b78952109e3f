"""What coding agents send, with scripted models on real templates."""

import json
import random
import threading

import pytest

from tests.chat.templates import NAMES
from tests.chat.test_turns import prompt, takes_chat
from tests.engine.test_sections import ASK, CALL, GRANITE, OPENED, QWEN, scripted, words_for
from tests.server.test_conversations import CHAT_TOOL, MESSAGES_TOOL, RESPONSES_TOOL, chat, events, prompt_of
from tests.toy import Toy, random_logits, reciter

PATCH = {
    "type": "custom",
    "name": "patch",
    "format": {"type": "grammar", "syntax": "regex", "definition": "a\\n.*"},
}
PATCH_CALL = '<tool_call>\n{"name": "patch", "arguments": {"input": "a\\n\\"é"}}\n</tool_call>'


def read(model):
    """The prompt of the last request that wrote one token."""
    return model.spell(model.runtime.seen[-1]).decode()


def test_namespaces_are_flattened_and_hosted_tools_left_out(serve):
    server = serve(scripted(GRANITE, CALL.replace("weather", "sky.weather")))
    more = {"type": "additional_tools", "tools": [{"type": "namespace", "name": "sky", "tools": [RESPONSES_TOOL]}]}
    request = {"model": "x", "input": [more, *ASK], "tools": [{"type": "web_search"}], "temperature": 0}
    (call,) = server.client.responses.create(**request).output
    assert (call.namespace, call.name) == ("sky", "weather")
    assert server.http.post("/v1/responses", json=request | {"tool_choice": request["tools"][0]}).status_code == 400


def test_a_tool_outside_any_namespace_keeps_its_whole_name(serve):
    server = serve(scripted(GRANITE, CALL.replace("weather", "None.weather")))
    tools = [RESPONSES_TOOL | {"name": "None.weather"}]
    (call,) = server.client.responses.create(model="x", input="Q", tools=tools, temperature=0).output
    assert call.name == "None.weather"


def test_a_custom_call_whole_streamed_and_sent_back(serve):
    model = scripted(GRANITE, PATCH_CALL)
    server, request = serve(model), {"model": "x", "input": ASK, "tools": [PATCH], "temperature": 0}
    (call,) = server.client.responses.create(**request).output
    deltas = [one["delta"] for one in events(server, "/v1/responses", request) if "input.delta" in one["type"]]
    assert (call.type, call.input, "".join(deltas)) == ("custom_tool_call", 'a\n"é', 'a\n"é')
    history = [*ASK, call.to_dict(), {"type": "custom_tool_call_output", "call_id": call.call_id, "output": "Done"}]
    server.client.responses.create(**request | {"input": history}, max_output_tokens=1)
    assert PATCH_CALL in read(model)
    tools = [{"type": "custom", "custom": {"name": "patch"}}]
    answer = server.client.chat.completions.create(model="x", messages=ASK, tools=tools, temperature=0)
    assert answer.choices[0].message.tool_calls[0].custom.input == 'a\n"é'


def test_a_call_that_was_cut_anywhere_is_taken_back(serve):
    server, cut = serve(scripted(GRANITE, CALL)), 0
    for limit in range(20, 65, 2):
        choice = chat(server, tools=[CHAT_TOOL], max_tokens=limit)
        history = [*ASK, choice.message.to_dict(), {"role": "user", "content": "Go on"}]
        assert "Go on" in prompt_of(server, history, tools=[CHAT_TOOL])
        cut += bool(choice.message.tool_calls) and choice.finish_reason == "length"
    assert cut > 5


@pytest.mark.parametrize("name", NAMES)
def test_a_late_system_message_reaches_the_model(name):
    late, reply = {"role": "system", "content": "Zebra"}, {"role": "assistant", "content": "Yes"}
    if not takes_chat(name):
        pytest.skip("not a chat template")
    for messages in [*ASK, late], [*ASK, late, reply, *ASK], [*ASK, reply, late, *ASK]:
        assert prompt(name, messages, {"tools": []})[0].count("Zebra") == 1


def test_the_schema_reaches_the_model(serve):
    server, schema = serve(scripted(GRANITE, "1")), {"type": "integer", "description": "The product"}
    shape = {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}
    assert "The product" in prompt_of(server, response_format=shape)
    assert "The product" not in prompt_of(server, schema=schema, show_schema=False)


def test_a_tool_result_that_is_not_text(serve):
    model = scripted(GRANITE, "a")
    call = {"type": "tool_use", "id": "c", "name": "weather", "input": {}}
    content = [{"type": "image", "source": {}}, {"type": "tool_reference", "tool_name": "weather"}]
    result = {"type": "tool_result", "tool_use_id": "c", "content": content}
    messages = [*ASK, {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    serve(model).http.post("/v1/messages", json={"messages": messages, "tools": [MESSAGES_TOOL], "max_tokens": 1})
    assert "An image was left out" in read(model)


def test_the_billing_line_does_not_spoil_the_cache(serve):
    server = serve(scripted(GRANITE, "a"))
    for number in range(2):
        system = [{"type": "text", "text": text} for text in (f"x-anthropic-billing-header: {number}", "Be. " * 50)]
        usage = server.http.post("/v1/messages", json={"system": system, "messages": ASK}).json()["usage"]
    assert usage["input_tokens"] <= 1


def test_a_full_context_is_told_in_anthropics_words(serve):
    server = serve(reciter("x" * 200, after="\n", context=100))
    answer = server.http.post("/v1/messages", json={"messages": ASK, "max_tokens": 500}).json()
    assert answer["stop_reason"] == "model_context_window_exceeded"
    long = {"messages": [{"role": "user", "content": "x" * 150}]}
    count = server.http.post("/v1/messages/count_tokens", json=long).json()["input_tokens"]
    message = server.http.post("/v1/messages", json=long).json()["error"]["message"]
    assert message.startswith(f"prompt is too long: {count} tokens > 100 maximum")


def test_sizes_and_prompts_can_be_asked_for(serve):
    server = serve(scripted(GRANITE, "a"))
    assert server.http.get("/props").json()["default_generation_settings"]["n_ctx"] == 4096
    assert server.http.get("/v1/models").json()["data"][0]["meta"]["n_ctx"] == 4096
    assert server.http.post("/apply-template", json={"messages": ASK}).json()["prompt"] == prompt_of(server)
    counted = server.client.responses.input_tokens.count(model="x", input="Q").input_tokens
    assert counted == server.client.responses.create(model="x", input="Q", max_output_tokens=1).usage.input_tokens


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        ("/v1/responses", {"reasoning": {"effort": "high"}, "prompt_cache_options": {"ttl": "30m"}}),
        ("/v1/responses", {"tools": [RESPONSES_TOOL], "tool_choice": {"type": "allowed_tools", "tools": []}}),
        ("/v1/messages", {"thinking": {"type": "between_tools"}}),
        ("/v1/messages", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
        ("/v1/chat/completions", {"response_fields": ["choices"], "a_new_hint": 1}),
    ],
)
def test_offers_and_hints_fail_nothing(serve, route, fields):
    valid = {"input": "Q"} if route == "/v1/responses" else {"messages": ASK}
    answer = serve(scripted(GRANITE, "Yes")).http.post(route, json=valid | fields | {"temperature": 0})
    assert '"Yes"' in answer.text


def test_a_stream_pings_while_its_prompt_is_read(serve, monkeypatch):
    model, heard = scripted(GRANITE, "a"), threading.Event()
    logits = model.runtime.logits
    monkeypatch.setattr("tokentree.server.exchange.PING_SECONDS", 0.1)
    monkeypatch.setattr(model.runtime, "logits", lambda tokens: heard.wait(60) and logits(tokens))
    body = {"system": "x" * 1000, "messages": ASK, "stream": True, "temperature": 0}
    with serve(model).http.stream("POST", "/v1/messages", json=body) as answer:
        names = []
        for line in filter(lambda line: line.startswith("event: "), answer.iter_lines()):
            names.append(line.removeprefix("event: "))
            if "ping" in names:
                heard.set()
    assert (names[:2], names[-1]) == (["message_start", "ping"], "message_stop")


def test_a_stream_pings_while_its_reasoning_is_hidden(serve, monkeypatch):
    model, heard = scripted(QWEN, "<think>\n" + "a" * 400), threading.Event()
    logits = model.runtime.logits

    def slow_until_heard(tokens):
        heard.wait(0.01)
        return logits(tokens)

    monkeypatch.setattr("tokentree.server.exchange.PING_SECONDS", 1)
    monkeypatch.setattr(model.runtime, "logits", slow_until_heard)
    body = {"messages": ASK, "stream": True, "include_reasoning": False, "lookup": False, "think": 400}
    with serve(model).http.stream("POST", "/v1/chat/completions", json=body | {"temperature": 0}) as answer:
        lines = filter(None, answer.iter_lines())
        assert [next(lines), next(lines)] == [": ping", ": ping"]
        heard.set()


@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize("name", [GRANITE, QWEN, OPENED])
def test_twenty_turns_with_side_requests_read_only_their_new_tokens(serve, name, recurrent):
    words = words_for(name)
    model = Toy(
        random_logits(len(words.vocabulary), memory=4), words, context=8192, shelf=True, recurrent=recurrent
    )
    server, messages = serve(model), [{"role": "system", "content": "Be brief. " * 20}]
    think, last = {} if name == GRANITE else {"think": 30}, None
    for turn in range(20):
        messages.append({"role": "user", "content": f"Step {turn} of the work"})
        body = {"messages": messages, "regex": "[a-z]{40}", "seed": turn, **think}
        answer = server.http.post("/v1/chat/completions", json=body).json()
        usage = answer["usage"]
        if last:  # A thinking model's header opens the block, which the history leaves out.
            assert usage["prompt_tokens_details"]["cached_tokens"] >= last - 12
        last = usage["prompt_tokens"]
        messages.append(answer["choices"][0]["message"])
        side = [{"role": "user", "content": f"{turn}: give this a title. " * 8}]
        server.http.post("/v1/chat/completions", json={"messages": side, "max_tokens": 5})


@pytest.mark.parametrize(
    ("number", "marks"), [("{:6}\t", ""), ("{}→", ""), ("{}: ", ""), ("", ""), ("", " -+"), ("{}: ", "-+ ")]
)
def test_lookup_follows_a_copy_through_escapes_line_numbers_and_a_diffs_marks(number, marks):
    draw = random.Random(0)
    lines = ['\t"{}"\n'.format("".join(draw.choices("cdefghijkl", k=6))) for _ in range(45)]
    copied = "".join(marks[at // 15 :][:1] + line for at, line in enumerate(lines))
    call = {"name": "write", "arguments": {"input": copied}}
    model = Toy(words=words_for(GRANITE), context=4096)
    script = model.words.encode(f"<tool_call>\n{json.dumps(call)}\n</tool_call></s>")

    def steer(_, output, logits):
        logits[script[min(len(output), len(script) - 1)]] += 100
        return logits

    result = {"role": "tool", "content": "".join(number.format(at) + line for at, line in enumerate(lines, 1))}
    tool = {"name": "write", "parameters": {"type": "object", "properties": {"input": {"type": "string"}}}}
    tool = {"type": "custom", "name": "write"} if marks else tool
    found = model.generate([*ASK, result], tools=[tool], logits_processors=[steer], max_tokens=1000)
    assert found.tool_calls[0].arguments == call["arguments"]
    assert found.stats.accepted_tokens > 0.85 * len(json.dumps(call["arguments"]))
