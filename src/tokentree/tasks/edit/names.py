"""Which declaration each use of a name belongs to, by the scopes of the syntax tree, and renaming by that."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tree_sitter import Node

from .document import Document
from .languages import PYTHON
from .syntax import scope_kind
from .view import whole_word

SELF = "self", "this", "cls"
_BINDS = re.compile(r"(?!(call|method_invocation|dotted_name|aliased_import|import_|export_|scoped_|jsx_))")
_TARGETS = re.compile(r"parameters$|typed_parameter|_pattern(_target)?$|pattern_list")
_ASSIGNS = "assignment", "for_statement", "for_in_clause", "for_in_statement", "short_var_declaration"


@dataclass(eq=False)
class Use:
    document: Document
    node: Node
    role: str
    """"plain", "member", "keyword", or "other" for one that cannot be renamed where it stands."""
    declares: bool
    scopes: list[Node | None]
    """From the innermost to the one that declares it. `None` is the top level, which all files share."""

    @property
    def receiver(self) -> str:
        return text_of(self.node.parent.children[0]) if self.node.parent else ""


def text_of(node: Node | None) -> str:
    return (node.text or b"").decode() if node else ""


def looks_like_code(word: str) -> bool:
    return bool(re.search(r"[_\d]|[a-z][A-Z]", word))


def uses(documents: Sequence[Document], name: str) -> list[Use]:
    found, pattern = [], re.compile(whole_word(name).encode())
    for document in documents:
        leaves = document.syntax.leaves if any(name in line for line in document.lines) else []
        code = (one for one in leaves if one.is_named and not re.search("comment|string|text", one.type))
        found += [_use(document, leaf, name) for leaf in code if pattern.search(leaf.text or b"")]
    borrowed = {use.scopes[0] for use in found if re.match("global|nonlocal", _parent(use.node).type)} - {None}
    for use in found:
        use.declares &= use.scopes[0] not in borrowed
    declaring = {use.scopes[0] for use in found if use.declares} | {None}
    for use in found:
        del use.scopes[1 + next(at for at, scope in enumerate(use.scopes) if scope in declaring) :]
    return found


def renamed(found: Sequence[Use], scopes: Collection[Node | None], new: str) -> dict[Document, Document] | None:
    """The documents in which the declarations in `scopes` and their uses have the new name, if that is certain."""
    old, documents = text_of(found[0].node), {use.document for use in found}
    chosen = [use for use in found if use.scopes[-1] in scopes]
    classes = {name_of(scope) for scope in scopes if _is_class(scope)}
    if classes or any(use.declares and use.role == "member" for use in chosen):
        members = [use for use in found if use.role == "member" and not use.declares]
        others = {use.scopes[0] for use in found if use.declares and _is_class(use.scopes[0])} - set(scopes)
        if others or any(use.receiver not in (*SELF, *classes) for use in members):
            return None
        if any(use.role == "keyword" and _callee(use) in classes for use in found):
            return None
        chosen = [use for use in chosen if use.role != "keyword" and use not in members] + members
    elif None in scopes and len(documents) > 1 and any(use.role == "member" for use in found):
        return None  # It may be an attribute of the module.
    else:
        functions = {name_of(scope).removesuffix(".__init__").rpartition(".")[2] for scope in scopes if scope}
        keywords = [use for use in found if use.role == "keyword" and _callee(use) in functions]
        chosen = [use for use in chosen if use.role in ("plain", "other")] + keywords
    if any(use.role == "other" for use in chosen):
        return None
    result, spans = {}, [range(one.start_point[0], one.end_point[0] + 1) for one in scopes if one and not classes]
    for document in documents:
        points = {tuple(use.node.start_point) for use in chosen if use.document is document}
        for row in document.syntax.comments if points and looks_like_code(old) else ():
            mentions = re.finditer(rf"\b{re.escape(old)}\b".encode(), document.lines[row].encode())
            points |= {(row, one.start()) for one in mentions if not spans or any(row in span for span in spans)}
        result[document] = document.patched((row, at, at + len(old.encode()), new) for row, at in points)
    return result


def name_of(scope: Node | None) -> str:
    """The dotted name of a function or class."""
    names: list[str] = []
    while scope:
        if scope_kind(scope):
            name = scope.child_by_field_name("name") or scope.child_by_field_name("declarator")
            names[:0] = re.findall(r"[\w$]+", text_of(name))[:1]
        scope = scope.parent
    return ".".join(names)


def _use(document: Document, node: Node, name: str) -> Use:
    parent, outer = _parent(node), _parent(_parent(node))
    if parent.type == "keyword_argument" and _is(node, "name"):
        return Use(document, node, "keyword", False, [None])
    is_dotted = text_of(node.prev_sibling) in (".", "->")
    is_member = is_dotted or node.type in ("property_identifier", "field_identifier")
    role = "other" if "shorthand" in node.type or text_of(node) != name else "member" if is_member else "plain"
    target = parent if is_member or parent.type == "expression_list" else node
    declares = _is(target, "left") and _parent(target).type in _ASSIGNS
    if is_dotted:
        declares = _is(parent, "left") and "assignment" in outer.type and text_of(parent.children[0]) in SELF
    elif _is(node, "name", "declarator", "pattern", "parameter") or _TARGETS.search(parent.type):
        declares = bool(_BINDS.match(parent.type))
    scopes: list[Node | None] = []
    inner, is_own_name = node, True
    while around := inner.parent:
        is_own_name &= _is(inner, "name", "declarator")
        # Defaults, annotations and bases are evaluated outside their definition.
        is_outside = is_own_name or not (declares or _is(inner, "body") or document.language is not PYTHON)
        kind = None if is_outside else scope_kind(around)
        is_hidden = kind == "class" and scopes and document.language.name in ("python", "javascript", "typescript")
        if kind == "class" if is_member else kind and not is_hidden:
            scopes.append(around)
        inner = around
    return Use(document, node, role, declares, [*scopes, None])


def _parent(node: Node) -> Node:
    return node.parent or node


def _is(node: Node, *fields: str) -> bool:
    return any(_parent(node).child_by_field_name(name) == node for name in fields)


def _is_class(scope: Node | None) -> bool:
    return bool(scope and scope_kind(scope) == "class")


def _callee(keyword: Use) -> str:
    call = _parent(_parent(_parent(keyword.node)))
    return text_of(call.child_by_field_name("function")).rpartition(".")[2]
