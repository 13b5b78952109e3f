"""Cutting a long text into pieces that overlap, and the schema for one piece."""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any

from referencing import Registry
from referencing.jsonschema import DRAFT202012

from ...constraints.schema.cases import Case
from ...constraints.schema.compiled import CompiledSchema
from ...constraints.schema.nodes import Node
from ...deadline import check_deadline
from ...errors import ContextError

# A small model misses more in larger pieces, but an item must fit in their overlap.
_RECORD_PIECE, _ENTITY_PIECE = 128, 64
_FILL = 0.9  # A piece is aimed a little short, so that it is seldom counted twice.
_MOST_REFERENCES = 8
# Where to cut, best first: between paragraphs, lines, sentences, words, or next to punctuation.
_BREAKS = [re.compile(pattern) for pattern in (r"\n\s*\n", r"\n", r"[.!?]\s|[。！？]", r"\s", r"\W")]


def cut(text: str, tokens: int, count: Callable[[str], int]) -> list[tuple[int, str]]:
    """Pieces of at most `tokens` tokens, each with its offset. Each overlaps at least a quarter of the last."""
    pieces, start, length = [], 0, 8 * tokens
    while True:
        check_deadline()
        piece = text[start : start + length]
        while (size := count(piece)) > tokens:
            if len(piece) == 1:
                raise ContextError("the prompt leaves no room for the text; shorten it, or load a larger context")
            piece = piece[: max(int(_FILL * len(piece) * tokens / size), 1)]
        length = int(_FILL * len(piece) * tokens / max(size, tokens / 2)) + 1
        is_last = start + len(piece) == len(text)
        piece = piece if is_last else piece[: _last_break(piece, len(piece) // 2)]
        if piece.strip():
            pieces.append((start, piece))
        if is_last:
            return pieces
        start += _last_break(piece[: max(3 * len(piece) // 4, 1)], len(piece) // 4)


def _last_break(piece: str, least: int) -> int:
    for pattern in _BREAKS:
        if ends := [found.end() for found in pattern.finditer(piece, least)]:
            return ends[-1]
    return len(piece)


def lists_in(schema: CompiledSchema) -> dict[str | None, Case] | None:
    """The list that the schema is, under `None`, or by name the lists that are all its properties."""

    def only(nodes: tuple[Node, ...], kind: str) -> Case | None:
        cases = schema.cases.of(nodes)
        fits = len(cases) == 1 and cases[0].types == {kind} and not any(cases[0].each("prefixItems"))
        return cases[0] if fits else None

    if case := only((schema.root,), "array"):
        return {None: case}
    record = only((schema.root,), "object")
    if not record or not record.closed:
        return None
    found = {name: only(record.member(name), "array") for name in record.names}
    return None if None in found.values() else {name: case for name, case in found.items() if case}


def usual_size(lists: Iterable[Case]) -> int:
    """A piece's tokens, where the caller gives none."""
    items = (Case.flat(one.item(0)) for one in lists)
    return _ENTITY_PIECE if all(map(_is_labelled_entity, items)) else _RECORD_PIECE


def _is_labelled_entity(item: Case) -> bool:
    """Whether the item is one entity, with at most some enums and booleans beside it."""
    free = [field for field in map(item.tag, item.names) if field.values is None]
    return item.is_entity or (len(free) == 1 and free[0].is_entity)


def without_minimum(source: str) -> str:
    """The schema for one piece, which may hold no item even if the whole text must."""
    root = json.loads(source)

    def relaxed(node: Any, is_record: bool, depth: int = 0) -> Any:
        """A copy, since the items may refer to the same definition and must keep their own minimum."""
        if not isinstance(node, dict) or depth > _MOST_REFERENCES:
            return node
        node = {key: value for key, value in node.items() if key != "minItems"}
        if is_record and "properties" in node:
            node["properties"] = {name: relaxed(one, False) for name, one in node["properties"].items()}
        parts = list(node.get("allOf", ()))
        if node.get("$ref", "").startswith("#/"):
            parts.append(resolver.lookup(node.pop("$ref")).contents)
        return node | {"allOf": [relaxed(one, is_record, depth + 1) for one in parts]} if parts else node

    resolver = Registry().resolver_with_root(DRAFT202012.create_resource(root))
    return json.dumps(relaxed(root, True))
