"""One result from the lists that were found in a text's pieces."""

import json
import math
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ...constraints.schema.cases import Case
from ...constraints.schema.nodes import escape
from ...constraints.schema.validation import identity
from ...results import Completion, Field, total

Fields = dict[str, Field]


class _Item(NamedTuple):
    value: Any
    fields: Fields
    span: slice
    """From its first quote to its last, in the whole text. Empty if it has none."""


def join(
    lists: dict[str | None, Case], pieces: Sequence[tuple[int, str]], parts: Sequence[Completion]
) -> Completion:
    """`pieces` have their offsets, and `parts` are their results. A set keeps the first of equal items."""
    values = [json.loads(part.text) for part in parts]
    joined: dict[str | None, list[Any]] = {}
    fields: Fields = {}
    for name, case in lists.items():
        pointer = "" if name is None else f"/{escape(name)}"
        if name is not None and all(name not in value for value in values):
            continue
        found = [value if name is None else value.get(name, []) for value in values]
        items, seen = joined.setdefault(name, []), set[Hashable]()
        for item, own, _ in _once_each(pieces, found, [_by_item(part.fields, pointer) for part in parts]):
            if True not in case.each("uniqueItems") or identity(item) not in seen:
                seen.add(identity(item))
                fields |= {f"{pointer}/{len(items)}{rest}": field for rest, field in own.items()}
                items.append(item)
        if name is not None:
            sure = [part.fields[pointer].confidence for part in parts if pointer in part.fields]
            fields[pointer] = Field(items, confidence=min((one for one in sure if one is not None), default=None))
    return replace(
        parts[0],
        text=json.dumps(joined.get(None, joined), ensure_ascii=False),
        tokens=[token for part in parts for token in part.tokens],
        stats=total(part.stats for part in parts),
        logprob=None if parts[0].logprob is None else sum(part.logprob or 0.0 for part in parts),
        logprobs=parts[0].logprobs and [one for part in parts for one in part.logprobs or ()],
        score=None,
        reasoning="\n\n".join(part.reasoning for part in parts if part.reasoning),
        fields=fields,
    )


def _once_each(
    pieces: Sequence[tuple[int, str]], found: Sequence[list[Any]], fields: Sequence[dict[int, Fields]]
) -> list[_Item]:
    """Each overlap is divided in the middle, and an item belongs to the piece that has its centre.

    That piece has seen more around it, so an item that a cut has spoiled in one piece comes whole from the other.
    Where it found nothing, the other's quoted item counts, unless that touches a cut.
    An item whose place is unknown is dropped only if the piece before had its equal.
    """
    middles = [(start + len(text) + following) / 2 for (start, text), (following, _) in pairwise(pieces)]
    shares = pairwise([-math.inf, *middles, math.inf])
    kept, spares, before = list[_Item](), list[_Item](), Counter[Hashable]()
    for (offset, text), items, by_item, (first, end) in zip(pieces, found, fields, shares, strict=True):
        seen: Counter[Hashable] = Counter()
        for index, value in enumerate(items):
            own, key = by_item.get(index, {}), identity(value)
            quoted = [field.span for field in own.values() if field.span]
            spans = quoted or _places(value, text)[seen[key] :][:1]
            seen[key] += 1
            start, stop = (min(spans)[0], max(stop for _, stop in spans)) if spans else (0, 0)
            moved = {rest: _moved(field, offset) for rest, field in own.items()}
            item = _Item(value, moved, slice(offset + start, offset + stop) if quoted else slice(0, 0))
            centre = offset + (start + stop) / 2
            belongs_here = (first <= centre < end) if spans else (seen[key] > before[key])
            if belongs_here:
                kept.append(item)
            elif quoted and text[:start].strip() and text[stop:].strip():
                spares.append(item)
        before = seen
    return _with_spares(kept, spares, pieces[-1][0] + len(pieces[-1][1]))


def _with_spares(kept: list[_Item], spares: list[_Item], length: int) -> list[_Item]:
    """Adds those that overlap no other item. If all items have quotes, they then follow the text's order."""
    taken, items = np.zeros(length, bool), list(kept)
    for item in kept:
        taken[item.span] = True
    for spare in spares:
        if not taken[spare.span].any():
            items.append(spare)
            taken[spare.span] = True
    return sorted(items, key=lambda item: item.span.start) if all(item.span.stop for item in items) else items


def _places(item: Any, text: str) -> list[tuple[int, int]]:
    """For an item without quotes, where the text has the rarest of its values."""
    if isinstance(item, dict | list):
        inner = (_places(one, text) for one in (item.values() if isinstance(item, dict) else item))
        return min(filter(None, inner), key=len, default=[])
    if item == "" or item is None or isinstance(item, bool):
        return []
    return [found.span() for found in re.finditer(rf"(?<!\w){re.escape(str(item))}(?!\w)", text, re.ASCII)]


def _by_item(fields: Fields, pointer: str) -> dict[int, Fields]:
    """The fields within the list at `pointer`, by their item's index and the rest of their pointer."""
    by_item: dict[int, Fields] = {}
    for name, field in fields.items():
        if name.startswith(f"{pointer}/"):
            index, slash, rest = name.removeprefix(f"{pointer}/").partition("/")
            by_item.setdefault(int(index), {})[slash + rest] = field
    return by_item


def _moved(field: Field, offset: int) -> Field:
    return replace(field, span=field.span and (field.span[0] + offset, field.span[1] + offset))
