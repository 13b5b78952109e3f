import dataclasses
import datetime
import json
import random
import warnings
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest

import tokentree
from tests.toy import BYTES, Toy, tokenizer


@pytest.fixture(scope="module")
def toy():
    return Toy(words=tokenizer(BYTES), context=2048)


def closing(toy):
    return {toy.words.vocabulary.find(piece): 4 for piece in (b'"', b"]", b"}", b",")}


def random_schema(draw, depth=0):
    leaves = [
        {"type": "string", "minLength": draw.randrange(3), "maxLength": 5},
        {"type": "string", "pattern": "^[a-c]{2}-[0-9]$"},
        {"type": "integer", "minimum": -3, "exclusiveMaximum": 40},
        {"type": "number", "minimum": 0.5, "maximum": 1.5},
        {"enum": ["é", 3, None, [1]]},
        {"type": ["boolean", "null"]},
        {"$ref": "#/$defs/small"},
    ]
    if depth > 2 or draw.random() < 0.3:
        return draw.choice(leaves)
    a, b = random_schema(draw, depth + 1), random_schema(draw, depth + 1)
    return draw.choice(
        [
            {"type": "array", "items": a, "minItems": 1, "maxItems": 3},
            {"type": "array", "prefixItems": [a, b], "items": False},
            {"type": "object", "properties": {"not": a, "if": b}, "required": ["not"]},
            {"anyOf": [a, b]},
        ]
    )


@pytest.mark.parametrize("seed", range(60))
def test_finished_outputs_validate(toy, seed):
    schema = random_schema(random.Random(seed)) | {"$defs": {"small": {"const": {"a": 1}}}}
    result = toy.generate("Q", schema=schema, temperature=2, seed=seed, max_tokens=1500, logit_bias=closing(toy))
    jsonschema.validate(result.value, schema)


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    born: datetime.date | None = None


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    friend: "Dog | None" = None


@dataclasses.dataclass
class Home:
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]


def test_python_types(toy):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert isinstance(toy.generate("Q", schema=Home, logit_bias=closing(toy)).value.pet, Cat | Dog)
        assert isinstance(toy.generate("Q", schema=tuple[bool, bool]).value, tuple)


def test_a_validator_that_the_schema_cannot_express(toy):
    class Never(pydantic.BaseModel):
        flag: bool

        @pydantic.field_validator("flag")
        @classmethod
        def refuse(cls, _):
            raise ValueError("no flag will do")

    with pytest.raises(tokentree.ConstraintError, match="no flag will do"):
        _ = toy.generate("Q", schema=Never).value


def test_merged_objects_stay_open(toy):
    parts = [{"type": "object", "properties": {name: {"const": 1}}, "required": [name]} for name in "ab"]
    assert toy.generate("Q", schema={"allOf": parts}, logit_bias={toy.tokenize("}")[0]: 99}).value == {
        "a": 1,
        "b": 1,
    }


def inside(node):
    return {
        "type": "object",
        "properties": {"a/b": {"type": "array", "items": node, "minItems": 1}},
        "required": ["a/b"],
    }


def nested(levels):
    return '{"items":' * levels + "{}" + "}" * levels


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (inside({"type": "string", "minLength": 3, "maxLength": 2}), "Length at #/properties/a~1b/items"),
        (inside({"type": "strnig"}), "invalid at #/properties/a/b/items/type"),
        (inside({"$ref": "https://example.com/a.json"}), "never fetched"),
        (inside({"$ref": "#/$defs/absent"}), "does not exist"),
        ("{", "not valid JSON"),
        ("[]", "JSON object"),
        (False, "nothing matches"),
        (nested(101), "100 levels"),
        (nested(50_000), "100 levels"),
        ({"enum": ["a" * (2 << 20)]}, "the limit is"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_what_cannot_be_enforced_is_named_with_its_place(toy, schema, message):
    with pytest.raises(tokentree.InputError, match=message):
        toy.generate("Q", schema=schema)


def test_the_stated_depth_works(toy):
    toy.generate("Q", schema=json.loads(nested(98)), max_tokens=1)


def test_unknown_keywords_warn_every_time(toy):
    for _ in range(2):
        with pytest.warns(UserWarning, match="'minLenght' at #/properties/a~1b/items .* 'minLength'"):
            toy.generate("Q", schema=inside({"type": "string", "minLenght": 3}), max_tokens=1)
