"""The fields of a finished JSON output, by pointer."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from ...results import Field
from ..fields import TokenOdds, WrittenToken
from ..quote import Span, Spans
from .partial import Value
from .scanner import Scanner


def json_fields(
    text: str, end: Scanner, spans: Spans, steps: Sequence[WrittenToken], shares: Mapping[str, float]
) -> dict[str, Field]:
    """Every value by its pointer, but for an object or a list at the top. `end` has read all of `text`."""
    data, odds = text.encode(), TokenOdds(steps)
    places = _Places(spans)
    fields: dict[str, Field] = {}
    least: dict[str, float] = {}  # The lowest confidence within each object and list.
    for value, stop in reversed(list(end.values())):
        if value.kind in ("array", "object") and not value.parent:
            break
        parsed: Any = json.loads(data[value.start : stop])
        # It takes the byte after a number to end it.
        through = stop + 1 if value.kind == "number" else stop
        confidence = odds.of(value.start, through, closed=value.kind in ("string", "number"))
        if confidence is not None:
            confidence = min(shares.get(value.pointer, confidence), least.get(value.pointer, 1.0))
            if value.parent:
                least[value.parent.pointer] = min(confidence, least.get(value.parent.pointer, 1.0))
        span = places.take(value, parsed) if value.is_quote else None
        fields[value.pointer] = Field(parsed, span and (span.start, span.end), confidence, span and span.source)
    return fields


class _Places:
    """Says which occurrence each quote is. Those at the same place in a list's items take them in turn."""

    def __init__(self, spans: Spans) -> None:
        self._spans = spans
        self._used: defaultdict[tuple[str | None, ...], set[Span]] = defaultdict(set)
        self._in_list: defaultdict[str, set[Span]] = defaultdict(set)

    def take(self, value: Value, text: str) -> Span | None:
        keys, parent = [], value.parent
        while parent:
            keys.append(parent.key)
            parent = parent.parent
        used = self._used[tuple(keys)]
        siblings = self._in_list[value.parent.pointer] if value.parent and keys[0] is None else set()
        span = min(self._spans.find(text), key=lambda one: (one in siblings, one in used), default=None)
        if span:
            used.add(span)
            siblings.add(span)
        return span
