"""A text that is too long for the context: cutting it up, and joining the lists found in the pieces."""

import json
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import fields as dataclass_fields
from dataclasses import replace
from typing import Any

from referencing import Registry
from referencing.jsonschema import DRAFT202012

from ...constraints.schema.cases import Case
from ...constraints.schema.compiled import CompiledSchema
from ...constraints.schema.nodes import Node, escape
from ...constraints.schema.validation import identity
from ...deadline import check_deadline
from ...errors import ContextError
from ...results import Completion, Field, Stats

_FILL = 0.9  # A piece is aimed a little short, so that it is seldom counted twice.
_MOST_REFERENCES = 8
# Where to cut, best first: between paragraphs, lines, sentences, words, or next to punctuation.
_BREAKS = [re.compile(pattern) for pattern in (r"\n\s*\n", r"\n", r"[.!?]\s|[。！？]", r"\s", r"\W")]


def cut(text: str, tokens: int, count: Callable[[str], int]) -> list[tuple[int, str]]:
    """Pieces of at most `tokens` tokens that together are the text, each with its offset."""
    pieces, start, length = [], 0, 4 * tokens
    while start < len(text):
        check_deadline()
        piece = text[start : start + length]
        while (size := count(piece)) > tokens:
            if len(piece) == 1:
                raise ContextError("the prompt leaves no room for the text; shorten it, or load a larger context")
            piece = piece[: max(int(_FILL * len(piece) * tokens / size), 1)]
        length = int(_FILL * len(piece) * tokens / max(size, tokens / 2)) + 1
        if start + len(piece) < len(text):
            piece = piece[: _last_break(piece)]
        if piece.strip():
            pieces.append((start, piece))
        start += len(piece)
    return pieces


def _last_break(piece: str) -> int:
    for pattern in _BREAKS:
        if ends := [found.end() for found in pattern.finditer(piece, len(piece) // 2)]:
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


def join(lists: dict[str | None, Case], parts: Sequence[tuple[int, Completion]]) -> Completion:
    """One result from those of the pieces at these offsets. A set keeps the first of equal items."""
    values = [json.loads(part.text) for _, part in parts]
    joined: dict[str | None, list[Any]] = {}
    fields: dict[str, Field] = {}
    for name, case in lists.items():
        pointer = "" if name is None else f"/{escape(name)}"
        seen: set[Hashable] = set()
        for (offset, part), value in zip(parts, values, strict=True):
            if name is not None and name not in value:
                continue
            items, places = joined.setdefault(name, []), {}
            for index, item in enumerate(value if name is None else value[name]):
                if True not in case.each("uniqueItems") or identity(item) not in seen:
                    seen.add(identity(item))
                    places[str(index)] = len(items)
                    items.append(item)
            fields |= _moved(part.fields, pointer, places, offset)
        if name is not None and name in joined:
            sure = [part.fields[pointer].confidence for _, part in parts if pointer in part.fields]
            fields[pointer] = Field(
                joined[name], confidence=min((one for one in sure if one is not None), default=None)
            )
    completions = [part for _, part in parts]
    return replace(
        completions[0],
        text=json.dumps(joined.get(None, joined), ensure_ascii=False),
        tokens=[token for part in completions for token in part.tokens],
        stats=Stats(
            *(sum(getattr(part.stats, one.name) for part in completions) for one in dataclass_fields(Stats))
        ),
        logprob=None if completions[0].logprob is None else sum(part.logprob or 0.0 for part in completions),
        logprobs=completions[0].logprobs and [one for part in completions for one in part.logprobs or ()],
        score=None,
        reasoning="\n\n".join(part.reasoning for part in completions if part.reasoning),
        fields=fields,
    )


def _moved(fields: dict[str, Field], pointer: str, places: dict[str, int], offset: int) -> dict[str, Field]:
    """The fields within the list at `pointer`, with their items' new places and their spans in the whole text."""
    moved = {}
    for old, field in fields.items():
        index, slash, rest = old.removeprefix(f"{pointer}/").partition("/")
        if old.startswith(f"{pointer}/") and index in places:
            span = field.span and (field.span[0] + offset, field.span[1] + offset)
            moved[f"{pointer}/{places[index]}{slash}{rest}"] = replace(field, span=span)
    return moved
