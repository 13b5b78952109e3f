"""The exact test of a finished value: `jsonschema`, taught our formats, patterns and validators."""

import json
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from fractions import Fraction
from functools import cache
from typing import Any, NamedTuple

from .nodes import CHECKS, NOTHING, Node
from .strings import FORMATS, QUOTE_FORMATS, matches

Check = Callable[[str], str]
"""Takes a value as JSON, and returns what is wrong with it, if anything."""
Errors = Iterator[Exception]


def identity(value: Any) -> Hashable:
    """The same for values that JSON Schema calls equal: 1 equals 1.0, but not `true`."""
    if isinstance(value, dict):
        return frozenset((name, identity(one)) for name, one in value.items())
    if isinstance(value, list):
        return tuple(map(identity, value))
    return (bool, value) if isinstance(value, bool) else value


def schemas_for(node: Node, name: str) -> list[Node]:
    """What `node` asks of the property called `name`."""
    found = [one for pattern, one in node.get("patternProperties", {}).items() if matches(pattern, name)]
    if name in node.get("properties", ()):
        return [node["properties"][name], *found]
    return found or ([node["additionalProperties"]] if "additionalProperties" in node else [])


def _error(message: str) -> Exception:
    from jsonschema import ValidationError

    return ValidationError(message)


def _pattern(_: Any, pattern: str, value: Any, node: Node) -> Errors:
    if isinstance(value, str) and not matches(pattern, value):
        yield _error(f"{value!r:.80} does not match {pattern!r}")


def _unlisted(validator: Any, _: Any, value: Any, node: Node) -> Errors:
    for name in value if isinstance(value, dict) else ():
        for one in schemas_for(node, name)[name in node.get("properties", ()) :]:
            if one is NOTHING:
                yield _error(f"the property {name!r:.80} is not allowed")
            else:
                yield from validator.descend(value[name], one, path=name)


def _additional(validator: Any, _: Any, value: Any, node: Node) -> Errors:
    if "patternProperties" not in node:  # Otherwise that keyword covers both.
        yield from _unlisted(validator, None, value, node)


def _multiple(validator: Any, step: float, value: Any, node: Node) -> Errors:
    """In decimal, since in binary 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield _error(f"{value} is not a multiple of {step}")


def _unique(_: Any, unique: bool, value: Any, node: Node) -> Errors:
    if unique and isinstance(value, list) and len(set(map(identity, value))) < len(value):
        yield _error(f"{value!r:.80} repeats an item")


def _format(validator: Any, name: str, value: Any, node: Node) -> Errors:
    if isinstance(value, str) and name in FORMATS:
        find_quote = validator.format_checker.find_quote
        passes = find_quote if name in QUOTE_FORMATS and find_quote else FORMATS[name].accepts
        if not passes(value):
            yield _error(f"{value!r:.80} is not a valid {name}")


def _checks(validator: Any, numbers: list[Any], value: Any, node: Node) -> Errors:
    checks = validator.format_checker.checks
    for number in numbers if checks else ():
        if problem := checks[number](json.dumps(value)):
            yield _error(problem)


_KEYWORDS = {
    "pattern": _pattern,
    "patternProperties": _unlisted,
    "additionalProperties": _additional,
    "multipleOf": _multiple,
    "uniqueItems": _unique,
    "format": _format,
    CHECKS: _checks,
}


@cache
def _extended() -> Any:
    from jsonschema import Draft202012Validator, validators  # It is slow to import, and most calls have no schema.

    return validators.extend(Draft202012Validator, _KEYWORDS)  # type: ignore[no-untyped-call]


class Validator(NamedTuple):
    checks: Sequence[Check] = ()
    find_quote: Callable[[str], object] | None = None

    def problem(self, nodes: Iterable[Node], value: Any) -> str:
        """Why `value` fails one of the nodes, or nothing if it passes all."""
        for node in nodes:
            # jsonschema hands its `format_checker` down to every keyword, so that is how they reach this object.
            for error in _extended()(node, format_checker=self).iter_errors(value):
                return f"{error.message:.300}"
        return ""
