"""The strict parsers of some languages, which find more than their tree-sitter grammars."""

import ast
import json
import re
import tomllib
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from xml.parsers import expat

import jsonc
import yaml
from pyflakes import checker, messages

from .document import Document, joined
from .languages import PYTHON

_TYPE_PARAMETERS = re.compile(
    r"(?m)^([ \t]*)(?:((?:async )?def \w+|class \w+)(\[.*?\])(?=[(:])|type (\w+)(\[.*?\])?(?= =))"
)
_UNDEFINED = messages.UndefinedName, messages.UndefinedExport, messages.UndefinedLocal


def parse_errors(document: Document) -> list[str]:
    """What each of the language's parsers says is wrong, or an empty string. The strictest comes first."""
    errors = []
    for parse in _PARSERS.get(document.language.name, ()):
        try:
            with warnings.catch_warnings(action="ignore"):
                parse(_plain_python(document) if document.language is PYTHON else joined(document.lines))
            errors.append("")
        except SyntaxError as error:
            errors.append(f"{error.msg}: {''.join(document.lines[(error.lineno or 1) - 1 :][:1]).strip():.100}")
        except (ValueError, RecursionError, MemoryError, yaml.YAMLError, expat.ExpatError) as error:
            errors.append(" ".join(str(error).split())[:200] or "it is nested too deeply")
    return errors


def undefined_names(document: Document) -> set[str]:
    text = joined(document.lines)
    if document.language.name == "go":  # Its packages are the only names that a file must declare itself.
        code = re.sub(r"//.*", "", text)
        return set(re.findall(r"(?<![\w.\"])([a-z]\w*)\.[A-Z]", code)) - set(re.findall(r"\b(\w+)\b(?!\.)", code))
    if document.language is not PYTHON or any(parse_errors(document)):
        return set()
    known = re.findall(r"\w+", " ".join(found[2] + found[4] for found in _TYPE_PARAMETERS.findall(text)))
    try:
        with warnings.catch_warnings(action="ignore"):
            found = checker.Checker(ast.parse(_plain_python(document)), document.name, known).messages
    except RecursionError:
        return set()
    return {one.message_args[0] for one in found if isinstance(one, _UNDEFINED)}


def _plain_python(document: Document) -> str:
    """Without a notebook's magics, and the type parameters that the Python which runs us may be too old for."""
    text = _TYPE_PARAMETERS.sub(r"\1\2\4", joined(document.lines))
    return re.sub(r"(?m)^([ \t]*)[%!].*", r"\1pass", text) if document.name.endswith(".ipynb") else text


def _compile(text: str) -> None:
    compile(text, "<edit>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)


def _unique(keys: Iterable[str]) -> None:
    if repeated := [key for key, count in Counter(keys).items() if count > 1]:
        raise ValueError(f"the key {repeated[0]!r} is repeated")


def _json_keys(text: str) -> None:
    jsonc.loads(text, object_pairs_hook=lambda pairs: _unique(key for key, _ in pairs))


def _yaml(text: str, *, keys: bool = False) -> None:
    """Composes and does not construct, so that an application's own tags pass."""
    stack, seen = list(yaml.compose_all(text, yaml.SafeLoader)), set[int]()
    while keys and stack:
        node = stack.pop()
        if isinstance(node, yaml.CollectionNode) and id(node) not in seen:
            seen.add(id(node))
            pairs = node.value if isinstance(node, yaml.MappingNode) else [(None, one) for one in node.value]
            _unique(key.value for key, _ in pairs if isinstance(key, yaml.ScalarNode) and key.value != "<<")
            stack += [value for _, value in pairs]


# A text that one parser never accepted, such as JSON with comments, is still held to the others.
_PARSERS: dict[str, list[Callable[[str], object]]] = {
    "python": [_compile],
    "json": [json.loads, jsonc.loads, _json_keys],
    "jsonc": [jsonc.loads, _json_keys],
    "yaml": [_yaml, lambda text: _yaml(text, keys=True)],
    "toml": [tomllib.loads],
    "xml": [lambda text: expat.ParserCreate().Parse(text, True)],
}
