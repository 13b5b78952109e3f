"""Finding the places of an abbreviated edit from its own lines."""

import difflib
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

from ..errors import EditError
from .document import Document, joined, lines_of
from .guards import is_elision
from .instruction import Instruction
from .parts import Part
from .places import Place, pieces, window

_SIMILAR = 0.6
_GAP = 30  # Lines of one hunk that match further apart than this, beyond its own length, are in separate places.


def snippet_places(
    document: Document, region: Part, snippet: str, instruction: Instruction, limit: int
) -> list[Place]:
    """Each run of lines between elision comments goes to the parts that have those lines."""
    index = defaultdict(list)
    for at in range(region.start, region.end):
        if any(map(str.isalnum, line := document.lines[at].strip())):
            index[line].append(at)
    lines = lines_of(snippet)
    marker = next((line for line in lines if is_elision(line)), "")
    parts = list(pieces(document, region, limit)) or [region]
    found: list[tuple[int, int, list[str]]] = []
    waiting: list[str] = []
    after = region.start
    for elided, group in groupby(lines, is_elision):
        hunk = list(group)
        if elided or not any(map(str.strip, hunk)):
            continue
        for own, matched in _anchored(hunk, index, after):
            own = [*waiting, marker, *own] if waiting else own
            if not matched:
                waiting = own
                continue
            waiting, after = [], matched[-1]
            holding = [part for part in parts if part.end > matched[0] and part.start <= matched[-1]]
            found.append((holding[0].start, holding[-1].end, own))
    if waiting and found:
        found.append((*found[-1][:2], waiting))
    elif waiting and document.root.children and _defines(document, waiting):
        found.append((parts[-1].start, parts[-1].end, [marker, *waiting]))
    elif not found:
        raise EditError(
            "no line of the snippet is in the text; add a line or two from around the change", document.text
        )
    return [
        Place(window(document, start, end), instruction, snippet=joined([marker, *own, marker] if marker else own))
        for start, end, own in _merged(found, marker)
    ]


def _anchored(hunk: list[str], index: dict[str, list[int]], after: int) -> list[tuple[list[str], list[int]]]:
    """The hunk with the lines of the text that it repeats. It is cut where those lie far apart."""
    matches = [index.get(line.strip(), []) for line in hunk]
    if not any(matches):
        closest = (difflib.get_close_matches(line.strip(), index, 1, _SIMILAR) for line in hunk[:_GAP])
        matches = [index[close[0]] if close else [] for close in closest]
    anchors = [(offset, lines[0]) for offset, lines in enumerate(matches) if len(lines) == 1]
    if not anchors:
        return [(hunk, _best_cluster(matches, after))]
    runs: list[tuple[int, list[int]]] = [(0, [])]
    for offset, line in anchors:
        far = runs[-1][1] and abs(line - runs[-1][1][-1]) > _GAP + len(hunk)
        if far and hunk[offset - 1].strip():
            continue  # A new line that happens to exist elsewhere.
        if far:
            runs.append((offset, []))
        runs[-1][1].append(line)
    ends = [offset for offset, _ in runs[1:]] + [len(hunk)]
    return [(hunk[start:end], sorted(lines)) for (start, lines), end in zip(runs, ends, strict=True)]


def _best_cluster(matches: Sequence[Sequence[int]], after: int) -> list[int]:
    """Where most of the lines lie together. Of equal spots, the first after the hunk before."""
    rarest = min(filter(None, matches), key=len, default=[])

    def near(centre: int) -> list[int]:
        closest = (min(lines, key=lambda line: abs(line - centre)) for lines in matches if lines)
        return sorted(line for line in closest if abs(line - centre) <= len(matches))

    return max(map(near, rarest[:200]), key=lambda lines: (len(lines), lines[0] >= after), default=[])


def _defines(document: Document, lines: Sequence[str]) -> bool:
    return any(part.is_definition for part in Document(joined(lines), language=document.language).named)


def _merged(found: list[tuple[int, int, list[str]]], marker: str) -> list[tuple[int, int, list[str]]]:
    merged: list[tuple[int, int, list[str]]] = []
    for start, end, own in sorted(found, key=lambda one: one[0]):
        if merged and start < merged[-1][1]:
            first, last, before = merged.pop()
            start, end, own = first, max(last, end), [*before, marker, *own]
        merged.append((start, end, own))
    return merged
