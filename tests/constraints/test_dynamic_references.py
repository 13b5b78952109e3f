"""`$dynamicRef` and `$recursiveRef`. What passes is written out from the standard's rule, and random outputs go
to `jsonschema`."""

import json

import jsonschema
import pytest

import tokentree
from tests.constraints.test_checked import sample
from tokentree.constraints.formats import Schema


def list_of(kind, anchor="$dynamicAnchor"):
    return {"$id": kind, "$ref": "list", "$defs": {"item": {anchor: "item", "type": kind}}}


def two_lists(reference="$dynamicRef", anchor="$dynamicAnchor"):
    generic = {"$id": "list", "type": "array", "items": {reference: "#item"}, "minItems": 1, "maxItems": 2}
    generic["$defs"] = {"item": {anchor: "item", "type": "null"}}
    return {
        "$id": "https://example.test/root",
        "type": "object",
        "properties": {"a": {"$ref": "boolean"}, "b": {"$ref": "integer"}, "c": {"$ref": "list"}},
        "required": ["a", "b", "c"],
        "$defs": {"list": generic, "a": list_of("boolean"), "b": list_of("integer")},
    }


def strict_tree(anchor, reference, **more):
    tree = {"$id": "tree", **anchor, "type": "object", "properties": {"next": reference}}
    rules = {"$ref": "tree", "properties": {"n": {"type": "null"}}, "required": ["n"]}
    return {"$id": "https://example.test/strict", **more, **anchor, **rules, "$defs": {"tree": tree}}


OWN, PLAIN = {"a": [True], "b": [1], "c": [None]}, {"a": [None], "b": [None], "c": [None]}
DEEP, SHALLOW = {"n": None, "next": {"n": None}}, {"n": None, "next": {}}
DRAFT_2019 = {"$schema": "https://json-schema.org/draft/2019-09/schema"}


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        (two_lists(), OWN, OWN | {"b": [True]}),
        (two_lists(), OWN, OWN | {"c": [1]}),
        ({key: value for key, value in two_lists().items() if key != "$id"}, OWN, OWN | {"b": [True]}),
        (two_lists(reference="$ref"), PLAIN, OWN),
        (two_lists(anchor="$anchor"), PLAIN, OWN),
        (strict_tree({"$dynamicAnchor": "node"}, {"$dynamicRef": "#node"}), DEEP, SHALLOW),
        (strict_tree({"$recursiveAnchor": True}, {"$recursiveRef": "#"}, **DRAFT_2019), DEEP, SHALLOW),
        (strict_tree({}, {"$recursiveRef": "#"}, **DRAFT_2019), SHALLOW, {}),
    ],
)
def test_the_first_anchor_on_the_way_is_the_target(schema, valid, invalid):
    Schema(schema).verify(json.dumps(valid), None)
    with pytest.raises(tokentree.ConstraintError):
        Schema(schema).verify(json.dumps(invalid), None)


@pytest.mark.parametrize("seed", range(5))
def test_one_generic_list_is_written_with_each_item_type(seed):
    result = sample(two_lists(), temperature=1, seed=seed)
    assert result.finish_reason == "stop"
    jsonschema.validate(json.loads(result.text), two_lists())


def test_anchors_that_combine_without_bound_are_refused():
    links = {str(number): {"$ref": f"r{number}"} for number in range(30)}
    resources = {name: {"$id": f"r{name}", "$dynamicAnchor": f"a{name}", "properties": links} for name in links}
    with pytest.raises(tokentree.InputError, match="dynamic anchors combine"):
        sample({"$id": "https://example.test/root", "$ref": "r0", "$defs": resources})
