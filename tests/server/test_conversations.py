"""Reasoning and tool calls on the chat, Responses and Messages routes, with scripted models on real templates."""

import json

import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from tests.engine.test_sections import ASK, CALL, GRANITE, HARMONY, QWEN, WEATHER, scripted

THINKS = "<think>\nHm é</think>\n\nIt is 7."
CALLS = f"<think>\nHm é</think>\n\nWait.\n{CALL}\n{CALL.replace('2', '3')}"
ARGUMENTS = [{"days": 2, "city": "Oslé"}, {"days": 3, "city": "Oslé"}]
CHAT_TOOL = {"type": "function", "function": WEATHER}
RESPONSES_TOOL = {"type": "function", **WEATHER}
MESSAGES_TOOL = {"name": "weather", "input_schema": WEATHER["parameters"]}


def two_calls():
    """Its script is a list of tokens, since the two calls differ only in their middles."""
    model = scripted(QWEN, "")
    script = [*model.words.encode(CALLS), model.words.vocabulary.specials["</s>"]]
    cue = model.words.encode("<|im_start|>assistant\n")

    def logits(tokens):
        row = 0 * model.logits(tokens)
        starts = [at + len(cue) for at in range(len(tokens)) if tokens[at : at + len(cue)] == cue]
        written = model.spell(tokens[starts[-1] :]) if starts else b""
        rest = CALLS.encode().removeprefix(written)
        row[model.words.vocabulary.find(rest[:1]) if rest else script[-1]] = 30
        return row

    model.runtime.logits = logits
    return model


def chat(server, messages=ASK, **fields):
    """The choice, after checking that the official client adds the stream up to the same."""
    request = {"model": "x", "messages": messages, "temperature": 0, "extra_body": fields}
    whole = ChatCompletion.model_validate(server.client.chat.completions.create(**request).to_dict()).choices[0]
    state = ChatCompletionStreamState()
    for chunk in server.client.chat.completions.create(**request, stream=True):
        state.handle_chunk(ChatCompletionChunk.model_validate(chunk.to_dict()))

    def parts(choice):
        message = choice.message
        calls = [
            (len(call.id), call.type, call.function.name, call.function.arguments)
            for call in message.tool_calls or ()
        ]
        reasoning = [getattr(message, name, "") for name in ("reasoning", "reasoning_content")]
        return choice.finish_reason, message.content or "", reasoning, calls

    assert parts(state.current_completion_snapshot.choices[0]) == parts(whole)
    return whole


def prompt_of(server, messages=ASK, **fields):
    tokens = server.http.post("/tokenize", json={"messages": messages, **fields}).json()["tokens"]
    return server.http.post("/detokenize", json={"tokens": tokens}).json()["content"]


def events(server, route, body):
    text = server.http.post(route, json=body | {"stream": True}).text
    pairs = [block.split("\n") for block in text.split("\n\n") if block]
    found = [json.loads(data.removeprefix("data: ")) for _, data in pairs]
    assert [name for name, _ in pairs] == [f"event: {event['type']}" for event in found]
    return found


def test_reasoning_is_apart_from_the_content_unless_asked_otherwise(serve):
    server = serve(scripted(QWEN, THINKS))
    message = chat(server).message
    assert (message.reasoning_content, message.reasoning, message.content) == ("Hm é", "Hm é", "It is 7.")
    assert chat(server, include_reasoning=False).message.to_dict().keys() == {"role", "content", "refusal"}
    body = {"messages": ASK, "temperature": 0, "reasoning_format": "none"}
    answer = server.http.post("/v1/chat/completions", json=body).json()
    assert answer["choices"][0]["message"]["content"] == THINKS


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_effort": "none"},
        {"think": False},
        {"enable_thinking": False},
        {"thinking_budget_tokens": 0},
        {"chat_template_kwargs": {"enable_thinking": False}},
    ],
)
def test_each_way_to_switch_thinking_off(serve, fields):
    server = serve(scripted(QWEN, THINKS))
    assert prompt_of(server, **fields).endswith("<think>\n\n</think>\n\n")
    assert not hasattr(chat(server, max_tokens=20, **fields).message, "reasoning")


def test_effort_is_the_templates_own_or_a_budget(serve):
    assert "Reasoning: high" in prompt_of(serve(scripted(HARMONY, "")), reasoning_effort="high")
    server = serve(scripted(QWEN, "<think>\n" + "a" * 200))
    for fields, size in ({"reasoning_effort": "minimal"}, 128), ({"thinking_token_budget": 30}, 30):
        assert size - 10 < len(chat(server, max_tokens=150, **fields).message.reasoning) <= size
    with pytest.raises(openai.BadRequestError, match="think"):
        chat(serve(scripted(GRANITE, "a")), think=True)


def test_the_servers_defaults_give_way_to_a_request(serve):
    server = serve(scripted(QWEN, THINKS), defaults={"think": False})
    assert prompt_of(server).endswith("</think>\n\n")
    for fields in {"reasoning_effort": "high"}, {"chat_template_kwargs": {"enable_thinking": True}}:
        assert chat(server, **fields).message.reasoning == "Hm é"
    server = serve(scripted(HARMONY, ""), defaults={"template_args": {"model_identity": "I am Ada."}})
    assert "I am Ada." in (prompt := prompt_of(server, reasoning_effort="low"))
    assert "Reasoning: low" in prompt


def test_the_last_message_is_continued_closed_or_followed(serve):
    server, begun = serve(scripted(GRANITE, "a")), [*ASK, {"role": "assistant", "content": "So"}]
    header, end = "<|start_of_role|>assistant<|end_of_role|>", "<|end_of_text|>\n"
    for messages, fields, ending in (
        (begun, {}, "So"),
        (begun, {"continue_final_message": True, "add_generation_prompt": False}, "So"),
        (begun, {"continue_final_message": False}, f"So{end}{header}"),
        (begun, {"add_generation_prompt": True}, f"So{end}{header}"),
        (begun, {"add_generation_prompt": False}, f"So{end}"),
        (ASK, {"add_generation_prompt": False}, f"Q{end}"),
    ):
        assert prompt_of(server, messages, **fields).endswith(ending)
        usage = server.http.post("/v1/chat/completions", json={"messages": messages, "max_tokens": 1, **fields})
        counted = server.http.post("/tokenize", json={"messages": messages, **fields})
        assert usage.json()["usage"]["prompt_tokens"] == counted.json()["count"]
    with pytest.raises(openai.BadRequestError, match="continue_final_message"):
        chat(server, continue_final_message=True)


def test_chat_tool_calls(serve):
    server = serve(two_calls())
    choice = chat(server, tools=[CHAT_TOOL])
    assert (choice.finish_reason, choice.message.content, choice.message.reasoning) == (
        "tool_calls",
        "Wait.",
        "Hm é",
    )
    assert [json.loads(call.function.arguments) for call in choice.message.tool_calls] == ARGUMENTS
    assert len(chat(server, tools=[CHAT_TOOL], parallel_tool_calls=False).message.tool_calls) == 1
    assert not chat(server, tools=[CHAT_TOOL], tool_choice="none", max_tokens=60).message.tool_calls
    cut = chat(server, tools=[CHAT_TOOL], max_tokens=82)
    assert cut.finish_reason == "length"
    assert json.dumps(ARGUMENTS[0])[:-5].startswith(cut.message.tool_calls[0].function.arguments)


def test_the_three_routes_give_a_model_the_same_history(serve):
    model = scripted(QWEN, "a")
    server, given = serve(model), json.dumps(ARGUMENTS[0], ensure_ascii=False)
    call = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": given}}
    history = [
        {"role": "developer", "content": "Be brief."},
        *ASK,
        {"role": "assistant", "content": "Wait.", "reasoning": "Hm", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "Rain"},
    ]
    items = [
        {"role": "user", "content": [{"type": "input_text", "text": "Q"}]},
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm"}]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Wait."}]},
        {"type": "function_call", "call_id": "c1", "name": "weather", "arguments": given},
        {"type": "function_call_output", "call_id": "c1", "output": "Rain"},
    ]
    blocks = [
        {"type": "thinking", "thinking": "Hm", "signature": ""},
        {"type": "text", "text": "Wait."},
        {"type": "tool_use", "id": "c1", "name": "weather", "input": ARGUMENTS[0]},
    ]
    result = {"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": "Rain"}]}
    turns = [*ASK, {"role": "assistant", "content": blocks}, {"role": "user", "content": [result]}]
    bodies = {
        "/v1/chat/completions": {"messages": history, "tools": [CHAT_TOOL]},
        "/v1/responses": {"instructions": "Be brief.", "input": items, "tools": [RESPONSES_TOOL]},
        "/v1/messages": {
            "system": [{"type": "text", "text": "Be brief."}],
            "messages": turns,
            "tools": [MESSAGES_TOOL],
        },
    }
    expected = server.http.post("/tokenize", json=bodies["/v1/chat/completions"]).json()["tokens"]
    assert all(word in model.spell(expected).decode() for word in ("Be brief.", "Hm", "Wait.", "Oslé", "Rain"))
    for route, body in bodies.items():
        model.runtime.seen.clear()
        assert server.http.post(route, json=body | {"max_tokens": 1, "lookup": False}).status_code == 200
        assert model.runtime.seen[0] == expected
    counted = server.http.post("/v1/messages/count_tokens", json=bodies["/v1/messages"]).json()
    assert counted == {"input_tokens": len(expected)}


def test_responses_whole_and_streamed(serve):
    server = serve(two_calls())
    request = {"model": "x", "input": "Q", "tools": [RESPONSES_TOOL], "temperature": 0}
    whole = Response.model_validate(server.http.post("/v1/responses", json=request).json())
    stream = TypeAdapter(list[ResponseStreamEvent]).validate_python(events(server, "/v1/responses", request))
    assert [event.sequence_number for event in stream] == list(range(len(stream)))
    with server.client.responses.stream(**request) as helper:
        final = helper.get_final_response()
    for response in whole, final, stream[-1].response:
        reasoning, _, *calls = response.output
        assert (response.status, reasoning.content[0].text, response.output_text) == ("completed", "Hm é", "Wait.")
        assert [json.loads(call.arguments) for call in calls] == ARGUMENTS
        assert 0 < response.usage.output_tokens_details.reasoning_tokens < response.usage.output_tokens
    deltas = [event for event in stream if event.type.endswith(".delta")]
    joined = ["".join(one.delta for one in deltas if one.item_id == item.id) for item in stream[-1].response.output]
    assert joined == ["Hm é", "Wait.", *(call.arguments for call in calls)]
    cut = server.client.responses.create(**request, max_output_tokens=82)
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert [item.status for item in cut.output] == ["completed", "completed", "incomplete"]
    assert events(server, "/v1/responses", request | {"max_output_tokens": 0})[-1]["type"] == "response.incomplete"


def test_messages_whole_and_streamed(serve):
    server = serve(two_calls())
    body = {"messages": ASK, "max_tokens": 500, "tools": [MESSAGES_TOOL], "temperature": 0}
    whole = server.http.post("/v1/messages", json=body).json()
    thinking, text, *calls = whole["content"]
    assert (whole["stop_reason"], thinking["thinking"], text["text"]) == ("tool_use", "Hm é", "Wait.")
    assert [call["input"] for call in calls] == ARGUMENTS
    outline = [(one["type"], one.get("index")) for one in events(server, "/v1/messages", body)]
    blocks = [(f"content_block_{step}", at) for at in range(4) for step in ("start", "delta", "stop")]
    ends = [("message_delta", None), ("message_stop", None)]
    assert list(dict.fromkeys(outline)) == [("message_start", None), *blocks, *ends]
    one = {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}
    assert len(server.http.post("/v1/messages", json=body | one).json()["content"]) == 3
    stopped = server.http.post("/v1/messages", json=body | {"stop_sequences": ["it"]}).json()
    assert (stopped["stop_reason"], stopped["stop_sequence"]) == ("stop_sequence", "it")
    assert server.http.post("/v1/messages", json=body | {"max_tokens": 82}).json()["stop_reason"] == "max_tokens"


@pytest.mark.parametrize(
    ("route", "fields", "named"),
    [
        ("/v1/responses", {"previous_response_id": "resp_1"}, "stores nothing"),
        ("/v1/responses", {"background": True}, "background"),
        ("/v1/responses", {"tools": [{"type": "web_search"}], "tool_choice": "required"}, "runs no tool"),
        ("/v1/responses", {"input": [{"type": "item_reference", "id": "a"}]}, "item_reference"),
        ("/v1/responses", {"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "input_image"),
        ("/v1/responses", {"input": []}, "empty"),
        ("/v1/responses", {"n": 2}, "no place for n"),
        ("/v1/messages", {"messages": [{"role": "user", "content": [{"type": "image"}]}]}, "image"),
        ("/v1/messages", {"tool_choice": {"type": "any"}}, "needs tools"),
        ("/v1/messages", {"system": "x" * 9000}, "prompt is too long"),
    ],
)
def test_refusals_have_the_routes_own_shape(serve, route, fields, named):
    valid = {"input": "Q"} if route == "/v1/responses" else {"messages": ASK}
    response = serve(scripted(QWEN, "a")).http.post(route, json=valid | fields | {"stream": True})
    assert (response.status_code, response.json()["error"]["type"]) == (400, "invalid_request_error")
    assert named in response.json()["error"]["message"]
    assert (response.json().get("type") == "error") == (route == "/v1/messages")


def test_an_error_after_the_first_event(serve):
    server = serve(scripted(GRANITE, "a"))
    fields = {"regex": "[ab]{9}c", "banned": "c", "lookup": False}
    with pytest.raises(openai.APIError, match="forbidden"):
        list(server.client.responses.create(model="x", input="Q", stream=True, extra_body=fields))
    last = events(server, "/v1/messages", {"messages": ASK, **fields})[-1]
    assert (last["type"], "forbidden" in last["error"]["message"]) == ("error", True)
