"""A JSON Schema of any draft, read into a graph of nodes that use the keywords of draft 2020-12."""

import difflib
import json
from contextlib import suppress
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any
from urllib.parse import urlsplit

from referencing import Registry, Specification
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT3, DRAFT4, DRAFT6, DRAFT7, DRAFT202012, specification_with

from ...deadline import check_deadline
from ...errors import InputError
from .scopes import Scope, Scopes
from .strings import FORMATS, compiled

MAX_DEPTH = 100
"""Levels of JSON in the schema's text."""
CHECKS = "x-tokentree-checks"
"""Holds the numbers of the Pydantic validators that a value must pass."""

_LONGEST_PLAIN = 400  # Of a type or a number, as JSON.
_ONE = {"items", "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else"}
_ONE |= {"unevaluatedProperties", "unevaluatedItems"}
_LISTS = {"prefixItems", "allOf", "anyOf", "oneOf"}
_MAPS = {"properties", "patternProperties", "dependentSchemas"}
_COUNTS = {end + what for end in ("min", "max") for what in ("Length", "Items", "Properties", "Contains")}
_PLAIN = {"type", "enum", "required", "pattern", "format", "multipleOf", "uniqueItems", "minimum", "maximum"}
_PLAIN |= {"exclusiveMinimum", "exclusiveMaximum"} | _COUNTS
_REFERENCES = "$ref", "$dynamicRef", "$recursiveRef"
_NOTES = {"title", "description", "default", "examples", "example", "deprecated", "readOnly", "writeOnly"}
_NOTES |= {"$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary", "$comment"}
_NOTES |= {"$defs", "definitions", "contentMediaType", "contentEncoding", "contentSchema", "discriminator"}
_KNOWN = _ONE | _LISTS | _MAPS | _PLAIN | _NOTES | {*_REFERENCES, "const", "nullable"}
_BROKEN = Unresolvable, AttributeError, LookupError, TypeError, ValueError
"""What a malformed schema makes `referencing` raise."""


class Node(dict[str, Any]):
    """A subschema. References are replaced by their targets, so nodes can form cycles, and compare by identity."""

    place = "#"
    __hash__ = object.__hash__  # type: ignore[assignment]

    def __eq__(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return f"the schema at {self.place}"

    def derive(self, keywords: dict[str, Any]) -> "Node":
        """A new node that errors report at this one's place."""
        node = Node(keywords)
        node.place = self.place
        return node


ANYTHING = Node()
NOTHING = Node({"not": ANYTHING})


def read(text: str) -> tuple[Node, list[str]]:
    """The root, and a remark on each word in the schema that has no effect."""
    reader = _Reader(_parse(text))
    return reader.graph(), list(reader.doubts.values())


def _parse(text: str) -> Any:
    too_deep = InputError(f"the schema nests more than {MAX_DEPTH} levels deep; use $ref to flatten it")
    try:
        schema = json.loads(text)
        json.dumps(schema, ensure_ascii=False, allow_nan=False).encode()
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise InputError(f"the schema is not valid JSON: {error}") from None
    level = [schema]
    for _ in range(MAX_DEPTH):
        groups = (one.values() if isinstance(one, dict) else one for one in level if isinstance(one, dict | list))
        level = [item for group in groups for item in group]
    if level:
        raise too_deep
    if not isinstance(schema, dict | bool):
        raise InputError(f"a schema is a JSON object, not {text:.40}")
    return schema


def _draft(schema: Any) -> Specification[Any]:
    declared = schema.get("$schema", "") if isinstance(schema, dict) else ""
    try:
        urlsplit(declared)
        return specification_with(declared, default=DRAFT202012)
    except (AttributeError, TypeError, ValueError):
        raise _invalid("#/$schema", f"{declared!r} is not a URI") from None


def _invalid(place: str, problem: str) -> InputError:
    return InputError(f"the schema is invalid at {place.replace('~1', '/'):.200}: {problem:.200}")


@lru_cache(maxsize=1024)
def _fault(keyword: str, value: str) -> str:
    """What the standard's own schema has against a keyword's value, which is given as JSON."""
    from jsonschema import Draft202012Validator

    errors = Draft202012Validator(Draft202012Validator.META_SCHEMA).iter_errors({keyword: json.loads(value)})
    fault = next((error.message for error in errors), "")
    if fault and keyword == "type":  # The validator says only that it matches no alternative.
        return f"{value:.60} is not a type; use string, number, integer, boolean, array, object or null"
    return fault


def _modern(schema: dict[str, Any], draft: Specification[Any]) -> dict[str, Any]:
    """The same rules, with older drafts' keywords respelled."""
    if "$ref" in schema and draft in (DRAFT3, DRAFT4, DRAFT6, DRAFT7):  # These ignore whatever stands beside it.
        return {key: value for key, value in schema.items() if key in ("$ref", "nullable", "title", "description")}
    new = dict(schema)
    for bound, flag in ("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum"):
        if isinstance(new.get(flag), bool) and new.pop(flag) and bound in new:
            new[flag] = new.pop(bound)
    rest = new.pop("additionalItems", True)
    if isinstance(new.get("items"), list):
        new["prefixItems"], new["items"] = new["items"], rest
    needs: dict[str, list[Any]] = {}
    for keyword in "dependencies", "dependentRequired", "dependentSchemas":
        for name, need in new.pop(keyword).items() if isinstance(new.get(keyword), dict) else ():
            needs.setdefault(name, []).append({"required": need} if isinstance(need, list) else need)
    if needs:
        new["dependentSchemas"] = {name: {"allOf": parts} for name, parts in needs.items()}
    if isinstance(new.get("required"), bool):  # Draft 3 says it on the property.
        del new["required"]
    if isinstance(properties := new.get("properties"), dict) and isinstance(new.get("required", []), list):
        marked = [name for name, one in properties.items() if isinstance(one, dict) and one.get("required") is True]
        if marked:
            new["required"] = [*new.get("required", []), *marked]
    if new.get("type") == "any":
        del new["type"]
    return new


class _Reader:
    def __init__(self, schema: Any) -> None:
        self._schema = schema
        self._draft = _draft(schema)
        registry: Registry[Any] = Registry().with_resource("", self._draft.create_resource(schema))
        # Draft 4 has "id" for "$id", and often goes undeclared.
        if isinstance(schema, dict) and isinstance(schema.get("id"), str):
            registry = registry.with_resource(schema["id"], registry[""])
        with suppress(*_BROKEN):
            registry = registry.crawl()
        self._top = registry.resolver()
        self._scopes = Scopes(self._draft)
        self._nodes: dict[tuple[int, Scope], Node] = {}
        self._queue: list[tuple[Node, dict[str, Any], Any, Scope]] = []
        self.doubts: dict[str, str] = {}

    def graph(self) -> Node:
        root = self._node(self._schema, "#", self._top, Scope())
        for entry in self._queue:  # It grows as they are filled.
            check_deadline()
            self._fill(*entry)
        _refuse_loops([node for node, *_ in self._queue])
        return root

    def _node(self, schema: Any, place: str, resolver: Any, scope: Scope, *, entered: bool = False) -> Node:
        if isinstance(schema, bool):
            return ANYTHING if schema else NOTHING
        if not isinstance(schema, dict):
            raise _invalid(place, f"{schema!r} is not a schema")
        with suppress(*_BROKEN):
            resolver = resolver if entered else resolver.in_subresource(self._draft.create_resource(schema))
            if entered or "$id" in schema or schema is self._schema:
                scope = self._scopes.enter(scope, resolver)
        if (id(schema), scope) not in self._nodes:
            self._scopes.count(scope)
            node = self._nodes[id(schema), scope] = Node()
            node.place = place
            self._queue.append((node, schema, resolver, scope))
        return self._nodes[id(schema), scope]

    def _fill(self, node: Node, schema: dict[str, Any], resolver: Any, scope: Scope) -> None:
        schema = _modern(schema, self._draft)
        node.update({key: schema[key] for key in ("title", "description") if isinstance(schema.get(key), str)})
        if schema.get("nullable") is True:
            node["anyOf"] = [node.derive({}), node.derive({"type": "null"})]
            node = node["anyOf"][0]
        for key, value in schema.items():
            place = f"{node.place}/{key}"
            if key in _ONE:
                node[key] = self._node(value, place, resolver, scope)
            elif key in _LISTS:
                if not isinstance(value, list):
                    raise _invalid(place, f"{value!r} is not a list")
                node[key] = [self._node(one, f"{place}/{at}", resolver, scope) for at, one in enumerate(value)]
            elif key in _MAPS:
                if not isinstance(value, dict):
                    raise _invalid(place, f"{value!r} is not an object")
                node[key] = {
                    name: self._node(one, f"{place}/{escape(name)}", resolver, scope) for name, one in value.items()
                }
            elif key in _PLAIN:
                node[key] = self._plain(key, value, node.place)
            elif key == CHECKS and isinstance(value, list):
                node[key] = value
            elif key not in _KNOWN and not key.startswith("x-") and key not in self.doubts:
                self.doubts[key] = f"{key!r:.60} at {node.place} has no effect{_hint(key, _KNOWN)}"
        for pattern in node.get("patternProperties", ()):
            self._plain("pattern", pattern, f"{node.place}/patternProperties")
        more = [self._target(key, schema[key], node.place, resolver, scope) for key in _REFERENCES if key in schema]
        if "const" in schema:
            more.append(node.derive({"enum": [schema["const"]]}))
        if isinstance(tag := schema.get("discriminator"), dict) and isinstance(tag.get("propertyName"), str):
            more.append(node.derive({"required": [tag["propertyName"]]}))
        if more:
            node["allOf"] = [*more, *node.get("allOf", ())]

    def _plain(self, key: str, value: Any, place: str) -> Any:
        check_deadline()
        if key == "enum" and isinstance(value, list):
            return value
        if key == "required" and isinstance(value, list) and all(isinstance(name, str) for name in value):
            return list(dict.fromkeys(value))
        if key in ("pattern", "format") and isinstance(value, str):
            if key == "pattern" and not compiled(value):
                raise _invalid(
                    f"{place}/{key}", f"{value!r:.80} is not a regular expression, or too large with its repeats"
                )
            if key == "format" and value not in FORMATS and (hint := _hint(value, FORMATS)):
                self.doubts.setdefault(value, f"format {value!r:.60} at {place} has no effect{hint}")
            return value
        if len(text := json.dumps(value)) > _LONGEST_PLAIN:
            raise _invalid(f"{place}/{key}", f"{text:.40} is not a value for this keyword")
        if fault := _fault(key, text):
            raise _invalid(f"{place}/{key}", fault)
        return int(value) if key in _COUNTS else value

    def _target(self, keyword: str, reference: Any, place: str, resolver: Any, scope: Scope) -> Node:
        if not isinstance(reference, str):
            raise _invalid(f"{place}/$ref", f"{reference!r} is not a string")
        # Generated schemas often give every part an id, and still mean the whole file by "#".
        for base in resolver, self._top:
            try:
                target, inner = self._scopes.resolve(keyword, reference, base, scope)
            except _BROKEN:
                continue
            return self._node(target, reference, inner, scope, entered=True)
        if reference.startswith("#"):
            raise InputError(f"$ref at {place} points to {reference!r:.80}, which does not exist")
        raise InputError(f"$ref at {place} leaves the schema ({reference!r:.80}), and is never fetched; use $defs")


def _refuse_loops(nodes: list[Node]) -> None:
    """A schema that applies itself to the same value again has no meaning."""
    applies: dict[Node, list[Node]] = {}
    for node in nodes:  # It grows by the nodes that were made up in reading.
        if node not in applies:
            applies[node] = [node[key] for key in ("not", "if", "then", "else") if key in node]
            applies[node] += [one for key in ("allOf", "anyOf", "oneOf") for one in node.get(key, ())]
            applies[node] += node.get("dependentSchemas", {}).values()
            nodes += applies[node]
    try:
        TopologicalSorter(applies).prepare()
    except CycleError as error:
        raise _invalid(error.args[1][0].place, "it refers to itself, with no property or item between") from None


def escape(name: str) -> str:
    """A property's name as a step of a JSON pointer."""
    return name.replace("~", "~0").replace("/", "~1")


def _hint(word: str, known: Any) -> str:
    close = difflib.get_close_matches(word[:60], known, n=1, cutoff=0.8)
    return f"; did you mean {close[0]!r}?" if close else ""
