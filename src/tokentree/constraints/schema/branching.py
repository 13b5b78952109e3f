"""Turns `anyOf`, `oneOf`, `not`, `if`, dependencies and `contains` into plain cases."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

from ...deadline import check_deadline
from ...errors import InputError
from .cases import NOTES, TYPES, Case, types_of, with_parts
from .nodes import ANYTHING, NOTHING, Node

MAX_CASES = 128
"""Rules that would multiply a value's cases beyond this are left to the checker."""
MAX_STEPS = 500_000
"""Of merging one schema into one case, for a whole grammar."""
_CASE_SIZE = 32
_LATEST = 8  # The item that `contains` asks for is among the first so many.
_OPPOSITES = {
    "minimum": "exclusiveMaximum",
    "maximum": "exclusiveMinimum",
    "exclusiveMinimum": "maximum",
    "exclusiveMaximum": "minimum",
}
_COUNTED = {"Length": "string", "Items": "array", "Properties": "object"}


class Cases:
    """The cases of each set of nodes in one schema, worked out once."""

    def __init__(self) -> None:
        self._known: dict[tuple[Node, ...], list[Case]] = {}
        self._flatten = cache(lambda node: Case.flat([node]))
        self._opposites = cache(_opposites)
        self._steps_left: float = MAX_STEPS

    def finish(self) -> None:
        """The grammar is built. What outputs ask for from now on is bounded by their length."""
        self._steps_left = math.inf

    @property
    def size(self) -> int:
        """About the bytes of schema text that would take as much memory as the cases so far."""
        known = (case for cases in self._known.values() for case in cases)
        return sum(_CASE_SIZE + len(case.parts) + len(case.denied) for case in known)

    def of(self, nodes: tuple[Node, ...]) -> list[Case]:
        """Between them they hold the values that pass all of `nodes`, less those with unnamed properties."""
        if nodes not in self._known:
            cases = [_close(case) for case in self._all([Case()], nodes)]
            cases = [one for case in cases for one in self._follow(case, case.parts, _share(cases))]
            cases = [one for case in cases for one in self._denials(case, _share(cases))]
            self._known[nodes] = [case for case in cases if case.possible and case.values != {}]
        return self._known[nodes]

    def _check_deadline(self) -> None:
        """Only while the grammar is built. Later, the thread that asks may be serving another call."""
        if self._steps_left < math.inf:
            check_deadline()

    def _all(self, cases: list[Case], nodes: Iterable[Node]) -> list[Case]:
        self._check_deadline()
        parts = with_parts(nodes)
        self._steps_left -= sum(len(case.parts) + len(parts) for case in cases)
        if self._steps_left < 0:
            raise InputError("the schema has too many combinations of alternatives; simplify its anyOf and oneOf")
        found = []
        for case in cases:
            known = set(case.parts)
            new = [part for part in parts if part not in known]
            denied = (*case.denied, *(part["not"] for part in new if "not" in part))
            grown = replace(case, parts=(*case.parts, *new), denied=denied)
            found.append(([grown] if grown.possible else [], new))
        return [case for start, new in found for case in self._unions(start, new, _share(cases))]

    def _unions(self, cases: list[Case], parts: list[Node], limit: int) -> list[Case]:
        for part in parts:
            for keyword in "anyOf", "oneOf":
                if keyword not in part:
                    continue
                branches = part[keyword]
                if len(cases) > 1 and len(cases) * len(branches) > limit:
                    named = part.derive({"additionalProperties": ANYTHING})  # The branches may name more.
                    cases = [replace(case, parts=(*case.parts, named), inexact=True) for case in cases]
                    continue
                rivals = branches if keyword == "oneOf" and not self._all_listed_once(branches) else []
                cases = [
                    replace(case, denied=(*case.denied, *rivals[:at], *rivals[at + 1 :]))
                    for at, branch in enumerate(branches)
                    for case in self._all(cases, [branch])
                ]
        return cases

    def _all_listed_once(self, branches: list[Node]) -> bool:
        """A long `oneOf` is usually a list of constants, which need not be compared in pairs."""
        lists = [self._flatten(branch).values for branch in branches]
        keys = [key for values in lists for key in values or ()]
        return None not in lists and len(set(keys)) == len(keys)

    def _follow(self, start: Case, parts: Sequence[Node], limit: int) -> list[Case]:
        """Split a case by the conditions in `parts`, and by those that their outcomes bring in."""
        cases = [start]
        for part in parts:
            for options in _options(part, start):
                cases = [replace(case, inexact=True) for case in cases]
                if len(cases) * len(options) <= limit:
                    room = limit // (len(cases) * len(options) or 1)
                    cases = [
                        last
                        for case in cases
                        for option in options
                        for one in self._all([case], [option])
                        for last in self._follow(one, one.parts[len(case.parts) :], room)
                    ]
        return cases

    def _denials(self, start: Case, limit: int) -> list[Case]:
        denied = tuple(node for node in start.denied if not self._excludes(start, node))
        start = replace(start, denied=denied)
        if not denied or start.values is not None:
            return [start]
        cases = [replace(start, inexact=True)]
        for node in denied:
            split = [one for case in cases for one in self._deny(case, node)]
            cases = split if len(split) <= max(limit, len(cases)) else cases
        return cases

    def _deny(self, case: Case, node: Node) -> list[Case]:
        if self._excludes(case, node) or (opposites := self._opposites(node)) is None:
            return [case]
        found = [one for opposite in opposites for one in self._all([case], [opposite])]
        # To fail a schema by a property that nothing else names is a last resort.
        return [one for one in found if one.required.keys() <= case.names.keys()] or found

    def _excludes(self, case: Case, node: Node, depth: int = 3) -> bool:
        self._check_deadline()
        other = self._flatten(node)
        unions = other.each("anyOf") + other.each("oneOf") if depth else []
        return case.excludes(other) or any(
            all(self._excludes(case, branch, depth - 1) for branch in union) for union in unions
        )


def _share(cases: list[Case]) -> int:
    """Into how many each of them may be split."""
    return max(MAX_CASES // len(cases), 1)


def _close(case: Case) -> Case:
    """Left open, an object invites a small model to invent keys for ever."""
    rest = case.each("additionalProperties") + case.each("unevaluatedProperties")
    invited = any(node is not NOTHING for node in rest) or any(case.each("patternProperties"))
    closed = any(case.each("properties")) and not invited and case.least("minProperties") <= len(case.names)
    return replace(case, closed=True) if closed else case


def _options(part: Node, case: Case) -> Iterable[list[Node]]:
    """For each condition in `part`, the schemas of which a value must pass one."""
    if "if" in part and ("then" in part or "else" in part):
        yield [
            part.derive({"allOf": [part["if"], part.get("then", ANYTHING)]}),
            part.derive({"not": part["if"], "allOf": [part.get("else", ANYTHING)]}),
        ]
    for name, need in part.get("dependentSchemas", {}).items() if "object" in case.types else ():
        absent = part.derive({"properties": {name: NOTHING}})
        present = part.derive({"type": "object", "required": [name], "allOf": [need]})
        yield [absent] if case.closed and name not in case.names else [absent, present]
    if "contains" in part and "array" in case.types and (count := part.get("minContains", 1)):
        starts = ([ANYTHING] * at + [part["contains"]] for at in range(_LATEST))
        arrays = [{"type": "array", "prefixItems": start, "minItems": max(count, len(start))} for start in starts]
        yield [*map(part.derive, arrays), part.derive({"type": sorted(TYPES - {"array"})})]


def _opposites(node: Node) -> list[Node] | None:
    """A value that fails `node` passes one of these. `None` if a keyword has no plain opposite."""
    found = [_failures(part, key) for part in with_parts([node]) for key in part]
    return None if None in found else [node.derive(way) for ways in found for way in ways or ()]


def _failures(node: Node, key: str) -> list[dict[str, object]] | None:
    """The ways to fail one keyword."""
    value = node[key]
    if key in NOTES or key == "allOf":
        return []
    if key == "type":
        return [{"type": sorted(TYPES - types_of(node))}]
    if key == "required":
        return [{"type": "object", "properties": {name: NOTHING}} for name in value]
    if key == "properties":
        return [
            {"type": "object", "required": [name], "properties": {name: one.derive({"not": one})}}
            for name, one in value.items()
        ]
    if key == "not":
        return [{"allOf": [value]}]
    if key in _OPPOSITES:
        return [{"type": "number", _OPPOSITES[key]: value}]
    if key[3:] in _COUNTED and key.startswith("max"):
        return [{"type": _COUNTED[key[3:]], f"min{key[3:]}": value + 1}]
    if key[3:] in _COUNTED:
        return [{"type": _COUNTED[key[3:]], f"max{key[3:]}": value - 1}] if value else []
    return None
