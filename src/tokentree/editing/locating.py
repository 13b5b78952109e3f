"""Finding the places of a change, by the cheapest means that is sure."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

from .calls import Calls
from .choosing import Chooser
from .clues import (
    absent_name,
    absent_place,
    calling_lines,
    lines_with,
    names_the_file,
    only_deletes,
    quoted_lines,
    shares_lines,
)
from .document import Document
from .instruction import KINDS, NAME, Instruction, looks_like_code
from .languages import PYTHON
from .mentions import OTHER, Mention, lookup, mentions, targets
from .parts import Part
from .places import SHORT, Action, Place, fits, pieces, statement, stretches, window, windows

_CHANGES_TEXT = {"change", "replace", "fix", "correct", "remove", "delete", "drop", "reword", "update"}
_THE_TEXT = r"(?:the|this) (?:file|text|document|module|code|script)"
_ABOUT_THE_HEAD = r"docstring|inherit|subclass|base class|decorat|extends|heading|title|renam"
_ABOUT_USES = r"callers|call sites|usages|(?:its|all|the) (?:uses|calls)\b"


@dataclass
class _Request:
    """Clauses of an instruction that belong together, and their places if their words show any."""

    clauses: list[Instruction]
    places: list[Place] | None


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
        requests, places = self._requests(instruction), []
        for request in requests:
            own = Instruction(" ".join(f"{one.text.rstrip('.,')}." for one in request.clauses))
            own = instruction if len(requests) == 1 else own
            found = self._search(own, self._region) if request.places is None else request.places
            places += [self._told(place, own, request.clauses) for place in found] + self._users(own, found)
        changing = {place.part for place in places if not place.inserts}
        for place in places:
            place.references = [part for part in place.references if part not in changing]
        return self._disjoint(places, instruction)

    def _requests(self, instruction: Instruction) -> list[_Request]:
        requests: list[_Request] = []
        for clause in instruction.clauses():
            last = requests[-1] if requests else None
            found = self._sure(clause, first=not last)
            if last and found is None:  # It says more about the same place.
                last.clauses.append(clause)
            elif last and last.places is None and last.clauses[0].verb not in _CHANGES_TEXT:  # That led up to it.
                last.clauses.append(clause)
                last.places = found
            else:
                requests.append(_Request([clause], found))
        return requests

    def _told(self, place: Place, instruction: Instruction, clauses: Sequence[Instruction]) -> Place:
        """The place with all that is said about it."""
        if place.action == "substitute" and (swap := place.instruction.substitution):
            defined = lookup(swap.old, self._named)
            own = next((part for part in defined if place.part.start <= part.head < place.part.end), None)
            only_swaps = all(one is place.instruction or one.says(_ABOUT_USES) for one in clauses)
            if only_swaps or (defined and not own):
                return place
            place = Place(own or place.part, instruction, optional=not own)
        named = [one.parts[0] for one in mentions(instruction, self._document.named) if one.marked]
        others = [part for part in named if not part.holds(place.part) and not place.part.holds(part)]
        return replace(place, instruction=instruction, references=[] if place.optional else others)

    def _sure(self, clause: Instruction, *, first: bool) -> list[Place] | None:
        """The places that the clause's own words show, or `None` if they show none."""
        found = mentions(clause, self._named)
        if clause.line_ranges and not targets(found) and not self._numbered(clause):
            return self._nowhere(f"line {clause.line_ranges[0].start + 1}")
        if clause.adds and not clause.each:
            return self._insertion(clause, found)
        if (places := self._substitutions(clause, found)) is not None:
            return places
        if named := targets(found):
            parts = [one for same in named for one in (same if clause.everywhere else [self._best(clause, same)])]
            if only_deletes(clause, found, parts) and not any(shares_lines(self._document, one) for one in parts):
                return [Place(part, clause, "delete") for part in self._with_twins(parts)]
            return [place for part in parts for place in self._inside(clause, part)]
        if first and (absent := absent_place(self._document, clause)):
            return self._nowhere(absent)
        return self._unnamed(clause, self._region, first=first)

    def _inside(self, clause: Instruction, part: Part) -> list[Place]:
        document = self._document
        if clause.each and part.kind in ("class", "section") and (every := self._every(clause, part)):
            return every
        if fits(document, part, self._limit) and part.size <= SHORT:
            return [Place(part, clause)]
        if fits(document, part, self._limit) and part.kind in ("function", "variable"):
            return [Place(self._quoted_statement(clause, part), clause)]
        if clause.says(_ABOUT_THE_HEAD) and not clause.everywhere:
            return [Place(self._pieces(part)[0], clause)]
        return self._unnamed(clause, part, first=True) or self._search(clause, part)

    def _unnamed(self, clause: Instruction, region: Part, *, first: bool) -> list[Place] | None:
        document = self._document
        if numbered := [part for part in self._numbered(clause) if region.holds(part)]:
            parts = [self._definition_at(clause, part) or part for part in numbered]
            return [Place(piece, clause) for part in parts for piece in self._whole_or_pieces(part)]
        lines = quoted_lines(document, clause, region)
        if clause.each and (every := self._every(clause, region)):
            return every
        if clause.everywhere:
            lines = calling_lines(document, clause, region) or lines
            if not lines and not first:
                return None
            parts = [statement(document, line, region) for line in lines] or stretches(
                document, region, self._limit
            )
            return [Place(part, clause, optional=True) for part in parts]
        if landmark := self._landmark(clause, region):
            return [Place(landmark, clause)] if first or not clause.says("import|includ") else None
        holding = [part for part in self._pieces(region) if any(part.start <= line < part.end for line in lines)]
        if not holding or (clause.verb not in _CHANGES_TEXT and (len(holding) > 1 or not first)):
            return None
        best, *others = self._chooser(clause).best(holding)
        return [Place(self._quoted_statement(clause, best), clause, runner_up=next(iter(others), None))]

    def _numbered(self, clause: Instruction) -> list[Part]:
        """The lines that the clause gives by number, as far as they are in the region."""
        region = self._region
        ranges = [(max(one.start, region.start), min(one.stop, region.end)) for one in clause.line_ranges]
        return [window(self._document, start, end) for start, end in ranges if start < end]

    def _definition_at(self, clause: Instruction, lines: Part) -> Part | None:
        """In "the function on line 8", that function."""
        found = re.search(rf"\b({'|'.join(KINDS)}) (?:on|at|in|around) line", clause.unquoted)
        around = self._document.root.around(lines.start, lines.end)
        kinds = (one for one in (around, *reversed(around.ancestors())) if found and one.kind == KINDS[found[1]])
        return next(filter(self._region.holds, kinds), None)

    def _whole_or_pieces(self, part: Part) -> list[Part]:
        return [part] if fits(self._document, part, self._limit) else self._pieces(part)

    def _with_twins(self, parts: list[Part]) -> list[Part]:
        """In Python a property's setter and a function's overloads cannot stay without it."""
        paths = {part.path for part in parts if part.kind == "function" and self._document.language is PYTHON}
        return [part for part in self._named if part in parts or part.path in paths]

    def _search(self, instruction: Instruction, region: Part) -> list[Place]:
        best, *others = self._chooser(instruction).best(self._pieces(region) or [region])
        return [Place(best, instruction, runner_up=next(iter(others), None))]

    def _quoted_statement(self, clause: Instruction, part: Part) -> Part:
        """Of a long part, the one statement with the text that is to be changed, if there is only one."""
        if part.size <= SHORT // 2 or clause.verb not in _CHANGES_TEXT:
            return part
        lines = quoted_lines(self._document, clause, part)
        return statement(self._document, lines[0], part) if len(lines) == 1 else part

    def _landmark(self, clause: Instruction, region: Part) -> Part | None:
        """The imports, the start or the end, if the clause is about one of those."""
        imports = [part for part in region.children if part.kind == "imports"]
        if imports and clause.says(
            r"^(?:add|remove|delete|drop|sort)\b.{0,40}\b(?:imports?|includes?)\b|^import\b"
        ):
            block = window(self._document, imports[0].start, imports[-1].end)
            if fits(self._document, block, self._limit):
                return block
        if clause.says(rf"(?:top|start|beginning) of {_THE_TEXT}|module docstring|shebang|at the top\W*$"):
            return self._pieces(region)[0]
        if clause.says(rf"(?:end|bottom) of {_THE_TEXT}|at the bottom\W*$"):
            return self._pieces(region)[-1]
        return None

    def _every(self, clause: Instruction, region: Part) -> list[Place]:
        """The places of "every function" and the like."""
        assert clause.each
        word, conditional = clause.each
        parts = [part for part in region.walk() if part.kind == KINDS[word] and part is not region]
        if word == "method":
            parts = [part for part in parts if len(part.path) > 1] or parts
        if word == "heading":
            parts = [window(self._document, part.start, part.start + 1) for part in parts]
        elif KINDS[word] == "function":
            parts = [part for part in parts if not any(one.kind == "function" for one in part.ancestors())]
        else:  # The change is to the class or section itself, so its members are left out.
            parts = [self._pieces(part)[0] for part in parts]
        if clause.says("public|private"):
            parts = [part for part in parts if self._is_private(part) == clause.says("private")]
        elif conditional:
            lines = [] if clause.says("except|without|not") else quoted_lines(self._document, clause, region)
            holding = [part for part in parts if any(part.start <= line < part.end for line in lines)]
            parts = holding or self._chooser(clause).matching(parts)
        # Of a function that is too long to rewrite at once, a change to its head needs only the first piece.
        count = 1 if clause.says(f"{_ABOUT_THE_HEAD}|hint|annotat|signature") else None
        return [Place(one, clause, optional=True) for part in parts for one in self._pieces(part)[:count]]

    def _is_private(self, part: Part) -> bool:
        return part.name.startswith(("_", "#")) or "private " in self._document.lines[part.head]

    def _substitutions(self, clause: Instruction, found: Sequence[Mention]) -> list[Place] | None:
        """The places of "rename X to Y" and the like."""
        swap, document = clause.substitution, self._document
        if not swap:
            return None
        defined = lookup(swap.old, self._named)
        if not (swap.renames or clause.everywhere) and (defined or not self._swaps_text(clause)):
            return None  # As in "change LIMIT to 5".
        if defined and defined[0].kind == "section" and swap.renames and not clause.everywhere:
            return [Place(window(document, part.head, part.head + 1), clause) for part in defined[:1]]
        around = [one for one in found if one.parts != defined and one.role != OTHER and one.marked]
        regions = [self._best(clause, same) for same in targets(around)]
        numbered = self._numbered(clause)
        regions = numbered or regions
        # Only the model can tell which occurrences are "in the comments".
        is_vague = bool(swap.within) and not regions and not names_the_file(document, swap.within)
        if is_vague and (absent := absent_name(document, swap.within)):
            return self._nowhere(absent)
        if is_vague and not clause.everywhere:
            return None
        if len(defined) == 1 and defined[0].is_definition and swap.renames and not numbered:
            regions = []  # Nothing else has that name, so its uses outside the class are its own too.
        elif len(defined) > 1 and swap.owner:
            regions = lookup(swap.owner, self._named)
        lines = [line for region in regions or [self._region] for line in lines_with(document, swap.old, region)]
        if not lines:
            is_absent = swap.old.lower() not in document.text.lower() and (
                clause.quotes or looks_like_code(swap.old)
            )
            return self._nowhere(swap.old) if is_absent else None
        action: Action = (
            "substitute" if swap.exact and (swap.renames or swap.quoted) and not is_vague else "rewrite"
        )
        return [Place(part, clause, action, optional=True) for part in windows(document, lines)]

    @staticmethod
    def _swaps_text(clause: Instruction) -> bool:
        """Whether the old text itself is to go, as it is not in "change `timeout` to 5"."""
        swap = clause.substitution
        assert swap
        if clause.verb == "replace":
            return bool(clause.quotes) or looks_like_code(swap.old)
        return swap.quoted and not re.fullmatch(NAME, swap.old)

    def _insertion(self, clause: Instruction, found: Sequence[Mention]) -> list[Place] | None:
        """The neighbour of a new definition."""
        owners = [part for same in targets(found) for part in same if part.kind in ("class", "section")]
        for one in found:
            if one.before in ("after", "below", "before", "above"):
                parts = [part for part in one.parts if any(owner.holds(part) for owner in owners)] or one.parts
                action: Action = "insert after" if one.before in ("after", "below") else "insert before"
                return [Place(self._best(clause, parts), clause, action)]
        if not owners and clause.adds in ("method", "property", "constructor"):
            owners = [part for part in self._named if part.kind == "class"]
        owners = [one for one in owners if any(child.is_definition for child in one.children)] or owners
        region = self._best(clause, owners) if owners else self._region
        siblings = [part for part in region.children if part.is_definition]
        if region.kind == "file" and len(siblings) == 1 and siblings[0].kind == "section":
            siblings = [part for part in siblings[0].children if part.is_definition] or siblings
        if not siblings:
            return [Place(region, clause)] if owners and fits(self._document, region, self._limit) else None
        if clause.says("at the (?:top|start|beginning)"):
            return [Place(siblings[0], clause, "insert before")]
        return [Place(siblings[-1], clause, "insert after")]

    def _users(self, instruction: Instruction, places: Sequence[Place]) -> list[Place]:
        """The statements that use a function, if the instruction asks for those to change with it."""
        document = self._document
        functions = [place.part for place in places if place.part.kind == "function" and not place.optional]
        return [
            Place(statement(document, line, self._region), instruction, optional=True)
            for part in (functions if instruction.says(_ABOUT_USES) else [])
            for line in lines_with(document, part.name, self._region)
            if not part.start <= line < part.end and line not in document.syntax.comments
        ]

    def _nowhere(self, name: str) -> list[Place]:
        warnings.warn(f"{self._document.filename or 'the text'} has no {name!r}", stacklevel=2)
        return []

    def _pieces(self, region: Part) -> list[Part]:
        return list(pieces(self._document, region, self._limit))

    def _chooser(self, instruction: Instruction) -> Chooser:
        return Chooser(self._calls, self._document, instruction, self._limit)

    def _best(self, instruction: Instruction, parts: Sequence[Part]) -> Part:
        return self._chooser(instruction).best(parts)[0]

    def _disjoint(self, places: Sequence[Place], instruction: Instruction) -> list[Place]:
        """Places that overlap become one. If they were for different clauses, it gets the whole instruction."""
        kept: list[Place] = []
        for place in sorted((one for one in places if not one.inserts), key=lambda one: one.part.start):
            if kept and place.part.start < kept[-1].part.end:
                last = kept.pop()
                both = window(self._document, last.part.start, max(last.part.end, place.part.end))
                same = last.instruction is place.instruction and last.action == place.action
                place = replace(last, part=both) if same else Place(both, instruction, references=last.references)
            kept.append(place)
        return sorted([*kept, *(one for one in places if one.inserts)], key=lambda one: one.part.start)
