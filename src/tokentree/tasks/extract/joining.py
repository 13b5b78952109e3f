"""One result from the lists that were found in a text's pieces."""

import json
import math
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from ...constraints.schema.cases import Case
from ...constraints.schema.nodes import escape
from ...constraints.schema.validation import identity
from ...results import Completion, Field, total

Fields = dict[str, Field]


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
        for item, own in _once_each(pieces, found, [_by_item(part.fields, pointer) for part in parts]):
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
) -> Iterator[tuple[Any, Fields]]:
    """Each overlap is divided in the middle, and an item belongs to the piece that has its centre.

    That piece has seen more around it, so an item that a cut has spoiled in one piece comes whole from the other.
    An item whose place is unknown is dropped only if the piece before had its equal.
    """
    middles = [(start + len(text) + following) / 2 for (start, text), (following, _) in pairwise(pieces)]
    shares = pairwise([-math.inf, *middles, math.inf])
    before: Counter[Hashable] = Counter()
    for (offset, text), items, by_item, (first, end) in zip(pieces, found, fields, shares, strict=True):
        seen: Counter[Hashable] = Counter()
        for index, item in enumerate(items):
            own, key = by_item.get(index, {}), identity(item)
            spans = [field.span for field in own.values() if field.span] or _places(item, text)[seen[key] :][:1]
            seen[key] += 1
            if spans:
                is_new = first <= offset + (min(spans)[0] + max(stop for _, stop in spans)) / 2 < end
            else:
                is_new = seen[key] > before[key]
            if is_new:
                yield item, {rest: _moved(field, offset) for rest, field in own.items()}
        before = seen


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
