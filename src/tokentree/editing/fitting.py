"""Making a rewritten part fit where the old one stood."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from .docstrings import foldable, unfolded
from .document import Document, Replacement, joined, opcodes
from .languages import MARKDOWN, PLAIN
from .parts import Part, indentation, is_import, margin_of
from .places import Place

_ABOUT_LAYOUT = r"format|indent|blank|space|spacing|wrap|style|tabs?\b|empty line|pep ?8|quotes"


@dataclass(frozen=True)
class Fitted:
    replacement: Replacement
    imports: list[str] = field(default_factory=list)
    """Statements that the model put before the part, and that belong with the file's other imports."""


def fit(document: Document, place: Place, lines: list[str], margin: str, *, hoists: bool) -> Fitted:
    part = place.part
    if part.kind == "file":
        return Fitted(Replacement(part.start, part.end, lines))
    old = document.lines[part.start : part.end]
    lines = _trimmed(lines)
    imports: list[str] = []
    if hoists and document.language.grammar and (place.inserts or not any(map(is_import, old[:1]))):
        lines, imports = _without_imports(document, part, lines)
    lines = _unwrapped(document, part, lines)
    if place.inserts:
        return Fitted(_insertion(document, place, lines), imports)
    if part.kind in ("function", "variable") and place.snippet is None:
        lines = _without_others(document, part, lines)
    if part.kind == "function" and place.snippet is None:
        lines = _without_extras(document, place, lines)
    lines = _indented(lines, old, margin)
    if docstring := foldable(document, place):
        lines = unfolded(document, part, docstring, lines)
    lines = _without_surroundings(document, place, lines)
    if lines and re.fullmatch(r"\s*[)\]}]+[,;]?", old[-1]) and lines[-1].rstrip(",;") == old[-1].rstrip(",;"):
        lines[-1] = old[-1]  # What follows the closing bracket depends on code that the model has not seen.
    if place.action != "substitute":
        lines = _with_unasked_restored(document, place, lines)
    filled = [at for at, line in enumerate(old) if line.strip()] or [len(old)]
    if not lines:
        return Fitted(deletion(document, part) if part.is_definition else Replacement(part.start, part.end, []))
    return Fitted(
        Replacement(part.start, part.end, [*old[: filled[0]], *_trimmed(lines), *old[filled[-1] + 1 :]]), imports
    )


def deletion(document: Document, part: Part) -> Replacement:
    """Removes a part, and the blank lines on one side of it."""
    before, after = _gap(document, part.start - 1, -1), _gap(document, part.end, 1)
    if part.end + after == len(document.lines) or (
        before <= after and part.start - 1 != (part.parent or part).head
    ):
        return Replacement(part.start - before, part.end, [])
    last = part.parent and document.lines[part.end + after].strip().startswith("}")
    return Replacement(part.start - before, part.end, []) if last else Replacement(part.start, part.end + after, [])


def _gap(document: Document, at: int, step: int) -> int:
    """How many blank lines there are from `at` on, in one direction."""
    size = 0
    while 0 <= at + size * step < len(document.lines) and not document.lines[at + size * step].strip():
        size += 1
    return size


def _trimmed(lines: Sequence[str]) -> list[str]:
    filled = [at for at, line in enumerate(lines) if line.strip()]
    return list(lines[filled[0] : filled[-1] + 1]) if filled else []


def _without_imports(document: Document, part: Part, lines: list[str]) -> tuple[list[str], list[str]]:
    own = {line.strip() for line in document.lines[part.start : part.end]}
    imports = []
    while (
        lines and is_import(lines[0]) and lines[0].strip() not in own and not lines[0].rstrip().endswith(("(", "{"))
    ):
        imports.append(lines[0].strip())
        lines = _trimmed(lines[1:])
    return lines, imports


def _unwrapped(document: Document, part: Part, lines: list[str]) -> list[str]:
    """Models often repeat the line of the class or section that they were told the part is under."""
    for around in part.ancestors():
        head = document.lines[around.head].strip()
        if lines and around.head < part.start and lines[0].strip() == head != document.lines[part.start].strip():
            closes = head.endswith("{") and lines[-1].rstrip(";") == indentation(lines[0]) + "}"
            lines = _trimmed(lines[1:-1] if closes else lines[1:])
    return lines


def _indented(lines: list[str], old: Sequence[str], margin: str) -> list[str]:
    """Puts the margin back, whether the model kept the indentation that it was shown or chose another."""
    if not lines:
        return lines
    shown = {line.strip(): indentation(line) for line in reversed(old) if line.strip()}
    first = next((indentation(line) for line in old if line.strip()), margin)
    want, have = shown.get(lines[0].strip(), first), indentation(lines[0])
    if want.endswith(have):
        add = want.removesuffix(have) if have else want
        # Sometimes only the first line has lost its indentation.
        rest = [line for line in lines[1:] if line.strip() in shown]
        if add and rest and all(line in old for line in rest):
            return [add + lines[0], *lines[1:]]
        return [add + line if line.strip() else line for line in lines]
    if have.startswith(want) and margin_of(lines) == have:
        return [line.removeprefix(have[len(want) :]) for line in lines]
    return [margin + line if line.strip() else line for line in lines]


def _without_others(document: Document, part: Part, lines: list[str]) -> list[str]:
    """Leaves out the model's own version of a function or variable that stands elsewhere in the file."""
    siblings = {one.name for one in (part.parent.children if part.parent else ()) if one.kind == part.kind}
    blocks = Document(joined(lines), language=document.language).root.children
    if all(block.name != part.name for block in blocks):
        return lines
    others = [block for block in blocks if block.kind == part.kind and block.name in siblings - {part.name}]
    return _trimmed([line for at, line in enumerate(lines) if not any(one.start <= at < one.end for one in others)])


def _without_extras(document: Document, place: Place, lines: list[str]) -> list[str]:
    """Leaves out the examples of use and the like that a model writes around a function."""
    instruction = place.instruction
    beside = rf"(?:after|below|above|before) (?:it\b|the function|the method|\0|{re.escape(place.part.name)})"
    if instruction.restructures or instruction.says(f"example|helper|new|alias|overload|mov|{beside}"):
        return lines
    old = {line.strip() for line in document.lines[place.part.start : place.part.end] if re.search(r"\w", line)}
    answer = Document(joined(lines), language=document.language)
    blocks = answer.root.children
    own = [
        block
        for block in blocks
        if block.name == place.part.name or any(line.strip() in old for line in lines[block.start : block.end])
    ]
    if not own:
        return lines
    used = set(re.findall(r"\w+", "".join(map(answer.source, own)) + instruction.text))
    kept = [block for block in blocks if block in own or block.name in used or block.kind == "imports"]
    start = 0 if instruction.about_remarks else kept[0].start
    return lines[start : kept[-1].end]


def _without_surroundings(document: Document, place: Place, lines: list[str]) -> list[str]:
    """Cuts the file's next lines, where the model went on past the end of the part."""
    part = place.part
    old = document.lines[part.start : part.end]
    last = next((line for line in reversed(old) if line.strip()), "")
    following = [line.strip() for line in document.lines[part.end : part.end + len(lines) + 5] if line.strip()]
    for at in range(1, len(lines)):
        rest = [line.strip() for line in lines[at:] if line.strip()]
        follows = rest == following[: len(rest)] and rest not in ([], [last.strip()])
        if follows and (lines[at - 1] == last or at >= len(old)):
            return lines[:at]
    return lines


def _with_unasked_restored(document: Document, place: Place, lines: list[str]) -> list[str]:
    """Puts back the comments, blank lines and trailing spaces that the model dropped without being asked to."""
    part, instruction = place.part, place.instruction
    if instruction.says(_ABOUT_LAYOUT) or place.snippet is not None:
        return lines
    old = document.lines[part.start : part.end]
    keeps_remarks = not (instruction.removes or instruction.restructures or instruction.about_remarks)
    remarks = {at for at in range(part.size) if keeps_remarks and part.start + at in document.syntax.comments}
    kept: list[str] = []
    for tag, first, last, start, end in opcodes([one.rstrip() for one in old], [one.rstrip() for one in lines]):
        spare = [at for at in range(first, last) if at in remarks or not old[at].strip()]
        if tag == "equal" or (tag == "delete" and len(spare) == last - first):
            kept += old[first:last]
        elif tag == "replace" and _lost_its_remarks(document, part, range(first, last), remarks, lines[start:end]):
            leading = next(at for at in range(first, last) if at not in spare) - first
            trailing = len(spare) - leading
            kept += [*old[first : first + leading], *lines[start:end], *old[last - trailing : last]]
        elif tag != "insert" or any(map(str.strip, lines[start:end])):
            kept += lines[start:end]
    return kept


def _lost_its_remarks(document: Document, part: Part, old: range, remarks: set[int], new: Sequence[str]) -> bool:
    """Whether one run of code was changed, and whole comments or blank lines next to it are missing."""
    code = [at for at in old if at not in remarks and document.lines[part.start + at].strip()]
    if not code or code[-1] - code[0] >= len(code) or len(code) == len(old) or not all(map(str.strip, new)):
        return False
    cuts_one = any(part.start + at in document.syntax.continued for at in (old.start, old.stop))
    return not cuts_one and not any(re.match(r"\s*(#|//|/\*|\*|[rub]?(\"\"\"|'''))", line) for line in new)


def _insertion(document: Document, place: Place, lines: list[str]) -> Replacement:
    part = place.part
    lines = _only_new(document, part, lines)
    margin = indentation(document.lines[part.head])
    lines = _indented(lines, [f"{margin}."], margin)
    if part.kind == "section" and lines and (level := re.match(r"#+ ", document.lines[part.head])):
        lines[0] = re.sub(r"^#+ ", level[0], lines[0]) if not place.instruction.says("sub|level|#") else lines[0]
    gaps = _gap(document, part.start - 1, -1), _gap(document, part.end, 1)
    gap = [""] * min(2, gaps[0] or gaps[1] or 1) if lines else []
    if place.action == "insert before":
        return Replacement(part.start, part.start, [*lines, *gap])
    return Replacement(part.end, part.end, [*gap, *lines])


def _only_new(document: Document, neighbour: Part, lines: list[str]) -> list[str]:
    """Leaves out the definitions that the file already has."""
    siblings = neighbour.parent.children if neighbour.parent else []
    known = {document.lines[one.head].strip() for one in siblings if one.is_definition}
    answer = Document(joined(lines), language=MARKDOWN if document.language is MARKDOWN else PLAIN)
    repeated = [one for one in answer.root.children if lines[one.head].strip() in known]
    return _trimmed(
        [line for at, line in enumerate(lines) if not any(one.start <= at < one.end for one in repeated)]
    )
