"""A text as nested ranges of lines: definitions where a parser finds them, and indented blocks elsewhere."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from tree_sitter import Node

from ...deadline import check_deadline

PartKind = Literal["file", "class", "function", "variable", "section", "imports", "block"]

_MAX_DEPTH = 40
_GOES_ON = re.compile(r"\s*([)\]}{]|</|(else|elif|elsif|except|finally|catch|end|fi|done|esac)\b)")
_LEADS_IN = re.compile(r"\s*(@\w|#\[|template\s*<)")
_IMPORT = re.compile(
    r"\s*(import[\s(]|from \S+ import\b|#\s*include\b|(pub )?use [\w:]+[:;]|(const|let|var) [^=]+= require\()"
)
_MODIFIERS = r"\s*(?:(?:export|default|public|private|protected|static|final|async|pub|local|abstract)\s+)*"
_NAMED: tuple[tuple[PartKind, re.Pattern[str]], ...] = (
    ("class", re.compile(rf"{_MODIFIERS}(?:class|struct|interface|module|trait|enum|impl)\s+([A-Z]\w*)")),
    ("function", re.compile(rf"{_MODIFIERS}(?:def|function|func|fn|fun|sub)\s+(?:\w+[.:])?([\w$]+)")),
    ("function", re.compile(r"\s*(?!(?:if|for|while|switch|catch|else)\b)(?:[\w<>*:]+\s+){0,5}(\w+)\(.*\)\s*\{$")),
    ("variable", re.compile(r"\s*#\s*define\s+(\w+)")),
    (
        "variable",
        re.compile(r"\s*(?:[\w<>\[\]*]+\s+){0,5}?\**\"?([A-Za-z_$][\w$-]*)\"?(?:\[\w*\])?\s*(?::|=(?!=))"),
    ),
)
_KEYWORDS = {"else", "try", "finally", "except", "default", "public", "private", "protected"}
_STATEMENT = re.compile(r"\s*(if|elif|for|while|with|except|case|return)\b")


@dataclass(eq=False)
class Part:
    start: int
    end: int
    kind: PartKind
    head: int
    """The line that says what it is, after any comments and decorators."""
    names: tuple[str, ...] = ()
    """Its name, after that of a type that it belongs to without being inside it."""
    arity: tuple[int, int] = (0, 0)
    """How many parameters it needs, and how many it has."""
    block: int = 0
    """The same for definitions that stand side by side, and different in the branches of a condition."""
    parent: "Part | None" = field(default=None, repr=False)
    children: list["Part"] = field(default_factory=list, repr=False)

    @property
    def name(self) -> str:
        return self.names[-1] if self.names else ""

    @property
    def path(self) -> tuple[str, ...]:
        """Its name, after those of the parts around it."""
        return (*(self.parent.path if self.parent else ()), *self.names)

    @property
    def is_definition(self) -> bool:
        return self.kind in ("class", "function", "section")

    def walk(self) -> Iterator["Part"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def ancestors(self) -> list["Part"]:
        """The parts around it but for the file, outermost first."""
        return [*self.parent.ancestors(), self.parent] if self.parent and self.parent.parent else []


@dataclass
class Syntax:
    definitions: list[Part] = field(default_factory=list)
    """In order, outer ones first. They are not nested yet, and may share lines."""
    comments: set[int] = field(default_factory=set)
    """Lines that hold only a comment or a docstring."""
    continued: set[int] = field(default_factory=set)
    """Lines that begin inside a string, a comment or a fenced block."""
    errors: list[int] = field(default_factory=list)
    parsed: bool = False
    """Whether `definitions` can be relied on."""
    leaves: list[Node] = field(default_factory=list)
    """The tokens, in order."""


def indentation(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def is_import(line: str) -> bool:
    return bool(_IMPORT.match(line))


def split(lines: Sequence[str], syntax: Syntax) -> Part:
    root = Part(0, len(lines), "file", -1)
    _Splitter(lines, syntax).fill(root, 0)
    return root


class _Splitter:
    def __init__(self, lines: Sequence[str], syntax: Syntax) -> None:
        self._lines = lines
        self._syntax = syntax
        self._waiting = deque(syntax.definitions if syntax.parsed else ())

    def fill(self, parent: Part, depth: int) -> None:
        """Give `parent` children that cover every line after its head that is not blank."""
        at = parent.head + 1
        while depth < _MAX_DEPTH and (found := self._next_definition(at, parent.end)):
            part = self._defined(found, at, parent)
            self._add_blocks(parent, at, part.start, depth)
            parent.children.append(part)
            self.fill(part, depth + 1)
            at = part.end
        self._add_blocks(parent, at, parent.end, depth)

    def _next_definition(self, start: int, end: int) -> Part | None:
        """Skips definitions that share a line with an earlier one, as parts are made of whole lines."""
        while self._waiting and self._waiting[0].start < end:
            found = self._waiting.popleft()
            if start <= found.start and found.end <= end:
                return found
        return None

    def _defined(self, found: Part, earliest: int, parent: Part) -> Part:
        start = head = found.start
        if found.kind != "section":
            while start > earliest and self._leads_in(start - 1):
                start -= 1
            named = (at for at in range(head, found.end) if found.names[-1] in self._lines[at])
            head = next((at for at in named if not self._leads_in(at)), head)
        return replace(found, start=start, head=head, parent=parent, children=[])

    def _leads_in(self, at: int) -> bool:
        line = self._lines[at]
        if '"""' in line or "'''" in line or not line.strip() or (at == 0 and line.startswith("#!/")):
            return False
        return at in self._syntax.comments or bool(_LEADS_IN.match(line))

    def _add_blocks(self, parent: Part, start: int, end: int, depth: int) -> None:
        while start < end:
            if not self._lines[start].strip():
                start += 1
                continue
            check_deadline()
            head = start
            while self._leads_in(head) and head + 1 < end and self._lines[head + 1].strip():
                head += 1
            block = Part(start, self._block_end(head, end), "block", head, parent=parent)
            self._identify(block)
            parent.children.append(block)
            if depth < _MAX_DEPTH and head + 1 not in self._syntax.continued:
                self._add_blocks(block, head + 1, block.end, depth + 1)
            start = block.end

    def _block_end(self, head: int, limit: int) -> int:
        margin, end = len(indentation(self._lines[head])), head + 1
        for at in range(head + 1, limit):
            line = self._lines[at]
            if line.strip():
                indent = len(indentation(line))
                if not (
                    indent > margin or at in self._syntax.continued or (indent == margin and _GOES_ON.match(line))
                ):
                    break
                end = at + 1
        return end

    def _identify(self, block: Part) -> None:
        line, around = self._lines[block.head][:200], block.ancestors()
        if block.head in self._syntax.comments or any(one.kind in ("function", "section") for one in around):
            return
        if is_import(line):
            block.kind = "imports"
            return
        if self._syntax.parsed and (_STATEMENT.match(line) or any(one.kind == "variable" for one in around)):
            return
        for kind, pattern in _NAMED:
            found = pattern.match(line)
            if found and found[1] not in _KEYWORDS and (kind == "variable" or not self._syntax.parsed):
                block.kind, block.names = kind, (found[1],)
                return
