"""The nearest schema that llguidance can enforce. What it lets through wrongly is left to the checker."""

import json
from hashlib import sha256
from threading import Lock
from typing import Any

import regex
from cachetools import LRUCache, cached
from llguidance import LLMatcher

from ...deadline import check_deadline
from ...errors import InputError
from ..grammar import LIMITS
from .branching import Cases
from .cases import BOUNDS, MAX_COUNTED, NOTES, TYPES, Case, with_parts
from .graphs import Json, can_end, with_definitions
from .nodes import ANYTHING, NOTHING, Node
from .strings import FORMATS, matches, plainer
from .validation import Validator

MAX_OPTIONAL = 2_000
"""Optional properties of one object. llguidance's time grows with their square."""
_MAX_COUNTED_OPTIONAL = 64
_MAX_RECURSION = 60  # References can lead far deeper than Python's stack goes.

_CLOSED: Json = {"additionalProperties": False}
_ANY: Json = {}  # It is told by its identity, since a recursive schema is empty too until it is finished.


def to_grammar(schema: Json) -> str:
    """Separators are fixed, so that they are forced and whitespace cannot run on."""
    style: Any = {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False}
    try:
        return LLMatcher.grammar_from_json_schema(json.dumps(schema), overrides=style)
    except ValueError as error:
        raise InputError(f"the schema cannot be read: {error}") from None


@cached(LRUCache(256), key=lambda schema: sha256(json.dumps(schema).encode()).digest(), lock=Lock())
def refusal(schema: Json) -> str:
    """What llguidance has against a schema, if anything."""
    check_deadline()  # The next call cannot be interrupted.
    return " ".join(LLMatcher.validate_grammar(to_grammar(schema), limits=LIMITS).split())


class Loosener:
    def __init__(self, cases: Cases) -> None:
        self._cases = cases
        self._made: dict[tuple[Node, ...], Json | None] = {}
        self._cause = ""
        self._depth = 0
        self._postponed: list[tuple[tuple[Node, ...], Json]] = []
        self.reached: list[Case] = []
        """Every case that some part of an output can be in."""

    def loosen(self, root: Node) -> Json:
        schema = self._schema((root,))
        for nodes, unfinished in self._postponed:  # It grows as they are filled.
            self._fill(nodes, unfinished)
        if schema is None:
            raise InputError(f"the schema{self._cause or ' is false or contradicts itself'}, so nothing matches it")
        if not can_end(schema):
            raise InputError("the schema requires itself inside itself without end, so nothing matches it")
        return with_definitions(schema)

    def _schema(self, nodes: tuple[Node, ...]) -> Json | None:
        """`None` if nothing fits. Equal nodes give the same object, so the result can have cycles."""
        if not any(nodes):
            return _ANY
        if nodes not in self._made:
            # A reference shares its target's schema, unless something stands beside it.
            if len(nodes) == 1 and nodes[0].keys() == {"allOf"}:
                return self._schema(tuple(nodes[0]["allOf"]))
            parts = reversed(with_parts(nodes))
            schema: Json = {key: part[key] for part in parts for key in sorted(NOTES & part.keys())}
            self._made[nodes] = schema
            if self._depth < _MAX_RECURSION:
                self._fill(nodes, schema)
            else:
                self._postponed.append((nodes, schema))
        return self._made[nodes]

    def _fill(self, nodes: tuple[Node, ...], schema: Json) -> None:
        self._depth += 1
        options = [one for case in self._cases.of(nodes) if (one := self._case(case)) is not None]
        self._depth -= 1
        schema.update(options[0] if len(options) == 1 else {"anyOf": options})
        if not options:
            schema["anyOf"] = [False]  # For any part that has already referred to it.
            self._made[nodes] = None
            if not self._cases.of(nodes) and NOTHING not in nodes:
                self._cause = f" contradicts itself at {_culprit(nodes).place}"

    def _case(self, case: Case) -> Json | None:
        check_deadline()
        self.reached.append(case)
        if case.values is not None and (case.each("enum") or len(case.values) < len(case.types) + 1):
            named = [name for name in case.each("type") if isinstance(name, str)]
            return ({"type": named[0]} if named else {}) | {"enum": list(case.values.values())}
        schema: Json = {}
        types = set(case.types)
        makers = {"string": self._string, "integer": self._number, "array": self._array, "object": self._object}
        for name, make in makers.items():
            if name in types:
                keywords = make(case)
                if keywords is None:
                    types -= {name, "number"} if name == "integer" else {name}
                else:
                    schema |= keywords
        if types == TYPES:
            return schema
        names = sorted(types - {"integer"} if "number" in types else types)
        return {"type": names[0] if len(names) == 1 else names} | schema if names else None

    def _string(self, case: Case) -> Json | None:
        rules: list[Json] = []
        if least := case.least("minLength"):
            rules.append({"minLength": least})
        if (most := case.most("maxLength")) is not None:
            rules.append({"maxLength": most})
        rules += [{"pattern": one} for pattern in case.each("pattern") for one in _enforceable(pattern)]
        rules += [FORMATS[name].grammar for name in case.each("format") if name in FORMATS]
        return self._enforced(case, "string", rules)

    def _number(self, case: Case) -> Json | None:
        rules = [{key: value} for key in sorted(BOUNDS) for value in case.each(key)]
        return self._enforced(case, "number" if "number" in case.types else "integer", rules)

    def _enforced(self, case: Case, kind: str, rules: list[Json]) -> Json | None:
        """As many of the rules as llguidance takes together, or `None` if it finds that they conflict."""
        schema: Json = {}
        for rule in filter(None, rules):
            clash = rule.keys() & schema.keys()
            tighter = schema | ({"allOf": [*schema.get("allOf", ()), rule]} if clash else rule)
            problem = refusal({"type": kind} | tighter)
            if "Unsatisfiable" in problem:
                key = next(iter(rule))
                place = next((part for part in case.parts if key in part), case.parts[0]).place
                self._cause = f"'s {key} at {place} cannot be met ({problem:.200})"
                return None
            schema = schema if problem else tighter
        return schema

    def _array(self, case: Case) -> Json | None:
        least, most = case.least("minItems"), case.most("maxItems")
        size = max(map(len, case.each("prefixItems")), default=0)
        schemas = []
        for index in range(size + 1):
            if (item := self._schema(case.item(index))) is None:
                most = index if most is None else min(most, index)
                break
            schemas.append(item)
        if True in case.each("uniqueItems") and not size and schemas:
            lists = [one.values for one in self._cases.of(case.item(0))]
            if None not in lists:
                count = len({key for values in lists for key in values or ()})
                most = count if most is None else min(most, count)
        if most is not None and least > most:
            if len(schemas) > size:
                self._cause = f"'s minItems at {case.parts[0].place} cannot be met"
            return None
        schema: Json = {"prefixItems": schemas[:size]} if schemas[:size] else {}
        if len(schemas) > size and schemas[size] is not _ANY:
            schema["items"] = schemas[size]
        if least:
            schema["minItems"] = least
        if most is not None and most <= MAX_COUNTED:
            schema["maxItems"] = most
        return schema

    def _object(self, case: Case) -> Json | None:
        rules = case.each("propertyNames")
        keys = [one for one in self._cases.of(tuple(rules)) if "string" in one.types]
        self.reached += keys
        listed = all(one.values is not None for one in keys)
        offered = [name for one in keys for name in (one.values or {}).values() if isinstance(name, str)]
        properties: Json = {}
        for name in case.names | dict.fromkeys(offered if listed else ()):
            member = None if Validator().problem(rules, name) else self._schema(case.member(name))
            if member is None and name in case.required:
                return None
            properties[name] = False if member is None else member
        if (optional := len(properties) - len(case.required)) > MAX_OPTIONAL:
            raise InputError(
                f"the object at {case.parts[0].place} has {optional:,} optional properties; the limit is "
                f"{MAX_OPTIONAL:,}, so group them, or describe them with patternProperties"
            )
        most = case.most("maxProperties")
        if most is not None and max(len(case.required), case.least("minProperties")) > most:
            self._cause = f"'s maxProperties at {case.parts[0].place} cannot be met"
            return None
        full = most == len(case.required)
        rest = _CLOSED if case.closed or listed or full else self._unnamed(case, keys)
        if rest == _CLOSED:
            possible = case.required if full else properties
            properties = {name: one for name, one in properties.items() if one is not False and name in possible}
            if len(properties) < case.least("minProperties"):
                return None
        schema: Json = {"properties": properties} if properties or case.each("properties") else {}
        if case.required:
            schema["required"] = list(case.required)
        limits = {"minProperties": case.least("minProperties") or None, "maxProperties": most}
        counts = {key: count for key, count in limits.items() if count is not None and count <= MAX_COUNTED}
        if counts and not full and optional <= _MAX_COUNTED_OPTIONAL:  # llguidance can count in only some objects.
            outline = {"type": "object", **schema, "properties": dict.fromkeys(properties, True), **counts}
            outline["additionalProperties"] = rest != _CLOSED
            schema |= {} if refusal(outline) else counts
        return schema | rest

    def _unnamed(self, case: Case, keys: list[Case]) -> Json:
        """The keywords for the properties that the schema does not name."""
        by_pattern: Json = {}
        for part in case.parts:
            others = [one for one in case.parts if one is not part and "patternProperties" not in one]
            extra = tuple(one["additionalProperties"] for one in others if "additionalProperties" in one)
            for pattern, node in part.get("patternProperties", {}).items():
                if (member := self._schema((node, *extra))) is not None:
                    by_pattern[next(iter(_enforceable(pattern)), "")] = member
        rest = self._schema(tuple(case.each("additionalProperties") + case.each("unevaluatedProperties")))
        if rest is not None and not by_pattern and (patterns := _key_patterns(keys)):
            by_pattern, rest = dict.fromkeys(patterns, rest), None
        if len(by_pattern) > 1 and refusal({"patternProperties": dict.fromkeys(by_pattern, True)}):
            # llguidance takes only patterns that no key can match twice.
            by_pattern = {"|".join(by_pattern): {"anyOf": list(by_pattern.values())}}
        # It would also merge a pattern's schema into that of a named property, which fails on recursive ones.
        nested = [pattern for pattern, member in by_pattern.items() if not _is_scalar(member)]
        merges = any(matches(pattern, name) for pattern in nested for name in case.names)
        if merges or (by_pattern and refusal({"patternProperties": dict.fromkeys(by_pattern, True)})):
            by_pattern, rest = {}, {"anyOf": [*by_pattern.values(), *([] if rest is None else [rest])]}
        schema: Json = {"patternProperties": by_pattern} if by_pattern else {}
        if rest is not _ANY or ANYTHING in case.each("additionalProperties"):
            schema["additionalProperties"] = False if rest is None else True if rest is _ANY else rest
        return schema


def _culprit(nodes: tuple[Node, ...]) -> Node:
    """Of nodes that nothing fits, the required property that is to blame, or else the first."""
    case = Case.flat(nodes)
    members = (node for name in case.required if not case.tag(name).types for node in case.member(name))
    return next((node for node in members if node is not NOTHING), nodes[0])


def _enforceable(pattern: str) -> list[str]:
    """Patterns that llguidance takes, and that every match of `pattern` matches."""

    def taken(one: str) -> bool:
        problem = refusal({"type": "string", "pattern": one})
        return not problem or "Unsatisfiable" in problem

    return [pattern] if taken(pattern) else list(filter(taken, plainer(pattern)))


def _key_patterns(keys: list[Case]) -> list[str]:
    """A pattern for each case of `propertyNames`, or none if some case takes keys that no pattern describes."""
    patterns = []
    for case in keys:
        found = [one for pattern in case.each("pattern") for one in _enforceable(pattern)]
        found += [FORMATS[name].pattern for name in case.each("format") if name in FORMATS]
        if case.values is not None:
            found = [f"^(?:{'|'.join(regex.escape(str(name), literal_spaces=True) for name in case.values)})$"]
        least, most = case.least("minLength"), case.most("maxLength")
        if least or most is not None:
            found.append(f"^(?s:.){{{least},{'' if most is None else most}}}$")
        patterns.append(next(filter(None, found), ""))
    return patterns if all(patterns) else []


def _is_scalar(schema: Json) -> bool:
    return schema.get("type") in ("string", "number", "integer", "boolean", "null")
