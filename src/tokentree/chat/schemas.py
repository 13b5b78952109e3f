"""Reads a compiled schema's `loose` form by type, for formats that write each type in its own way."""

from typing import Any

KINDS = "string", "number", "boolean", "null", "array", "object"

_KEYWORDS = {
    "string": {"minLength", "maxLength", "pattern", "format"},
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
    "array": {"items", "prefixItems", "additionalItems", "minItems", "maxItems"},
    "object": {
        *("properties", "patternProperties", "additionalProperties", "required", "minProperties", "maxProperties")
    },
}
_BINDING = {"type", "allOf"}.union(*_KEYWORDS.values())

Node = dict[str, Any]


def alternatives(schema: Any, root: Any, seen: tuple[str, ...] = ()) -> list[tuple[str | None, Node]]:
    """Each alternative's kind and keywords. The kind is `None` where several rules must hold at once."""
    if not isinstance(schema, dict):
        return alternatives({}, root) if schema else []
    if reference := schema.get("$ref"):
        target = root if reference == "#" else root["$defs"][reference.removeprefix("#/$defs/")]
        return [] if reference in seen else alternatives(target, root, (*seen, reference))
    if "anyOf" in schema:
        return [one for child in schema["anyOf"] for one in alternatives(child, root, seen)]
    if "allOf" in schema:
        return [(None, {key: value for key, value in schema.items() if key in _BINDING})]
    if "enum" in schema:
        kinds = dict.fromkeys(map(kind_of, schema["enum"]))
        return [(kind, {"enum": [one for one in schema["enum"] if kind_of(one) == kind]}) for kind in kinds]
    types = schema.get("type", KINDS)
    found: list[tuple[str | None, Node]] = []
    for name in [types] if isinstance(types, str) else types:
        kind = "number" if name == "integer" else name
        own = {key: value for key, value in schema.items() if key in _KEYWORDS.get(kind, ())}
        found.append((kind, {"type": name} | own))
    return found


def kind_of(value: Any) -> str:
    kinds = {str: "string", bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}
    return kinds.get(type(value), "null")


def is_valid(value: Any, schema: Any, root: Any) -> bool:
    """Whether `value` fits `schema`, a part of `root`, whose references all point inside it."""
    import jsonschema

    dialect = jsonschema.validators.validator_for(root, jsonschema.Draft202012Validator)
    return bool(dialect(root).evolve(schema=schema).is_valid(value))
