"""Tool results as a model would copy them into a call: without line numbers, and escaped as its format needs."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

_NUMBER = re.compile(r"(?m)^ *L?\d+(?:\t|→|[:|] ?)")
_MOST = 1 << 17  # Characters, of the latest results.
_DIFF_MARKS = " -+"


class Copies(NamedTuple):
    text: str
    newline: bytes


def as_copied(results: Sequence[str], *, escapes: bool, diffs: bool) -> Copies:
    """The forms that differ from how the prompt has them. With `diffs`, also with each of a diff's marks."""
    forms, left = [], _MOST // (1 + len(_DIFF_MARKS) * diffs)
    for result in reversed(results):
        shown, left = result[:left], max(left - len(result), 0)
        text, count = _NUMBER.subn("", shown)
        text = text if count > 1 else shown
        marked = [text.replace("\n", f"\n{mark}") for mark in _DIFF_MARKS if diffs and "\n" in text]
        written = (json.dumps(one, ensure_ascii=False)[1:-1] if escapes else one for one in (text, *marked))
        forms += [one for one in written if one != shown]
    return Copies("\n".join(reversed(forms)), rb"\n" if escapes else b"\n")
