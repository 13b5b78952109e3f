"""The strict parsers of some languages, which find more than their tree-sitter grammars."""

import ast
import json
import re
import tomllib
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any
from xml.parsers import expat

import jsonc
import yaml
from pyflakes import checker, messages

from .languages import PYTHON, Language

_TYPE_PARAMETERS = re.compile(
    r"(?m)^([ \t]*)(?:((?:async )?def \w+|class \w+)(\[.*?\])(?=[(:])|type (\w+)(\[.*?\])?(?= =))"
)
_UNDEFINED = messages.UndefinedName, messages.UndefinedExport, messages.UndefinedLocal


def parse_errors(language: Language, text: str) -> list[str]:
    """What each of the language's parsers says is wrong, or an empty string. The strictest comes first."""
    errors = []
    for parse in _PARSERS.get(language.name, ()):
        try:
            with warnings.catch_warnings(action="ignore"):
                parse(text)
            errors.append("")
        except SyntaxError as error:
            line = "".join(text.split("\n")[(error.lineno or 1) - 1 :][:1])
            errors.append(f"{error.msg}: {line.strip():.100}")
        except (ValueError, RecursionError, MemoryError, yaml.YAMLError, expat.ExpatError) as error:
            errors.append(" ".join(str(error).split())[:200] or "it is nested too deeply")
    return errors


def undefined_names(language: Language, text: str, filename: str) -> set[str]:
    """Those of a text that parses."""
    if language.name == "go":  # Its packages are the only names that a file must declare itself.
        code = re.sub(r"//.*", "", text)
        return set(re.findall(r"(?<![\w.\"])([a-z]\w*)\.[A-Z]", code)) - set(re.findall(r"\b(\w+)\b(?!\.)", code))
    if language is not PYTHON:
        return set()
    known = re.findall(r"\w+", " ".join(found[2] + found[4] for found in _TYPE_PARAMETERS.findall(text)))
    try:
        with warnings.catch_warnings(action="ignore"):
            found = checker.Checker(ast.parse(_plain_python(text)), filename, known).messages
    except RecursionError:
        return set()
    return {one.message_args[0] for one in found if isinstance(one, _UNDEFINED)}


def _plain_python(text: str) -> str:
    """Without the type parameters that the Python which runs us may be too old for."""
    return _TYPE_PARAMETERS.sub(r"\1\2\4", text)


def _compile(text: str) -> None:
    compile(_plain_python(text), "<edit>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)


def _unique(keys: Iterable[str]) -> None:
    if repeated := [key for key, count in Counter(keys).items() if count > 1]:
        raise ValueError(f"the key {repeated[0]!r} is repeated")


def _json_keys(text: str) -> None:
    jsonc.loads(text, object_pairs_hook=lambda pairs: _unique(key for key, _ in pairs))


def _yaml(loader: type[yaml.SafeLoader], text: str) -> None:
    """Composes and does not construct, so that an application's own tags pass."""
    list(yaml.compose_all(text, loader))


class _YamlKeys(yaml.SafeLoader):
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        _unique(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode) and key.value != "<<")
        return node


# A text that one parser never accepted, such as JSON with comments, is still held to the others.
_PARSERS: dict[str, list[Callable[[str], object]]] = {
    "python": [_compile],
    "json": [json.loads, jsonc.loads, _json_keys],
    "jsonc": [jsonc.loads, _json_keys],
    "yaml": [partial(_yaml, yaml.SafeLoader), partial(_yaml, _YamlKeys)],
    "toml": [tomllib.loads],
    "xml": [lambda text: expat.ParserCreate().Parse(text, True)],
}
