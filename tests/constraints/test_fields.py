import math
import re
from typing import Literal

import numpy as np
import pydantic
import pytest

from tests.toy import BYTES, Toy, random_logits, reciter, tokenizer
from tokentree.constraints.patterns import lark_with_ascii_digits, with_ascii_digits

LABELS = ["cat", "cow", "c", "hen"]


def model(seed):
    return Toy(words=tokenizer([bytes([byte]) for byte in range(1, 256)]), seed=seed)


def logprob(toy, before, text):
    tokens = [0, *toy.tokenize(before + text)]
    return sum(toy.logprobs(tokens[:at])[tokens[at]] for at in range(len(before) + 1, len(tokens)))


class Animal(pydantic.BaseModel):
    kind: Literal["cat", "cow", "c", "hen"]
    tame: bool
    legs: Literal[1, 10, 4]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("options", [{}, {"temperature": 1, "seed": 0}, {"beams": 2}])
def test_a_listed_values_confidence_is_its_share_among_whole_values(seed, options):
    toy = model(seed)
    result = toy.generate("Q", schema=Animal, heal="off", **options)
    rivals = {"kind": [f'"{one}"' for one in LABELS], "tame": ["true", "false"], "legs": ["1}", "10}", "4}"]}
    for name, spellings in rivals.items():
        before, rest = result.text.split(f'"{name}": ')
        odds = {one: math.exp(logprob(toy, f'Q{before}"{name}": ', one)) for one in spellings}
        (written,) = [one for one in spellings if rest.startswith(one)]
        assert result.fields[f"/{name}"].confidence == pytest.approx(odds[written] / sum(odds.values()), abs=2e-3)


def test_any_other_values_confidence_is_that_of_its_tokens_among_those_allowed():
    toy = model(1)
    result = toy.generate("Q", schema={"type": "string", "pattern": "^[ab]{3}$"}, heal="off")
    expected = 1.0
    for at, letter in enumerate(result.value):
        odds = {one: math.exp(logprob(toy, f'Q"{result.value[:at]}', one)) for one in "ab"}
        expected *= odds[letter] / sum(odds.values())
    assert result.fields[""].confidence == pytest.approx(expected, rel=1e-4)


def test_what_follows_a_value_in_its_last_token_does_not_count():
    words = tokenizer([*BYTES, b'",', b'"]'])
    find = words.vocabulary.find

    def logits(tokens):
        row = np.zeros(len(words.vocabulary), np.float32)
        row[[find(b'",'), find(b'"]')] if tokens[-1] == find(b"x") else [find(b"x"), find(b'"')]] = 30, 30
        row[find(b'"')] -= 15 * (tokens[-1] == find(b'"'))
        return row

    schema = {"type": "array", "items": {"type": "string"}, "minItems": 1, "maxItems": 2}
    assert Toy(logits, words).generate("Q", schema=schema, heal="off").fields["/0"].confidence > 0.99


def test_pointers_name_every_value():
    result = reciter('{"a/b": [1, {"~": null}], "c": "é"}').generate("Q", schema={"type": "object"})
    values = {pointer: field.value for pointer, field in result.fields.items()}
    assert values == {
        "/a~1b/0": 1,
        "/a~1b/1/~0": None,
        "/a~1b/1": {"~": None},
        "/a~1b": [1, {"~": None}],
        "/c": "é",
    }
    assert all(field.confidence > 0.99 and field.span is None for field in result.fields.values())


def test_named_groups():
    toy = model(2)
    result = toy.generate("Q", regex=r"é(?P<year>\d{2})-(?<side>[lr])(?P<never>x){0}", heal="off")
    assert {name: field.span for name, field in result.fields.items()} == {"year": (1, 3), "side": (4, 5)}
    assert result.fields["year"].value == result.text[1:3]
    tokens = [0, *toy.tokenize("Q" + result.text[:4])]
    odds = np.exp(toy.logprobs(tokens)[toy.tokenize("lr")])
    assert result.fields["side"].confidence == pytest.approx(odds.max() / odds.sum(), rel=1e-4)


def test_lark_captures():
    grammar = 'start: "é" one "-" two\none[capture]: /[0-9]+/\ntwo[capture="end"]: /[0-9]+/'
    fields = reciter("é12-12").generate("Q", grammar=grammar).fields
    assert {name: (field.value, field.span) for name, field in fields.items()} == {
        "one": ("12", (1, 3)),
        "end": ("12", (4, 6)),
    }


@pytest.mark.parametrize("options", [{"regex": r"\d{4}"}, {"regex": r"[\dx]{4}"}, {"grammar": r"start: /\d{4}/"}])
def test_digits_are_ascii(options):
    assert re.fullmatch("[0-9x]{4}", reciter("٢٠٢٤").generate("Q", **options).value)
    assert reciter("٢٠٢٤").generate("Q", regex=r"\p{Nd}{4}").value == "٢٠٢٤"


def test_only_a_digit_class_is_rewritten():
    assert with_ascii_digits(r"\\d\d[^\d][a\d][]\d]\D") == r"\\d[0-9][^\d][a0-9][]0-9]\D"
    assert lark_with_ascii_digits(r'a: "/\d/" /\/\d/ // /\d/') == r'a: "/\d/" /\/[0-9]/ // /\d/'


def test_forced_text_is_tokenised_once(monkeypatch):
    words = tokenizer(BYTES)
    toy, sizes, spell = (
        Toy(random_logits(len(words.vocabulary), memory=2), words, context=4096),
        [],
        words.continuation,
    )
    monkeypatch.setattr(words, "continuation", lambda data, **more: sizes.append(len(data)) or spell(data, **more))
    text = "xy z" * 700
    assert toy.generate("Q", regex=f"[ab]{text}[ab]", max_tokens=4000).text[1:-1] == text
    assert sum(sizes) < 10 * len(text)
