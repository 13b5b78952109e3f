"""Whatever the grammar of calls lets through parses, and fits the tool's schema."""

import json
import random
from functools import partial
from itertools import permutations

import jsonschema
import numpy as np
import pytest

from tests.chat.templates import tokenizer_for
from tokentree import InputError
from tokentree.chat.replies import symbols
from tokentree.chat.replies.parser import CallParser
from tokentree.chat.replies.styles import tool_format_of
from tokentree.constraints.calls import calls_grammar, tool_schemas
from tokentree.constraints.grammar import Grammars
from tokentree.options.tools import read_tools

FAMILIES = [
    *("ibm-granite-granite-4.0", "Qwen3-Coder", "meta-llama-Llama-3.1-8B-Instruct", "GLM-4.6"),
    *("mistralai-Mistral-Nemo-Instruct-2407", "openai-gpt-oss-120b", "deepseek-ai-DeepSeek-V3.2"),
    *("google-gemma-4-31B-it", "google-gemma-2-2b-it", "LFM2.5-8B-A1B", "ByteDance-Seed-OSS", "Kimi-K3"),
]
TREE = {
    "type": "object",
    "properties": {"kids": {"type": "array", "items": {"$ref": "#/$defs/tree"}, "maxItems": 2}},
}
PROPERTIES = {
    "text": {"type": "string"},
    "short": {"type": "string", "minLength": 2, "maxLength": 4},
    "code": {"type": "string", "pattern": "^[A-Z]{2}\\d$"},
    "day": {"type": "string", "format": "date"},
    "count": {"type": "integer", "minimum": 3, "maximum": 40},
    "maybe": {"anyOf": [{"type": "string", "maxLength": 5}, {"type": "null"}]},
    "mixed": {"enum": ["1", 2, None, True, "it's", [1]]},
    "flags": {"type": "array", "items": {"type": "boolean"}, "minItems": 1, "maxItems": 3},
    "pair": {"type": "array", "prefixItems": [{"type": "integer"}, {"$ref": "#/$defs/tree"}], "items": False},
    "scores": {"type": "object", "additionalProperties": {"type": "integer"}},
    "tree": {"$ref": "#/$defs/tree"},
    "merged": {"allOf": [{"type": "integer", "minimum": 1}, {"maximum": 3}]},
    "anything": {},
    "never": False,
}


class Calling:
    def __init__(self, name, tools, special=True, **settings):
        self.tokenizer = tokenizer_for(name, special)
        self.encode = partial(symbols.of_markup, self.tokenizer)
        self.styles, self.schemas = tool_format_of(self.tokenizer).styles, tool_schemas(read_tools(tools))
        grammar = calls_grammar(self.styles, self.schemas, self.encode, **settings)
        self.start = Grammars(self.tokenizer).start("tools", grammar)

    def accepts(self, *calls):
        match, pieces = self.start, self.tokenizer.vocabulary.pieces
        for token in symbols.to_tokens(self.tokenizer, self.encode(self.styles[0].write(calls))):
            if not match.allows(token, pieces[token]):
                return False
            match = match.advance(token, pieces[token])
        return match.complete

    def sample(self, draw):
        """A random walk that likes punctuation and markers, and sometimes writes the end of a string."""
        vocabulary, match, text = self.tokenizer.vocabulary, self.start, ""
        pairs = self.styles[0].pairs
        ending = symbols.to_tokens(self.tokenizer, self.encode(pairs.string_end or "") if pairs else "")
        weights = np.array([1 if piece.isalnum() or piece > b"~" else 8 for piece in vocabulary.pieces], float)
        weights[[vocabulary.find(mark) for mark in (b'"', b"'", b"}", b"]")]] = 100
        planned = []
        while len(text) < 1000 and not (match.ended or (match.complete and draw.random() < 0.6)):
            scores = np.zeros(len(vocabulary), np.float32)
            match.mask(scores, vocabulary, b"")
            allowed = np.flatnonzero(scores == 0)
            assert len(allowed), text
            if len(allowed) > 100 and not planned and draw.random() < 0.2:
                planned = list(ending)
            token = planned.pop(0) if planned else -1
            token = token if token in allowed else draw.choices(allowed.tolist(), weights[allowed])[0]
            match = match.advance(token, vocabulary.pieces[token])
            text += symbols.of_token(vocabulary, token)
        return text if match.complete else None


def tool(properties, required=(), name="f", **more):
    return {
        "name": name,
        "parameters": {"type": "object", "properties": properties, "required": list(required), **more},
    }


@pytest.mark.parametrize("name", FAMILIES)
def test_random_walks_through_the_grammar_are_valid_calls(name):
    draw, finished = random.Random(name), 0
    for special in True, False:
        keys = draw.sample(sorted(PROPERTIES), len(PROPERTIES))
        groups = [keys[at::4] for at in range(4)]
        tools = [
            tool(
                {key: PROPERTIES[key] for key in group},
                set(group[:2]) - {"never"},
                "f" * at + "g",
                **{"$defs": {"tree": TREE}},
            )
            for at, group in enumerate(groups)
        ]
        tools[0]["parameters"] |= {"additionalProperties": {"type": "integer"}, "required": []}
        calling, originals = (
            Calling(name, tools, special, parallel=special),
            {one["name"]: one["parameters"] for one in tools},
        )
        for text in filter(None, (calling.sample(draw) for _ in range(10))):
            parser = CallParser(calling.styles, calling.schemas, calling.encode)
            for symbol in text:
                parser.feed(symbol)
            parser.feed("", final=True)
            assert parser.calls
            for call in parser.calls:
                assert call.complete
                jsonschema.validate(
                    json.loads(call.arguments), originals[call.name], format_checker=jsonschema.FormatChecker()
                )
            finished += 1
    assert finished > 10


@pytest.mark.parametrize("name", ["ibm-granite-granite-4.0", "Qwen3-Coder", "GLM-4.6"])
def test_keys_come_in_any_order_once_each_with_the_required_ones(name):
    inner = {"type": "object", "properties": {"x": {"type": "integer"}, "y": {"type": "integer"}}}
    calling = Calling(name, [tool({"a": {"type": "integer"}, "ab": {"type": "string"}, "c": inner}, ["ab"])])
    values = {"a": 1, "ab": "1", "c": {"y": 1, "x": 2}, "d": 1}
    for size in range(5):
        for keys in permutations(values, size):
            assert calling.accepts(("f", {key: values[key] for key in keys})) == ("ab" in keys and "d" not in keys)
    assert not calling.accepts(("g", {"ab": ""}))
    assert not calling.accepts(("f", {"ab": "", "a": "x"}))


def test_several_calls_only_if_parallel():
    for parallel in True, False:
        calling = Calling("Qwen3-Coder", [{"name": "f"}], parallel=parallel)
        assert calling.accepts(("f", {}))
        assert calling.accepts(("f", {}), ("f", {})) == parallel
        assert not calling.accepts(("f", {"a": 1}))


def test_past_64_keys_the_order_is_the_schemas():
    calling = Calling(
        "ibm-granite-granite-4.0", [tool({f"k{at}": {"type": "integer"} for at in range(70)}, ["k0"])]
    )
    assert calling.accepts(("f", {"k0": 1, "k3": 1, "k69": 1}))
    assert not calling.accepts(("f", {"k3": 1}))
    assert Calling("Qwen3-Coder", [tool({f"k{at}": {} for at in range(64)})]).accepts(("f", {"k63": 1, "k0": 1}))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (tool({"a": {"type": "strin"}}), "in the tool f, the schema is invalid"),
        (tool({"a>\nb": {}}), "cannot write an argument named"),
        (tool({}, patternProperties={"^a": {}}), "patternProperties at the top"),
    ],
)
def test_parameters_that_cannot_be_enforced_are_refused(given, cause):
    with pytest.raises(InputError, match=cause):
        Calling("Qwen3-Coder", [given])
