"""The definitions that an instruction names, and which of them it asks to change."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .instruction import KINDS, NAME, Instruction, looks_like_code
from .parts import Part

_KIND = "|".join(KINDS)
_FILLER = re.compile(rf"(?:\b(?:the|both|unused|deprecated|old|private|static|called|named|{_KIND})(?:e?s)? )*$")
_NOT_A_PLACE = re.compile(
    r"\b(instead|place|favou?r|instance|subclass|like|as|than|inherits?|derives?|calls?|uses?) (of|from|in|to) $"
)
_USES = {"use", "call", "return", "raise", "throw", "add", "append", "pass", "import", "log", "print", "catch"}
_ADDS = {"add", "append", "prepend", "apply", "attach"}
_NEAR = 100  # The characters on each side of a name that can tell its role.
INSIDE, OBJECT, OWNER, OTHER = range(4)


@dataclass
class Mention:
    start: int
    end: int
    parts: list[Part]
    """Everything that has this name."""
    before: str
    """The word before it, leaving out the likes of "the function"."""
    role: int
    """How surely it is the place: after "in", as the verb's object, after "of" and the like, or not at all."""
    marked: bool
    """Whether it is written as a name, rather than being an ordinary word that is also a name."""


def mentions(instruction: Instruction, named: Sequence[Part]) -> list[Mention]:
    found: list[Mention] = []
    for start, end, parts, quoted in sorted(_names(instruction, named), key=lambda one: (one[0], -one[1])):
        if found and start < found[-1].end:
            continue
        mention = _read(instruction, start, end, parts, quoted)
        between = _FILLER.sub("", instruction.unquoted[found[-1].end : start][-_NEAR:].lower()) if found else ""
        if re.fullmatch(r"(\(\))?(,|,? and( in| to)?|,? or) ", between):
            mention.role, mention.marked = found[-1].role, mention.marked or found[-1].marked
        elif found and not instruction.is_english and found[-1].marked:
            mention.role = OTHER  # With no cues to go by, the first name is the place.
        elif between.endswith(" and ") and mention.marked and found[-1].role == OBJECT:
            mention.role = OBJECT  # As in "set A to 1 and B to 2".
        found.append(mention)
    return found


def targets(found: Sequence[Mention]) -> list[list[Part]]:
    """For each place that is named, the parts that it could mean."""
    best = min((one.role for one in found if one.marked), default=OTHER)
    chosen = [one for one in found if one.marked and one.role == best != OTHER]
    others = [one for one in found if one not in chosen]
    narrowed = []
    for mention in chosen:
        inner = [
            within
            for other in others
            if other.marked and (other.role != OTHER or other.before == "'s")
            if (within := _within(other.parts, mention.parts))
        ]
        outer = _within(mention.parts, [part for other in others for part in other.parts])
        narrowed += inner or [outer or mention.parts]
    return narrowed


def lookup(name: str, named: Sequence[Part]) -> list[Part]:
    """The parts whose path ends with a name such as `Shop.total`, or the sections with that title."""
    path = tuple(re.split(r"\.|::|(?<=\w)#", re.sub(r"^(self|this|cls)\.|\(\)$", "", name)))
    title = name.strip("# ").casefold()
    found = [
        part
        for part in named
        if (part.name.casefold() == title if part.kind == "section" else part.name == path[-1])
        if part.kind == "section" or part.path[-len(path) :] == path
    ]
    # Java's constructors and Rust's `impl` blocks repeat the name of their type.
    return [part for part in found if part.kind != "function" or part.parent not in found]


def _within(parts: Sequence[Part], containers: Sequence[Part]) -> list[Part]:
    return [
        part
        for part in parts
        if any(one is not part and (one.holds(part) or one.name in part.names[:-1]) for one in containers)
    ]


def _names(instruction: Instruction, named: Sequence[Part]) -> Iterator[tuple[int, int, list[Part], bool]]:
    known = {part.name for part in named}
    for quote in instruction.quotes:
        if parts := lookup(re.sub(r"\(.*\)$", "", quote.text), named) or lookup(quote.text, named):
            yield quote.start, quote.end, parts, True
    # Without re.ASCII a name would run on into the text around it, in scripts that use no spaces.
    for word in {
        one.span(): one for flag in (0, re.ASCII) for one in re.finditer(NAME, instruction.unquoted, flag)
    }.values():
        if re.split(r"[.:#]", word[0])[-1] in known and (parts := lookup(word[0], named)):
            yield word.start(), word.end(), parts, False
    for title in {part.name for part in named if part.kind == "section" and part.name}:
        for word in re.finditer(rf"(?<!\w){re.escape(title)}(?!\w)", instruction.unquoted, re.IGNORECASE):
            yield word.start(), word.end(), lookup(title, named), False


def _read(instruction: Instruction, start: int, end: int, parts: list[Part], quoted: bool) -> Mention:
    word, after = instruction.text[start:end], instruction.unquoted[end : end + _NEAR].lower()
    full_lead = instruction.unquoted[max(0, start - _NEAR) : start].lower()
    lead = _FILLER.sub("", full_lead)
    before = "'s" if lead.endswith("'s ") else "".join(lead.split()[-1:])
    if _NOT_A_PLACE.search(lead):
        role = OTHER
    elif not instruction.is_english:
        role = OWNER
    elif before in ("in", "inside", "within", "under"):
        role = INSIDE
    elif not lead or (before == instruction.verb and before not in _USES):
        role = OBJECT
    elif before in ("of", "from", "for", "on") or (before == "to" and instruction.verb in _ADDS):
        role = OWNER
    else:
        role = OWNER if after.startswith("'s") else OTHER
    beside = re.search(rf"\b({_KIND})(?:e?s)? (?:called |named )?$", full_lead) or re.match(rf" ({_KIND})\b", after)
    if beside:
        parts = [part for part in parts if part.kind == KINDS[beside[1]]] or parts
    ends_phrase = bool(re.match(r"$|[,.:;(]|'s| (and|so|to|that|when|if|with|from|in|of)\b", after))
    bare = (
        lead == full_lead
        and bool(lead)
        and role != OTHER
        and (ends_phrase or before in ("make", "let", "have", "give"))
    )
    capital = bool(lead) and word[0].isupper() and parts[0].kind != "section"
    marked = quoted or bool(beside) or bare or capital or looks_like_code(word) or after.startswith("(")
    return Mention(start, end, parts, before, role, marked)
