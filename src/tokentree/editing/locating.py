"""Finding the places of a change, by the cheapest means that is sure."""

import difflib
import re
import warnings
from collections.abc import Sequence
from dataclasses import replace

from ..errors import InputError
from .calls import Calls
from .choosing import Chooser
from .document import Document
from .instruction import KINDS, NAME, Instruction, looks_like_code, occurrences
from .mentions import OTHER, Mention, lookup, mentions, targets
from .parts import Part
from .places import SHORT, Place, fits, pieces, window, windows

Scope = str | tuple[int, int]
_CHANGES_TEXT = {"change", "replace", "fix", "correct", "remove", "delete", "drop", "reword", "update"}
_ONLY_DELETES = re.compile(
    rf"(?:\W|\b(?:please|remove|delete|drop|the|unused|deprecated|old|whole|entire|entirely|completely|and|from|of|in"
    rf"|file|(?:{'|'.join(KINDS)})(?:e?s)?)\b)*",
    re.IGNORECASE,
)


def resolve(document: Document, scope: Scope) -> Part:
    """The part that the caller's `scope` stands for."""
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


class Locator:
    """`region` is where changes may go, and `limit` the most characters to rewrite in one piece."""

    def __init__(self, calls: Calls, document: Document, region: Part, limit: int) -> None:
        self._calls = calls
        self._document = document
        self._region = region
        self._limit = limit
        self._named = [part for part in document.named if region.holds(part)]

    def places(self, instruction: Instruction) -> list[Place]:
        """In order, and without overlaps. There are none if what the instruction speaks of is not in the text."""
        groups: list[tuple[list[Instruction], list[Place] | None]] = []
        for clause in instruction.clauses():
            found = self._sure(clause, first=not groups)
            if found is None and groups:  # It says more about the same place.
                groups[-1][0].append(clause)
            elif groups and groups[-1][1] is None and not self._is_own_change(groups[-1][0][0]):
                groups[-1] = [*groups[-1][0], clause], found
            else:
                groups.append(([clause], found))
        places = []
        for clauses, found in groups:
            own = (
                instruction
                if len(groups) == 1
                else Instruction(". ".join(one.text.rstrip(".") for one in clauses) + ".")
            )
            for place in self._search(own, self._region) if found is None else found:
                places.append(self._told(place, own, clauses))
        return self._disjoint(places, instruction)

    @staticmethod
    def _is_own_change(clause: Instruction) -> bool:
        """Whether a sentence with no place of its own asks for something, rather than leading up to the next."""
        return clause.verb in _CHANGES_TEXT

    def _told(self, place: Place, instruction: Instruction, clauses: Sequence[Instruction]) -> Place:
        if place.action == "substitute" and not all(map(_only_asks_for_uses, clauses[1:])):
            place = replace(place, action="rewrite")
        if place.action == "substitute":
            return place
        named = [
            part for one in mentions(instruction, self._document.named) if one.marked for part in one.parts[:1]
        ]
        others = [part for part in named if not part.holds(place.part) and not place.part.holds(part)]
        return replace(place, instruction=instruction, references=[] if place.optional else others)

    def _sure(self, clause: Instruction, *, first: bool) -> list[Place] | None:
        """The places that the clause's own words show, or `None` if they show none."""
        found = mentions(clause, self._named)
        if clause.adds and not clause.each:
            return self._insertion(clause, found)
        if (places := self._substitutions(clause, found)) is not None:
            return places
        named = targets(found)
        if not named:
            if first and (absent := self._absent(clause)):
                warnings.warn(f"{self._document.filename or 'the text'} has no {absent}", stacklevel=2)
                return []
            return self._unnamed(clause, self._region, first=first)
        parts = [
            one for same in named for one in (same if clause.everywhere else self._chooser(clause).best(same)[:1])
        ]
        if self._only_deletes(clause, found):
            return [Place(part, clause, "delete") for part in parts]
        places = [place for part in parts for place in self._inside(clause, part)]
        return places + self._users(clause, parts)

    def _inside(self, clause: Instruction, part: Part) -> list[Place]:
        small = fits(self._document, part, self._limit) and part.size <= SHORT
        if small and not (clause.each and part.kind == "class"):
            return [Place(part, clause)]
        if part.kind in ("function", "variable") and fits(self._document, part, self._limit):
            lines = self._quoted_lines(clause, part) if clause.verb in _CHANGES_TEXT else []
            return [Place(self._statement(lines[0], part) if len(lines) == 1 else part, clause)]
        return self._unnamed(clause, part, first=True) or self._search(clause, part)

    def _unnamed(self, clause: Instruction, region: Part, *, first: bool) -> list[Place] | None:
        lines = self._quoted_lines(clause, region)
        if clause.each and (every := self._every(clause, region, lines)):
            return every
        if clause.everywhere and (first or lines):
            lines = lines or self._lines_with_word(clause, region)
            parts = [self._statement(line, region) for line in lines] or self._stretches(region)
            return [Place(part, clause, optional=True) for part in parts]
        if clause.says(r"^(add|remove|delete|drop|sort)\b.{0,40}\b(imports?|includes?)\b|^import\b") and not lines:
            imports = [part for part in region.children if part.kind == "imports"]
            if imports and fits(
                self._document, block := window(self._document, imports[0].start, imports[-1].end), self._limit
            ):
                return [Place(block, clause)] if first else None
        if not lines or not (first or clause.verb in _CHANGES_TEXT):
            return None
        holding = [part for part in self._pieces(region) if any(part.start <= line < part.end for line in lines)]
        if len(holding) > 1 and clause.verb not in _CHANGES_TEXT:
            return None
        best, *others = self._chooser(clause).best(holding)
        inside = [line for line in lines if best.start <= line < best.end]
        if best.size > SHORT // 2 and len(inside) == 1 and clause.verb in _CHANGES_TEXT:
            best = self._statement(inside[0], best)
        return [Place(best, clause, runner_up=next(iter(others), None))]

    def _search(self, instruction: Instruction, region: Part) -> list[Place]:
        parts = self._pieces(region) or [region]
        best, *others = self._chooser(instruction).best(parts)
        return [Place(best, instruction, runner_up=next(iter(others), None))]

    def _every(self, clause: Instruction, region: Part, lines: Sequence[int]) -> list[Place]:
        assert clause.each
        word, conditional = clause.each
        parts = [part for part in region.walk() if part.kind == KINDS[word] and part is not region]
        if word == "method":
            parts = [part for part in parts if len(part.path) > 1] or parts
        if KINDS[word] == "function":
            parts = [part for part in parts if not any(one.kind == "function" for one in part.ancestors())]
        else:  # The change is to the class or section itself, so its members are left out.
            parts = [self._pieces(part)[0] for part in parts]
        if word == "heading":
            parts = [window(self._document, part.start, part.start + 1) for part in parts]
        if clause.says("public|private"):
            parts = [part for part in parts if self._is_private(part) == clause.says("private")]
        elif conditional:
            holding = [part for part in parts if any(part.start <= line < part.end for line in lines)]
            parts = (
                holding
                if holding and not clause.says("except|without|not")
                else self._chooser(clause).matching(parts)
            )
        return [Place(one, clause, optional=True) for part in parts for one in self._pieces(part)]

    def _is_private(self, part: Part) -> bool:
        return part.name.startswith(("_", "#")) or "private " in self._document.lines[part.head]

    def _substitutions(self, clause: Instruction, found: Sequence[Mention]) -> list[Place] | None:
        swap = clause.substitution
        if not swap:
            return None
        defined = lookup(swap.old, self._named)
        if defined and (defined[0].kind == "section" or not (swap.renames or clause.everywhere)):
            return None  # As in "change LIMIT to 5".
        around = [one for one in found if one.parts != defined and one.role != OTHER and one.marked]
        regions = [part for same in targets(around) for part in self._chooser(clause).best(same)[:1]]
        if any(region.holds(part) and region is not part for region in regions for part in defined):
            regions = []  # A member is also used outside its class.
        if (
            not regions
            and not clause.everywhere
            and clause.says(r"in (?!(the|this) (file|text|document|module|code))")
        ):
            return None
        lines = [line for region in regions or [self._region] for line in self._lines_with(swap.pattern, region)]
        if not lines:
            if swap.old in self._document.text or not (swap.renames or clause.quotes) or defined:
                return None
            warnings.warn(f"{self._document.filename or 'the text'} has no {swap.old!r}", stacklevel=2)
        elif not (swap.renames or clause.everywhere or clause.verb == "replace" or clause.quotes):
            return None  # As in "change timeout to 5".
        elif not (swap.renames or clause.everywhere or clause.verb == "replace") and re.fullmatch(NAME, swap.old):
            return None
        action = "substitute" if swap.exact and (swap.renames or clause.quotes or clause.everywhere) else "rewrite"
        return [Place(part, clause, action, optional=True) for part in windows(self._document, lines)]  # type: ignore[arg-type]

    def _insertion(self, clause: Instruction, found: Sequence[Mention]) -> list[Place] | None:
        assert clause.adds
        owners = [part for same in targets(found) for part in same if part.kind in ("class", "section")]
        for one in found:
            if one.before in ("after", "below", "before", "above"):
                parts = [part for part in one.parts if any(owner.holds(part) for owner in owners)] or one.parts
                after = one.before in ("after", "below")
                return [
                    Place(
                        self._chooser(clause).best(parts)[0], clause, "insert after" if after else "insert before"
                    )
                ]
        if not owners and clause.adds in ("method", "property", "constructor"):
            owners = [part for part in self._named if part.kind == "class"]
        owners = [one for one in owners if any(child.is_definition for child in one.children)] or owners
        region = self._chooser(clause).best(owners)[0] if owners else self._region
        siblings = [part for part in region.children if part.is_definition]
        if region.kind == "file" and len(siblings) == 1 and siblings[0].kind == "section":
            siblings = [part for part in siblings[0].children if part.is_definition] or siblings
        if not siblings:
            return [Place(region, clause)] if owners and fits(self._document, region, self._limit) else None
        if clause.says("at the (top|start|beginning)"):
            return [Place(siblings[0], clause, "insert before")]
        return [Place(siblings[-1], clause, "insert after")]

    def _users(self, clause: Instruction, parts: Sequence[Part]) -> list[Place]:
        """The statements that use the named parts, if the instruction asks for those too."""
        if not (clause.everywhere or clause.says(r"callers|call sites|usages|(its|all) (uses|calls)")):
            return []
        lines = [
            line
            for part in parts
            if part.kind != "section" and not clause.says(rf"(in|of|to) (the )?(class )?\0*{re.escape(part.name)}")
            for line in self._lines_with(occurrences(part.name), self._region)
            if not part.start <= line < part.end
        ]
        return [Place(self._statement(line, self._region), clause, optional=True) for line in lines]

    @staticmethod
    def _only_deletes(clause: Instruction, found: Sequence[Mention]) -> bool:
        """Whether it is "remove the function X" and no more, which needs no model."""
        rest = clause.text
        for one in reversed(found):
            rest = rest[: one.start] + rest[one.end :]
        direct = any(one.before == clause.verb for one in found)
        members = all(
            one.before == clause.verb or one.parts[0].kind != "function" or one.before in ("and", ",")
            for one in found
        )
        return (
            clause.verb in ("remove", "delete", "drop")
            and direct
            and members
            and bool(_ONLY_DELETES.fullmatch(rest))
        )

    def _absent(self, clause: Instruction) -> str | None:
        """In "In total_price, ...", that name if the text does not have it."""
        found = re.match(rf"[Ii]n `?({NAME})(?:\(\))?`?,", clause.text)
        if not found or not looks_like_code(found[1]) or found[1].isupper() or "." in found[1]:
            return None
        return None if found[1].lower() in self._document.text.lower() else found[1]

    def _quoted_lines(self, clause: Instruction, region: Part) -> list[int]:
        """The lines with the first quoted text or identifier that occurs, unless that is the new text."""
        words = [(one.start(), one[0]) for one in re.finditer(NAME, clause.unquoted) if looks_like_code(one[0])]
        quotes = [(quote.start, quote.text.strip().split("\n")[0].removesuffix("()")) for quote in clause.quotes]
        for start, text in quotes + words:
            is_new = re.search(
                r"\b(?<!calls )(?<!call )(to|with|into|use|add|say|return|raise) $", clause.unquoted[:start].lower()
            )
            if (
                text
                and text not in region.path
                and not is_new
                and (lines := self._lines_with(occurrences(text), region))
            ):
                return lines
        return []

    def _lines_with_word(self, clause: Instruction, region: Part) -> list[int]:
        """In "remove all print calls" or "every call to print", the lines with that word."""
        found = re.search(
            r"\b(?:calls? to|uses? of) (\w+)|(\w+)(?:\(\))? (?:calls?|statements?)\b", clause.unquoted
        )
        return self._lines_with(occurrences(found[1] or found[2]), region) if found else []

    def _lines_with(self, pattern: re.Pattern[str], region: Part) -> list[int]:
        return [at for at in range(region.start, region.end) if pattern.search(self._document.lines[at])]

    def _statement(self, line: int, region: Part) -> Part:
        """The statement that holds a line, if that is short, or else the line."""
        part = self._document.root.around(line, line + 1)
        while (
            part.parent
            and part.parent.head < part.start
            and self._document.lines[part.parent.head].endswith(("(", ",", "["))
        ):
            part = part.parent
        short = region.holds(part) and part.size <= SHORT // 4 and fits(self._document, part, self._limit)
        return part if short else window(self._document, line, line + 1)

    def _stretches(self, region: Part) -> list[Part]:
        """The whole region, in pieces of a size that a model copies reliably."""
        stretches: list[Part] = []
        for part in self._pieces(region):
            last = stretches[-1] if stretches else None
            if last and last.parent is part.parent and part.end - last.start <= SHORT:
                both = window(self._document, last.start, part.end)
                if fits(self._document, both, self._limit):
                    stretches[-1] = both
                    continue
            stretches.append(part)
        return stretches

    def _pieces(self, region: Part) -> list[Part]:
        return list(pieces(self._document, region, self._limit))

    def _chooser(self, instruction: Instruction) -> Chooser:
        return Chooser(self._calls, self._document, instruction, self._limit)

    def _disjoint(self, places: Sequence[Place], instruction: Instruction) -> list[Place]:
        """Places that overlap become one, which gets the whole instruction."""
        kept: list[Place] = []
        for place in sorted((one for one in places if not one.inserts), key=lambda one: one.part.start):
            if kept and place.part.start < kept[-1].part.end:
                last = kept.pop()
                both = window(self._document, last.part.start, max(last.part.end, place.part.end))
                same = last.instruction is place.instruction and last.action == place.action
                place = replace(last, part=both) if same else Place(both, instruction, references=last.references)
            kept.append(place)
        return sorted([*kept, *(one for one in places if one.inserts)], key=lambda one: one.part.start)


def _only_asks_for_uses(clause: Instruction) -> bool:
    return clause.says(r"^(update|fix|change) (\w+ ){0,3}(call|use|usage|reference)")
