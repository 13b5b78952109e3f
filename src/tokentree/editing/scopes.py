"""The part of a text that a caller's `scope` stands for."""

import difflib

from ..errors import InputError
from .document import Document
from .mentions import lookup
from .parts import Part
from .places import window

Scope = str | tuple[int, int]


def resolve(document: Document, scope: Scope) -> Part:
    if not isinstance(scope, str):
        first, last = scope
        if not 1 <= first <= last or first > len(document.lines):
            raise InputError(
                f"lines {first} to {last} are not in the text, which has lines 1 to {len(document.lines)}"
            )
        return window(document, first - 1, min(last, len(document.lines)))
    found = lookup(scope, document.named)
    found = [part for part in found if ".".join(part.path) == scope] or found
    if not found:
        close = difflib.get_close_matches(scope, {part.name for part in document.named}, n=1)
        hint = f"did you mean {close[0]!r}?" if close else "give a range of lines instead"
        raise InputError(f"the text defines no {scope!r}; {hint}")
    whole = window(document, found[0].start, max(part.end for part in found))
    # Overloads, and a property's getter and setter, stand together under one name.
    if len(found) > 1 and not (len({part.path for part in found}) == 1 and whole.children == found):
        listed = ", ".join(f"{'.'.join(part.path)} (lines {part.start + 1}-{part.end})" for part in found[:6])
        raise InputError(f"{scope!r} could be {listed}; give its full name or its lines")
    return whole
