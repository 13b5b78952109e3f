"""Putting each part of an answer where it belongs, since a model often writes more than it was asked for."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from .document import Document, Replacement, joined
from .guards import identity
from .instruction import Instruction
from .languages import PYTHON
from .parts import Part, indentation, is_import
from .pieces import Piece
from .view import whole_word

IsFree = Callable[[Piece], bool] | None
"""Says which other definitions an answer may change. Without it, nothing outside the answer's place changes."""


@dataclass
class Fitted:
    replacements: list[Replacement]
    imports: list[str] = field(default_factory=list)


def fit(place: Piece, lines: list[str], is_free: IsFree, instruction: Instruction) -> Fitted:
    document, fitted = place.document, Fitted([])
    if place.is_whole:
        return Fitted([Replacement(0, place.end, lines)])
    lines = _trimmed(lines)
    hoists = is_free and not any(map(is_import, place.lines))
    while hoists and lines and is_import(lines[0]) and not re.search(r"^\s|[({\\]$", lines[0]):
        fitted.imports.append(lines[0])
        lines = _trimmed(lines[1:])
    for head in (document.lines[row].strip() for row in place.heads):
        lines = _without_dots(place, lines, head)
        if lines and lines[0].strip() == head != "".join(place.lines[:1]).strip():
            lines = _trimmed(lines[1 : -1 if head.endswith("{") else None])
    lines = _without_dots(place, lines, "".join(place.lines[:1]).strip())
    own = indentation(lines[0]) if lines else place.margin
    leaves = f"move code out of `{document.lines[place.heads[-1]].strip()}`" if place.heads else ""
    if len(own) < len(place.margin) and not (leaves and is_free and instruction.calls_for(leaves)):
        lines = [
            place.margin + line[len(own) :] if line.strip() and line.startswith(own) else line for line in lines
        ]
    new = document if lines == place.lines else document.edited([Replacement(place.start, place.end, lines)])
    lines = _without_strays(place, _in_old_order(place, new, instruction), is_free, fitted)
    ends = [re.fullmatch(r"(\s*[})\]]+)([,;]?)", "".join(one[-1:])) for one in (place.lines, lines)]
    if ends[0] and ends[1] and ends[0][1] == ends[1][1] and ends[0][2] == ",":
        lines[-1] = ends[0][0]  # The comma belongs to the list around the piece, which the model was not shown.
    if lines and not place.lines and place.owner.kind != "imports":
        lines = [*place.gap, *lines]
    is_gone = not lines and place.label == ".".join(place.owner.path) and place.lines
    replacement = document.removal(place.owner) if is_gone else Replacement(place.start, place.end, lines)
    fitted.replacements.append(replacement)
    return fitted


def _without_dots(place: Piece, lines: list[str], first: str) -> list[str]:
    """Takes off what a whole answer copies from the view around its piece: dots, and lines that stand elsewhere."""
    if lines[:1] == ["..."] and (rest := _trimmed(lines[1:])) and first in ("", rest[0].strip()):
        lines = rest
    dots = [at for at, line in enumerate(lines) if line == "..." not in place.lines]
    if dots and set(lines[dots[0] :]) <= {"", "...", *place.document.lines[place.end :]}:
        rest = _trimmed(lines[: dots[0]])
        return rest if place.lines[-1:] in ([], rest[-1:]) else lines
    return lines


def _without_strays(place: Piece, new: Document, is_free: IsFree, fitted: Fitted) -> list[str]:
    """Takes out the definitions that the file has elsewhere, and top-level code that would cut a class in two."""
    document, lines = place.document, new.lines[place.start : _end_in(new, place)]
    olds: dict[object, list[Part]] = {}
    for part in document.named:
        olds.setdefault(identity(document, part), []).append(part)
    kept: list[str | None] = list(lines)
    for part in new.named:
        start, end = part.start - place.start, part.end - place.start
        if not 0 <= start < len(lines) or kept[start] is None:
            continue
        if not part.is_definition and part.parent and part.parent.kind not in ("file", "class"):
            continue  # A statement or an argument may well come twice.
        twin, *others = olds.get(identity(new, part), [part])
        if twin is part or others or place.overlaps(twin.start, twin.end) or end > len(lines):
            continue
        is_copy = lines[start:end] == document.lines[twin.start : twin.end]
        replaces = _replaces(part, lines[:start], lines[start:end], document.lines[twin.start])
        if is_copy or (replaces and is_free and is_free(Piece(document, twin.start, twin.end, twin))):
            fitted.replacements += [] if is_copy else [Replacement(twin.start, twin.end, lines[start:end])]
            while start and not lines[start - 1].strip():
                start -= 1
            kept[start:end] = [None] * (end - start)
    outer = next(iter((*place.owner.ancestors(), place.owner)))
    rows = (at for at, line in enumerate(kept) if re.match(r"[\w@]", line or ""))
    top = next((at for at in rows if place.start + at not in new.syntax.continued), None)
    is_midway = document.language is PYTHON and place.margin and outer.parent and place.end < outer.end
    if is_free and is_midway and top is not None:
        tail = [line for line in kept[top:] if line is not None]
        fitted.replacements.append(Replacement(outer.end, outer.end, ["", "", *tail]))
        del kept[top:]
    return _trimmed([line for line in kept if line is not None])


def _in_old_order(place: Piece, new: Document, instruction: Instruction) -> Document:
    """A model tends to write neighbouring methods in the order in which the instruction names them."""
    olds = [one for one in place.owner.children if one.kind == "function" and place.overlaps(one.start, one.end)]
    ranks = {identity(place.document, one): one.start for one in olds}
    if place.owner.kind != "class" or not 1 < len(olds) == len(ranks):
        return new
    inside = (one for one in new.named if place.start <= one.start and one.end <= _end_in(new, place))
    written = [one for one in inside if identity(new, one) in ranks]
    ordered = sorted(written, key=lambda one: ranks[identity(new, one)])
    if ordered == written or instruction.calls_for("put the methods in another order"):
        return new
    slots = zip(written, ordered, strict=True)
    return new.edited(Replacement(slot.start, slot.end, new.lines[one.start : one.end]) for slot, one in slots)


def _end_in(new: Document, place: Piece) -> int:
    """Where the answer ends, in a text that has it in `place`."""
    return place.end + len(new.lines) - len(place.document.lines)


def _replaces(part: Part, before: list[str], own: list[str], twin_line: str) -> bool:
    """A variable may well be set twice. A constant is not, unless under a condition or from its earlier value."""
    if part.is_definition or not part.name.isupper():
        return part.is_definition
    is_conditional = indentation(own[0]) != indentation(twin_line) or any(line[:3] == "#if" for line in before)
    reads_itself = len(re.findall(whole_word(part.name), joined(own))) > 1 or re.match(
        r"\s*\w+\s*[^\w\s:]+=", own[0]
    )
    return not (is_conditional or reads_itself)


def _trimmed(lines: list[str]) -> list[str]:
    filled = [at for at, line in enumerate(lines) if line.strip()]
    return lines[filled[0] : filled[-1] + 1] if filled else []
