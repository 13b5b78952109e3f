"""The pieces in which a long text is shown and rewritten: its definitions, and the runs of lines between them."""

import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from ...errors import InputError
from .document import Document, joined
from .languages import PYTHON
from .parts import Part, indentation

Scope = str | tuple[int, int]


@dataclass(frozen=True)
class Piece:
    """Lines of a document. A piece of no lines is a place for new ones."""

    document: Document
    start: int
    end: int
    owner: Part
    """The innermost named part that holds it, or else the whole file."""

    @property
    def lines(self) -> list[str]:
        return self.document.lines[self.start : self.end]

    @property
    def text(self) -> str:
        return joined(self.lines)

    @property
    def is_whole(self) -> bool:
        return self.end - self.start == len(self.document.lines)

    @property
    def heads(self) -> list[int]:
        """The first lines of the definitions around it."""
        return [part.head for part in (*self.owner.ancestors(), self.owner) if 0 <= part.head < self.start]

    @property
    def margin(self) -> str:
        """The indentation of its first line, or of the lines that belong there."""
        members = [child.head for child in self.owner.children if child.is_definition]
        row = self.start if self.lines else members[-1] if members and self.owner.parent else None
        inner = indentation(self.document.lines[self.owner.head]) + "    " if self.owner.kind == "class" else ""
        return inner if row is None else indentation(self.document.lines[row])

    @property
    def gap(self) -> list[str]:
        """The blank lines that part definitions here."""
        is_top = self.document.language is PYTHON and not self.margin and self.owner.kind != "imports"
        return [""] * (1 + is_top) if self.document.lines else []

    @property
    def label(self) -> str:
        name = ".".join(self.owner.path)
        if (self.start, self.end) == (self.owner.start, self.owner.end) or self.start == self.end:
            return name or "the file"
        span = f"lines {self.start + 1}-{self.end}" if self.end > self.start + 1 else f"line {self.end}"
        return f"{name}, {span}" if name else span

    def overlaps(self, start: int, end: int) -> bool:
        return self.start < end and start < self.end


def piece_of(document: Document, start: int, end: int) -> Piece:
    holders = [part for part in document.named if part.start <= start and end <= part.end]
    is_inside = holders and end - start < len(document.lines)
    return Piece(document, start, end, holders[-1] if is_inside else document.root)


def regions(documents: Sequence[Document], scope: Scope) -> list[Piece]:
    """The lines that a caller's `scope` stands for. Of several texts, those that lack it are left out."""
    found, errors = [], []
    for document in documents:
        try:
            found.append(_region(document, scope))
        except InputError as error:
            errors.append(error)
    if not found:
        raise errors[0]
    return found


def _region(document: Document, scope: Scope) -> Piece:
    count = len(document.lines)
    if scope in ("auto", "whole"):
        return Piece(document, 0, count, document.root)
    if not isinstance(scope, str):
        if not 1 <= scope[0] <= min(scope[1], count):
            raise InputError(f"lines {scope[0]} to {scope[1]} are not in the text, which has lines 1 to {count}")
        return piece_of(document, scope[0] - 1, min(scope[1], count))
    paths = {part: ".".join(part.path) for part in document.named}
    ending = "." + re.sub(r"^#+ *|\(\)$", "", scope).replace("::", ".")
    found = (
        [part for part, path in paths.items() if f".{path}" == ending]
        or [part for part, path in paths.items() if f".{path}".endswith(ending)]
        or [part for part, path in paths.items() if f".{path}".casefold().endswith(ending.casefold())]
    )
    if not found:
        close = difflib.get_close_matches(scope, {part.name for part in paths}, n=1)
        hint = f"did you mean {close[0]!r}?" if close else "give a range of lines instead"
        raise InputError(f"the text defines no {scope!r}; {hint}")
    # Overloads, and a property's getter and setter, stand together under one name.
    if any("".join(document.lines[one.end : other.start]).strip() for one, other in pairwise(found)):
        listed = ", ".join(f"{paths[part]} (lines {part.start + 1}-{part.end})" for part in found[:6])
        raise InputError(f"{scope!r} could be {listed}; give its full name or its lines")
    return piece_of(document, found[0].start, max(part.end for part in found))


def split(whole: Piece, limit: int) -> list[Piece]:
    """Pieces of at most `limit` characters, or of one line, that cover each line of `whole` that is not blank."""
    document, pieces, last_kind = whole.document, list[Piece](), ""
    for start, end, owner, kind in _atoms(document, document.root, document.root, limit):
        start, end = max(start, whole.start), min(end, whole.end)
        if start >= end or not any(map(str.strip, document.lines[start:end])):
            continue
        if kind == last_kind != "definition" and (last := pieces[-1]).owner is owner:
            longer = replace(last, end=end)
            is_level = indentation(document.lines[start]).startswith(indentation(document.lines[last.start]))
            if is_level and len(longer.text) <= limit // 3:
                pieces[-1] = longer
                continue
        pieces.append(Piece(document, start, end, owner))
        last_kind = kind
    return pieces


def _atoms(document: Document, part: Part, owner: Part, limit: int) -> Iterator[tuple[int, int, Part, str]]:
    most = limit if part.kind in ("function", "class") else limit // 3
    fits = part.end - part.start <= most and len(joined(document.lines[part.start : part.end])) <= most
    has_members = part.kind != "function" and any(child.is_definition for child in part.children)
    if fits and not has_members and part.parent:
        kind = "definition" if part.is_definition else "imports" if part.kind == "imports" else "lines"
        yield part.start, part.end, part if part.is_definition else owner, kind
        return
    at, owner = part.start, part if part.names else owner
    for child in part.children:
        yield from ((line, line + 1, owner, "lines") for line in range(at, child.start))
        yield from _atoms(document, child, owner, limit)
        at = child.end
    yield from ((line, line + 1, owner, "lines") for line in range(at, part.end))


def merged(pieces: Sequence[Piece], limit: int) -> list[Piece]:
    """In order, with neighbours joined, so that they and the blank lines between them are written in one go."""
    runs: list[Piece] = []
    for piece in sorted(pieces, key=lambda piece: (piece.document.name, piece.start, piece.end)):
        document, last = piece.document, runs[-1] if runs else None
        if last and last.document is document and last.lines and piece.lines:
            is_next = not any(map(str.strip, document.lines[last.end : piece.start]))
            if is_next and len(last.text) + len(piece.text) <= limit:
                runs[-1] = piece_of(document, last.start, piece.end)
                continue
        runs.append(piece)
    return runs


def end_of(document: Document, container: Part) -> Piece:
    """The place for a new definition: after the container's last one."""
    members = [child for child in container.children if child.is_definition] or container.children
    at = members[-1].end if members else container.end
    return Piece(document, at, at, container)
