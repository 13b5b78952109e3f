"""JSON Schema, checked keyword by keyword, since llguidance passes over those that it does not know."""

import difflib
import json
import warnings
from collections.abc import Iterator
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from llguidance import LLMatcher

from ..errors import ConstraintError, InputError
from .grammar import LIMITS

MAX_DEPTH = 100
"""Levels of JSON. llguidance's parser stops at 128."""

_MAPS = {"properties", "patternProperties", "$defs", "definitions"}
_NESTED = {"items", "prefixItems", "additionalItems", "additionalProperties", "anyOf", "allOf", "oneOf"}
_OBJECT = {"properties", "patternProperties", "additionalProperties", "required", "minProperties", "maxProperties"}
_SUPPORTED = (
    {"type", "enum", "const", "minItems", "maxItems", "minLength", "maxLength", "pattern", "format", "$ref"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "$anchor", "$id"}
    | (_MAPS | _NESTED | _OBJECT)
)
_NOTES = {"title", "description", "default", "examples", "$comment", "$schema", "deprecated", "readOnly"} | {
    "writeOnly",
    "contentMediaType",
    "contentEncoding",
    "discriminator",
}
_UNSUPPORTED = (
    {"uniqueItems", "not", "propertyNames", "dependencies", "dependentRequired", "dependentSchemas", "contains"}
    | {"if", "then", "else", "minContains", "maxContains", "unevaluatedProperties", "unevaluatedItems"}
    | {"$dynamicRef", "$dynamicAnchor", "$recursiveRef", "$recursiveAnchor", "$vocabulary", "contentSchema"}
)

Node = dict[str, Any]


def schema_grammar(text: str) -> str:
    """The llguidance grammar for a schema given as JSON text."""
    return _grammar(closed(text))


def closed(text: str) -> Any:
    """The schema, checked, with its objects closed. It is shared, so it must not be changed."""
    schema, doubts = _convert(text)
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=3)
    return schema


def check_value(text: str, output: str) -> None:
    """For output that a server's own grammar engine held to the schema."""
    import jsonschema

    schema = _convert(text)[0]
    try:
        jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)(schema).validate(
            json.loads(output)
        )
    except (ValueError, RecursionError, jsonschema.ValidationError) as error:
        cause = getattr(error, "message", error)
        raise ConstraintError(
            f"the server's output breaks the schema: {cause!s:.200} (it wrote {output!r:.200})"
        ) from None


@lru_cache(maxsize=64)
def _convert(text: str) -> tuple[Any, list[str]]:
    schema = _read(text)
    nodes = list(_walk(schema, "#"))
    doubts = [doubt for place, node in nodes for doubt in _clean(node, place)]
    if problem := _problem(schema):
        raise InputError(_locate(schema, nodes, problem))
    # Left open, an object invites a small model to invent keys for ever. Closing one is safe unless
    # schemas are merged, where the other may name more keys.
    merges = ({"$ref", "anyOf", "oneOf"} & node.keys() and _OBJECT & node.keys() for _, node in nodes)
    if not any(merges) and not any("allOf" in node for _, node in nodes):
        for _, node in nodes:
            listed = node.get("properties") and set(node.get("required", ())) <= node["properties"].keys()
            if listed and not {"patternProperties", "minProperties"} & node.keys():
                node.setdefault("additionalProperties", False)
    return schema, doubts


def _read(text: str) -> Any:
    import jsonschema

    too_deep = InputError(f"the schema nests more than {MAX_DEPTH} levels deep; use $ref to flatten it")
    try:
        schema = json.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise InputError(f"the schema is not valid JSON: {error}") from None
    level = [schema]
    for _ in range(MAX_DEPTH):
        groups = (
            item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)
        )
        level = [item for group in groups for item in group]
    if level:
        raise too_deep
    if not isinstance(schema, dict | bool):
        raise InputError(f"a schema is a JSON object, not {text:.40}")
    schema = {} if schema is True else schema
    declared = isinstance(schema, dict) and isinstance(schema.get("$schema"), str)
    dialect = jsonschema.validators.validator_for(schema if declared else {}, jsonschema.Draft202012Validator)
    try:
        fault = jsonschema.exceptions.best_match(dialect(dialect.META_SCHEMA).iter_errors(schema))
    except RecursionError:
        raise too_deep from None
    if fault:
        place = "/".join(["#", *map(str, fault.absolute_path)])
        raise InputError(f"the schema is invalid at {place}: {fault.message:.200}")
    return schema


def _walk(node: Any, place: str) -> Iterator[tuple[str, Node]]:
    """Each subschema with its JSON pointer, children first. A `$ref` can make a subschema of anything."""
    seen: set[int] = set()
    targets = [(place, node)]

    def visit(where: str, item: Any) -> Iterator[tuple[str, Node]]:
        if isinstance(item, list):
            for at, child in enumerate(item):
                yield from visit(f"{where}/{at}", child)
        elif isinstance(item, dict) and id(item) not in seen:
            seen.add(id(item))
            for key, value in item.items():
                if key in _MAPS and isinstance(value, dict):
                    for name, child in value.items():
                        yield from visit(f"{where}/{key}/{name.replace('~', '~0').replace('/', '~1')}", child)
                elif key in _NESTED:
                    yield from visit(f"{where}/{key}", value)
                elif key == "$ref":
                    targets.append((value, _resolve(node, value, where)))
            yield where, item

    for target in targets:
        yield from visit(*target)


def _resolve(root: Any, reference: Any, place: str) -> Any:
    if not isinstance(reference, str) or not reference.startswith("#"):
        raise InputError(f"$ref at {place} leaves the schema ({reference!r:.80}), and is never fetched; use $defs")
    try:
        for step in reference.split("/")[1:]:
            key = unquote(step).replace("~1", "/").replace("~0", "~")
            root = root[int(key) if isinstance(root, list) else key]
    except (LookupError, TypeError, ValueError):
        raise InputError(f"$ref at {place} points to {reference!r:.80}, which does not exist") from None
    return root


def _clean(node: Node, place: str) -> Iterator[str]:
    """Refuse what cannot be enforced, and warn of what means nothing."""
    for key, value in list(node.items()):
        if key in _SUPPORTED or key in _NOTES:
            continue
        if (key, value) in (("uniqueItems", False), ("propertyNames", {"type": "string"})):  # These forbid nothing.
            del node[key]
        elif key in _UNSUPPORTED:
            raise InputError(f"the schema's {key} at {place} cannot be enforced; remove it and check afterwards")
        else:
            close = difflib.get_close_matches(key, _SUPPORTED | _UNSUPPORTED, n=1, cutoff=0.8)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            yield f"the schema's unknown keyword {key!r} at {place} has no effect{hint}"
            if key == "x-guidance":  # It could switch llguidance's lenient mode on.
                del node[key]


def _grammar(schema: Any) -> str:
    """Separators are fixed, so that they are forced and whitespace cannot run on."""
    if schema is False:
        raise InputError("the schema is false, so nothing matches it")
    try:
        return LLMatcher.grammar_from_json_schema(
            json.dumps(schema),
            overrides={"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False},
        )
    except ValueError as error:
        raise InputError(f"the schema cannot be read: {error}") from None


def _problem(schema: Any) -> str:
    return LLMatcher.validate_grammar(_grammar(schema), limits=LIMITS)


def _locate(schema: Node, nodes: list[tuple[str, Node]], problem: str) -> str:
    """llguidance names no place, so look for the first subschema that fails alone, and for its keyword."""
    definitions = {key: schema[key] for key in ("$defs", "definitions") if key in schema}

    def fails(node: Node) -> bool:
        alone = definitions | node if '"$ref"' in json.dumps(node) else node
        return _problem(alone)[:20] == problem[:20]

    culprit = ""
    if found := next(((place, node) for place, node in nodes if "$ref" not in node and fails(node)), None):
        place, node = found
        keys = sorted(node.keys() & _SUPPORTED - definitions.keys(), key=lambda key: (key == "type", key))
        needed = (key for key in keys if not fails({name: node[name] for name in node if name != key}))
        culprit = f"'s {next(needed, 'content')} at {place}"
    return f"the schema{culprit} cannot be enforced: {' '.join(problem.split()):.300}"
