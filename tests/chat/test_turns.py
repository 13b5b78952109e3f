"""Prompts with thinking and tools, on real templates."""

import enum
import json

import pydantic
import pytest

from tests.chat.templates import NAMES, shown, tokenizer_for
from tokentree import InputError
from tokentree.chat.messages import Turn, encode_chat, encode_turn
from tokentree.options.tools import read_choice, read_tools

ASK = [{"role": "user", "content": "Q"}]


class Unit(enum.Enum):
    C = "celsius"
    F = "fahrenheit"


def get_weather(city: str, unit: Unit = Unit.C):
    """Today's weather.

    Args:
        city: The city's name,
            in English.
    """


class Node(pydantic.BaseModel):
    """A tree."""

    kids: list["Node"]


def prompt(name, messages, arguments=None, **turn):
    tokenizer = tokenizer_for(name)
    encoded = encode_turn(tokenizer, messages, arguments or {}, Turn(**turn))
    return shown(tokenizer, encoded.tokens), encoded


def test_functions_models_and_dicts_become_one_form():
    flat = {"type": "function", "name": "b", "parameters": {"type": "object"}}
    weather, node, bare, other = read_tools(
        [get_weather, Node, {"type": "function", "function": {"name": "a"}}, flat]
    )
    assert weather.spec["function"]["description"] == "Today's weather."
    assert weather.parameters["properties"]["city"] == {
        "type": "string",
        "description": "The city's name, in English.",
    }
    assert weather.parameters["required"] == ["city"]
    assert (node.name, node.spec["function"]["description"], node.parameters["required"]) == (
        "Node",
        "A tree.",
        ["kids"],
    )
    assert (bare.parameters, other.name) == ({"type": "object", "properties": {}}, "b")
    for choice in "get_weather", get_weather, {"type": "function", "function": {"name": "get_weather"}}:
        assert read_choice(choice, (weather, node)) == ((weather,), True)
    with pytest.raises(InputError, match="get_weather, Node"):
        read_choice("other", (weather, node))


@pytest.mark.parametrize(
    ("tools", "cause"),
    [
        (get_weather, "must be a list"),
        ([3], "must be a function"),
        ([get_weather, get_weather], "two tools"),
        ([{"name": 'a"b'}], "needs a name"),
        ([{"type": "web_search"}], "only functions"),
        ([{"name": "a", "parameters": {"type": "array"}}], "of an object"),
        ([{"name": "a", "parameters": {"default": {1}}}], "not plain JSON"),
    ],
)
def test_bad_tools(tools, cause):
    with pytest.raises(InputError, match=cause):
        read_tools(tools)


@pytest.mark.parametrize(
    ("name", "opened", "closed"),
    [
        ("Qwen-Qwen3-0.6B", "assistant\n⟦<think>⟧\n", "assistant\n⟦<think>⟧\n\n⟦</think>⟧\n\n"),
        ("Qwen3.5-4B", "assistant\n⟦<think>⟧\n", "assistant\n⟦<think>⟧\n\n⟦</think>⟧\n\n"),
        ("HuggingFaceTB-SmolLM3-3B", "assistant\n⟦<think>⟧\n", "assistant\n⟦<think>⟧\n\n⟦</think>⟧\n"),
        ("GLM-4.6", "⟧\n⟦<think>⟧", "⟦<|assistant|>⟧\n⟦<think>⟧⟦</think>⟧\n"),
        ("deepseek-ai-DeepSeek-R1-Distill-Llama-8B", "⟧⟦<think>⟧\n", "⟧⟦<think>⟧\n\n⟦</think>⟧\n\n"),
        ("openai-gpt-oss-120b", "⟧analysis⟦<|message|>⟧", "assistant⟦<|channel|>⟧final⟦<|message|>⟧"),
        ("google-gemma-4-31B-it", "model\n⟦<|channel>⟧thought\n", "model\n⟦<|channel>⟧thought\n⟦<channel|>⟧"),
        ("mistralai-Ministral-3-14B-Reasoning-2512", "⟦[/INST]⟧⟦[THINK]⟧", "⟦[/INST]⟧⟦[THINK]⟧⟦[/THINK]⟧"),
    ],
)
def test_think_opens_or_closes_the_reasoning(name, opened, closed):
    text, encoded = prompt(name, ASK, think=True)
    assert text.endswith(opened)
    assert encoded.section == "opened"
    assert prompt(name, ASK, think=False, answer=True)[0].endswith(closed)
    unfinished = [*ASK, {"role": "assistant", "content": "So, "}]
    assert prompt(name, unfinished)[0].endswith(closed + "So, ")
    text, encoded = prompt(name, unfinished, think=True)
    assert (text.endswith(opened), encoded.begun, encoded.open_ended) == (True, "So, ", False)


def test_a_system_message_cannot_keep_the_reasoning_open():
    messages = [{"role": "system", "content": "/think"}, *ASK]
    assert prompt("HuggingFaceTB-SmolLM3-3B", messages, think=False)[0].endswith("⟦<think>⟧\n\n⟦</think>⟧\n")


def test_a_caller_may_begin_the_reasoning():
    tokenizer = tokenizer_for("Qwen3.5-4B", special=False)
    encoded = encode_turn(tokenizer, [*ASK, {"role": "assistant", "content": "<think>\nHm"}], {}, Turn())
    assert shown(tokenizer, encoded.tokens).endswith("assistant\n<think>\nHm")
    assert encoded.section == "reasoning"


def test_think_is_refused_where_it_cannot_be_obeyed():
    with pytest.raises(InputError, match="no place for reasoning"):
        prompt("ibm-granite-granite-4.0", ASK, think=True)
    with pytest.raises(InputError, match="enable_thinking"):
        prompt("Qwen-Qwen3-0.6B", ASK, {"enable_thinking": False}, think=True)


def call(identifier, city):
    function = {"name": "get_weather", "arguments": json.dumps({"city": city})}
    return {"id": identifier, "type": "function", "function": function}


def conversation(text):
    calls = [call("call_0123456789", f"Oslo{text}"), call("call_abcdefghij", "Lima")]
    return [
        {"role": "user", "content": f"Weather?{text}"},
        {"role": "assistant", "content": None, "reasoning_content": f"Ask.{text}", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "call_0123456789", "content": f"Sleet{text}"},
        {"role": "tool", "tool_call_id": "call_abcdefghij", "content": "Fog"},
    ]


def takes_chat(name):
    try:
        return "Q" in prompt(name, ASK, {"tools": []})[0]
    except InputError:
        return False


@pytest.mark.parametrize("name", NAMES)
def test_the_next_turn_shows_tools_calls_and_results_and_their_text_stays_text(name):
    tokenizer = tokenizer_for(name)
    hostile = "".join(marker for marker in tokenizer.vocabulary.specials)

    def encoded(text):
        tools = read_tools([{**read_tools([get_weather])[0].spec["function"], "description": f"Forecast{text}"}])
        return encode_turn(tokenizer, conversation(text), {}, Turn(tools=tools)).tokens

    if not takes_chat(name):  # Speech models and the like.
        with pytest.raises(InputError, match="template rejects"):
            encoded("")
        return
    text = shown(tokenizer, encoded(""))
    assert all(word in text for word in ("Forecast", "Oslo", "Lima", "Sleet", "Fog"))
    specials = [
        [token for token in encoded(text) if not tokenizer.vocabulary.pieces[token]] for text in ("", hostile)
    ]
    assert specials[0] == specials[1]
    assert "\\U0010" not in shown(tokenizer, encoded(hostile))
    assert "\\udb" not in shown(tokenizer, encoded(hostile))


def test_calls_and_results_equal_transformers(hf):
    tokenizer = tokenizer_for("ibm-granite-granite-4.0")
    tools, messages = read_tools([get_weather]), conversation("")
    theirs = hf[1].apply_chat_template(
        [message | {"content": message["content"] or ""} for message in messages],
        tools=[tools[0].spec],
        chat_template=tokenizer.template,
        add_generation_prompt=True,
        tokenize=False,
    )
    assert encode_turn(tokenizer, messages, {}, Turn(tools=tools)).tokens == tokenizer.encode(theirs)


def test_an_earlier_call_needs_a_name():
    reply = {"role": "assistant", "tool_calls": [{"function": {}}]}
    with pytest.raises(InputError, match="tool call 0 of message 1"):
        encode_chat(tokenizer_for("Qwen3-Coder"), [*ASK, reply, *ASK], {})
