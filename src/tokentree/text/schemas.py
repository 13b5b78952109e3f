"""A JSON Schema as alternatives of one type each, for formats that write each type in its own way."""

from typing import Any
from urllib.parse import unquote

KINDS = "string", "number", "boolean", "null", "array", "object"

_KEYWORDS = {
    "string": {"minLength", "maxLength", "pattern", "format"},
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
    "array": {"items", "prefixItems", "additionalItems", "minItems", "maxItems"},
    "object": {
        *("properties", "patternProperties", "additionalProperties", "required", "minProperties", "maxProperties")
    },
}
_COMBINING = {"$ref", "anyOf", "oneOf", "allOf"}
_BINDING = _COMBINING.union({"type", "enum", "const"}, *_KEYWORDS.values())

Node = dict[str, Any]


def alternatives(schema: Any, root: Any, seen: tuple[str, ...] = ()) -> list[tuple[str | None, Node]]:
    """Each alternative's kind and keywords. The kind is `None` where schemas would have to be merged."""
    if not isinstance(schema, dict):
        return alternatives({}, root) if schema else []
    node = {key: value for key, value in schema.items() if key in _BINDING}
    if node.keys() & _COMBINING:
        return _combined(node, root, seen)
    if "const" in node or "enum" in node:
        values = [node["const"]] if "const" in node else node["enum"]
        rest = {key: value for key, value in node.items() if key != "enum"}
        by_kind: dict[str, list[Any]] = {}
        for value in values:
            if is_valid(value, rest, root):
                by_kind.setdefault(kind_of(value), []).append(value)
        return [(kind, {"enum": members}) for kind, members in by_kind.items()]
    types = node.get("type", KINDS)
    found: list[tuple[str | None, Node]] = []
    for name in [types] if isinstance(types, str) else types:
        kind = "number" if name == "integer" else name
        found.append((kind, {"type": name} | {key: node[key] for key in node if key in _KEYWORDS.get(kind, ())}))
    return found


def _combined(node: Node, root: Any, seen: tuple[str, ...]) -> list[tuple[str | None, Node]]:
    (key, value), *others = node.items()
    if others or (key == "allOf" and len(value) != 1):
        return [(None, node)]
    if key != "$ref":
        return [one for child in value for one in alternatives(child, root, seen)]
    if value != "#" and not value.startswith("#/"):
        return [(None, node)]
    target = root
    for step in value.split("/")[1:]:
        name = unquote(step).replace("~1", "/").replace("~0", "~")
        target = target[int(name) if isinstance(target, list) else name]
    return [] if value in seen else alternatives(target, root, (*seen, value))


def kind_of(value: Any) -> str:
    kinds = {str: "string", bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}
    return kinds.get(type(value), "null")


def is_valid(value: Any, schema: Any, root: Any) -> bool:
    """Whether `value` fits `schema`, a part of `root`, whose references all point inside it."""
    import jsonschema

    dialect = jsonschema.validators.validator_for(root, jsonschema.Draft202012Validator)
    return bool(dialect(root).evolve(schema=schema).is_valid(value))
