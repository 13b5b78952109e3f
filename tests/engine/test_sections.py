"""Thinking and tools through `Model`, on real templates with scripted and random toy models."""

import json
import re

import jsonschema
import numpy as np
import pytest

import tokentree
from tests.chat.templates import ENDS, FOLDER, MARKER, byte_tokenizer
from tests.toy import Toy, random_logits
from tokentree.chat.sandbox import render
from tokentree.engine.decoding.plan import prompt_tokens

ASK = [{"role": "user", "content": "Q"}]
QWEN, OPENED, HARMONY = "Qwen-Qwen3-0.6B", "Qwen3.5-4B", "openai-gpt-oss-120b"
GRANITE, PLAIN = "ibm-granite-granite-4.0", "google-gemma-2-2b-it"
PIECES = [
    b"\n\n",
    b">\n",
    b">\n\n",
    b">x",
    b'{"',
    b'":',
    b' "',
    b"think",
    b"tool_call",
    b"</",
    b" so",
    b" yes",
    b" Os",
]
WEATHER = {
    "name": "weather",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string", "maxLength": 6}, "days": {"enum": [1, 2, 3]}},
        "required": ["city"],
        "additionalProperties": False,
    },
}
TOOLS = [
    WEATHER,
    {"name": "now", "parameters": {"type": "object", "properties": {}, "additionalProperties": False}},
]
CALL = '<tool_call>\n{"name": "weather", "arguments": {"days": 2, "city": "Oslé"}}\n</tool_call>'


def words_for(name, special=False):
    template = (FOLDER / f"{name}.jinja").read_text()
    names = MARKER.findall(template) if special else re.findall(r"<\|\w+\|>", template)
    return byte_tokenizer(template, names, ENDS, PIECES)


def scripted(name, *lines, special=False):
    """Writes the first line, and after a departure whichever line has most in common with the latest tokens."""
    words = words_for(name, special)
    scripts = [[*words.encode(line), words.vocabulary.specials["</s>"]] for line in lines]
    question = words.vocabulary.find(b"Q")

    def logits(tokens):
        row = np.zeros(len(words.vocabulary), np.float32)
        places = [(script, at) for script in scripts for at in range(len(script))]

        def shared(place):
            script, at = place
            size = 0
            while size < at and script[at - size - 1] == tokens[-size - 1]:
                size += 1
            ends_the_question = tokens[-size - 1] == question
            return size if size == at else -1 if ends_the_question else size - 3

        script, at = max(places, key=shared)
        row[script[at]] = 30
        return row

    return Toy(logits, words, context=4096)


def streamed(model, prompt=ASK, **options):
    """The result, after checking that its stream says the same."""
    stream = model.stream(prompt, **options)
    chunks = list(stream)
    for index, result in enumerate(stream.result.alternatives):
        own = [chunk for chunk in chunks if chunk.index == index]
        assert "".join(chunk.text for chunk in own if chunk.kind == "text") == result.text
        if options.get("think") is not None or options.get("tools"):
            assert "".join(chunk.text for chunk in own if chunk.kind == "reasoning") == result.reasoning
        calls = {}
        for chunk in own:
            if chunk.kind == "tool_call":
                calls[chunk.call] = calls.get(chunk.call, "") + chunk.text
        seen = [(call.name, call.id, text) for call, text in calls.items()]
        if cut := result.cut_call:
            assert seen.pop() == (cut.name, cut.id, cut.text)
        assert [tokentree.ToolCall(name, json.loads(text), id) for name, id, text in seen] == result.tool_calls
    return stream.result


@pytest.mark.parametrize("special", [False, True])
@pytest.mark.parametrize("think", [True, "auto", 100])
def test_reasoning_comes_apart_from_the_answer(special, think):
    result = streamed(scripted(QWEN, "<think>\nHm é</think>\n\nIt is 7.", special=special), think=think)
    assert (result.reasoning, result.text, result.finish_reason) == ("Hm é", "It is 7.", "stop")
    assert result.message == {"role": "assistant", "content": "It is 7.", "reasoning_content": "Hm é"}
    assert 0 < result.stats.reasoning_tokens < result.stats.completion_tokens


def test_with_neither_option_tags_that_are_text_stay():
    text = "<think>\nHm</think>\n\nIt is 7."
    result = streamed(scripted(QWEN, text))
    assert (result.text, result.reasoning, result.message) == (text, "Hm", {"role": "assistant", "content": text})


def test_channels_never_run_together():
    text = "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final<|message|>It is 7."
    model = scripted(HARMONY, text)
    result = model.generate(ASK)
    assert (result.reasoning, result.text) == ("Hm", "It is 7.")
    assert model.generate(ASK, skip_special_tokens=False).text == text
    assert model.generate([*ASK, result.message, *ASK]).text == "It is 7."


@pytest.mark.parametrize("name", [QWEN, OPENED, HARMONY, "google-gemma-4-31B-it", "Cohere2MoE", "Kimi-K3"])
@pytest.mark.parametrize("budget", [1, 5])
def test_a_budget_closes_the_block_and_the_constraint_follows(name, budget):
    words = words_for(name, special=True)
    model = Toy(random_logits(len(words.vocabulary)), words, context=4096)
    letters = {words.vocabulary.find(bytes([byte])): 20 for byte in b"abc"}
    result = streamed(model, think=budget, regex="[0-9]{3}", logit_bias=letters)
    assert re.fullmatch(f"[abc]{{{budget}}}", result.reasoning)
    assert re.fullmatch("[0-9]{3}", result.value)
    # The model has read what its template would write for this reply.
    reply = {"role": "assistant", "content": result.text, "reasoning_content": result.reasoning}
    whole = render(words.template, {**words.roles, "messages": [*ASK, reply | {"thinking": result.reasoning}]})
    if "gemma" not in name:
        pieces, written = words.vocabulary.pieces, result.tokens
        spelled = [
            "".join(pieces[t].decode() or f"<{t}>" for t in tokens) for tokens in (written, words.encode(whole))
        ]
        assert spelled[0] in spelled[1]


def test_the_default_max_tokens_is_for_the_answer_and_a_given_one_for_everything():
    model = scripted(QWEN, "ab" * 3 + "cabc", "\n</think>\n\nIt is 7.")
    letters = {model.words.vocabulary.find(b"z"): 99}
    result = model.generate(ASK, think=300, logit_bias=letters)
    assert (len(result.reasoning), len(result.text)) == (300, 256)
    result = model.generate(ASK, think=300, logit_bias=letters, max_tokens=20)
    assert (len(result.reasoning), result.text, result.finish_reason) == (20, "", "length")


def test_unbounded_thinking_leaves_room_for_the_answer():
    words = words_for(QWEN)
    model = Toy(random_logits(len(words.vocabulary)), words, context=200)
    assert model.generate(ASK, think=True, regex="[0-9]{9}", logit_bias={words.vocabulary.find(b"z"): 99}).value


def test_with_think_unset_a_constraint_closes_the_block_first():
    model = scripted(OPENED, "Hm")
    result = model.generate(ASK, regex="[0-9]")
    assert model.spell(model.runtime.seen[0]).endswith(b"<think>\n\n</think>\n\n")
    assert (result.reasoning, len(result.text)) == ("", 1)


def test_the_token_that_closes_the_block_cannot_break_the_constraint():
    for temperature in 0, 1:
        result = scripted(QWEN, "Hm</think>x").generate(
            ASK, think=20, regex="[0-9]", temperature=temperature, seed=1
        )
        assert re.fullmatch("[0-9]", result.text)


def test_stops_and_bans_apply_to_the_answer():
    model = scripted(QWEN, "A cat; no dog</think>\n\nThe dog; a cat")
    result = streamed(model, think=True, stop=";")
    assert (result.reasoning, result.text, result.stop) == ("A cat; no dog", "The dog", ";")
    for ban in {"banned": "dog"}, {"banned_tokens": model.words.vocabulary.find(b"g")}:
        result = streamed(model, think=True, max_tokens=40, **ban)
        assert result.reasoning == "A cat; no dog"
        assert result.text.startswith("The do")
        assert "dog" not in result.text


def test_stops_and_bans_may_name_special_tokens():
    model = scripted(GRANITE, "ab<|start_of_role|>user: hi")
    assert model.generate(ASK).text == "abuser: hi"
    for tools in (), TOOLS:
        for stop in "<|start_of_role|>", "b<|start_of_role|>us":
            result = streamed(model, stop=stop, tools=tools)
            assert (result.text, result.finish_reason) == ("ab"[: 3 - len(stop) // 10], "stop")
        token = model.tokenize("<|start_of_role|>")[0]
        assert token not in model.generate(ASK, banned="<|start_of_role|>", max_tokens=5, tools=tools).tokens


def test_a_prediction_starts_at_the_answer():
    answer = "One, two; 3 4 5 6 7 8 9!"
    model = scripted(QWEN, f"<think>\nLet me see now</think>\n\n{answer}")
    for think in True, None:
        chunks = list(model.stream(ASK, think=think, prediction=answer, lookup=False))
        assert "".join(chunk.text for chunk in chunks if chunk.source == "prediction").endswith(answer)


def test_lookup_copies_from_the_reasoning():
    line = "1 quick brown fox jumps over 2 lazy dogs"
    model = scripted(QWEN, f"{line}?</think>\n\n{line}.")
    chunks = list(model.stream(ASK, think=True, deterministic=True, lookup=True))
    assert sum(len(chunk.text) for chunk in chunks if (chunk.kind, chunk.source) == ("text", "lookup")) > 20


def test_the_model_thinks_and_then_goes_on_from_an_unfinished_message():
    model = scripted(QWEN, "Hm</think>\n\nI say yes, truly.")
    prompt = [*ASK, {"role": "assistant", "content": "I say "}]
    result = streamed(model, prompt, think=True, prediction="yes, truly.")
    assert (result.reasoning, result.text) == ("Hm", "yes, truly.")
    assert model.words.vocabulary.find(b" yes") in result.tokens
    assert result.stats.accepted_prediction_tokens > 5
    choice = model.choose(prompt, ["no", "yes"], think=True)
    assert (choice.value, choice.reasoning, choice.heal) == ("yes", "Hm", "exact")


def test_choose_scores_the_answer_after_the_reasoning():
    words = words_for(QWEN)
    model = Toy(random_logits(len(words.vocabulary), end=-9), words, context=4096)
    options = ["ab", "c", "d"]
    direct = model.choose(prompt_tokens(words, ASK, think=False), options)
    assert model.choose(ASK, options).probabilities == pytest.approx(direct.probabilities)
    thought = model.generate(ASK, think=6, regex="[0-9]")
    after = model.choose(prompt_tokens(words, ASK, think=6) + thought.tokens[:-1], options)
    choice = model.choose(ASK, options, think=6)
    assert choice.probabilities == pytest.approx(after.probabilities)
    assert choice.reasoning == thought.reasoning != ""


@pytest.mark.parametrize("special", [False, True])
def test_calls_follow_text_and_make_the_next_turn(special):
    model = scripted(
        GRANITE,
        f"Let me look.\n{CALL}\n" + '<tool_call>\n{"name": "now", "arguments": {}}\n</tool_call>',
        special=special,
    )
    result = streamed(model, tools=TOOLS, stop="city", banned="days")
    assert (result.text, result.finish_reason) == ("Let me look.", "tool_calls")
    calls = [("weather", {"days": 2, "city": "Oslé"}), ("now", {})]
    assert [(call.name, call.arguments) for call in result.tool_calls] == calls
    assert result.stats.forced_tokens > 20
    assert len(streamed(model, tools=TOOLS, parallel_tool_calls=False).tool_calls) == 1
    results = [{"role": "tool", "tool_call_id": call.id, "content": "5"} for call in result.tool_calls]
    tokens = prompt_tokens(model.words, [*ASK, result.message, *results], tools=TOOLS)
    assert model.spell(result.tokens) in model.spell(tokens)


def test_a_cut_call_is_reported_as_cut():
    model = scripted(GRANITE, CALL)
    whole = model.generate(ASK, tools=TOOLS)
    for size in range(1, len(whole.tokens)):
        result = streamed(model, tools=TOOLS, max_tokens=size)
        assert result.finish_reason == "length"
        assert result.tool_calls in ([], whole.tool_calls)
        if b"days" in model.spell(result.tokens) and b'"}' not in model.spell(result.tokens):
            assert result.cut_call.text.startswith('{"days')


def test_tool_choice():
    talker, caller = scripted(GRANITE, "Hello."), scripted(GRANITE, CALL, special=True)
    assert streamed(talker, tools=TOOLS).text == "Hello."
    assert [call.name for call in streamed(talker, tools=TOOLS, tool_choice="now").tool_calls] == ["now"]
    assert streamed(talker, tools=TOOLS[1:], tool_choice="required", parallel_tool_calls=False).tool_calls
    refused = streamed(caller, tools=TOOLS, tool_choice="none", max_tokens=9)
    assert not refused.tool_calls
    assert caller.tokenize("<tool_call>")[0] not in refused.tokens


@pytest.mark.parametrize("name", [GRANITE, PLAIN])
def test_with_a_schema_the_model_answers_by_it_or_calls(name):
    schema = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
    call = CALL if name == GRANITE else CALL.split("\n")[1]
    assert streamed(scripted(name, '{"name": "well"}'), tools=TOOLS, schema=schema).value == {"name": "well"}
    result = streamed(scripted(name, call), tools=TOOLS, schema=schema)
    assert (result.text, result.value, result.tool_calls[0].name) == ("", None, "weather")


def test_gpt_oss_calls_as_it_really_writes_them():
    call = '<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{"city":"Oslo"}<|call|>'
    words = f"<|channel|>analysis<|message|>Hm<|end|><|start|>assistant{call}"
    result = streamed(scripted(HARMONY, words), tools=TOOLS)
    assert (result.reasoning, result.text, result.tool_calls[0].arguments) == ("Hm", "", {"city": "Oslo"})


SEARCHES = [
    {"temperature": 1, "n": 3},
    {"beams": 3, "n": 2},
    {"beams": 3, "n": 3, "beam_mode": "stochastic"},
    {"beams": 3, "n": 2, "beam_mode": "resample", "logprobs": 1},
]


@pytest.mark.parametrize("search", SEARCHES, ids=str)
@pytest.mark.parametrize("name", [QWEN, OPENED, HARMONY, PLAIN, "google-gemma-4-31B-it", "GLM-4.6"])
def test_a_random_model_makes_valid_calls_with_any_search_and_drafts_change_nothing(name, search):
    words = words_for(name, special=len(name) % 2)
    model = Toy(random_logits(len(words.vocabulary), memory=4), words, context=4096)
    options = {"tools": TOOLS, "tool_choice": "weather", "think": name != PLAIN and 4, "seed": 1, **search}
    result = streamed(model, **options)
    assert len(result.alternatives) == search["n"]
    for one in result.alternatives:
        assert one.finish_reason == "tool_calls"
        jsonschema.validate(one.tool_calls[0].arguments, WEATHER["parameters"])
    plain = model.generate(ASK, lookup=False, **options)
    assert [one.tokens for one in plain.alternatives] == [one.tokens for one in result.alternatives]


@pytest.mark.parametrize("seed", range(12))
def test_a_model_that_loves_markers_keeps_every_promise(seed):
    name = [QWEN, OPENED, HARMONY, "Cohere2MoE"][seed % 4]
    words = words_for(name, special=seed % 8 < 4)
    markers = [*words.encode("<think></think><tool_call>"), *map(words.vocabulary.find, PIECES)]
    markers += [token for token in words.vocabulary.specials.values() if token not in words.vocabulary.ends]
    bias = dict.fromkeys(markers, 4) | dict.fromkeys(words.vocabulary.ends, -2)
    model = Toy(random_logits(len(words.vocabulary), seed), words, context=4096)
    options = {"logit_bias": bias, "temperature": 1, "seed": seed, "n": 3, "max_tokens": 120, "banned": ["so", "<"]}
    for one in streamed(model, tools=TOOLS, think=[8, "auto", False][seed % 3], stop="ye", **options).alternatives:
        assert not re.search("so|<|ye", one.text)
        for call in one.tool_calls:
            jsonschema.validate(call.arguments, TOOLS[call.name == "now"]["parameters"])


def test_options_that_cannot_be_obeyed_are_refused():
    model = scripted(QWEN, "a")
    for options in {"think": True}, {"think": False}, {"tools": TOOLS}, {"add_generation_prompt": False}:
        with pytest.raises(tokentree.InputError, match="chat messages"):
            model.generate("Q", **options)
    for options in {"think": -1}, {"think": "yes"}, {"tool_choice": "required"}:
        with pytest.raises(tokentree.InputError, match=next(iter(options))):
            model.generate(ASK, **options)
    assert model.generate("Q", think="auto", tools=[], tool_choice="none").text == "a"


def test_add_generation_prompt():
    words = words_for(GRANITE)
    said = [*ASK, {"role": "assistant", "content": "A"}]
    spell = words.vocabulary.spell
    assert spell(prompt_tokens(words, ASK, add_generation_prompt=False)).endswith(b"userQ\n")
    assert spell(prompt_tokens(words, said, add_generation_prompt=False)).endswith(b"assistantA\n")
    assert spell(prompt_tokens(words, said, template_args={"add_generation_prompt": True})).endswith(
        b"A\nassistant"
    )


LETTER = {"enum": ["a", "b", "c"]}
HARD = {
    "type": "object",
    "properties": {
        "tags": {"type": "array", "items": LETTER, "minItems": 3, "uniqueItems": True},
        "size": {"type": "integer", "minimum": 1, "maximum": 4, "not": {"multipleOf": 2}},
    },
    "required": ["tags", "size"],
}


@pytest.mark.parametrize("search", [{}, *SEARCHES], ids=str)
@pytest.mark.parametrize("name", [GRANITE, "Qwen3-Coder", "google-gemma-4-31B-it"])
def test_keywords_that_no_grammar_can_say_are_checked(name, search):
    words = words_for(name, special=True)
    model = Toy(random_logits(len(words.vocabulary), end=1), words, context=4096)
    tools = [{"name": "f", "parameters": HARD}, TOOLS[1]]
    calls = []
    for choice in "f", "required":
        for one in streamed(model, tools=tools, tool_choice=choice, seed=2, max_tokens=300, **search).alternatives:
            calls += [call.arguments for call in one.tool_calls if call.name == "f"]
    assert calls
    for arguments in calls:
        assert (sorted(arguments["tags"]), arguments["size"] % 2) == (["a", "b", "c"], 1)


@pytest.mark.parametrize("name", [GRANITE, "Qwen3-Coder"])
def test_a_number_ends_and_a_string_of_digits_need_not(name):
    words = words_for(name)
    model = Toy(random_logits(len(words.vocabulary)), words, context=4096)
    share, digits = {"type": "number", "minimum": 0, "maximum": 0.9}, {"type": "string", "pattern": "^[0-9]{70}$"}
    tools = [{"name": "f", "parameters": {"properties": {"a": share, "b": digits}, "required": ["a", "b"]}}]
    bias = {words.vocabulary.find(b"6"): 99, words.vocabulary.find(b"."): 50}
    (call,) = model.generate(ASK, tools=tools, tool_choice="f", logit_bias=bias).tool_calls
    assert call.arguments == {"a": pytest.approx(2 / 3), "b": "6" * 70}


def test_keys_are_drafted_in_the_schemas_order():
    properties = dict.fromkeys(["xy", "zw", "uv"], WEATHER["parameters"]["properties"]["days"])
    tools = [{"name": "f", "parameters": {"properties": properties, "required": list(properties)}}]
    model = scripted(GRANITE, '<tool_call>\n{"name": "f", "arguments": {"xy": 1, "zw": 2, "uv": 3}}\n</tool_call>')
    result = model.generate(ASK, tools=tools, tool_choice="f")
    assert result.tool_calls[0].arguments == {"xy": 1, "zw": 2, "uv": 3}
    assert result.stats.accepted_tokens >= 2
