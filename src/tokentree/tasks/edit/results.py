"""What an edit returns: the new text in the old one's line endings, and how the two differ."""

import difflib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from ...results import Completion, Stats
from .document import BOM, LINE, Document

_DIFF_CONTEXT = 3
_PATCH_LINE = re.compile(r"[^\n]*\n|[^\n]+")


@dataclass(frozen=True, slots=True)
class Change:
    """At `line` of the original, counted from 1, `old` became `new`. Both are whole lines with their endings."""

    line: int
    old: str
    new: str


@dataclass(frozen=True, slots=True)
class EditResult(Completion[Any]):
    """An edited text. `tokens` and `logprobs` are those of the rewritten parts, and `stats` covers every step."""

    diff: str = ""
    """A unified diff, which is empty if nothing changed."""
    changes: list[Change] = field(default_factory=list)
    parts: list[str] = field(default_factory=list)
    """The names of the parts that were rewritten, whether or not they came back changed."""


def result_of(
    name: str, old: str, new: str, changes: list[Change], parts: list[str], written: list[Completion], stats: Stats
) -> EditResult:
    first = written[0] if written else Completion("", [], "stop", stats)
    totals = [one.logprob for one in written if one.logprob is not None]
    values: dict[str, Any] = {one.name: getattr(first, one.name) for one in fields(Completion)} | {
        "text": new,
        "stats": stats,
        "alternatives": [],
        "_read": None,
        "tokens": [token for one in written for token in one.tokens],
        "logprob": sum(totals) if totals else None,
        "logprobs": first.logprobs and [entry for one in written for entry in one.logprobs or ()],
    }
    return EditResult(**values, diff=unified_diff(name, old, new, changes), changes=changes, parts=parts)


def applied(text: str, edited: Document) -> tuple[str, list[Change]]:
    """The new text and its changes. Old lines keep their endings, and new ones get the commonest."""
    old = LINE.findall(text)
    endings = [line[len(line.rstrip("\r\n")) :] for line in old]
    counts = Counter(filter(None, endings))
    usual = max(counts, key=counts.__getitem__, default="\n")
    pairs = zip(edited.lines, edited.origins, strict=True)
    new = [line + (usual if origin is None else endings[origin] or usual) for line, origin in pairs]
    if new and endings and not endings[-1]:
        new[-1] = new[-1].rstrip("\r\n")
    if text.startswith(BOM):
        new[:1] = [BOM + "".join(new[:1])]
    kept = [
        (origin, at) for at, origin in enumerate(edited.origins) if origin is not None and old[origin] == new[at]
    ]
    changes, start, first = [], 0, 0
    for end, last in [*kept, (len(old), len(new))]:
        if (before := "".join(old[start:end])) != (after := "".join(new[first:last])):
            changes.append(Change(start + 1, before, after))
        start, first = end + 1, last + 1
    return "".join(new), changes


def unified_diff(filename: str, old: str, new: str, changes: Sequence[Change]) -> str:
    """In the form that `patch` takes, where only a line feed ends a line."""
    if not changes:
        return ""
    name = re.sub(r"[\r\n]", " ", filename or "text")
    name += "\t" * (" " in name)  # Otherwise `patch` ends the name at its first space.
    lines = [f"--- {name}\n", f"+++ {name}\n", *_hunks(_PATCH_LINE.findall(old), changes)]
    if re.search(r"\r(?!\n)", old + new):  # Then `patch` numbers the lines in another way.
        lines = list(difflib.unified_diff(_PATCH_LINE.findall(old), _PATCH_LINE.findall(new), name, name))
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def _hunks(old: Sequence[str], changes: Sequence[Change]) -> Iterator[str]:
    body: list[str] = []
    start = at = shift = 0
    for change, following in zip(changes, [*changes[1:], None], strict=True):
        if not body:
            start = at = max(0, change.line - 1 - _DIFF_CONTEXT)
        body += [f" {line}" for line in old[at : change.line - 1]]
        body += (removed := [f"-{line}" for line in _PATCH_LINE.findall(change.old)])
        body += [f"+{line}" for line in _PATCH_LINE.findall(change.new)]
        at = change.line - 1 + len(removed)
        if not following or following.line - 1 - at > 2 * _DIFF_CONTEXT:
            body += [f" {line}" for line in old[at : at + _DIFF_CONTEXT]]
            before, after = (sum(line[0] != other for line in body) for other in "+-")
            yield f"@@ -{start + bool(before)},{before} +{start + shift + bool(after)},{after} @@\n"
            yield from body
            body, shift = [], shift + after - before
