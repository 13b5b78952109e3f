"""What a parser knows about a text: its definitions, comments and errors, by line."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from importlib import import_module

import tree_sitter
from markdown_it import MarkdownIt

from ...deadline import check_deadline
from .languages import LANGUAGES, MARKDOWN, PLAIN, PYTHON, Language
from .parts import Part, PartKind, Syntax

_FUNCTIONS = re.compile(
    r"(generator_)?function_(definition|declaration|item|signature_item)|(method|constructor)_(definition|declaration)"
    r"|macro_definition|(singleton_)?method"
)
_CLASSES = re.compile(
    r"(abstract_)?class_(definition|declaration)|(interface|enum|record|struct|type_alias)_declaration"
    r"|(struct|enum|union|trait|impl|mod)_item|(class|struct|enum|union)_specifier|type_(spec|definition)"
    r"|class"
)
# In JavaScript a function often gets its name from what it is assigned to.
_BINDINGS = {"variable_declarator", "assignment_expression", "pair", "field_definition", "public_field_definition"}
_VALUES: dict[str, PartKind] = {
    "arrow_function": "function",
    "function_expression": "function",
    "generator_function": "function",
    "class": "class",
}
_LAMBDAS = {"lambda", "lambda_expression", "closure_expression", "func_literal"}
_STRINGS = {"string", "template_string", "raw_string_literal", "string_literal"}
# What the grammars of JSX and TypeScript lack, and text of the same length and shape that they have.
_SCRIPT_GAPS = (" & ", " | "), ("export type *", "export      *")
_TOLERATED = 0.1  # With errors in up to this share of the lines, as macros cause, the rest of the tree is used.


def scan(language: Language, lines: Sequence[str]) -> Syntax:
    if language is MARKDOWN:
        return _scan_markdown(lines)
    if language.name in ("toml", "ini"):
        return _scan_tables(lines)
    return _scan_code(language, lines) if language.grammar else Syntax()


def guess(lines: Sequence[str]) -> Language:
    """The language of a text that has no file name."""
    text = "\n".join(lines)
    signs = {one: len(re.findall(rf"(?m)^[ \t]*(?:{one.signs})", text)) for one in LANGUAGES if one.signs}
    for language, count in Counter(signs).most_common(4):
        if count and not scan(language, lines).errors:
            return language
    headings = re.search(r"(?m)^#{1,6} \S", text)
    if headings and (re.search(r"(?m)^(##+ |```)", text) or not re.search(r"(?m)[=;{]", text)):
        return MARKDOWN
    return PLAIN


@cache
def _grammar(name: str) -> tree_sitter.Language:
    module, function = name.split(".")
    return tree_sitter.Language(getattr(import_module(module), function)())


def _scan_code(language: Language, lines: Sequence[str]) -> Syntax:
    text = "".join(f"{line}\n" for line in lines)
    for valid, known in _SCRIPT_GAPS if "script" in language.grammar else ():
        text = text.replace(valid, known)
    tree = tree_sitter.Parser(_grammar(language.grammar)).parse(text.encode())
    syntax, broken, stack = Syntax(), set[int](), tree.root_node.children[::-1]
    while stack:
        node = stack.pop()
        if node.is_error or node.is_missing:
            syntax.errors.append(node.start_point[0])
            broken.update(_rows(node))
        elif not node.child_count:
            syntax.leaves.append(node)
        if node.type.endswith("comment") or node.type in _STRINGS:
            rows = _rows(node)
            syntax.continued.update(rows[1:])
            if _is_remark(node, language) and not lines[rows[0]].encode()[: node.start_point[1]].strip():
                syntax.comments.update(rows)
        elif node.child_count and (definition := _definition(node)):
            check_deadline()
            syntax.definitions.append(definition)
        stack += reversed(node.children)
    syntax.errors += [0] * tree.root_node.is_error
    syntax.parsed = len(broken) <= _TOLERATED * len(lines) and not tree.root_node.is_error
    return syntax


def _rows(node: tree_sitter.Node) -> range:
    first, (last, column) = node.start_point[0], node.end_point
    return range(first, max(first + 1, last + (column > 0)))


def _is_remark(node: tree_sitter.Node, language: Language) -> bool:
    if node.type not in _STRINGS:
        return True
    return language is PYTHON and node.parent is not None and node.parent.type in ("expression_statement", "block")


def _definition(node: tree_sitter.Node) -> Part | None:
    kind = _kind(node.type)
    if node.type in _BINDINGS:
        value = node.child_by_field_name("value") or node.child_by_field_name("right")
        kind = _VALUES.get(value.type) if value else None
    if not kind or (node.type.endswith("_specifier") and not node.child_by_field_name("body")):
        return None
    names = _names(node)
    if receiver := node.child_by_field_name("receiver"):
        names = _words(receiver)[-1:] + names
    start = node.parent if node.parent and node.parent.type == "decorated_definition" else node
    row, block = start.start_point[0], start.parent.id if start.parent else 0
    return Part(row, _rows(node).stop, kind, row, names, _arity(node), block) if names else None


def _arity(node: tree_sitter.Node) -> tuple[int, int]:
    holders = node, node.child_by_field_name("declarator"), node.child_by_field_name("value")
    lists = [one for holder in holders if holder for one in holder.children_by_field_name("parameters")]
    texts = [one.text or b"" for own in lists for one in own.named_children if "comment" not in one.type]
    return sum(not re.search(rb"^[*/]|[=?]|\.\.\.", text) for text in texts), len(texts)


def scope_kind(node: tree_sitter.Node) -> PartKind | None:
    return _kind(node.type) or _VALUES.get(node.type) or ("function" if node.type in _LAMBDAS else None)


@cache
def _kind(node_type: str) -> PartKind | None:
    if _FUNCTIONS.fullmatch(node_type):
        return "function"
    return "class" if _CLASSES.fullmatch(node_type) else None


def _names(node: tree_sitter.Node) -> tuple[str, ...]:
    if inner := node.child_by_field_name("declarator"):  # C wraps the name in pointers and parameters.
        while "declarator" in inner.type and inner.named_children:
            inner = inner.child_by_field_name("declarator") or inner.named_children[-1]
        return _words(inner)
    for name in "name", "left", "key", "property", "type":
        if inner := node.child_by_field_name(name):
            return tuple(word for word in _words(inner) if word not in ("prototype", "this", "module", "exports"))
    return ()


def _words(node: tree_sitter.Node) -> tuple[str, ...]:
    """The identifiers in a name, without its type arguments."""
    return tuple(re.findall(r"[~#]?[\w$]+", re.sub(r"<.*>|\[.*\]", "", (node.text or b"").decode())))


def _scan_markdown(lines: Sequence[str]) -> Syntax:
    syntax, shown = Syntax(parsed=True), list(lines)
    if shown[:1] == ["---"] and "---" in shown[1:]:  # Front matter would be read as a heading.
        size = shown.index("---", 1) + 1
        shown[:size] = [""] * size
    tokens = MarkdownIt().disable("inline").parse("".join(f"{line}\n" for line in shown))
    headings = []
    for at, token in enumerate(tokens):
        if token.map and token.type == "fence":
            first, end = token.map
            syntax.continued.update(range(first + 1, end))
            syntax.errors += [first] * (end - first < 2 or token.markup not in lines[end - 1])
        elif token.map and token.type == "heading_open" and token.level == 0:
            headings.append((token.map[0], token.tag, re.sub(r"[`*]", "", tokens[at + 1].content)))
    syntax.definitions = _sections(lines, headings)
    return syntax


def _scan_tables(lines: Sequence[str]) -> Syntax:
    heads = ((at, re.match(r"\[\[?\s*([\w.][^][,]*?)\s*\]", line)) for at, line in enumerate(lines))
    return Syntax(_sections(lines, [(at, "", head[1]) for at, head in heads if head]), parsed=True)


def _sections(lines: Sequence[str], headings: Sequence[tuple[int, str, str]]) -> list[Part]:
    """Each heading is a line, a level and a title. Its section runs to the next of the same or a higher level."""
    sections = []
    for at, (start, level, title) in enumerate(headings):
        later = (headings[other] for other in range(at + 1, len(headings)))
        end = next((line for line, other, _ in later if other <= level), len(lines))
        while not lines[end - 1].strip():
            end -= 1
        sections.append(Part(start, end, "section", start, (title,)))
    return sections
