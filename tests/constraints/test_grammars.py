"""Constraints in the decode loop, with Python's `re` and `jsonschema` as the oracles."""

import enum
import itertools
import json
import pickle
import random
import re

import jsonschema
import numpy as np
import pydantic
import pytest

import tokentree
from tests.toy import BYTES, END, START, Toy, reciter, tokenizer

REGEXES = ["(ab|c)+ a", "a{2,4}c?", "[ab]*bc", "abc( ab|é)c{1,2}", "c?", "é+\n"]
PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 12},
        "age": {"type": "integer", "maximum": 120, "minimum": 0},
    },
    "required": ["name", "age"],
}


class Person(pydantic.BaseModel):
    name: str
    age: int


def scripted(text):
    """Writes `text` after `Q` however it is tokenised, as far as the constraint lets it."""
    words = tokenizer([*BYTES, b'{"', b'":', b"name", b"age", b' "', b'",', b"Ada", b" Love", b"lace"])
    pieces = words.vocabulary.pieces

    def logits(tokens):
        rest = text.encode()[len(words.vocabulary.spell(tokens).rpartition(b"Q")[2]) :]
        row = np.array([20 + len(piece) if piece and rest.startswith(piece) else 0 for piece in pieces], np.float32)
        row[END] = 10
        return row

    return Toy(logits, words)


@pytest.mark.parametrize("seed", range(120))
def test_outputs_match_whatever_else_is_on(seed):
    draw = random.Random(seed)
    toy, regex = Toy(seed=seed, words=tokenizer(padding=3)), draw.choice(REGEXES)
    prompt = draw.choice(["a", "ab", "c ", "c a", "", "b\n"])
    options = {
        "regex": regex,
        "heal": draw.choice(["exact", "off", "last", "dynamic", "rollback-2"]),
        "temperature": draw.choice([0, 1.5]),
        "banned": draw.choice([None, "aaaa", "cc"]),
        "seed": seed,
        "n": 2,
        "max_tokens": 30,
    }
    plain = toy.generate(prompt, lookup=False, logprobs=0, **options)
    for one in plain.alternatives:
        assert one.finish_reason == "length" or re.fullmatch(regex, one.text)
    stream = toy.stream(prompt, prediction=draw.choice([plain.text, "abc abcc"]), **options)
    assert "".join(chunk.text for chunk in stream if chunk.index == 0) == plain.text
    assert [one.tokens for one in stream.result.alternatives] == [one.tokens for one in plain.alternatives]


def test_the_mask_allows_exactly_what_can_still_match():
    toy = Toy()
    texts = {"".join(parts) for n in range(7) for parts in itertools.product("abc", repeat=n)}
    legal = {text.encode() for text in texts if re.fullmatch("[ab]*(bc|a)", text)}
    results = toy.generate([START], regex="[ab]*(bc|a)", n=300, max_tokens=1, temperature=50, seed=0).alternatives
    fitting = {t for t, piece in enumerate(toy.pieces) if piece and any(text.startswith(piece) for text in legal)}
    assert {one.tokens[0] for one in results} == fitting


def test_forced_text_is_canonical_and_needs_no_logits():
    toy = Toy()
    result = toy.generate([START], regex="abc abc abc\n[ab]")
    assert result.tokens[:-1] == toy.words.continuation(b"abc abc abc\n")
    assert (result.stats.forward_passes, result.stats.forced_tokens) == (1, len(result.tokens) - 1)
    assert len(toy.runtime.seen) == 2
    scored = toy.generate([START], regex="abc abc abc\n[ab]", logprobs=0, lookup=False)
    assert scored.stats.forward_passes == 1
    assert scored.logprob == pytest.approx(toy.score([START], scored.tokens).logprob, abs=1e-4)


def test_a_draft_runs_through_forced_text():
    text = '{"name": "Ada Lovelace", "age": 36}'
    toy = scripted(text)
    stream = toy.stream(toy.tokenize("Q"), schema=Person, prediction=text)
    assert [chunk.source for chunk in stream if chunk.text in ("name", "Ada")] == ["forced", "prediction"]
    assert stream.result.value == Person(name="Ada Lovelace", age=36)
    assert stream.result.stats.forward_passes == 1
    assert pickle.loads(pickle.dumps(stream.result)).value.age == 36


def test_forced_text_obeys_bans_and_processors():
    toy = Toy()
    abc = toy.words.vocabulary.find(b"abc")

    def no_abc(prompt, output, logits):
        logits[abc] = -np.inf
        return logits

    for options in {"banned_tokens": [abc]}, {"logit_bias": {abc: -np.inf}}, {"logits_processors": [no_abc]}:
        result = toy.generate([START], regex="abc\nabc\n", **options)
        assert result.text == "abc\nabc\n"
        assert abc not in result.tokens
    with pytest.raises(tokentree.ConstraintError, match="regex and banned"):
        toy.generate([START], regex="abc\n", banned="c")


def test_a_stop_applies_only_where_the_constraint_is_satisfied():
    text = '{"name": "a STOP b", "age": 1}'
    stream = scripted(text).stream("Q", schema=PERSON, stop=["STOP", "}", '"'], heal="off")
    assert "".join(chunk.text for chunk in stream) == text
    assert scripted("a.b.cde.fg").generate("Q", regex=r"[a-z.]{5,}", stop=".", heal="off").value == "a.b.cde"


def test_a_fenced_prediction_under_a_schema():
    toy = Toy(words=tokenizer(BYTES))
    prediction = '```json\n{"name": "Ada", "age": 36}\n```'
    result = toy.generate("Q", schema=PERSON, prediction=prediction)
    assert result.text == toy.generate("Q", schema=PERSON, lookup=False).text
    jsonschema.validate(result.value, PERSON)


def test_a_token_that_holds_the_end_of_the_prompt_and_the_start_of_the_output():
    toy = Toy()
    abc = toy.words.vocabulary.find(b"abc")
    assert toy.generate("a", regex="bc\n", logit_bias={abc: 99}).tokens[0] == abc
    assert toy.generate("a", regex="bc\n", logit_bias={abc: 99}).text == "bc\n"
    assert toy.generate("a", regex="b\n|abc", logit_bias={abc: 99}).text in ("b\n", "abc")


def test_json_cut_short_has_no_value():
    result = scripted('{"name": "Ada", "age": 3}').generate("Q", schema=Person, max_tokens=5, heal="off")
    assert (result.finish_reason, result.text) == ("length", '{"name": "Ada')
    with pytest.raises(tokentree.IncompleteError, match="max_tokens"):
        _ = result.value


def test_choices_give_back_the_member():
    colour = enum.Enum("Colour", {"RED": 'r"é\\d', "BLUE": "blue"})
    toy = Toy(words=tokenizer(BYTES, ends=()))
    results = toy.generate("Q", choices=colour, n=20, temperature=9, seed=0).alternatives
    assert {one.value for one in results} == set(colour)
    assert toy.generate("Q", choices=[f"item {n}." for n in range(10_000)]).value.startswith("item ")
    assert toy.generate("Q", choices=[""]).text == ""
    assert reciter("x").generate("Q").value is None


def test_lark_and_the_grammar_cache():
    toy = Toy()
    grammar = 'start: "a" start "b" | "c"'
    assert re.fullmatch("(a*)c(b*)", toy.generate("", grammar=grammar).text)
    toy.generate("", grammar=grammar)
    assert toy._engine.spec._grammars.start.cache_info().hits == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"regex": "(a"}, "regex cannot be used"),
        ({"regex": "(?=a)b"}, "look-around"),
        ({"regex": "(" * 5000 + ")" * 5000}, "regex cannot be used"),
        ({"regex": "a" * (2 << 20)}, "the limit is"),
        ({"grammar": "start: missing"}, "missing"),
        ({"grammar": "start: " + "(" * 9000 + '"a"' + ")" * 9000}, "grammar cannot be used"),
        ({"choices": []}, "at least one"),
        ({"choices": "ab"}, "list of strings"),
        ({"regex": "a", "choices": ["a"]}, "give one of them"),
        ({"schema": 3}, "JSON Schema"),
    ],
)
def test_bad_constraints_fail_before_the_model_runs(options, message):
    toy = Toy()
    with pytest.raises(tokentree.InputError, match=message):
        toy.generate("a", **options)
    assert not toy.runtime.passes


def test_extraction_on_real_models(real):
    ask = [{"role": "user", "content": "Ada Lovelace was 36. Give her name and age as JSON."}]
    result = real.generate(ask, schema=Person)
    assert (type(result.value), result.value.name) == (Person, "Ada Lovelace")
    assert result.text == json.dumps(result.value.model_dump())
    assert result.stats.forward_passes < len(result.tokens) - 4
    assert re.fullmatch(r"\d{4}", real.generate("The war ended in ", regex=r"\d{4}").value)
