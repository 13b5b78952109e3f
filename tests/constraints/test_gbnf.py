import itertools
import json
import random
import re

import pytest

import tokentree
from tests.toy import BYTES, Toy, tokenizer
from tokentree.constraints.formats import Grammar
from tools import assets


@pytest.fixture(scope="module")
def toy():
    return Toy(words=tokenizer(BYTES))


def accepts(toy, grammar, text):
    return toy._engine.spec.constraint(Grammar(grammar)).completed_by(text.encode())


def bundled(name):
    return (assets.llama_source() / "grammars" / f"{name}.gbnf").read_text()


def expression(draw, depth=0):
    """The same language as GBNF and as a Python regex."""
    if depth > 2 or draw.random() < 0.3:
        return draw.choice(
            [('"a"', "a"), ('"ab"', "ab"), ("[a-b]", "[ab]"), ("[^a]", "[^a]"), ('""', ""), (".", ".")]
        )
    (a, x), (b, y) = expression(draw, depth + 1), expression(draw, depth + 1)
    repeat = draw.choice(["*", "+", "?", "{2}", "{0,2}", "{1,}", "{0}"])
    return draw.choice(
        [(f"{a} {b}", x + y), (f"({a} | {b})", f"(?:{x}|{y})"), (f"({a}){repeat}", f"(?:{x}){repeat}")]
    )


@pytest.mark.parametrize("seed", range(100))
def test_the_language_is_that_of_characters(toy, seed):
    grammar, regex = expression(random.Random(seed))
    for text in ("".join(letters) for size in range(5) for letters in itertools.product("abé", repeat=size)):
        assert accepts(toy, f"root ::= {grammar}", text) == bool(re.fullmatch(regex, text)), (grammar, text)


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("arithmetic", ["1+2=3\n", "a1 *( b_ -4) = c\n", "x\n=y \n1=2\n"], ["1+2=3", "1+=3\n", "1=2+3\n"]),
        ("json", ['{"a": [1, -2.5e3, "é\\n"]}', "{ }\n"], ["[1]", '{"a": 01}']),
        ("json_arr", ["[\n1,\n2]"], ["[1]"]),
        ("list", ["- a b\n- é\n"], ["-a\n"]),
        ("chess", ["1. e4 e5\n2. Nf3 O-O-O+\n"], ["1. e4 e5\n"]),
        ("japanese", ["こんにちは 世界。"], ["hello"]),
        ("english", ["Hello, world! 1 [a]"], ["é"]),
        ("c", ["int main(){int x = 1;return x;}"], ["int main("]),
    ],
)
def test_the_grammars_of_llama_cpp(toy, name, good, bad):
    assert [accepts(toy, bundled(name), text) for text in good + bad] == [True] * len(good) + [False] * len(bad)


def test_real_models_follow_them(real):
    sums = real.generate("Some sums:\n1+1=2\n", grammar=bundled("arithmetic"), stop="\n\n", max_tokens=12).text
    assert re.match(r"[\w\s+*/()-]+= *\w+\s*\n", sums)
    ask = [{"role": "user", "content": 'Repeat this JSON: {"name": "Ada"}'}]
    assert "name" in json.loads(real.generate(ask, grammar=bundled("json"), max_tokens=60).text)


def test_tokens_comments_and_line_breaks(toy):
    grammar = '# a ::= b\r\nroot ::= # why\r\n  <s> my-rule\r\n\r\nmy-rule ::= (\n"\\x41" |\n "#")  [\\]-]'
    result = toy.generate("Q", grammar=grammar)
    assert result.tokens[0] == 0
    assert re.fullmatch(r"[A#][\]-]", result.text)


@pytest.mark.parametrize(
    ("grammar", "message"),
    [
        ('a ::= "b"', "'root' is not defined"),
        ('root ::= "a"\nb ::= c', "line 2.*'c' is not defined"),
        ('root ::= "a', "never ends"),
        ("root ::= [b-a]", "backwards"),
        ('root ::= ("a"', r"expected \)"),
        ('root ::= "a"{3,2}', "bad repeat"),
        ("root ::= <think>", "not a special token"),
        ("root ::= " + "(" * 9999, "levels deep"),
    ],
)
def test_errors_name_the_place(toy, grammar, message):
    with pytest.raises(tokentree.InputError, match=message):
        toy.generate("Q", grammar=grammar)


def test_too_many_characters_are_refused_before_llguidance_reads_them(toy):
    with pytest.raises(tokentree.InputError, match="more than 65,535 characters"):
        accepts(toy, "root ::= " + " | ".join([f'"{"a" * 100}"'] * 6000), "a")
