"""Showing only the first line of a long docstring, which would otherwise be read and retyped for nothing."""

import re
from collections.abc import Sequence

from .document import Document, joined
from .languages import PYTHON
from .parts import Part, indentation
from .places import Place

_LONG = 6
_OPENING = re.compile(r"\s*[rRuU]?(\"\"\"|''')")


def foldable(document: Document, place: Place) -> Part | None:
    """The docstring of the function to rewrite, if it is long and the instruction has nothing to do with it."""
    instruction = place.instruction
    if document.language is not PYTHON or place.part.kind != "function" or place.action != "rewrite":
        return None
    if place.snippet is not None or instruction.about_remarks or instruction.substitution:
        return None
    if instruction.says(
        "example|describ|descrip|mention|word|sentence|say|translat|text|format|indent|renam|split"
    ):
        return None
    found = _docstring(document, place.part)
    if (
        not found
        or found.size < _LONG
        or any(one.text in document.source(found) for one in instruction.quotes if one.text != place.part.name)
    ):
        return None
    return found


def folded(document: Document, part: Part, docstring: Part) -> list[str]:
    lines = document.lines
    return [*lines[part.start : docstring.head], _summary(document, docstring), *lines[docstring.end : part.end]]


def unfolded(document: Document, part: Part, docstring: Part, lines: Sequence[str]) -> list[str]:
    """The answer with the whole docstring, whatever the model made of its first line."""
    whole, summary = document.lines[docstring.head : docstring.end], _summary(document, docstring)
    if summary in lines:
        at = lines.index(summary)
        return [*lines[:at], *whole, *lines[at + 1 :]]
    margin = indentation(document.lines[part.head])
    answer = Document(joined(line.removeprefix(margin) for line in lines), language=PYTHON)
    functions = [one for one in answer.named if one.kind == "function" and one.children]
    function = next((one for one in functions if one.name == part.name), next(iter(functions), None))
    if not function:
        return list(lines)
    if written := _docstring(answer, function):
        return [*lines[: written.head], *whole, *lines[written.end :]]
    body = _body(answer, function)
    at = body[0].start if body else function.end
    return [*lines[:at], *whole, *lines[at:]]


def _body(document: Document, function: Part) -> list[Part]:
    """Its statements, without the further lines of its signature."""
    ends = (at for at in range(function.head, function.end) if re.search(r":\s*(#.*)?$", document.lines[at]))
    signature = next(ends, function.end)
    return [child for child in function.children if child.head > signature]


def _docstring(document: Document, function: Part) -> Part | None:
    for child in function.walk():
        line = document.lines[child.head]
        if _OPENING.match(line) and child.head in document.syntax.comments:
            before = document.lines[child.head - 1]
            ends_signature = re.search(r":\s*(#.*)?$", before) and not any(
                one.head < child.head for one in _body(document, function)
            )
            return (
                child
                if ends_signature and document.lines[child.end - 1].rstrip().endswith(('"""', "'''"))
                else None
            )
    return None


def _summary(document: Document, docstring: Part) -> str:
    lines = document.lines[docstring.head : docstring.end]
    text = next(filter(None, (_OPENING.sub("", line).strip() for line in lines)), "")
    plain = re.sub(r'["\\]', "", text)
    return f'{indentation(lines[0])}"""{plain}"""'
