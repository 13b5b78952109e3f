"""What the grammar cannot enforce is checked as values close. `jsonschema` and Pydantic are the judges."""

import collections
import datetime
import decimal
import enum
import ipaddress
import itertools
import json
import pathlib
import random
import re
import uuid
import warnings
from typing import Annotated, Literal

import jsonschema
import numpy as np
import pydantic
import pytest

import tokentree
from benchmarks.decoding.schemas import is_valid
from benchmarks.decoding.schemas import toy as biased_toy
from tests.toy import BYTES, Toy, reciter, tokenizer
from tokentree.constraints.formats import Schema
from tokentree.extend import Constraint

toy, BIAS = biased_toy()
SEARCHES = [
    {},
    {"temperature": 1, "seed": 1},
    {"temperature": 1, "seed": 2, "top_k": 1},
    {"beams": 2},
    {"beams": 2, "beam_mode": "diverse"},
    {"beams": 2, "beam_mode": "stochastic", "seed": 3},
    {"beams": 2, "beam_mode": "resample", "seed": 4},
]
DIGIT = {"type": "integer", "minimum": 0, "maximum": 9}
ZOD_EMAIL = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"


def sample(schema, **options):
    return toy.generate("Q", schema=schema, **{"logit_bias": BIAS, "max_tokens": 1500, "lookup": False, **options})


def accepts(schema, value):
    text = value if isinstance(value, bytes) else json.dumps(value, ensure_ascii=False).encode()
    return toy._engine.spec.constraint(Schema(schema)).completed_by(text)


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


SCHEMAS = {
    "unique": {"type": "array", "items": DIGIT, "uniqueItems": True, "minItems": 8},
    "unique-records": {
        "type": "array",
        "items": record("a", a={"type": "boolean"}),
        "uniqueItems": True,
        "minItems": 2,
    },
    "not": DIGIT | {"not": {"multipleOf": 2}},
    "not-required": record(a=DIGIT, b=DIGIT) | {"not": {"required": ["a"]}, "minProperties": 1},
    "one-of": {"oneOf": [DIGIT | {"multipleOf": 2}, DIGIT | {"multipleOf": 3}]},
    "one-of-keys": record(a=DIGIT, b=DIGIT, c=DIGIT) | {"oneOf": [{"required": ["a"]}, {"required": ["b", "c"]}]},
    "if": record("a", a={"type": "boolean"}, b=DIGIT)
    | {"if": record(a={"const": True}), "then": {"required": ["b"]}, "else": record(b=False)},
    "dependencies": record("a", a=DIGIT, b=DIGIT)
    | {"dependencies": {"a": ["b"]}, "$schema": "http://json-schema.org/draft-04/schema#"},
    "contains": {"type": "array", "items": DIGIT, "contains": {"const": 7}, "maxContains": 1},
    "names": {
        "type": "object",
        "propertyNames": {"pattern": "^[ab]$"},
        "additionalProperties": DIGIT,
        "minProperties": 2,
    },
    "counts": record(a=DIGIT, b=DIGIT, c=DIGIT, d=DIGIT) | {"minProperties": 2, "maxProperties": 2},
    "overlap": {
        "type": "object",
        "patternProperties": {"^a.?$": DIGIT, "^.b$": DIGIT | {"minimum": 5}},
        "additionalProperties": False,
        "minProperties": 1,
    },
    "unevaluated": {"allOf": [record("a", a=DIGIT), record(b=DIGIT)], "unevaluatedProperties": False},
    "lookahead": {"type": "string", "pattern": r"^(?=.*\d)(?!a)[a-c\d]{3}$"},
    "backreference": {"type": "string", "pattern": r"^([ab])[ab](?<=a)$"},
    "date": record("a", a={"type": "string", "format": "date", "pattern": "^20..-02-[23]"}),
    "anchor": {"$id": "urn:x", "$ref": "#small", "$defs": {"a": DIGIT | {"$anchor": "small"}}},
}


@pytest.mark.parametrize("name", SCHEMAS)
def test_every_search_finishes_with_a_valid_value(name):
    for options in SEARCHES:
        stream = toy.stream("Q", schema=SCHEMAS[name], logit_bias=BIAS, **options)
        shown = "".join(chunk.text for chunk in stream)
        assert shown == stream.result.text
        assert is_valid(SCHEMAS[name], stream.result.value), options


def random_schema(draw, depth=0):
    leaves = [
        {"type": "integer"},
        {"minimum": 1},
        {"enum": [0, 1, "a"]},
        {"const": None},
        {"type": ["string", "null"]},
    ]
    leaves += [{"required": ["a"]}, {"maxItems": 1}, {"uniqueItems": True}, {"maxProperties": 1}, {"pattern": "a"}]
    if depth > 2 or draw.random() < 0.2:
        return draw.choice(leaves)
    a, b, c = (random_schema(draw, depth + 1) for _ in range(3))
    return draw.choice(
        [
            {"oneOf": [a, b]},
            {"anyOf": [a, b]},
            {"allOf": [a, b]},
            {"not": a},
            {"if": a, "then": b, "else": c},
            {"items": a, "contains": b},
            {"properties": {"a": a, "b": b}, "additionalProperties": c, "dependentRequired": {"a": ["b"]}},
            {"patternProperties": {"^a": a}, "propertyNames": {"maxLength": 1}},
        ]
    )


SCALARS = [0, 1, "a", "b", None, True]
VALUES = [*SCALARS, [], {}, *([one] for one in SCALARS), *map(list, itertools.product([0, 1, "a"], repeat=2))]
VALUES += [{"a": one} for one in SCALARS] + [{"a": a, "b": b} for a in (0, 1, "a") for b in (0, None)] + [{"b": 1}]


@pytest.mark.parametrize("seed", range(4))
def test_exactly_the_valid_values_can_be_written(seed):
    draw, wanted, missed = random.Random(seed), 0, 0
    for _ in range(25):
        schema = random_schema(draw)
        valid = list(map(jsonschema.Draft202012Validator(schema).is_valid, VALUES))
        try:
            written = [accepts(schema, value) for value in VALUES]
        except tokentree.InputError:
            assert not any(valid), schema
            continue
        assert not [value for value, ok, can in zip(VALUES, valid, written, strict=True) if can and not ok], schema
        wanted, missed = wanted + sum(valid), missed + sum(valid) - sum(written)
    assert missed < wanted / 20  # Keys have one order, and objects are closed.


def test_drafts_do_not_change_what_stepping_back_finds():
    for name in "unique", "date", "lookahead":
        plain = sample(SCHEMAS[name], temperature=1, seed=5)
        assert sample(SCHEMAS[name], temperature=1, seed=5, prediction=plain.text, lookup=True).text == plain.text


def test_a_wrong_value_is_taken_back_unseen_and_the_rest_streams():
    schema = record(["note", "day"], note={"type": "string"}, day={"type": "string", "format": "date"})
    model = reciter('{"note": "some words", "day": "2023-02-30"}')
    stream, passes = model.stream("Q", schema=schema, lookup=False), {}
    for chunk in stream:
        passes[len(model.runtime.passes)] = chunk.text
    assert len(passes) > 5
    assert stream.result.value["note"] == "some words"
    datetime.date.fromisoformat(stream.result.value["day"])


def test_stepping_back_is_bounded_and_says_why():
    model = Toy(words=tokenizer(BYTES))
    with pytest.raises(tokentree.ConstraintError, match=r"at /a, .*does not match"):
        model.generate("Q", schema=record("a", a={"type": "string", "pattern": "^(?!.)[a-z]{3}$"}))
    assert len(model.runtime.seen) < 1000


class NoDoubles(Constraint):
    """Finds out too late that a letter came twice."""

    def __init__(self, text=b""):
        self.text, self.pending = text, min(len(text), 1)
        self.retract = len(text) - found.start() - 1 if (found := re.search(rb"(.)\1", text, re.DOTALL)) else 0

    def allows(self, token, piece):
        return bool(piece)

    def advance(self, token, piece):
        return NoDoubles(self.text + piece)


@pytest.mark.parametrize("options", SEARCHES)
def test_a_callers_constraint_can_take_text_back(options):
    stream = Toy().stream("a", constraints=[NoDoubles()], regex="[abc]{30}", **options)
    assert "".join(chunk.text for chunk in stream) == stream.result.text
    assert not re.search(r"(.)\1", stream.result.value)


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Size(enum.IntEnum):
    S = 1
    L = 2


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = 9


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"


Digit = Annotated[int, pydantic.Field(ge=0, le=9)]


class Range(pydantic.BaseModel):
    low: Digit
    high: Digit

    @pydantic.field_validator("high")
    @classmethod
    def above(cls, high, info):
        assert high > info.data["low"] + 3
        return high


class Odd(pydantic.BaseModel):
    n: Digit
    inner: "Odd | None" = None

    @pydantic.model_validator(mode="after")
    def odd(self):
        assert self.n % 2
        return self


TYPES = [
    Annotated[Cat | Dog, pydantic.Field(discriminator="kind")],
    Annotated[set[Literal["ab", "abc", "b"]], pydantic.Field(min_length=3)],
    *(Annotated[dict[key, Digit], pydantic.Field(min_length=1)] for key in (Colour, Size, int, bool, uuid.UUID)),
    *(pydantic.UUID4, pathlib.Path, bytes, pydantic.SecretStr, pydantic.Base64Bytes, decimal.Decimal),
    *(
        datetime.date,
        datetime.datetime,
        datetime.time,
        datetime.timedelta,
        pydantic.NaiveDatetime,
        pydantic.PastDate,
    ),
    *(pydantic.HttpUrl, ipaddress.IPv4Address, pydantic.IPvAnyAddress, pydantic.FiniteFloat),
    *(collections.deque[Digit], Range, Odd, tuple[Odd, Odd]),
]


@pytest.mark.parametrize("kind", TYPES, ids=lambda kind: str(kind)[-50:])
def test_python_types_get_values_that_they_accept(kind):
    with warnings.catch_warnings(action="error"):
        for seed in range(4):
            result = sample(kind, temperature=1, seed=seed, logit_bias=BIAS | {toy.tokenize("null")[0]: 8})
            assert result.value == pydantic.TypeAdapter(kind).validate_json(result.text)


def test_a_list_of_labels_ends():
    wants_more = {toy.words.vocabulary.find(piece): 50 for piece in (b",", b'",', b'["')}
    result = sample(set[Literal["billing", "bug", "shipping"]], logit_bias=wants_more)
    assert sorted(json.loads(result.text)) == ["billing", "bug", "shipping"]
    assert result.stats.completion_tokens == len(result.tokens)


def test_zods_email_pattern():
    schema = {"type": "string", "format": "email", "pattern": ZOD_EMAIL}
    assert [accepts(schema, text) for text in ("a.b@c.org", "a..b@c.org", ".a@c.org")] == [True, False, False]


@pytest.mark.parametrize(
    ("keyword", "wrap"), [("items", lambda x: [x]), ("additionalProperties", lambda x: {"a": x})]
)
def test_a_schema_inside_itself(keyword, wrap):
    schema = {"type": ["array", "object", "null"], keyword: {"$ref": "#"}}
    assert [accepts(schema, wrap(wrap(value))) for value in (None, 1)] == [True, False]


def test_a_long_chain_of_references():
    links = {f"d{at}": record(a={"$ref": f"#/$defs/d{at + 1}"}) for at in range(400)}
    assert accepts({"$ref": "#/$defs/d0", "$defs": links | {"d400": {}}}, {"a": {"a": {}}})


def test_a_number_that_llguidance_would_round_is_never_written_wrong():
    with pytest.raises(tokentree.ConstraintError):
        sample({"const": 2**64 + 1})


def test_nullable():
    schema = record("a", a={"type": "string", "nullable": True})
    assert [accepts(schema, {"a": value}) for value in (None, "x", 1)] == [True, True, False]


def test_prices_are_multiples_in_decimal():
    assert [accepts({"type": "number", "multipleOf": 0.01}, price) for price in (19.99, 19.995)] == [True, False]


def test_a_key_is_not_repeated():
    assert [accepts({"type": "object"}, text) for text in (b'{"a": 1, "b": 1}', b'{"a": 1, "a": 1}')] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    "bounds", [{}, {"minimum": 0, "maximum": 1}, {"exclusiveMinimum": 0, "exclusiveMaximum": 1}]
)
@pytest.mark.parametrize("text", ["0." + "0" * 300, "0." + "9" * 300, "1" + "0" * 300, "1e" + "9" * 300])
def test_a_number_that_would_run_on_ends(bounds, text):
    number = {"type": "number", **bounds}
    for schema, script in (number, text), (record("a", a=number), f'{{"a": {text}'):
        result = reciter(script).generate("Q", schema=schema, max_tokens=100)
        assert is_valid(schema, result.value)
        assert np.isfinite(float(result.fields["" if schema is number else "/a"].value))


def test_a_long_number_that_the_schema_names_can_be_written():
    assert sample({"type": "integer", "minimum": 10**50}).value >= 10**50


def test_unknown_words_give_one_warning_at_most():
    fields = {f"p{at}": {"id": f"http://x/{at}", "type": "string", "format": "colour"} for at in range(50)}
    schema = record(**fields) | {"$schema": "http://json-schema.org/draft-04/schema#"}
    with warnings.catch_warnings(action="error"):
        sample(schema, max_tokens=1)
    with pytest.warns(UserWarning, match="'widget0'.*and 45 more") as caught:
        sample(record(**{f"p{at}": {f"widget{at}": 1} for at in range(50)}), max_tokens=1)
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (record(**{f"p{at}": {} for at in range(10_000)}), "10,000 optional properties; the limit is"),
        ({"$schema": "http://["}, "not a URI"),
        ({"type": "string", "pattern": "("}, "not a regular expression"),
        ({"type": "string", "pattern": "((a{1000}){1000}){1000}"}, "repeats"),
        (record("a", a={"type": "string", "enum": [1]}), "contradicts itself at #/properties/a"),
        ({"$ref": "#"}, "refers to itself"),
        ({"anyOf": [{"not": {"$ref": "#"}}]}, "refers to itself"),
        (record("a", a={"$ref": "#"}), "nothing matches"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_schemas_that_cannot_be_used(schema, message):
    with pytest.raises(tokentree.InputError, match=message):
        sample(schema)
