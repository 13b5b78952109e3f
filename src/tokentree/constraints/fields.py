"""The fields of a finished output: where each stands, and how sure the model was of it."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from ..results import Field


class WrittenToken(NamedTuple):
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


class TokenOdds:
    """The probability of the tokens that spell any span of the output. Without steps it is unknown."""

    def __init__(self, steps: Sequence[WrittenToken]) -> None:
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


def group_fields(
    text: str, groups: Mapping[str, tuple[int, int]], steps: Sequence[WrittenToken]
) -> dict[str, Field]:
    """For named spans of `text`, given in characters."""
    odds = TokenOdds(steps)
    return {
        name: Field(text[start:end], (start, end), odds.of(len(text[:start].encode()), len(text[:end].encode())))
        for name, (start, end) in groups.items()
    }
