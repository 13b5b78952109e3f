"""The lines of a text that an instruction points to with quoted text or an identifier."""

import re
from collections.abc import Sequence
from pathlib import PurePath

from .document import Document
from .instruction import KINDS, NAME, Instruction, looks_like_code, occurrences
from .mentions import OBJECT, Mention
from .parts import Part
from .substituting import STRING_OR_COMMENT

_MOST_NESTED = 8
_BEFORE_NEW_TEXT = re.compile(r"\b(?<!calls )(?<!call )(to|with|into|use|add|say|return|raise) $", re.IGNORECASE)
_ONLY_DELETES = re.compile(
    r"(?:\W|\b(?:please|remove|delete|drop|the|unused|deprecated|old|whole|entire|entirely|completely|and|from|of"
    rf"|in|file|(?:{'|'.join(KINDS)})(?:e?s)?)\b)*",
    re.IGNORECASE,
)


def lines_with(document: Document, text: str, region: Part) -> list[int]:
    pattern = occurrences(text)
    return [at for at in range(region.start, region.end) if pattern.search(document.lines[at])]


def quoted_lines(document: Document, clause: Instruction, region: Part) -> list[int]:
    """The lines with the first quoted text, identifier or long number that occurs, unless that is the new text."""
    quotes = [(quote.start, quote.text.strip().split("\n")[0].removesuffix("()")) for quote in clause.quotes]
    words = [(one.start(), one[0]) for one in re.finditer(NAME, clause.unquoted) if looks_like_code(one[0])]
    numbers = [(one.start(), one[0]) for one in re.finditer(r"\b\d{4,}\b", clause.unquoted)]
    for start, text in quotes + words + numbers:
        is_old = text and text not in region.path and not _BEFORE_NEW_TEXT.search(clause.unquoted[:start][-20:])
        if is_old and (lines := lines_with(document, text, region)):
            return lines
    return []


def calling_lines(document: Document, clause: Instruction, region: Part) -> list[int]:
    """For "all print calls" or "every call to print", the lines that use that name."""
    pattern = (
        rf"\b(?:calls? (?:to|of)|uses? of) `?({NAME})|(?<![\w$.:#])({NAME})(?:\(\))?`? (?:calls?|statements?)\b"
    )
    found = re.search(pattern, clause.text)
    if not found:
        return []
    heads = {part.head for part in document.named if part.is_definition}
    lines = lines_with(document, found[1] or found[2], region)
    return [at for at in lines if at not in heads and at not in document.syntax.comments]


def absent_place(document: Document, clause: Instruction) -> str | None:
    """In "In total_price, ...", that name if the text does not have it."""
    found = re.match(r"[Ii]n `?(\w+)(?:\(\))?`?,", clause.text)
    return absent_name(document, found[1]) if found else None


def absent_name(document: Document, words: str) -> str | None:
    """The words, if they are plainly an identifier and the text does not have it."""
    name = words.strip("`").removesuffix("()")
    is_identifier = re.fullmatch(r"\w+", name) and re.search(r"_|^[a-z]+[A-Z][a-z]", name)
    return name if is_identifier and name.lower() not in document.text.lower() else None


def names_the_file(document: Document, words: str) -> bool:
    return bool(document.filename) and PurePath(words.strip("`'\"")).name == PurePath(document.filename or "").name


def shares_lines(document: Document, part: Part) -> bool:
    """Whether the lines of a definition may define something else too, as in `var a = 1, b = 2`."""
    if part.kind != "variable" and part.size > 1:
        return False
    code = STRING_OR_COMMENT.sub("0", document.source(part))
    for _ in range(_MOST_NESTED):
        code = re.sub(r"\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}", "0", code)
    neighbours = sum(one.start == part.head for one in document.syntax.definitions) > 1
    return neighbours or bool(re.search(r"[,;]\s*\**[A-Za-z_$]|=\s*[\w$.]+\s*=(?![=>])", code))


def only_deletes(clause: Instruction, found: Sequence[Mention], parts: Sequence[Part]) -> bool:
    """Whether it is "remove the function X" and no more. "Remove X from the function Y" is not."""
    if clause.verb not in ("remove", "delete", "drop") or not found or found[0].before != clause.verb:
        return False
    if any(one.before in ("from", "in", "of") and one.parts[0].kind != "class" for one in found):
        return False
    if not set(parts) <= {part for one in found if one.role == OBJECT for part in one.parts}:
        return False
    owners = [one.parts for one in found if one.role != OBJECT]
    if not all(any(owner.holds(part) for owner in same) for same in owners for part in parts):
        return False
    rest = clause.text
    for one in reversed(found):
        rest = rest[: one.start] + rest[one.end :]
    return bool(_ONLY_DELETES.fullmatch(rest)) and not clause.says("heading")
