"""The work before the first pass stops with its call. Work is counted in Python calls, and not in seconds."""

import sys

import pytest

import tokentree
from tests.toy import BYTES, Toy, tokenizer
from tokentree.constraints.schema.compiled import CompiledSchema
from tokentree.deadline import Deadline

ASK = [{"role": "user", "content": "a"}]
QUOTE = {"type": "string", "format": "quote"}


def records(count, name):
    return [{"type": "object", "required": [f"{name}{at}"], "maxProperties": 9} for at in range(count)]


def tool(number):
    properties = {f"key{number}_{at}": {"type": "string", "maxLength": at} for at in range(20)}
    return {"name": f"tool{number}", "parameters": {"properties": properties}}


CALLS = {
    "sources": lambda toy: toy.generate("a", schema=QUOTE, sources=["a b " * 100_000]),
    "many sources": lambda toy: toy.generate("a", schema=QUOTE, sources=["a b"] * 30_000),
    "gbnf": lambda toy: toy.generate("a", grammar="root ::= " + '"ab" ' * 20_000),
    "anyOf": lambda toy: toy.generate("a", schema={"anyOf": records(2000, "any")}),
    "oneOf": lambda toy: toy.generate("a", schema={"oneOf": records(100, "one")}),
    "tools": lambda toy: toy.generate(ASK, tools=[tool(number) for number in range(40)]),
    "messages": lambda toy: toy.generate(ASK * 20_000),
    "template_args": lambda toy: toy.generate(ASK, template_args={"notes": ["a"] * 100_000}),
    "options": lambda toy: toy.choose("a", [f"option {at}" for at in range(10_000)]),
    "pieces": lambda toy: toy.extract("a b. " * 40_000, {"type": "array", "items": QUOTE}),
}


@pytest.mark.parametrize("cancel_at", [100_000, 400_000])
@pytest.mark.parametrize("name", CALLS)
def test_a_cancelled_call_does_little_more(name, cancel_at):
    toy, deadline, calls = Toy(words=tokenizer(BYTES), context=4096 if name == "pieces" else 1 << 20), Deadline(), 0

    def count(frame, *_):
        nonlocal calls
        calls += not frame.f_code.co_filename.endswith("toy.py")  # A real tokenizer is one native call.
        if calls == cancel_at:
            deadline.cancel()

    sys.setprofile(count)
    try:
        with deadline.applied(), pytest.raises(tokentree.Error, match="cancelled"):
            CALLS[name](toy)
    finally:
        sys.setprofile(None)
    assert calls < cancel_at + 300_000
    assert toy.runtime.passes == []


@pytest.mark.parametrize("prompt", ["a b " * 70_000, ASK], ids=["string", "tools"])
def test_a_text_that_is_far_too_long_is_refused_after_a_part_of_it(prompt):
    toy, sizes = Toy(words=tokenizer([*BYTES, b"x" * 100]), context=4096), []
    native = toy.words.native
    toy.words.native = lambda text, special: (sizes.append(len(text)), native(text, special))[1]
    tools = [{"name": "tool", "description": "a b " * 70_000}] if prompt is ASK else None
    with pytest.raises(tokentree.ContextError, match=r"about 210,\d{3} tokens"):
        toy.generate(prompt, tools=tools)
    assert sum(sizes) < 40_000


def test_a_schema_counts_in_its_cache_for_the_alternatives_that_it_spells_out():
    text = str({"oneOf": records(100, "a")}).replace("'", '"')
    assert CompiledSchema(text).size > 100 * 99 > len(text)
