"""Splits a reply into reasoning, answer and tool calls as it is written."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from .formats import SLOT, TAG, CallStyle, ReplyFormat, units
from .symbols import WHITESPACE, of_text, special_token

Section = Literal["between", "opened", "reasoning", "answer", "call"]
"""`between` is outside any block, where a marker or the answer may come. `opened` is reasoning with no text yet."""
SegmentKind = Literal["reasoning", "text", "tool_call", "marker"]
Segment = tuple[SegmentKind, str]


def of_kind(parts: Iterable[Segment], kind: SegmentKind) -> str:
    return "".join(symbols for its_kind, symbols in parts if its_kind == kind)


class Exits:
    """The markers that end one section, as symbols, and the section that each leads to."""

    def __init__(self, targets: dict[str, Section]) -> None:
        self.targets = {marker: target for marker, target in targets.items() if marker}
        self.beginnings = {marker[:size] for marker in self.targets for size in range(1, len(marker))}
        self._longest = max(map(len, self.targets), default=0)
        longest_first = sorted(self.targets, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def begins(self, text: str) -> bool:
        return text in self.targets or text in self.beginnings

    def remainders(self, text: str) -> list[str]:
        """What would complete each marker that begins with `text`."""
        return [one[len(text) :] for one in self.targets if one.startswith(text)] if text in self.beginnings else []

    def find(self, text: str, final: bool) -> tuple[int, str]:
        """Where the first marker starts, and the marker, which is empty if it may still be on its way."""
        found = self._pattern.search(text)
        start = found.start() if found else len(text)
        if not final:
            for at in range(max(len(text) - self._longest, 0), min(start + 1, len(text))):
                if text[at:] in self.beginnings:
                    return at, ""
        return start, found[0] if found else ""


def exits(
    layout: ReplyFormat, styles: Sequence[CallStyle], names: Sequence[str], encode: Callable[[str], str]
) -> dict[Section, Exits]:
    """The markers of one request. `encode` turns a template's text into symbols."""

    def leading_to(section: Section, markers: Iterable[str]) -> dict[str, Section]:
        return {encode(marker.strip()): section for marker in markers}

    opens = leading_to("opened", [layout.open])
    opens |= {encode(marker.lstrip()): "answer" for marker in layout.answer_opens}
    closes = leading_to("between", layout.answer_closes)
    others = [layout.open, layout.close, *layout.answer_opens, *layout.answer_closes]
    first: dict[str, Section] = {}
    anywhere: dict[str, Section] = {}
    for style in styles:
        if trigger := _trigger(style.opening, [other.lstrip() for other in others]):
            anywhere[encode(trigger)] = "call"
        else:  # An opening such as `{"name": "` is common in answers, so it counts only first, and with a name.
            following = encode(SLOT.split(style.call)[2])[:1]
            first |= {encode(style.opening) + of_text(name) + following: "call" for name in names}
    ending = leading_to("between", [layout.close])
    return {
        "between": Exits(ending | closes | opens | first | anywhere),
        "reasoning": Exits(ending),
        "answer": Exits(closes | anywhere),
    }


def _trigger(opening: str, others: list[str]) -> str:
    """The shortest start of `opening` that has a whole tag, and that no other marker begins with."""
    if not opening.startswith(("<", "[", "]")):
        return ""
    trigger = ""
    for unit in units(opening):
        trigger += unit
        if (TAG.search(trigger) or trigger == opening) and not any(other.startswith(trigger) for other in others):
            return trigger
    return ""


@dataclass(frozen=True, slots=True)
class Reader:
    """Immutable, so that drafts and beams can fork it. Tool calls run to the end of the reply."""

    exits: dict[Section, Exits]
    section: Section
    held: str = ""
    """What may turn out to be a marker, or the whitespace before one."""

    @property
    def thinking(self) -> bool:
        return self.section in ("opened", "reasoning")

    def feed(self, symbols: str, *, final: bool = False) -> tuple["Reader", list[Segment]]:
        """The reader after `symbols`, and the parts that are now certain. Together the parts leave nothing out."""
        section, text = self.section, self.held + symbols
        parts: list[Segment] = []
        while text:
            kind, size, following = self._step(section, text, final)
            if not size and following == section:
                break
            if size:
                parts.append((kind, text[:size]))
            section, text = following, text[size:]
        return Reader(self.exits, section, text), parts

    def _step(self, section: Section, text: str, final: bool) -> tuple[SegmentKind, int, Section]:
        """The kind and size of the next part, and the section after it."""
        if section == "call":
            return "tool_call", len(text), section
        blank = len(text) - len(text.lstrip(WHITESPACE))
        if section == "opened":
            return "marker", blank, section if blank == len(text) else "reasoning"
        exits = self.exits[section]
        start, marker = exits.find(text, final)
        if start > blank and section == "between":
            if special_token(text[blank]) is None:
                return "marker", blank, "answer"
            return "marker", blank + 1, section
        kind: SegmentKind = "reasoning" if section == "reasoning" else "text"
        if not exits.targets or (final and not marker and section != "between"):
            return (kind, len(text), section) if section != "between" else ("marker", blank, section)
        if start > blank:
            return kind, len(text[:start].rstrip(WHITESPACE)), section
        if not marker:
            return "marker", blank if section == "between" else 0, section
        target = exits.targets[marker]
        return "marker", start if target == "call" else start + len(marker), target
