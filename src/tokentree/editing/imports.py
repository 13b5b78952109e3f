"""Adding the imports that rewritten parts need."""

import builtins
import re
import symtable
import sys
import warnings
from collections.abc import Iterator, Sequence

from ..options import Default, Request
from .calls import Calls
from .document import Document, Replacement, joined
from .languages import GO, PYTHON
from .parts import is_import
from .prompts import SYSTEM

_MOST_NAMES = 8
_ALIAS = 3  # As in `np` and `plt`.
_BEGUN = {PYTHON: "```python\n", GO: "```go\n"}


def import_replacements(
    calls: Calls, document: Document, replacements: Sequence[Replacement], offered: Sequence[str]
) -> list[Replacement]:
    """The imports that `replacements` call for. `offered` are those that the model wrote above its parts."""
    changed = joined(line for one in replacements for line in one.lines)
    statements = _needed(calls, document, document.edited(replacements), offered, changed)
    if not statements:
        return []
    added = _placed(document, statements)
    inside = next((one for one in replacements if one.start < added.start < one.end), None)
    return [Replacement(inside.end, inside.end, added.lines) if inside else added]


def _needed(calls: Calls, old: Document, new: Document, offered: Sequence[str], changed: str) -> list[str]:
    if new.language not in _BEGUN:
        present = {line.strip() for line in new.lines}
        return [line for line in dict.fromkeys(offered) if line not in present]
    (used_before, bound_before), (used, bound) = _names(old), _names(new)
    missing = used - bound - (used_before - bound_before)
    if gone := sorted(missing & bound_before):
        warnings.warn(f"the edit removes {', '.join(gone)}, which the file still uses", stacklevel=2)
    statements = []
    for name in sorted(missing - bound_before)[:_MOST_NAMES]:
        given = next((line for line in offered if re.search(rf"\b{name}\b", line)), None)
        if not given and new.language is PYTHON and name in sys.stdlib_module_names and f"{name}." in changed:
            given = f"import {name}"
        if statement := given or _ask(calls, new, name, changed):
            statements.append(statement)
    return list(dict.fromkeys(statements))


def _placed(document: Document, statements: Sequence[str]) -> Replacement:
    """Puts them after the first run of imports, or else before the first statement."""
    parts = document.root.children
    first = next((at for at, part in enumerate(parts) if part.kind == "imports"), None)
    if first is None:
        code = (
            part
            for part in parts
            if part.head not in document.syntax.comments
            and not document.lines[part.head].startswith(("package ", "#!"))
        )
        at = next((part.start for part in code), len(document.lines))
        return Replacement(at, at, [*statements, ""])
    last = first
    while last + 1 < len(parts) and parts[last + 1].kind == "imports":
        if parts[last + 1].start > parts[last].end and "__future__" not in document.lines[parts[last].head]:
            break
        last += 1
    end = parts[last].end
    if document.language is GO and document.lines[end - 1] == ")":
        return Replacement(end - 1, end - 1, [f"\t{line.removeprefix('import ')}" for line in statements])
    return Replacement(end, end, list(statements))


def _names(document: Document) -> tuple[set[str], set[str]]:
    """The global names that the text uses, and those that it defines or imports."""
    text = joined(document.lines)
    if document.language is GO:
        code = re.sub(r"//.*", "", text)
        qualifiers = set(re.findall(r"(?<![\w.\"])([a-z]\w*)\.[A-Z]", code))
        return qualifiers, set(re.findall(r"\b(\w+)\b(?!\.)", code))
    if re.search(r"(?m)^from \S+ import \*", text):
        return set(), set()
    try:
        with warnings.catch_warnings(action="ignore"):
            # Annotations that are never evaluated still need their names imported.
            module = symtable.symtable(text.replace("from __future__ import annotations", "pass"), "<edit>", "exec")
    except (SyntaxError, ValueError, RecursionError):
        return set(), set()
    symbols = [
        one for table in _tables(module) for one in table.get_symbols() if table is module or one.is_global()
    ]
    bound = {one.get_name() for one in symbols if one.is_assigned() or one.is_imported() or one.is_parameter()}
    used = {one.get_name() for one in symbols if one.is_referenced() and not one.get_name().startswith("__")}
    return used - set(dir(builtins)), bound


def _tables(table: symtable.SymbolTable) -> Iterator[symtable.SymbolTable]:
    yield table
    for child in table.get_children():
        yield from _tables(child)


def _ask(calls: Calls, document: Document, name: str, changed: str) -> str | None:
    """The model's import of `name`. Models invent Python modules, so only familiar ones are taken."""
    use = next((line.strip() for line in changed.splitlines() if re.search(rf"\b{name}\b", line)), name)
    request = f"This code uses `{name}`:\n{use}\n\nReply with the line that imports `{name}`."
    shapes = {
        PYTHON: rf"from [a-z_.]{{1,40}} import {name}|import [a-z_.]{{1,40}} as {name}",
        GO: rf'import "([a-z0-9./-]{{1,60}}/)?{name}"',
    }
    options = {
        key: value
        for key, value in calls.options.items()
        if key in ("template_args", "cache_salt", "deterministic")
    }
    options |= (
        {"regex": shapes[document.language], "max_tokens": 64} if calls.tokenizer else {"max_tokens": Default(1024)}
    )
    prompt = calls.messages(SYSTEM, request, _BEGUN[document.language])
    (answer,) = calls.generate([f"Importing {name}"], [Request(prompt, **options)], len(name))
    found = re.search(shapes[document.language], answer.text)
    if not found or not is_import(found[0]):
        return None
    module = found[0].split()[1].partition(".")[0]
    known = module in sys.stdlib_module_names or re.search(rf"(?m)^(from|import) {module}\b", document.text)
    usual = len(name) <= _ALIAS if " as " in found[0] else known
    if document.language is PYTHON and not usual:
        warnings.warn(f"the edit uses {name}, which the file neither defines nor imports", stacklevel=2)
        return None
    return found[0]
