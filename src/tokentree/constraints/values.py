"""JSON Schema as Lark rules that allow keys in any order, in any of the notations that models write.

llguidance's own compiler fixes the order of keys and writes only JSON. So objects and arrays are spelled out
here, and it keeps the numbers, the JSON strings and whatever needs schemas to be merged.
"""

import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from llguidance import regex_to_lark

from ..chat.replies.formats import Notation
from ..chat.replies.symbols import SPECIAL, to_bytes
from ..chat.schemas import Node, alternatives
from ..deadline import check_deadline
from ..errors import InputError

MAX_UNORDERED = 64
"""The bits in a rule's parameter. An object with more keys has them in the schema's order."""

_ANYTHING = "/(?s:.*)/"
_BARE_KEY = r"""/[^\x00-\x20"'<>=:,{}\[\]()\\]+/"""
_QUOTED_KEY = r"""/[^\x00-\x1f"'\\]+/"""
_PYTHON_TEXT = r"""/([^'\\]|\\[nrt\\'"])*/"""
_CODE_POINT = r"[0-9a-cefA-CEF][0-9a-fA-F]{3}|[dD][0-7][0-9a-fA-F]{2}"
_SURROGATES = r"[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_JSON_STRING = rf"""/"([^"\\\x00-\x1f]|\\["\\\/bfnrt]|\\u({_CODE_POINT}|{_SURROGATES}))*"/"""
_DATE = "[0-9]{4}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_LEAP_DAY = "([0-9]{2}(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)-02-29"
_TIME = r"([01][0-9]|2[0-3])(:[0-5][0-9]){2}(\.[0-9]+)?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])"
_OCTET = "(25[0-5]|(2[0-4]|1[0-9]|[1-9])?[0-9])"
_FORMATS = {
    "date": f"{_DATE}|{_LEAP_DAY}",
    "time": _TIME,
    "date-time": f"({_DATE}|{_LEAP_DAY})T{_TIME}",
    "uuid": "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
    "ipv4": rf"{_OCTET}(\.{_OCTET}){{3}}",
    "email": r"[A-Za-z0-9_%+-]+(\.[A-Za-z0-9_%+-]+)*@[A-Za-z0-9]+([.-][A-Za-z0-9]+)*\.[A-Za-z]{2,}",
    "uri": r"[a-z][a-z0-9+.-]*:[A-Za-z0-9._~:\/?#@!$&()*+,;=%-]+",
}

Member = Callable[[str | None, str, Any], str]
"""Makes the rule for one member of an object, from its key (if listed), the keys that it is not, and its schema."""


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


class LarkGrammar:
    """A Lark grammar in the making. `encode` turns a template's text into symbols.

    With `ordered`, keys come in the schema's order.
    """

    def __init__(self, encode: Callable[[str], str], ordered: bool) -> None:
        self.encode = encode
        self.ordered = ordered
        self.lines: list[str] = []
        self._names: dict[str, str] = {}
        self._count = 0

    def name(self) -> str:
        self._count += 1
        return f"r{self._count}"

    def define(self, body: str, *, terminal: bool = False, lazy: bool = False) -> str:
        key = f"{terminal} {lazy} {body}"
        if key not in self._names:
            self._names[key] = name = self.name().upper() if terminal else self.name()
            self.lines.append(f"{name}{'[lazy]' if lazy else ''}: {body}")
        return self._names[key]

    def either(self, options: list[str]) -> str:
        """The empty string if there are no options."""
        options = list(dict.fromkeys(filter(None, options)))
        return self.define(" | ".join(options)) if options else ""

    def markup(self, text: str) -> str:
        return self.symbols(self.encode(text))

    def symbols(self, symbols: str) -> str:
        """A lexeme for each character, since the lexer is greedy and one marker often begins like another."""
        items: list[str] = []
        for at, part in enumerate(SPECIAL.split(symbols)):
            items += [f"<[{ord(part) - 256}]>"] if at % 2 else map(quoted, to_bytes(part).decode())
        return self.define(" ".join(items) or '""')


class Values:
    """The rules for the values of one schema. A method returns the empty string where no value can be written."""

    def __init__(self, rules: LarkGrammar, root: Any, notation: Notation) -> None:
        self.rules = rules
        self.root = root
        self._notation = notation
        self._known: dict[str, str] = {}

    def value(self, schema: Any) -> str:
        check_deadline()
        key = json.dumps(schema)
        if key not in self._known:
            options = alternatives(schema, self.root)
            self._known[key] = name = (
                self.rules.name() if options else ""
            )  # Named first, as it may refer to itself.
            if options:
                bodies = [self.of_kind(kind, node) for kind, node in options]
                self.rules.lines.append(f"{name}: {self.rules.either(bodies) or self._json(schema)}")
        return self._known[key]

    def of_kind(self, kind: str | None, node: Node) -> str:
        rules, notation = self.rules, self._notation
        if kind == "string":
            return self._string(node)
        if kind in ("boolean", "null") and notation.python:
            members = node.get("enum", [True, False] if kind == "boolean" else [None])
            return rules.either([quoted(write(one)) for one in members for write in (json.dumps, repr)])
        is_free = notation.quote == '"' and not node.keys() - {"type"}
        if kind == "object" and is_plain_object(node) and not is_free:
            members, optional = self.members(node, self._member, rules.markup(notation.comma))
            inside = f"{members}{'?' if optional else ''}" if members else ""
            return rules.define(f'"{{" {inside} "}}"') if members or optional else ""
        if kind == "array" and node.keys() <= {"type", "items", "minItems", "maxItems"} and not is_free:
            return self._array(node)
        return self._json(node)

    def members(self, node: Node, member: Member, separator: str) -> tuple[str, bool]:
        """The rule for one or more of an object's members, and whether there may be none."""
        others = node.get("additionalProperties", True)
        required = dict.fromkeys(node.get("required", ()))
        schemas = dict.fromkeys(required, others) | node.get("properties", {})
        listed = {key: member(key, "", schema) for key, schema in schemas.items()}
        if not all(listed[key] for key in required):
            return "", False
        extra = member(None, " | ".join(map(quoted, schemas)), others)
        pairs = list(filter(None, listed.values()))
        if not pairs:
            return extra and self.rules.define(f"{extra} ({separator} {extra})*"), True
        if self.rules.ordered or len(pairs) > MAX_UNORDERED:
            keys = node.get("properties", {}) | required
            return self._ordered(
                [(listed[key], key in required) for key in keys if listed[key]], separator
            ), not required
        some, rest = self.rules.name(), self.rules.name()
        steps = [f"{pair} {rest}::set_bit({bit}) %if bit_clear({bit})" for bit, pair in enumerate(pairs)]
        steps += [f"{extra} {rest}::_"] if extra else []
        done = f" %if is_ones([0:{len(required)}])" if required else ""
        more = "" if extra else f" %if not(is_ones([0:{len(pairs)}]))"
        self.rules.lines.append(f"{some}::_ : {' | '.join(steps)}")
        self.rules.lines.append(f'{rest}::_ : ""{done} | {separator} {some}::_{more}')
        return self.rules.define(f"{some}::0x0"), not required

    def _ordered(self, pairs: list[tuple[str, bool]], separator: str) -> str:
        """Each of `pairs` is a member's rule, and whether it is required."""
        rest, rest_is_required = "", False
        for pair, is_required in reversed(pairs):
            following = f"({separator} {rest}){'' if rest_is_required else '?'}" if rest else ""
            rest = self.rules.define(f"{pair} {following}" + (f" | {rest}" if rest and not is_required else ""))
            rest_is_required |= is_required
        return rest

    def key(self, key: str | None, listed: str, *, bare: bool) -> str:
        """A listed key, or any other."""
        if key is not None:
            return quoted(key)
        pattern = _BARE_KEY if bare else _QUOTED_KEY
        return self.rules.define(f"{pattern} & ~({listed})" if listed else pattern, terminal=True)

    def _member(self, key: str | None, listed: str, schema: Any) -> str:
        rules, notation = self.rules, self._notation
        if not (value := self.value(schema)):
            return ""
        if notation.bare_keys and (key is None or re.fullmatch(r"[^\s\"':,{}\[\]]+", key)):
            keys = [self.key(key, listed, bare=True)]
        elif key is None:
            name = self.key(None, listed, bare=False)
            marks = map(quoted, "\"'" if notation.quote == "'" else '"')
            keys = [rules.define(f"{mark} {name} {mark}", terminal=True) for mark in marks]
        else:
            keys = [
                quoted(quoted(key)),
                *([quoted(repr(key))] if notation.quote == "'" and key.isprintable() else []),
            ]
        return rules.define(f"{rules.either(keys)} {rules.markup(notation.colon)} {value}")

    def _array(self, node: Node) -> str:
        least, most = node.get("minItems", 0), node.get("maxItems")
        item = self.value(node.get("items", True)) if most != 0 else ""
        if not item or (most is not None and most < least):
            return "" if least else self.rules.define('"[" "]"')
        following = self.rules.define(f"{self.rules.markup(self._notation.comma)} {item}")
        repeat = f"{following}{{{max(least - 1, 0)},{'' if most is None else most - 1}}}" if most != 1 else ""
        return self.rules.define(f'"[" ({item} {repeat}){"" if least else "?"} "]"')

    def _string(self, node: Node) -> str:
        rules, quote = self.rules, self._notation.quote
        # Models often escape letters that are not ASCII, which llguidance's own strings do not allow.
        is_free = not node.keys() - {"type"}
        as_json = partial(rules.define, _JSON_STRING, terminal=True) if is_free else partial(self._json, node)
        if quote == '"':
            return as_json()
        if quote != "'":
            text = self.bare_string(node, quote)
            return text and rules.define(f"{rules.markup(quote)} {text}")
        # An escape would upset the count of characters, and patterns.
        limits = _limits(node)
        text = rules.define(" & ".join([r"/[^'\\]*/", *limits]) if limits else _PYTHON_TEXT, terminal=True)
        return rules.either([as_json(), rules.define(f'"\'" {text} "\'"', terminal=True)])

    def bare_string(self, node: Node, end: str) -> str:
        """Text without escapes, and the marker that ends it."""
        rules = self.rules
        delimiter, *rest = SPECIAL.split(rules.encode(end), maxsplit=1)
        literal = quoted(to_bytes(delimiter).decode())
        limits = _limits(node)
        if limits and not rest:
            limits.append(f"~({_ANYTHING} {literal} {_ANYTHING})")
        text = rules.define(" & ".join([_ANYTHING, *limits]), terminal=True)
        if not rest:
            return rules.define(f"{text} {literal}", lazy=True)
        whole = rules.define(f"{text} {literal}", terminal=True) if delimiter else text
        return rules.define(f"{whole} {rules.symbols(''.join(rest))}")

    def _json(self, node: Any) -> str:
        notation = self._notation
        layout = {"item_separator": notation.comma, "key_separator": notation.colon, "whitespace_flexible": False}
        text = json.dumps(node)
        if '"$ref"' in text:  # The whole schema goes along as a definition, so that references still find it.
            root = {key: value for key, value in self.root.items() if key not in ("$id", "$schema")}
            text = json.dumps({**node, "$defs": {"root": root}})
            text = re.sub(r'"\$ref": "#(?=[/"])', '"$ref": "#/$defs/root', text)
        return self.rules.define(f"%json {json.dumps({**json.loads(text), 'x-guidance': layout})}")


def is_plain_object(node: Node) -> bool:
    return node.keys() <= {"type", "properties", "required", "additionalProperties"}


def _limits(node: Node) -> list[str]:
    """The terminals that a string's own text must match."""
    if "enum" in node:
        return [f"({' | '.join(map(quoted, node['enum']))})"]
    limits = []
    if node.keys() & {"minLength", "maxLength"}:
        limits.append(f"/(?s:.{{{node.get('minLength', 0)},{node.get('maxLength', '')}}})/")
    if "pattern" in node:
        limits.append(_search(node["pattern"]))
    if node.get("format") in _FORMATS:
        limits.append(f"/{_FORMATS[node['format']]}/")
    return limits


def _search(pattern: str) -> str:
    """A schema's pattern may match anywhere, unless it is anchored."""
    outside_classes = re.sub(r"\\.|\[(?:\\.|[^\]])*\]", "", pattern)
    before, after = ("" if anchor in outside_classes else "(?s:.*)" for anchor in "^$")
    try:
        return f"/{before}(?:{regex_to_lark(pattern, 'dw')}){after}/"
    except ValueError as error:
        raise InputError(f"the pattern {pattern!r:.80} cannot be enforced: {error}") from None
