"""The fields of a finished output: where each stands, and how sure the model was of it."""

import json
import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

from ..results import Field

if TYPE_CHECKING:
    from .quote import Span, Spans
    from .schema.partial import Value
    from .schema.scanner import Scanner


class Step(NamedTuple):
    """An output token: its span in the output's bytes, and its log-probability among the allowed tokens."""

    token: int
    start: int
    end: int
    logprob: float
    closing: float | None = None
    """If it closes a JSON value, the log-probability of closing it there, whatever the token goes on with."""


class Contest(NamedTuple):
    """A place in the output where one of a list of values had to come."""

    pointer: str
    start: int
    end: int
    values: list[bytes]
    """As they are spelled. The one that was written is first."""


class Odds:
    """The probability of the tokens that spell any span of the output. Without steps it is unknown."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = steps
        self._starts = [step.start for step in steps]
        self._ends = [step.end for step in steps]
        self._sums = [0.0, *accumulate(step.logprob for step in steps)]

    def of(self, start: int, end: int, *, closed: bool = False) -> float | None:
        """With `closed`, the last token counts only for closing the value."""
        if not self._steps:
            return None
        first, stop = bisect_right(self._ends, start), bisect_left(self._starts, end)
        logprob = self._sums[max(first, stop)] - self._sums[first]
        if closed and stop - first > 1 and (last := self._steps[stop - 1]).closing is not None:
            logprob += last.closing - last.logprob
        return min(math.exp(logprob), 1.0)


def group_fields(text: str, groups: Mapping[str, tuple[int, int]], steps: Sequence[Step]) -> dict[str, Field]:
    """For named spans of `text`, given in characters."""
    odds = Odds(steps)
    return {
        name: Field(text[start:end], (start, end), odds.of(len(text[:start].encode()), len(text[:end].encode())))
        for name, (start, end) in groups.items()
    }


def json_fields(
    text: str, end: "Scanner", spans: "Spans", steps: Sequence[Step], shares: Mapping[str, float]
) -> dict[str, Field]:
    """Every value by its pointer, but for an object or a list at the top. `end` has read all of `text`."""
    data, odds = text.encode(), Odds(steps)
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

    def __init__(self, spans: "Spans") -> None:
        self._spans = spans
        self._used: defaultdict[tuple[str | None, ...], set[Span]] = defaultdict(set)
        self._in_list: defaultdict[str, set[Span]] = defaultdict(set)

    def take(self, value: "Value", text: str) -> "Span | None":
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
