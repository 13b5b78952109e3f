"""What an answer leaves out. The model is asked whether the instruction wants that, outside its conversation."""

import difflib
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from .document import Document, Replacement, joined, opcodes
from .instruction import Instruction
from .parts import indentation

_LOST_LINES, _LOST_CHARACTERS = 3, 200
_REMOVAL, _SPACING = "remove or replace them", "change blank lines, or the spaces at the ends of lines"
_ELISION = re.compile(r"\s*(?:(?:#|//|/\*|\{/\*|<!--|--|;|%).*(?:\.\.\.|…).*|[\[(]?(?:\.\.\.|…)(?: .*)?)")


def is_elision(line: str) -> bool:
    """A line such as `# ... existing code ...`, which stands for others."""
    return bool(_ELISION.fullmatch(line[:200]))


def tidied(document: Document, answer: Replacement, instruction: Instruction) -> Replacement:
    """Keeps the tabs, blank lines and comments that the answer loses beside its change, unless that was meant."""
    old, new = document.lines[answer.start : answer.end], list(answer.lines)
    spaces = [len(indentation(line)) for line in new if line.startswith("  ") and line not in old]
    lost_tabs = spaces and any(line[:1] == "\t" for line in old) and not any(line[:1] == "\t" for line in new)
    if lost_tabs and (document.language.name == "make" or not instruction.calls_for("replace tabs with spaces")):
        tab = " " * (min(spaces) // min(indentation(line).count("\t") for line in old if line[:1] == "\t") or 1)
        new = [line if line in old else indentation(line).replace(tab, "\t") + line.lstrip(" \t") for line in new]
    remarks = {
        at for at, line in enumerate(old) if answer.start + at in document.syntax.comments or not line.strip()
    }
    steps = list(_differences(old, new, remarks))
    spacing = [step for step in steps if _filled(old[step[0] : step[1]]) == _filled(new[step[2] : step[3]])]
    if len(spacing) == len(steps) or (spacing and instruction.calls_for(_SPACING)):
        spacing = []
    for step in reversed(steps):
        start, end, first, last = step
        is_dropped = remarks >= set(range(start, end)) and _filled(old[start:end]) and not _filled(new[first:last])
        if step in spacing or (is_dropped and not instruction.calls_for(_REMOVAL, old[start:end])):
            new[first:last] = old[start:end]
    return replace(answer, lines=new)


def _differences(old: list[str], new: list[str], remarks: Collection[int]) -> Iterator[tuple[int, int, int, int]]:
    """Ranges of the old lines and of the new. A comment that is gone from above a changed line stands apart."""
    for tag, start, end, first, last in opcodes(old, new):
        code = next((at for at in range(start, end) if at not in remarks), start)
        above = _filled(old[start:code])
        if above and end - code >= last - first > 0 and new[first].split()[:1] != above[0].split()[:1]:
            yield start, code, first, first
            start = code
        if tag != "equal":
            yield start, end, first, last


def loss(document: Document, answer: Replacement, written: Collection[str], instruction: Instruction) -> str | None:
    """A fault, if the answer loses lines or a definition unasked. Lines among those `written` have only moved."""
    rows = [row for row in range(answer.start, answer.end) if document.lines[row].strip()]
    old, new = [document.lines[row] for row in rows], [line for line in answer.lines if line.strip()]
    heads = {part.head: part.name for part in document.named if part.is_definition}
    stripped = [line.strip() for line in old]
    for tag, start, end, first, last in opcodes(stripped, [line.strip() for line in new]):
        gone = [at for at in range(start, end) if tag != "equal" and stripped[at] not in written]
        stand_in = next((line.strip() for line in new[first:last] if is_elision(line)), None)
        if gone and stand_in and len(gone) > last - first and stand_in != "...":
            return f"has {stand_in!r:.60} in place of the real lines"
        names = [heads[rows[at]] for at in gone if rows[at] in heads and heads[rows[at]] not in joined(new)]
        before, after = sum(len(stripped[at]) for at in gone), sum(len(line.strip()) for line in new[first:last])
        shrinks = len(gone) - (last - first) >= (1 if names or stand_in or not new else _LOST_LINES)
        shrinks |= before > 2 * after + _LOST_CHARACTERS
        if shrinks and not instruction.calls_for(_REMOVAL, old[start:end]):
            what = ", ".join(names[:3]) or f"{len(gone)} lines from {stripped[gone[0]]!r:.60} on"
            return f"drops {what}, which the instruction does not ask for"
    return None


def overlaid(old: Sequence[str], new: Sequence[str]) -> list[str]:
    """`old` with nothing left out: each changed line of `new` replaces the old one that is most like it."""
    lines: list[str] = []
    new = [line for line in new if line in old or not is_elision(line)]
    for tag, start, end, first, last in opcodes(old, new):
        rest = list(old[start:end])
        for line in new[first:last]:
            close = [line] if tag == "equal" else difflib.get_close_matches(line, rest, 1, 0.5)
            at = rest.index(close[0]) if close else 0
            lines += [*rest[:at], line]
            del rest[: at + len(close)]
        lines += rest
    return lines


def _filled(lines: Sequence[str]) -> list[str]:
    return [line.rstrip() for line in lines if line.strip()]
