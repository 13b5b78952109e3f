"""The prompt for a schema. All that texts share comes first, so that it is computed once."""

import json
from collections.abc import Iterator, Sequence

from ..constraints.schema import CompiledSchema
from ..constraints.schema.cases import Case, with_parts
from ..constraints.schema.nodes import Node

Messages = list[dict[str, str]]

_MAX_DEPTH = 8
_LIMITS = {
    "format": "{}",
    "pattern": "matching {}",
    "minimum": "at least {}",
    "maximum": "at most {}",
    "exclusiveMinimum": "above {}",
    "exclusiveMaximum": "below {}",
    "minLength": "at least {} characters",
    "maxLength": "at most {} characters",
    "minItems": "at least {} items",
    "maxItems": "at most {} items",
}


class Prompter:
    def __init__(self, schema: CompiledSchema, instruction: str, examples: Sequence[tuple[str, str]]) -> None:
        """Each example is a text and its answer as JSON."""
        self._schema = schema
        self._described: set[tuple[Node, ...]] = set()
        root = (schema.root,)
        lines = [instruction.strip() or "Extract information from the text."]
        lines += _notes(root, "description")
        members = list(self._members(root, 0))
        keys = ", with these keys:" if members else "."
        lines += [f"Answer in JSON: {self._kind(root, 0)}{keys}", *members]
        if schema.has_quotes:
            lines.append("A quote is copied word for word from the text, and is as short as it can be.")
        self._task = "\n".join(lines)
        self._examples = examples

    def messages(self, text: str) -> Messages:
        """It has no system message, since some chat templates refuse one."""
        messages = []
        for shown, answer in self._examples:
            messages += [{"role": "user", "content": f"Text:\n{shown}"}, {"role": "assistant", "content": answer}]
        messages.append({"role": "user", "content": f"Text:\n{text}"})
        messages[0]["content"] = f"{self._task}\n\n{messages[0]['content']}"
        return messages

    def _kind(self, nodes: tuple[Node, ...], depth: int) -> str:
        kinds = (kind for case in self._schema.cases.of(nodes) for kind in self._kinds(case, depth))
        return " or ".join(dict.fromkeys(kinds))

    def _kinds(self, case: Case, depth: int) -> Iterator[str]:
        if case.values is not None:
            yield from _listed(case)
            return
        if not case.each("type") and not case.names:
            yield "any value"
            return
        limits = [words.format(one) for key, words in _LIMITS.items() for one in case.each(key) if one != "quote"]
        suffix = f" ({', '.join(limits)})" if limits else ""
        types = case.types - {"integer"} if "number" in case.types else case.types
        for name in sorted(types if case.each("type") else {"object"}, key=lambda name: (name == "null", name)):
            if name == "array" and depth < _MAX_DEPTH:
                places = max(map(len, case.each("prefixItems")), default=1)
                items = ", then ".join(self._kind(case.item(index), depth + 1) for index in range(places))
                yield f"list{suffix}, each item {items}" if places == 1 else f"list of {items}"
            else:
                yield name if name == "null" else ("quote" if name == "string" and case.is_quote else name) + suffix

    def _members(self, nodes: tuple[Node, ...], depth: int) -> Iterator[str]:
        """A line for each property of the objects in `nodes`. Those of a recursive object are given once."""
        if nodes in self._described or depth > _MAX_DEPTH:
            return
        self._described.add(nodes)
        lines: dict[str, tuple[Node, ...]] = {}
        for case in self._schema.cases.of(nodes):
            for name in case.names if "object" in case.types else ():
                if kind := self._kind(member := case.member(name), 0):
                    optional = "" if name in case.required else ", optional"
                    notes = _notes(member, "description") or self._item_notes(member) or _title(member, name)
                    lines[f"{'  ' * depth}- {name} ({kind}{optional}){': ' if notes else ''}{' '.join(notes)}"] = (
                        member
                    )
            for inner in _inside(case):
                yield from self._members(inner, depth)
        for line, member in lines.items():
            yield line
            yield from self._members(member, depth + 1)

    def _item_notes(self, nodes: tuple[Node, ...]) -> list[str]:
        """For a value with no description of its own, those of its alternatives and items."""
        cases = self._schema.cases.of(nodes)
        parts = [part for case in cases if case.values is None or len(case.values) > 1 for part in case.parts]
        return _notes(
            (*parts, *(node for case in cases for inner in _inside(case) for node in inner)), "description"
        )


def _listed(case: Case) -> Iterator[str]:
    values = [json.dumps(value, ensure_ascii=False) for value in (case.values or {}).values()]
    if not case.each("enum"):
        yield from values
    elif len(values) > 1:
        yield f"one of {', '.join(values)}"
    else:  # In a union of constants, each may have a description.
        notes = [part["description"] for part in case.parts[1:] if "description" in part]
        yield f"{values[0]} ({notes[-1]})" if notes else values[0]


def _inside(case: Case) -> list[tuple[Node, ...]]:
    """What is asked of a list's items, and of the values of an object that names no keys."""
    places = max(map(len, case.each("prefixItems")), default=0)
    found = [case.item(index) for index in range(places + 1)] + [tuple(case.each("additionalProperties"))]
    return [nodes for nodes in found if nodes]


def _notes(nodes: Sequence[Node], key: str) -> list[str]:
    return list(dict.fromkeys(" ".join(node[key].split()) for node in with_parts(nodes) if node.get(key)))


def _title(nodes: Sequence[Node], name: str) -> list[str]:
    """Unless it only respells the name, as those that Pydantic makes up do."""
    titles = [node["title"] for node in nodes if "title" in node]
    return [title for title in titles if _letters(title) != _letters(name)][:1]


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.lower()))
