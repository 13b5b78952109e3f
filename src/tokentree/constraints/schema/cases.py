"""A schema as alternatives without `allOf`, `anyOf` or `not`, from which both the grammar and the checker work."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from .nodes import CHECKS, NOTHING, Node
from .strings import FORMATS, QUOTE_FORMATS
from .validation import Validator, identity, schemas_for

TYPES = frozenset({"null", "boolean", "integer", "number", "string", "array", "object"})
"""Here "number" stands for those with a fraction, so that no two types overlap."""
BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
BRANCHING = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas"}
NOTES = {"title", "description"}
MAX_COUNTED = 10_000
"""Beyond this many items or properties, the checker counts them in place of the grammar."""

_LARGEST_EXACT = 2**53  # llguidance holds numbers as doubles.
_CHECKED = {
    "string": {"pattern"},
    "integer": BOUNDS,
    "number": BOUNDS,
    "array": {"contains", "unevaluatedItems"},
    "object": {"minProperties", "unevaluatedProperties"},
}

Values = dict[Hashable, Any]
"""JSON values by their identity."""


def type_of(value: Any) -> str:
    if isinstance(value, float):
        return "integer" if value.is_integer() else "number"
    return {bool: "boolean", int: "integer", str: "string", list: "array", dict: "object"}.get(type(value), "null")


def types_of(node: Node) -> frozenset[str]:
    named = node.get("type", TYPES)
    types = frozenset([named] if isinstance(named, str) else named)
    return types | {"integer"} if "number" in types else types


def with_parts(nodes: Iterable[Node]) -> list[Node]:
    """The nodes, and all that they bring in through `allOf`."""
    found: dict[Node, None] = {}
    stack = list(nodes)[::-1]
    while stack:
        if (node := stack.pop()) not in found:
            found[node] = None
            stack += node.get("allOf", [])[::-1]
    return list(found)


@dataclass(frozen=True, eq=False)
class Case:
    """One way to satisfy a schema. Its `parts` all apply, leaving aside their keywords that branch."""

    parts: tuple[Node, ...] = ()
    denied: tuple[Node, ...] = ()
    """Schemas that the value must fail."""
    inexact: bool = False
    """Whether some rule is missing from the parts, so that the finished value has to be validated."""
    closed: bool = False
    """Whether an object gets only the properties in `names`."""
    _tags: dict[tuple[Node, ...], "Case"] = field(default_factory=dict, init=False, repr=False)

    @staticmethod
    def flat(nodes: Iterable[Node]) -> "Case":
        """What the nodes demand, as far as that shows without trying alternatives."""
        return Case(tuple(with_parts(nodes)))

    def each(self, keyword: str) -> list[Any]:
        return [part[keyword] for part in self.parts if keyword in part]

    def least(self, keyword: str) -> int:
        return max(self.each(keyword), default=0)

    def most(self, keyword: str) -> int | None:
        return min(self.each(keyword), default=None)

    @cached_property
    def types(self) -> frozenset[str]:
        types = TYPES.intersection(*map(types_of, self.parts)) if NOTHING not in set(self.parts) else frozenset()
        return types if self._listed is None else types.intersection(map(type_of, self._listed.values()))

    @cached_property
    def _listed(self) -> Values | None:
        lists = [{identity(value): value for value in values} for values in self.each("enum")]
        if not lists:
            return None
        return {key: value for key, value in lists[0].items() if all(key in other for other in lists[1:])}

    @cached_property
    def values(self) -> Values | None:
        """Every value that fits, if the schema lists them."""
        listed = self._listed
        if listed is None and self.types <= {"null", "boolean"}:
            listed = {identity(value): value for value in (True, False, None)}
        if listed is None:
            return None
        ignored = BRANCHING | NOTES | {"type", "enum", "unevaluatedProperties", "unevaluatedItems"}
        rules = [part.derive({key: part[key] for key in part.keys() - ignored}) for part in self.parts]
        rules = [rule for rule in rules if rule] + [node.derive({"not": node}) for node in self.denied]
        problem = Validator().problem
        return {key: one for key, one in listed.items() if type_of(one) in self.types and not problem(rules, one)}

    @cached_property
    def required(self) -> dict[str, None]:
        return dict.fromkeys(name for names in self.each("required") for name in names)

    @cached_property
    def names(self) -> dict[str, None]:
        """The properties that are named anywhere, in the order in which they are written."""
        return dict.fromkeys(name for names in self.each("properties") for name in names) | self.required

    @property
    def numbers(self) -> list[float]:
        """Those that the schema gives as bounds or as values."""
        named = [*(bound for key in BOUNDS for bound in self.each(key)), *(self.values or {}).values()]
        return [one for one in named if type_of(one) in ("integer", "number")]

    @cached_property
    def is_quote(self) -> bool:
        return not QUOTE_FORMATS.isdisjoint(self.each("format")) and "string" in self.types

    @cached_property
    def is_entity(self) -> bool:
        return "entity" in self.each("format")

    @cached_property
    def checked(self) -> frozenset[str]:
        """The types of which the grammar may let a wrong value through."""
        if self.inexact or self.each(CHECKS):
            return TYPES
        keywords = {key for part in self.parts for key in part}
        types = {name for name, risky in _CHECKED.items() if risky & keywords}
        if FORMATS.keys() & self.each("format"):
            types.add("string")
        if any(abs(number) > _LARGEST_EXACT for number in self.numbers):
            types |= {"integer", "number"}
        return frozenset(types & self.types)

    @cached_property
    def checks_members(self) -> bool:
        """Whether the grammar may let a wrong item or property through, although its value is of the right kind."""
        keywords = "patternProperties", "propertyNames", "maxProperties", "uniqueItems"
        return any(any(self.each(key)) for key in keywords) or (self.most("maxItems") or 0) > MAX_COUNTED

    def member(self, name: str) -> tuple[Node, ...]:
        """What is asked of the property called `name`."""
        if self.closed and name not in self.names:
            return (NOTHING,)
        return tuple(node for part in self.parts for node in schemas_for(part, name))

    def item(self, index: int) -> tuple[Node, ...]:
        """What is asked of the item at `index`."""
        found = (
            part["prefixItems"][index] if index < len(part.get("prefixItems", ())) else part.get("items")
            for part in self.parts
        )
        return tuple(node for node in found if node is not None)

    def tag(self, name: str) -> "Case":
        """What a property must be, as far as that shows without trying alternatives."""
        nodes = self.member(name)  # As the key, it gives all the names that the case does not know one entry.
        if nodes not in self._tags:
            self._tags[nodes] = Case.flat(nodes)
        return self._tags[nodes]

    @property
    def possible(self) -> bool:
        """False only if nothing fits."""
        if self.types == {"object"}:
            return all(self.tag(name).types for name in self.required)
        return bool(self.types)

    def excludes(self, other: "Case", depth: int = 2) -> bool:
        """True only if no value fits both."""
        shared = self.types & other.types
        if self._listed is not None and other._listed is not None:
            return not shared or self._listed.keys().isdisjoint(other._listed)
        if shared == {"object"} and depth:
            names = self.required | other.required
            return any(self.tag(name).excludes(other.tag(name), depth - 1) for name in names)
        return not shared
