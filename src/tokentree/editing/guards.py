"""What makes a rewrite unacceptable. Each fault is worded to follow "the new text"."""

import difflib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise

from .document import Document, Replacement, lines_of
from .instruction import KINDS, Instruction, occurrences
from .languages import MARKDOWN, PLAIN
from .mentions import INSIDE, OWNER, mentions
from .parts import Part
from .places import Place

_COMMENT = r"(?:#+|//+|/\*+|\{/\*|<!--|--|;+|%+|\*|\[|\()"
_DOTS = r"(?:\.\.\.|…)"
_CONTENT = "file|code|function|method|class|text|document|section|module|implementation|content|import|line|logic"
_LEFT_OUT = (
    rf"(?:(?:rest|remainder) of(?: the| your| this)?|existing|remaining|other|previous|original|more) (?:\w+ )?"
    rf"(?:{_CONTENT})(?:e?s)?(?:\W*$| (?:go(?:es)? here|here|unchanged|omitted|as before|(?:remain|stay)s?\b))"
    rf"|(?:{_CONTENT}|else|rest)(?:e?s)? (?:(?:is|are|remains?|stays?) )*(?:unchanged|omitted|the same)\W*$"
    r"|same as before|for brevity"
)
_ELISION = re.compile(
    rf"\s*(?:{_COMMENT}\s*{_DOTS}(?![\w$])|(?:{_DOTS}|{_COMMENT}).*(?:{_LEFT_OUT})"
    rf"|{_COMMENT}\s*(?:unchanged|no changes?|snip|truncated)\W*$)",
    re.IGNORECASE,
)
_PROSE = re.compile(
    r"Here(?:'s| is| are) (?:the|your|an?) (?:\w+ )?(?:updated|modified|edited|revised|new|corrected|complete|full)"
    r"|I(?:'ve| have)? (?:updated|changed|added|made|modified|renamed|removed|replaced)"
    r"|I(?:'m| am) (?:sorry|unable)|I (?:cannot|can't) (?:help|assist|do|make|edit)|As an AI"
    r"|(?:Sure|Certainly|Of course)[,!]|Let me know if|I hope this|Reply with (?:only )?the |Your last answer "
)
_NOT_A_PLACE = "(?<!from the )(?<!in the )"
_KEPT = 0.5  # The least share of a part's characters that must remain.
_FEW_CHARACTERS = 30  # A part may always lose this many.
_LINE = 120  # A part that keeps its number of lines may lose this many.
_ASKED_LINES = 12  # An instruction that removes something explains the loss of this many.
_RENAMED = 0.6


def is_elision(line: str) -> bool:
    """Whether it is a comment that stands for lines that were left out."""
    return len(line) < 200 and bool(_ELISION.match(line))


def faults(old: Document, replacements: Mapping[Place, Replacement]) -> dict[Place, str]:
    """The places whose new text must not be accepted, each with the reason."""
    changed = {
        place: one for place, one in replacements.items() if list(one.lines) != old.lines[one.start : one.end]
    }
    found = {place: fault for place, one in changed.items() if (fault := _own_fault(old, place, one))}
    rest = {place: one for place, one in changed.items() if place not in found}
    return found | _structural(old, list(rest.items()))


def _structural(old: Document, group: Sequence[tuple[Place, Replacement]]) -> dict[Place, str]:
    """Parses the text once with all the changes, and halves the group to find those that break it."""
    if not group:
        return {}
    new = old.edited(one for _, one in group)
    if old.syntax.errors < new.syntax.errors and (not old.syntax.errors or old.syntax.parsed):
        broken = "leaves a code fence open" if old.language is MARKDOWN else f"is not valid {old.language.name}"
        half = len(group) // 2
        found = _structural(old, group[:half]) | _structural(old, group[half:]) if half else {}
        return found or {place: broken for place, _ in group}
    definitions = _Definitions(old, new)
    return {place: fault for place, one in group if (fault := definitions.fault(place, one))}


def _own_fault(document: Document, place: Place, replacement: Replacement) -> str | None:
    if place.action == "delete":
        return None
    old, new = document.lines[replacement.start : replacement.end], replacement.lines
    if place.part.kind == "file" and any(map(str.strip, old)) and not any(map(str.strip, new)):
        return "is an empty file"
    added = Counter(line.strip() for line in new) - Counter(line.strip() for line in old)
    removed = Counter(line.strip() for line in old) - Counter(line.strip() for line in new)
    asked = place.instruction.text
    for line in added:
        if line == asked and len(line.split()) > 3:
            return "repeats the instruction"
        if not line or (line.strip("#/*<!-> ") in asked and any(map(str.isalpha, line))):
            continue
        if is_elision(line) and not (removed and any(map(is_elision, removed))):
            return f"has {line!r:.60} in place of the real lines"
        if line in ("...", "…") and removed.total() > 1 and not place.instruction.restructures:
            return "has '...' in place of the real lines"
        if _PROSE.match(line) and line not in (place.snippet or "") and not _is_reworded(line, removed):
            return f"has a remark that is not part of the text, {line!r:.60}"
    if document.language not in (MARKDOWN, PLAIN) and any(line.startswith("```") and line in added for line in new):
        return "has a code fence"
    return _shrinkage(place, old, new, "the text" if place.part.kind == "file" else "the part")


def _is_reworded(line: str, removed: Counter[str]) -> bool:
    return bool(difflib.get_close_matches(line, removed, 1))


def _shrinkage(place: Place, old: Sequence[str], new: Sequence[str], what: str) -> str | None:
    before, after = ([line.strip() for line in lines if line.strip()] for lines in (old, new))
    size, left, lost = len("".join(before)), len("".join(after)), len(before) - len(after)
    is_stub = lost > 0 and (not after or (after[-1] in ("pass", "...") and after[-1] not in before))
    if not is_stub and (left >= _KEPT * size or size - left <= (_FEW_CHARACTERS if lost > 0 else _LINE)):
        return None
    instruction = place.instruction
    if instruction.restructures or _snippet_drops(place, before, after):
        return None
    if instruction.removes and (lost <= _ASKED_LINES or _removes_much(instruction, before, after)):
        return None
    if (
        instruction.says(r"replac|instead|rather than|always\b|only\b|use\b")
        and not is_stub
        and lost <= _ASKED_LINES
    ):
        return None
    return f"drops most of {what}, which the instruction does not ask for"


def _removes_much(instruction: Instruction, before: Sequence[str], after: Sequence[str]) -> bool:
    """Whether the instruction speaks of whole blocks, or of something that most of the lost lines have."""
    if instruction.says(rf"{_NOT_A_PLACE}(?:{'|'.join(KINDS)}|docstring|comment|block|paragraph|lines|duplicate)"):
        return True
    lost, words = set(before) - set(after), re.findall(r"\w{4,}", instruction.text.lower())
    return 2 * sum(any(word in line.lower() for word in words) for line in lost) >= len(lost) or not after


def _snippet_drops(place: Place, before: Sequence[str], after: Sequence[str]) -> bool:
    """Whether the snippet itself has the lines on both sides of each loss, with no elision between them."""
    if place.snippet is None:
        return False
    given = [line.strip() for line in lines_of(place.snippet) if line.strip()]
    pairs = set(pairwise(given))
    kept = ["", *(line.strip() for line in after), ""]
    steps = difflib.SequenceMatcher(
        None, [line.strip() for line in before], kept[1:-1], autojunk=False
    ).get_opcodes()
    for tag, _, _, start, end in steps:
        if tag == "delete" and (kept[start], kept[start + 1]) not in pairs:
            return False
        if tag == "replace" and not (
            set(kept[start + 1 : end + 1]) <= set(given) and (kept[start], kept[start + 1]) in pairs
        ):
            return False
    return True


class _Definitions:
    """Compares what a text defines before and after its changes."""

    def __init__(self, old: Document, new: Document) -> None:
        self._old, self._new = old, new
        self._before, self._after = _by_name(old), _by_name(new)
        self._fresh = [part for name, parts in self._after.items() if name not in self._before for part in parts]
        self._multiplied = [
            name for name, parts in self._before.items() if len(self._after.get(name, [])) > len(parts)
        ]
        self._by_line = {part.head: part for parts in self._before.values() for part in parts}

    def fault(self, place: Place, replacement: Replacement) -> str | None:
        written = {line.strip() for line in replacement.lines}
        for name in self._multiplied:
            if self._is_repeated(place, self._before[name], self._after[name], written):
                return f"defines {name} twice"
        if place.action != "rewrite":
            return None
        for part in filter(None, map(self._by_line.get, range(replacement.start, replacement.end))):
            before, after = self._before[part.name], self._after.get(part.name, [])
            stays = any(one.path == part.path for one in after) and len({one.path for one in before}) > 1
            if len(after) < len(before) and not stays and not self._may_go(place, part, replacement):
                return f"drops {part.name}, which the instruction does not ask for"
            twins = [one for one in after if one.path == part.path]
            if part.kind in ("function", "section") and len(twins) == 1 and len(before) == len(after):
                old, new = lines_of(self._old.source(part)), lines_of(self._new.source(twins[0]))
                if fault := _shrinkage(place, old, new, part.name):
                    return fault
        return None

    def _is_repeated(self, place: Place, parts: Sequence[Part], now: Sequence[Part], written: set[str]) -> bool:
        if place.instruction.says("overload|setter|deleter|duplicate|copy") or not parts[0].is_definition:
            return False
        if place.part.kind in ("function", "block") and place.action == "rewrite" and place.snippet is None:
            return any(self._new.lines[part.head].strip() in written for part in now)
        before = Counter((part.path, self._signature(self._old, part)) for part in parts)
        after = Counter((part.path, self._signature(self._new, part)) for part in now)
        twice = any(count > max(before[key], 1) for key, count in after.items())
        return twice and any(self._new.lines[part.head].strip() in written for part in now)

    @staticmethod
    def _signature(document: Document, part: Part) -> str:
        """In languages with overloading, definitions of one name differ by their first line."""
        return "" if document.language.name in ("python", "javascript", "go") else document.lines[part.head].strip()

    def _may_go(self, place: Place, part: Part, replacement: Replacement) -> bool:
        instruction = place.instruction
        old = self._old.lines[replacement.start : replacement.end]
        if place.snippet is not None:
            remarks = Instruction(
                " ".join(line for line in lines_of(place.snippet) if re.match(rf"\s*{_COMMENT}", line))
            )
            filled = [[line for line in lines if line.strip()] for lines in (old, replacement.lines)]
            if _snippet_drops(place, *filled) or (remarks.removes and occurrences(part.name).search(remarks.text)):
                return True
        if self._was_renamed(place, part):
            return True
        if not (instruction.removes or instruction.restructures or instruction.says("replac|mov|convert|turn")):
            return False
        named = [one for one in mentions(instruction, self._old.named) if one.marked]
        objects = [found for one in named if one.role not in (INSIDE, OWNER) for found in one.parts]
        if any(one.holds(part) for one in objects):
            return True
        # As in "remove the unused functions", or "simplify total", which may have functions inside it.
        owners = [found for one in named for found in one.parts]
        if part in owners or (objects and not instruction.restructures):
            return False
        kinds = "|".join(word for word, kind in KINDS.items() if kind == part.kind)
        if any(one.kind == "function" for one in part.ancestors()):
            return True
        if instruction.each:  # "Remove every test" may, and "remove the logging from every test" may not.
            return instruction.says(r"^(remove|delete|drop) (all|every|each|both)\b") and not instruction.says(
                "from"
            )
        return instruction.says(rf"{_NOT_A_PLACE}(?:{kinds}|code\b|everything|unused(?! import)|dead\b|duplicate)")

    def _was_renamed(self, place: Place, part: Part) -> bool:
        asked = place.instruction.text + (place.snippet or "")
        any_name = place.instruction.says("renam|name|case|translat|title|heading|typo|spell|capitali")
        old = self._old.source(part).replace(part.name, "")
        for other in self._fresh:
            if other.kind == part.kind and (any_name or other.name in asked or part.kind == "section"):
                new = self._new.source(other).replace(other.name, "")
                if (
                    place.instruction.says("translat")
                    or difflib.SequenceMatcher(None, old.split(), new.split()).ratio() >= _RENAMED
                ):
                    return True
        return False


def _by_name(document: Document) -> dict[str, list[Part]]:
    found: dict[str, list[Part]] = {}
    for part in document.named:
        if part.is_definition or document.language.grammar:
            found.setdefault(part.name, []).append(part)
    return found
