"""The ranges of a text that are small enough to rewrite, and what is to be done with each."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from .document import Document
from .instruction import Instruction
from .languages import MARKDOWN
from .parts import Part

SHORT = 40
"""A text, a class or a section of at most this many lines is rewritten whole."""
_RUN = 20  # The most lines in a run of statements or paragraphs that count as one piece.
_LABEL = 48
_STATEMENT = 10  # Of a longer statement, only the line in question is rewritten.

Action = Literal["rewrite", "substitute", "delete", "insert before", "insert after"]


@dataclass(eq=False)
class Place:
    part: Part
    instruction: Instruction
    action: Action = "rewrite"
    snippet: str | None = None
    references: list[Part] = field(default_factory=list)
    """Other parts that the instruction speaks of."""
    optional: bool = False
    """Whether it is one of many, so that it may need no change."""
    runner_up: Part | None = None
    """Where to try if the place was a guess, and comes back unchanged."""
    begun: str = ""
    """The start of the answer, where it is not left to the model."""

    @property
    def inserts(self) -> bool:
        return self.action.startswith("insert")


def window(document: Document, start: int, end: int) -> Part:
    """These lines as a part."""
    around = document.root.around(start, end)
    if (around.start, around.end) == (start, end) and around.parent:
        return around
    inside = [
        child
        if start <= child.start and child.end <= end
        else window(document, max(start, child.start), min(end, child.end))
        for child in around.overlapping(start, end)
    ]
    head = around.head if start <= around.head < end else start
    return Part(start, end, "block", head, parent=around, children=inside)


def label(document: Document, part: Part) -> str:
    """What to call a part, for the model."""
    owner = part.parent if part.parent and part.parent.head == part.head else part
    if owner.kind == "section" and owner.name:
        return owner.name
    if owner.name:
        return ".".join(owner.path)
    line = " ".join(document.lines[part.head].split())
    return line[:_LABEL].strip() or f"line {part.start + 1}"


def whereabouts(part: Part) -> str:
    """Where a part is, for the user."""
    if part.kind == "file":
        return "the whole text"
    lines = f"line {part.end}" if part.size == 1 else f"lines {part.start + 1}-{part.end}"
    owner = next((one for one in (part, *reversed(part.ancestors())) if one.name), None)
    if not owner:
        return lines
    name = owner.name if owner.kind == "section" else ".".join(owner.path)
    return name if owner is part else f"{name}, {lines}"


def pieces(document: Document, part: Part, limit: int) -> Iterator[Part]:
    """Functions, and runs of the statements between them, that cover `part` and have `limit` characters at most."""
    if _is_piece(document, part, limit):
        yield part
        return
    run = range(part.start, part.children[0].start if part.children else part.start)
    for child in _subdivided(part):
        stands_alone = child.is_definition or not _is_piece(document, child, limit)
        if run and (stands_alone or not _extends(document, run, child, part.head, limit)):
            yield from _trimmed(document, run, limit)
            run = range(0)
        if stands_alone:
            yield from pieces(document, child, limit)
        else:
            run = range(run.start if run else child.start, child.end)
    yield from _trimmed(document, run, limit)


def windows(document: Document, lines: Iterable[int]) -> list[Part]:
    """Small parts that hold these lines. Lines that are close together share one."""
    ranges: list[range] = []
    for line in sorted(lines):
        if ranges and line - ranges[-1].stop < 2 and len(ranges[-1]) < _RUN:
            ranges[-1] = range(ranges[-1].start, line + 1)
        else:
            ranges.append(range(line, line + 1))
    return [window(document, one.start, one.stop) for one in ranges]


def statement(document: Document, line: int, region: Part) -> Part:
    """The statement that holds a line, if that is short, or else the line."""
    part = document.root.around(line, line + 1)
    while (outer := part.parent) and outer.parent and document.lines[outer.head].endswith(("(", ",", "[")):
        if outer.is_definition:
            break
        part = outer
    return part if region.holds(part) and part.size <= _STATEMENT else window(document, line, line + 1)


def stretches(document: Document, region: Part, limit: int) -> list[Part]:
    """The whole region, in pieces of a size that a model copies reliably."""
    found: list[Part] = []
    for part in pieces(document, region, limit):
        near = found and found[-1].parent is part.parent and part.end - found[-1].start <= SHORT
        if near and fits(document, both := window(document, found[-1].start, part.end), limit):
            found[-1] = both
        else:
            found.append(part)
    return found


def fits(document: Document, part: Part, limit: int) -> bool:
    return part.size <= limit and len(document.source(part)) <= limit


def _is_piece(document: Document, part: Part, limit: int) -> bool:
    if part.size == 1:
        return True
    if part.kind == "file" or not fits(document, part, limit):
        return False
    if part.kind == "section" and part.size > SHORT:
        return False
    return part.kind == "function" or not any(one.is_definition for child in part.children for one in child.walk())


def _subdivided(part: Part) -> list[Part]:
    """Its children. A long string or fenced block has none, and is cut into lines."""
    return part.children or [Part(at, at + 1, "block", at, parent=part) for at in range(part.start, part.end)]


def _extends(document: Document, run: range, child: Part, head: int, limit: int) -> bool:
    if sum(len(line) + 1 for line in document.lines[run.start : child.end]) > limit:
        return False
    if run.stop - 1 == head:
        return True
    adjacent = run.stop == child.start or document.language is MARKDOWN
    return adjacent and child.end - run.start <= _RUN


def _trimmed(document: Document, run: range, limit: int) -> Iterator[Part]:
    if filled := [at for at in run if document.lines[at].strip()]:
        whole = window(document, filled[0], filled[-1] + 1)
        yield from [whole] if fits(document, whole, limit) else (window(document, at, at + 1) for at in filled)
