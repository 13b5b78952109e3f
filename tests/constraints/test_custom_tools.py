"""The input of a custom tool follows its grammar, whichever way a model's format quotes it."""

import re

import numpy as np
import pytest

from tests.engine.test_sections import ASK, GRANITE, WEATHER, scripted, words_for
from tests.toy import Toy, random_logits
from tokentree import InputError

FORMATS = GRANITE, "Qwen3-Coder", "GLM-4.6", "google-gemma-4-31B-it", "LFM2.5-8B-A1B", "openai-gpt-oss-120b"
PATTERN = r"""go\n([ab"'\\<]{1,3}\n){1,3}end"""
GRAMMARS = {"regex": PATTERN, "lark": """start: "go\\n" line{1,3} "end"\nline: /[ab"'\\\\<]{1,3}/ "\\n"\n"""}


def custom(syntax, definition):
    return {
        "type": "custom",
        "name": "patch",
        "format": {"type": "grammar", "syntax": syntax, "definition": definition},
    }


@pytest.mark.parametrize("name", FORMATS)
def test_a_random_model_writes_only_what_the_grammar_allows(name):
    words, inputs = words_for(name, special=True), []
    model = Toy(random_logits(len(words.vocabulary), memory=8), words, context=4096)
    for seed, syntax in enumerate([*GRAMMARS] * 4):  # Both have one language, so a seed needs only one of them.
        tools = [WEATHER, custom(syntax, GRAMMARS[syntax])]
        result = model.generate(ASK, tools=tools, tool_choice="patch", temperature=2, seed=seed, max_tokens=300)
        inputs += [call.arguments["input"] for call in result.tool_calls]
    assert len(inputs) == 8
    assert [text for text in inputs if not re.fullmatch(PATTERN, text)] == []
    assert np.isin([*'"\\<'], [*"".join(inputs)]).sum() >= 2


@pytest.mark.parametrize("pattern", ["[é€]🎉", "a\n[a\n]?"])
@pytest.mark.parametrize("name", [GRANITE, "Qwen3-Coder"])
def test_a_token_with_part_of_a_character_is_allowed_only_where_that_can_come(name, pattern):
    words = words_for(name, special=True)
    model = Toy(random_logits(len(words.vocabulary), memory=8), words, context=4096)
    for seed in range(3):
        result = model.generate(
            ASK, tools=[custom("regex", pattern)], tool_choice="patch", temperature=2, seed=seed
        )
        assert re.fullmatch(pattern, result.tool_calls[0].arguments["input"])


def test_unicode_escapes_are_read_as_their_characters():
    model = scripted(
        GRANITE, '<tool_call>\n{"name": "patch", "arguments": {"input": "a\\u20ac\\ud83c\\udf89"}}\n</tool_call>'
    )
    result = model.generate(ASK, tools=[custom("regex", "a[^a]{2}")], max_tokens=200)
    assert result.tool_calls[0].arguments == {"input": "a€🎉"}


def test_free_text_and_other_tools_are_left_alone():
    calls = {"patch": '{"input": "any \\"text\\""}', "weather": '{"city": "go"}'}
    for name, tool in ("patch", {"type": "custom", "name": "patch"}), ("weather", custom("regex", "x")):
        model = scripted(GRANITE, f'<tool_call>\n{{"name": "{name}", "arguments": {calls[name]}}}\n</tool_call>')
        (call,) = model.generate(ASK, tools=[WEATHER, tool]).tool_calls
        assert (call.name, *call.arguments.values()) == (name, 'any "text"' if name == "patch" else "go")


@pytest.mark.parametrize(("syntax", "definition"), [("regex", "("), ("lark", "start: missing"), ("peg", "a")])
def test_a_bad_grammar_names_its_tool(syntax, definition):
    with pytest.raises(InputError, match=r"tool (patch|0)"):
        scripted(GRANITE, "a").generate(ASK, tools=[custom(syntax, definition)])
