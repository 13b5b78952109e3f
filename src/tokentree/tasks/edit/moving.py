"""Moving a definition without the model, which need not copy it and so cannot spoil it."""

import re
from collections.abc import Iterator, Sequence

from tree_sitter import Node

from .document import Document, Replacement, joined
from .languages import PYTHON
from .names import SELF, text_of, uses
from .parts import Part, indentation
from .pieces import Piece, end_of

Patch = tuple[int, int, int, str]

_NEEDS_CLASS = re.compile(r"\bsuper\(\)|\.__\w*[^\W_]\b|@\S*property")


def destinations(
    document: Document, part: Part, documents: Sequence[Document], names: Sequence[str]
) -> dict[str, Piece]:
    """Where `part` could go: out of its class, to another file, or into or beside a definition in `names`."""
    top = next(iter(part.ancestors()), part).start
    places = {"to the top level of the file": Piece(document, top, top, document.root)}
    for other in documents:
        places |= {f"to {other.name}": end_of(other, other.root)} if other is not document else {}
        for one in other.named:
            is_apart = other is not document or one.end <= part.start or part.end <= one.start
            if one.is_definition and one.name in names and one.parent and is_apart:
                path = ".".join(one.path)
                places |= {f"into the class `{path}`": end_of(other, one)} if one.kind == "class" else {}
                places[f"before `{path}`"] = Piece(other, one.start, one.start, one.parent)
                places[f"after `{path}`"] = Piece(other, one.end, one.end, one.parent)
    return places


def moved(document: Document, part: Part, place: Piece) -> tuple[dict[Document, Document], str | None]:
    """The changed documents, and a pattern for the code that the model must still adapt to the new owner."""
    source, target, name = document, place.document, re.escape(part.name)
    pattern = None if place.owner is part.parent else rf"\b{name}\b"
    if target is document and place.start in (part.start, part.end) and not pattern:
        return {}, None
    if target is document and document.language is PYTHON and pattern and place.owner is document.root:
        needs_class = _NEEDS_CLASS.search(joined(document.lines[part.start : part.end]))
        pattern = rf"(def |\.){name}\b" if needs_class else rf"\.{name}\b"
        source = target = _unbound(document, part)
        part = source.named[document.named.index(part)]
        at = place.start - (len(document.lines) - len(source.lines)) * (place.start > part.start)
        place = Piece(source, at, at, source.root)
    old, lines = indentation(source.lines[part.head]), []
    for row, line in enumerate(source.lines[part.start : part.end], part.start):
        is_data = row in source.syntax.continued and row not in source.syntax.comments
        shifts = line.startswith(old) and line.strip() and not is_data
        lines.append(place.margin + line[len(old) :] if shifts else line)
    is_before = any(child.start == place.start for child in place.owner.children)
    insertion = Replacement(place.start, place.start, [*lines, *place.gap] if is_before else [*place.gap, *lines])
    if target is source:
        return {document: source.edited([source.removal(part), insertion])}, pattern
    return {document: source.edited([source.removal(part)]), target: target.edited([insertion])}, pattern


def _unbound(document: Document, method: Part) -> Document:
    """A Python method written and called as a function, still in its place. It keeps `self` if it uses it."""
    found = uses([document], method.name)
    names = [use.node for use in found if use.declares and use.node.start_point[0] == method.head]
    if not (names and names[0].parent and method.parent):
        return document
    function, patches, kind = names[0].parent, list[Patch](), ""
    for row in range(method.start, method.head):
        if decorator := re.match(r"\s*@(static|class)method\b", document.lines[row]):
            patches.append((row, 0, len(document.lines[row].encode()), ""))
            kind = decorator[1]
    signature = function.child_by_field_name("parameters")
    first = next((one for one in signature.named_children if one.type != "comment"), None) if signature else None
    bound = "" if kind == "static" else text_of(first).partition(":")[0]
    is_only = sum(use.declares and use.scopes[0] is not None for use in found) == 1
    reach = range(len(document.lines)) if is_only else range(method.parent.start, method.parent.end)
    calls = [
        use.node.parent
        for use in found
        if use.role == "member" and use.node.parent and not use.declares
        if use.receiver == method.parent.name or (use.receiver in SELF and use.node.start_point[0] in reach)
    ]
    own = [use.node for use in uses([document], bound) if function in use.scopes] if bound.isidentifier() else []
    keeps = any(node.parent not in calls for node in own[1:]) or "super()" in text_of(function)
    if own and first and not keeps:
        patches += _without(first)
    for call in calls:
        patches += _direct(call, kind, bound=bool(bound), keeps=keeps)
    return document.patched(patches)


def _direct(member: Node, kind: str, *, bound: bool, keeps: bool) -> Iterator[Patch]:
    """`self.name(x)` as `name(x)` or `name(self, x)`. Nothing, where neither would mean the same."""
    receiver, call = text_of(member.children[0]), member.parent
    arguments = call.child_by_field_name("arguments") if call and call.children[0] == member else None
    is_passed = bound and not kind and receiver not in SELF  # As in `Shop.total(shop)`.
    if is_passed and not keeps:
        return
    if keeps and not is_passed:
        if not arguments or arguments.type != "argument_list":
            return
        first = "type(self)" if kind == "class" and receiver == "self" else receiver
        row, column = arguments.start_point
        comma = ", " if arguments.children[1].start_point[0] == row else ","
        yield row, column + 1, column + 1, first + comma * bool(arguments.named_children)
    yield from _cut(member, member.children[-1])


def _without(parameter: Node) -> Iterator[Patch]:
    """Takes out a parameter, its comma, and a slash that would then come first."""
    node: Node | None = parameter
    while node and (node == parameter or text_of(node) in (",", "/")):
        yield from _cut(node, node.next_sibling)
        node = node.next_sibling


def _cut(node: Node, upto: Node | None) -> Iterator[Patch]:
    """From the start of `node` to the start of `upto`, or to its own end if that is on another line."""
    row, column = node.start_point
    end = upto.start_point if upto and upto.start_point[0] == row else node.end_point
    if end[0] == row:
        yield row, column, end[1], ""
