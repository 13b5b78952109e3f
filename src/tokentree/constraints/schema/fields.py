"""The fields of a finished JSON output, by pointer."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from ...results import Field
from ..fields import Contest, TokenOdds, WrittenToken
from ..quote import Span, Spans, spell
from .partial import CONTAINERS, Value
from .scanner import Scanner
from .validation import identity


def json_fields(
    text: str, end: Scanner, spans: Spans, steps: Sequence[WrittenToken], shares: Mapping[str, float]
) -> dict[str, Field]:
    """Every value by its pointer, but for an object or a list at the top. `end` has read all of `text`."""
    data, odds = text.encode(), TokenOdds(steps)
    inner = [(value, stop) for value, stop in end.closed if value.pointer or value.kind not in CONTAINERS]
    values = [(value, json.loads(data[value.start : stop])) for value, stop in inner]
    places = _Places(spans, values)
    fields: dict[str, Field] = {}
    least: dict[str, float] = {}  # The lowest confidence within each object and list.
    for (value, parsed), (_, stop) in zip(values, inner, strict=True):
        # It takes the byte after a number to end it.
        through = stop + 1 if value.kind == "number" else stop
        confidence = odds.of(value.start, through, closed=value.kind in ("string", "number"))
        if confidence is not None:
            confidence = min(shares.get(value.pointer, confidence), least.get(value.pointer, 1.0))
            least[value.parent.pointer] = min(confidence, least.get(value.parent.pointer, 1.0))
        span = places.take(value, parsed) if value.is_quote else None
        if taken := end.entities.get(value.start):
            span = spans.at(taken.start, parsed)
        fields[value.pointer] = Field(parsed, span and (span.start, span.end), confidence, span and span.source)
    return fields


def json_contests(text: str, end: Scanner) -> list[Contest]:
    """The places where one of a list of values had to come. `end` has read all of `text`."""
    data, contests = text.encode(), []
    for value, stop in reversed(end.closed):
        lists = [case.values for case in end.member_cases(value.parent)]
        if None in lists or value.kind in CONTAINERS:
            continue
        listed = (one for values in lists for one in (values or {}).values())
        rivals = dict.fromkeys(_spelled(one) for one in listed if (identity(one), 0) not in value.parent.seen)
        if len(rivals) > 1:
            written = data[value.start : stop]
            # Only the byte after it tells a number from a longer one.
            spelled = [one + data[stop : stop + 1] if one[-1:].isdigit() else one for one in (written, *rivals)]
            contests.append(Contest(value.pointer, value.start, stop, list(dict.fromkeys(spelled))))
    return contests


def _spelled(value: Any) -> bytes:
    return b'"%s"' % spell(value) if isinstance(value, str) else json.dumps(value).encode()


class _Places:
    """Says which occurrence each quote is: one that no earlier item has, and nearest to the rest of its record."""

    def __init__(self, spans: Spans, values: Sequence[tuple[Value, Any]]) -> None:
        self._find = cache(spans.find)
        self._used: defaultdict[tuple[str | None, ...], set[Span]] = defaultdict(set)
        self._in_list: defaultdict[str, set[Span]] = defaultdict(set)
        self._records: defaultdict[str, list[tuple[Value, str]]] = defaultdict(list)
        self._anchors: dict[str, tuple[Value, Span] | None] = {}
        for value, parsed in values:
            if value.kind == "string" and value.parent.kind == "object":
                self._records[value.parent.pointer].append((value, parsed))

    def take(self, value: Value, text: str) -> Span | None:
        anchor = self._anchor(value.parent.pointer)
        return anchor[1] if anchor and anchor[0] is value else self._best(value, text, anchor and anchor[1])

    def _anchor(self, record: str) -> tuple[Value, Span] | None:
        """Of a record's strings, the one that the sources have in the fewest places."""
        if record not in self._anchors:
            found = [(value, text) for value, text in self._records[record] if self._find(text)]
            rarest = min(found, key=lambda one: len(self._find(one[1])), default=None)
            span = rarest and self._best(*rarest, None)
            self._anchors[record] = (rarest[0], span) if rarest and span else None
        return self._anchors[record]

    def _best(self, value: Value, text: str, near: Span | None) -> Span | None:
        keys, parent = [], value.parent
        while parent.kind != "top":
            keys.append(parent.key)
            parent = parent.parent
        used = self._used[tuple(keys)]
        siblings = self._in_list[value.parent.pointer] if value.parent.kind == "array" else set()
        span = min(self._find(text), key=lambda one: (one in siblings, one in used, _gap(one, near)), default=None)
        if span:
            used.add(span)
            siblings.add(span)
        return span


def _gap(span: Span, other: Span | None) -> tuple[bool, int, bool]:
    """At an equal distance, what follows is nearer than what precedes."""
    if not other:
        return False, 0, False
    return (
        span.source != other.source,
        max(span.start - other.end, other.start - span.end),
        span.start < other.start,
    )
