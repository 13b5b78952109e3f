"""The imports of a file: where they stand, and adding to them."""

import sys
import typing
from collections.abc import Collection, Sequence

from .document import Document, Replacement, joined
from .parts import Part
from .pieces import Piece

_TYPES = {name for name in typing.__all__ if name[0].isupper()} - {"Counter", "OrderedDict", "ChainMap", "Text"}


def imports_of(document: Document) -> Piece:
    """The first run of imports, or else the place for one: before the first statement."""
    start = end = None
    for part in document.root.children:
        if part.kind == "imports":
            start, end = part.start if start is None else start, part.end
        elif part.head not in document.syntax.comments and not document.lines[part.head].startswith("package "):
            start, end = (start, end) if end else (part.start, part.start)
            break
    return Piece(document, start or 0, end or 0, Part(0, 0, "imports", -1))


def with_imports(document: Document, statements: Sequence[str]) -> Document:
    present = set(document.lines)
    if not (missing := [line for line in dict.fromkeys(statements) if line not in present]):
        return document
    place = imports_of(document)
    return document.edited([Replacement(place.end, place.end, missing + [""] * (not place.lines))])


def standard_imports(document: Document, undefined: Collection[str]) -> list[str]:
    """For those of the names that can only be a module of Python's library, or one of its types."""
    text = joined(document.lines)
    modules = [name for name in sorted(undefined) if name in sys.stdlib_module_names and f"{name}." in text]
    types = ", ".join(sorted(_TYPES.intersection(undefined)))
    return [f"import {name}" for name in modules] + [f"from typing import {types}"] * bool(types)
