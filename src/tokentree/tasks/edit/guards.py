"""Compares texts before and after a change. Each fault is worded to follow "the new text"."""

from collections import Counter
from collections.abc import Sequence

from .document import Document, joined
from .instruction import Instruction
from .languages import PYTHON
from .names import text_of, uses
from .parts import Part
from .view import fenced

_OVERLOADING = "java", "cpp", "csharp", "rust"


def damage(old: Document, new: Document, instruction: Instruction) -> str | None:
    """What is newly wrong within one text."""
    if old.lines == new.lines:
        return None
    return _syntax(old, new, instruction) or _duplicate(old, new) or _merger(old, new)


def lost_name(
    olds: Sequence[Document], news: Sequence[Document], instruction: Instruction
) -> tuple[str, Document] | None:
    """The fault of a text that uses a name which is newly undefined, and that text."""
    for old, new in zip(olds, news, strict=True):
        if old.lines == new.lines:
            continue
        if names := sorted(newly_undefined(old, new)):
            return f"uses {', '.join(names[:5])}, which it neither defines nor imports", new
        left = {part.name for part in new.named}
        for name in {part.name: 0 for part in old.named if part.name not in left and part.kind != "section"}:
            found = uses(news, name)
            is_checked = new.language is PYTHON and not any(new.errors)
            doubtful = [one for one in found if not is_checked or one.document is not new or one.role == "member"]
            if doubtful and not any(use.declares for use in found):
                user = doubtful[0].document
                line = user.lines[doubtful[0].node.start_point[0]].strip()[:200]
                question = f"The definition of `{name}` is gone, but this line remains:\n{line}\nWhat does it use?"
                if not instruction.rules_out(question, "The deleted definition", "Something else of that name"):
                    return f"still uses {name}, which is no longer defined: {line}", user
    return None


def outdated_calls(olds: Sequence[Document], news: Sequence[Document]) -> dict[str, str]:
    """The name and the new head of each function that needs more arguments than it did, or takes fewer."""
    found = {}
    for old, new in zip(olds, news, strict=True):
        if old.lines == new.lines or len(new.syntax.errors) > len(old.syntax.errors):
            continue
        before = [(part.path, part.arity) for part in old.named]
        known, arities = set(before), dict(before)
        for part in new.named:
            least, most = arities.get(part.path, part.arity)
            if (part.path, part.arity) not in known and (part.arity[0] > least or part.arity[1] < most):
                is_constructor = part.name in ("__init__", "constructor") and len(part.path) > 1
                found[part.path[-2] if is_constructor else part.name] = new.lines[part.head].strip()
    return found


def newly_undefined(old: Document, new: Document) -> set[str]:
    return set() if not new.undefined or any(old.errors) else new.undefined - old.undefined


def identity(document: Document, part: Part) -> tuple[object, ...]:
    """What two definitions share if one hides the other. Overloads, getters and setters differ in it."""
    lines = [line.strip() for line in document.lines[part.start : part.head + 1]]
    if document.language is PYTHON:
        if any(line[:1] == "@" and "overload" in line for line in lines):
            return part.path, *document.lines[part.head : part.end]
        return part.path, *(line for line in lines if line[:1] == "@" and part.name in line)
    if document.language.name in _OVERLOADING:
        return part.path, lines[-1]
    return part.path, lines[-1].startswith("get "), lines[-1].startswith("set ")


def _syntax(old: Document, new: Document, instruction: Instruction) -> str | None:
    fault = f"is not valid {new.language.name}"
    for parser, error in enumerate(new.errors):
        if error and not old.errors[parser]:
            return f"{fault} ({error})"
    if "" in new.errors:
        return None
    if _imbalance(new) > _imbalance(old):
        return f"{fault} (its brackets do not pair up)"
    if len(new.syntax.errors) <= len(old.syntax.errors):
        return None
    # A grammar lags behind its language, and knows no macros.
    known = {old.origins[row] for row in old.syntax.errors if row < len(old.lines)} - {None}
    rows = [row for row in new.syntax.errors if row < len(new.lines) and new.origins[row] not in known] or [0]
    code = fenced(joined(line[:200] for line in new.lines[max(rows[0] - 3, 0) : rows[0] + 4]), new.language.name)
    question = f"A parser stumbles in this excerpt of the edited file:\n{code}\nWhat is the cause?"
    if new.language.grammar and instruction.rules_out(question, "A syntax error", "Valid syntax that it lacks"):
        return None
    return f"{fault} (near {''.join(new.lines[rows[0] :][:1]).strip():.100})"


def _imbalance(document: Document) -> int:
    marks = Counter("".join(leaf.type for leaf in document.syntax.leaves if not leaf.is_named))
    return sum(abs(marks[opening] - marks[closing]) for opening, closing in ("()", "[]", "{}"))


def _duplicate(old: Document, new: Document) -> str | None:
    def repeats(document: Document) -> Counter[str]:
        parts = [part for part in document.named if part.is_definition and part.name != "_"]
        keys = Counter((part.name, part.block, identity(document, part)) for part in parts)
        return Counter(name for (name, *_), count in keys.items() for _ in range(count - 1))

    more = repeats(new) - repeats(old) if new.syntax.parsed else ()
    return next((f"defines {name} twice" for name in more), None)


def _merger(old: Document, new: Document) -> str | None:
    """Whether a variable was renamed to another that is in reach, so that the two became one."""
    if len(old.syntax.leaves) != len(new.syntax.leaves):
        return None
    pairs = zip(old.syntax.leaves, new.syntax.leaves, strict=True)
    swaps = {one.id: (text_of(one), text_of(other)) for one, other in pairs if one.text != other.text}
    for before, after in list(dict.fromkeys(swaps.values()))[:20]:
        found = [use for use in uses([old], before) if use.role != "keyword"] if before.isidentifier() else []
        kept = {use.scopes[-1] for use in found if use.node.id not in swaps}
        gone = [use for use in found if use.scopes[-1] not in kept]
        if {use.declares for use in gone} == {True, False}:  # A name that is never read may be a mended typo.
            roles = {use.role for use in gone}
            others = [use for use in uses([old], after) if use.role in roles and use.node.id not in swaps]
            for ours, theirs in (gone, others), (others, gone):
                if {use.scopes[-1] for use in ours} & {scope for use in theirs for scope in use.scopes}:
                    return f"renames {before} to {after}, which is in use already"
    return None
