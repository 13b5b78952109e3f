"""Damaged input to the parsers that we wrote gives a result or one of our errors, and nothing else."""

import io
import json
import os
import random
from contextlib import suppress

import jsonschema
import pytest

import tokentree
from tests.toy import BYTES, Toy, reciter, tokenizer
from tokentree.cli.rows import InputRows
from tools import assets

SEEDS = range(3 * int(os.environ.get("TOKENTREE_TEST_ROUNDS", "1")))
JUNK = [*"\"'`()[]{}<>|\\*+?,;:=#^-\t\r\n\0 09é北\ufeff", "```", "::=", "\\x", "\\u12", "{9,", "</code>", ""]
VALUES = [
    None,
    True,
    -1,
    0,
    1.5,
    10**30,
    "",
    "#",
    "#/$defs/a",
    "string",
    "(",
    [],
    [[]],
    {},
    {"$ref": "#"},
    ["a", 1],
]
SCHEMA = {
    "type": "object",
    "properties": {
        "a": {"$ref": "#/$defs/a"},
        "b": {"anyOf": [{"enum": [1, "x"]}, {"type": "string", "pattern": "a+"}]},
    },
    "required": ["a"],
    "$defs": {"a": {"type": "array", "items": {"type": "integer", "minimum": 3}, "maxItems": 2}},
}


@pytest.fixture(scope="module")
def toy():
    return Toy(words=tokenizer(BYTES))


def damaged(draw, text):
    for _ in range(draw.randint(1, 4)):
        at = draw.randrange(len(text) + 1)
        text = text[:at] + draw.choice(JUNK) + text[at + draw.choice([0, 1, 1, 9]) :]
    return text


def mutated(draw, node):
    if not isinstance(node, dict | list) or not node or draw.random() < 0.15:
        return draw.choice(VALUES)
    key = draw.choice(list(node)) if isinstance(node, dict) else draw.randrange(len(node))
    node[key] = mutated(draw, node[key])
    return node


@pytest.mark.parametrize("seed", SEEDS)
def test_gbnf(toy, seed):
    draw, files, usable = random.Random(seed), sorted(assets.llama_source().glob("grammars/*.gbnf")), 0
    for _ in range(40):
        with suppress(tokentree.Error):
            toy.generate("Q", grammar=damaged(draw, draw.choice(files).read_text(encoding="utf-8")), max_tokens=2)
            usable += 1
    assert 0 < usable < 40


@pytest.mark.filterwarnings("ignore:the schema's unknown keyword")
@pytest.mark.parametrize("seed", SEEDS)
def test_schemas(toy, seed):
    draw, valid = random.Random(seed), 0
    for _ in range(40):
        schema = mutated(draw, json.loads(json.dumps(SCHEMA)))
        with suppress(tokentree.Error):
            result = toy.generate(
                "Q", schema=json.dumps(schema), max_tokens=30, logit_bias={ord(c) + 1: 6 for c in '"]}'}
            )
            assert jsonschema.Draft202012Validator(schema).is_valid(result.value)
            valid += 1
    assert 0 < valid < 40


@pytest.mark.parametrize("seed", SEEDS)
def test_rows_and_templates(seed):
    draw = random.Random(seed)
    samples = {
        "a.csv": 'Title\n\nid;Text\n1;"a\n""b"""\n2;c\n',
        "a.jsonl": '{"text": "a"}\n{"text": [1]}\n',
        "a": "text\nb\n",
    }
    filled = 0
    for name in draw.choices(list(samples), k=300):
        data = damaged(draw, samples[name]).encode(draw.choice(["utf-8", "utf-16", "cp1252"]), errors="replace")
        with suppress(tokentree.Error):
            template = tokentree.Template(damaged(draw, "Say {text} {{now}}") if draw.random() < 0.2 else "{text}")
            file = io.BufferedReader(io.BytesIO(data[: draw.randint(1, 200)]))
            rows = list(InputRows(file, name, template.fields or ["text"], None))
            assert [row.line for row in rows] == sorted({row.line for row in rows})
            for row in (row for row in rows if not row.problem):
                assert any(row.values.values())
                assert all(row.values[field] in template.fill(row.values) for field in template.fields)
                filled += 1
    assert filled > 30


@pytest.mark.parametrize("seed", SEEDS)
def test_an_unchanged_file_comes_back_whole(seed):
    draw = random.Random(seed)
    for _ in range(10):
        text = damaged(draw, "# Title\r\n```py\nx = 1\n```\nend").replace("\0", "")
        plain = "".join(
            f"{line}\n"
            for line in text.removeprefix("\ufeff")
            .replace("\r\n", "\n")
            .replace("\r", "\n")
            .removesuffix("\n")
            .split("\n")
        )
        fence = "`" * max([4, *(size + 1 for size in range(20) if "`" * size in text)])
        toy = reciter(plain + fence, after=f"<s>a\n{fence}markdown\n")
        assert toy.edit(text, "Keep it.", filename="a.md", heal="off").text == text
