"""A text as lines, each of which remembers the line of the original that it is."""

import difflib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from .languages import PYTHON, Language
from .parsers import parse_errors, undefined_names
from .parts import Part, Syntax, indentation, split
from .syntax import scan

BOM = "\ufeff"
LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_EXACT_DIFF = 2000  # Past this many lines, an exact comparison of repetitive text would take too long.


@dataclass(frozen=True)
class Replacement:
    """New lines for those from `start` up to `end`."""

    start: int
    end: int
    lines: Sequence[str]


def lines_of(text: str) -> list[str]:
    return [line.rstrip("\r\n") for line in LINE.findall(text.removeprefix(BOM))]


def joined(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def opcodes(old: Sequence[str], new: Sequence[str]) -> Sequence[tuple[str, int, int, int, int]]:
    return difflib.SequenceMatcher(None, old, new, autojunk=len(new) > _EXACT_DIFF).get_opcodes()


@dataclass(eq=False)
class Document:
    name: str
    language: Language
    lines: list[str] = field(repr=False)
    origins: Sequence[int | None] = field(repr=False)
    """For each line its number in the original, or `None` if it is new."""
    is_notebook: bool = False

    @cached_property
    def syntax(self) -> Syntax:
        return scan(self.language, self.lines)

    @cached_property
    def root(self) -> Part:
        return split(self.lines, self.syntax)

    @cached_property
    def named(self) -> list[Part]:
        return [part for part in self.root.walk() if part.names]

    @cached_property
    def errors(self) -> list[str]:
        return parse_errors(self.language, self._code())

    @cached_property
    def undefined(self) -> set[str]:
        return set() if any(self.errors) else undefined_names(self.language, self._code(), self.name)

    def _code(self) -> str:
        """The text without a notebook's magics."""
        text = joined(self.lines)
        return re.sub(r"(?m)^([ \t]*)[%!].*", r"\1pass", text) if self.is_notebook else text

    def edited(self, replacements: Iterable[Replacement]) -> "Document":
        lines: list[str] = []
        origins: list[int | None] = []
        at = 0
        for one in sorted(replacements, key=lambda one: (one.start, one.end)):
            lines += [*self.lines[at : one.start], *one.lines]
            origins += self.origins[at : one.start]
            for tag, start, end, first, last in opcodes(self.lines[one.start : one.end], one.lines):
                same = self.origins[one.start + start : one.start + end]
                origins += same if tag == "equal" else [None] * (last - first)
            at = max(at, one.end)
        return replace(self, lines=lines + self.lines[at:], origins=[*origins, *self.origins[at:]])

    def patched(self, patches: Iterable[tuple[int, int, int, str]]) -> "Document":
        """Each patch is a line, a range of its bytes and their new text. A line that is left blank goes."""
        lines: dict[int, bytes] = {}
        for row, start, end, text in sorted(patches, reverse=True):
            line = lines.get(row, self.lines[row].encode())
            lines[row] = line[:start] + text.encode() + line[end:]
        return self.edited(Replacement(at, at + 1, [new.decode()] * bool(new.strip())) for at, new in lines.items())

    def stands_alone(self, part: Part) -> bool:
        """Whether no other definition shares its first or last line."""
        inside = [one for one in self.syntax.definitions if part.start <= one.start < part.end]
        return sum(one.start <= part.head for one in inside) <= 1 and all(one.end <= part.end for one in inside)

    def removal(self, part: Part) -> Replacement:
        """Takes out a part with the blank lines on one side of it, so that its neighbours keep their distance."""
        start, end = part.start, part.end
        while start and not self.lines[start - 1].strip():
            start -= 1
        while end < len(self.lines) and not self.lines[end].strip():
            end += 1
        siblings = part.parent.children if part.parent else [part]
        if siblings == [part] and self.language is PYTHON and (margin := indentation(self.lines[part.head])):
            return Replacement(start, part.end, [f"{margin}pass"])
        return Replacement(start, part.end, []) if part is siblings[-1] else Replacement(part.start, end, [])
