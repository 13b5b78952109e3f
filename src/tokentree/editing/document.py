"""A text as lines. The model sees them with plain line feeds and no BOM, and both are restored afterwards."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from .languages import Language, by_name
from .parts import Part, split
from .results import Change
from .syntax import Syntax, guess, scan

_BOM = "\ufeff"
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_DIFF_CONTEXT = 3
_EXACT_DIFF = 2000  # Past this many lines, an exact comparison of repetitive text would take too long.


@dataclass(frozen=True)
class Replacement:
    """New lines for those from `start` up to `end`."""

    start: int
    end: int
    lines: Sequence[str]


def lines_of(text: str) -> list[str]:
    return [line.rstrip("\r\n") for line in _LINE.findall(text.removeprefix(_BOM))]


def joined(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def opcodes(old: Sequence[str], new: Sequence[str]) -> Sequence[tuple[str, int, int, int, int]]:
    return difflib.SequenceMatcher(None, old, new, autojunk=len(new) > _EXACT_DIFF).get_opcodes()


class Document:
    def __init__(self, text: str, filename: str | None = None, language: Language | None = None) -> None:
        self.text = text
        self.filename = filename
        self.lines = lines_of(text)
        self.language = language or by_name(filename) or guess(self.lines)

    @cached_property
    def syntax(self) -> Syntax:
        return scan(self.language, self.lines)

    @cached_property
    def root(self) -> Part:
        return split(self.lines, self.syntax)

    @cached_property
    def named(self) -> list[Part]:
        return [part for part in self.root.walk() if part.names]

    def source(self, part: Part) -> str:
        return joined(self.lines[part.start : part.end])

    def edited(self, replacements: Iterable[Replacement]) -> "Document":
        text = "".join(line for line, _ in self._rebuilt(replacements))
        return Document(text, self.filename, self.language)

    def changes(self, replacements: Iterable[Replacement]) -> list[Change]:
        old, changes = _LINE.findall(self.text), []
        at, added = 0, ""
        for line, origin in self._rebuilt(replacements):
            if origin is None or old[origin] != line:
                added += line
                continue
            if added or origin > at:
                changes.append(Change(at + 1, "".join(old[at:origin]), added))
            at, added = origin + 1, ""
        if added or at < len(old):
            changes.append(Change(at + 1, "".join(old[at:]), added))
        return [change for change in changes if change.old != change.new]

    def diff(self, changes: Sequence[Change], new_text: str) -> str:
        """In the form that `patch` takes, where only a line feed ends a line."""
        if not changes:
            return ""
        name = re.sub(r"[\r\n]", " ", self.filename or "text")
        if " " in name:
            name += "\t"  # Otherwise `patch` ends the name at its first space.
        old = _patch_lines(self.text)
        if re.search(r"\r(?!\n)", self.text + new_text):  # Then `patch` numbers the lines in another way.
            lines = list(difflib.unified_diff(old, _patch_lines(new_text), name, name))
        else:
            lines = [f"--- {name}\n", f"+++ {name}\n", *_hunks(old, changes)]
        return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)

    def _rebuilt(self, replacements: Iterable[Replacement]) -> list[tuple[str, int | None]]:
        """Each new line with its ending, and the old line that it stands for. New lines get the usual ending."""
        raw = _LINE.findall(self.text.removeprefix(_BOM))
        endings = [line[len(plain) :] for line, plain in zip(raw, self.lines, strict=True)]
        counts = Counter(filter(None, endings))
        usual = max(counts, key=counts.__getitem__, default="\n")
        lines = [
            (line + (usual if origin is None else endings[origin] or usual), origin)
            for line, origin in self._aligned(replacements)
        ]
        if lines and endings and not endings[-1]:
            lines[-1] = lines[-1][0].rstrip("\r\n"), lines[-1][1]
        if self.text.startswith(_BOM):
            first, origin = lines[0] if lines else ("", None)
            lines[:1] = [(_BOM + first, origin)]
        return lines

    def _aligned(self, replacements: Iterable[Replacement]) -> Iterator[tuple[str, int | None]]:
        at = 0
        for one in sorted(replacements, key=lambda one: (one.start, one.end)):
            yield from ((self.lines[kept], kept) for kept in range(at, one.start))
            for tag, before, _, first, last in opcodes(self.lines[one.start : one.end], one.lines):
                for offset, line in enumerate(one.lines[first:last]):
                    yield line, one.start + before + offset if tag == "equal" else None
            at = max(at, one.end)
        yield from ((self.lines[kept], kept) for kept in range(at, len(self.lines)))


def _patch_lines(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _hunks(old: Sequence[str], changes: Sequence[Change]) -> Iterator[str]:
    groups: list[list[Change]] = []
    end = 0
    for change in changes:
        if not groups or change.line - 1 - end > 2 * _DIFF_CONTEXT:
            groups.append([])
        groups[-1].append(change)
        end = change.line - 1 + len(_patch_lines(change.old))
    shift = 0
    for group in groups:
        at = start = max(0, group[0].line - 1 - _DIFF_CONTEXT)
        body = []
        for change in group:
            body += [f" {line}" for line in old[at : change.line - 1]]
            body += [f"-{line}" for line in _patch_lines(change.old)]
            body += [f"+{line}" for line in _patch_lines(change.new)]
            at = change.line - 1 + len(_patch_lines(change.old))
        body += [f" {line}" for line in old[at : at + _DIFF_CONTEXT]]
        before, after = (sum(line[0] != other for line in body) for other in "+-")
        yield f"@@ -{start + bool(before)},{before} +{start + shift + bool(after)},{after} @@\n"
        yield from body
        shift += after - before
