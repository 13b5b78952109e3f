"""Putting one name or text for another. The model decides only the occurrences that could be something else."""

import re

from .document import Document
from .instruction import Substitution, looks_like_code
from .parts import Part

STRING_OR_COMMENT = re.compile(r"\"(?:\\.|[^\"\\])*\"|'(?:\\.|[^'\\])*'|`[^`]*`|(?:#\s|//|/\*).*")


def sure_occurrences(document: Document, part: Part, swap: Substitution) -> list[bool]:
    """For each occurrence in `part`, whether it is certainly meant."""
    return [
        not swap.renames or looks_like_code(swap.old) or _is_bare_identifier(document, at, found)
        for at in range(part.start, part.end)
        for found in swap.pattern.finditer(document.lines[at])
    ]


def substituted(text: str, swap: Substitution) -> str:
    return swap.pattern.sub(lambda _: swap.new, text)


def substitution_regex(text: str, swap: Substitution, sure: list[bool]) -> str:
    """Matches only `text`, with the new name at each sure occurrence and either name at the others."""
    first, *rest = map(_literal, swap.pattern.split(text))
    new, either = _literal(swap.new), f"({_literal(swap.old)}|{_literal(swap.new)})"
    return first + "".join((new if one else either) + after for one, after in zip(sure, rest, strict=True))


def _is_bare_identifier(document: Document, at: int, found: re.Match[str]) -> bool:
    """An ordinary word may also be prose, another object's attribute or another function's keyword."""
    line = document.lines[at]
    if not document.language.grammar or at in document.syntax.comments or at in document.syntax.continued:
        return False
    if any(one.start() <= found.start() < one.end() for one in STRING_OR_COMMENT.finditer(line)):
        return False
    before, after = line[: found.start()], line[found.end() :]
    if before.endswith((".", "->", "::")):
        return before.endswith(("self.", "this.", "cls.", "this->", "Self::"))
    is_keyword = re.match(r"=(?!=)", after) and not re.match(r"\s*(async )?def ", line)
    return not is_keyword


def _literal(text: str) -> str:
    return re.sub(r"[^\w ]", lambda found: f"\\x{{{ord(found[0]):x}}}", text)
