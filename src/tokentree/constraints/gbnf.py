"""llama.cpp's GBNF, rewritten as Lark with the same language.

GBNF works on characters, while llguidance lexes greedily: as one lexeme, `[a-z]*` would swallow the `a`
of `[a-z]* "a"`. So every lexeme here is a single character, and the parser does all the work.
"""

import re
from collections.abc import Mapping
from typing import NoReturn

from ..deadline import check_deadline
from ..errors import InputError

MAX_NESTING = 25  # llguidance allows 30, and needs a few for itself.
MAX_REPEAT = 100_000
MAX_CHARACTERS = 65_535  # Each is a symbol, and llguidance takes no more than that.

_RULE_START = re.compile(r"^\s*[\w-]+\s*::=", re.MULTILINE)
_BLANK = re.compile(r"(?:\s|#[^\r\n]*)*")
_NAME = re.compile(r"[A-Za-z0-9_-]+")
_REPEAT = re.compile(r"[*+?]|\{\s*(\d{1,9})\s*(?:(,)\s*(\d{1,9})?\s*)?\}")
_CHARACTER = re.compile(r"\\(x[0-9A-Fa-f]{2}|u[0-9A-Fa-f]{4}|U[0-9A-Fa-f]{8}|[trn\\\"\[\]-])|([^\\])")
_PLAIN = re.compile(r'[^"\\]+')
_TOKEN = re.compile(r"(!?)(<\[(\d{1,9})\]>|<[^>]*>)")


def is_gbnf(source: str) -> bool:
    return "::=" in source and any(_RULE_START.match(line) for line in source.splitlines())


def to_lark(source: str, specials: Mapping[str, int]) -> str:
    return _Parser(source, specials).grammar()


class _Parser:
    def __init__(self, source: str, specials: Mapping[str, int]) -> None:
        self._source = source
        self._specials = specials
        self._at = 0
        self._characters = 0
        self._numbers: dict[str, int] = {"root": 0}
        self._first_use = {"root": 0}

    def grammar(self) -> str:
        rules: dict[str, str] = {}
        while self._peek():
            name = self._take(_NAME) or self._fail("expected the name of a rule")
            if self._peek(3) != "::=":
                self._fail("expected ::=")
            self._at += 3
            rules[name[0]] = f"{self._rule(name[0])}: {self._alternatives(0)}"
        if missing := [name for name in self._numbers if name not in rules]:
            self._at = self._first_use[missing[0]]
            self._fail(f"the rule {missing[0]!r} is not defined")
        return "\n".join(["start: r0", *rules.values(), ""])

    def _rule(self, name: str) -> str:
        self._first_use.setdefault(name, self._at)
        return f"r{self._numbers.setdefault(name, len(self._numbers))}"

    def _alternatives(self, depth: int) -> str:
        if depth > MAX_NESTING:
            self._fail(f"groups and repeats nest more than {MAX_NESTING} levels deep")
        options = [self._sequence(depth)]
        while self._peek() == "|":
            self._at += 1
            options.append(self._sequence(depth))
        return " | ".join(options)

    def _sequence(self, depth: int) -> str:
        check_deadline()
        items = []
        while self._peek() not in ("", "|", ")") and not _RULE_START.match(self._source[self._at : self._at + 256]):
            item, level = self._atom(depth), depth
            while self._peek() and (repeat := self._take(_REPEAT)):
                level += 1
                least, most = int(repeat[1] or 0), int(repeat[3] or repeat[1] or 0)
                if not least <= most <= MAX_REPEAT or level > MAX_NESTING:
                    self._fail(f"bad repeat {repeat[0]}: counts must rise, up to {MAX_REPEAT:,}, and not pile up")
                never = repeat[1] and not most and (repeat[3] or not repeat[2])
                item = '""' if never else f"({item}){''.join(repeat[0].split())}"
            items.append(item)
        return " ".join(items) or '""'

    def _atom(self, depth: int) -> str:
        check_deadline()
        if token := self._take(_TOKEN):
            number = token[3] or self._specials.get(token[2])
            if number is None:
                self._fail(f"{token[2]} is not a special token of this model")
            return f"<[{'^' if token[1] else ''}{number}]>"
        if name := self._take(_NAME):
            return self._rule(name[0])
        opening = self._source[self._at]
        if opening not in '.("[':
            self._fail(f"unexpected {opening!r}")
        self._at += 1
        if opening == ".":
            return "/(?s:.)/"
        if opening == "[":
            return self._class()
        if opening == '"':
            return self._string()
        inner = self._alternatives(depth + 1)
        if not self._skip(")"):
            self._fail("expected )")
        return f"({inner})"

    def _string(self) -> str:
        characters: list[str] = []
        while not self._skip('"'):
            plain = self._take(_PLAIN)
            characters += [f"\\U{ord(one):08X}" for one in plain[0]] if plain else [self._character()]
        self._characters += len(characters)
        if self._characters > MAX_CHARACTERS:
            self._fail(f"its strings have more than {MAX_CHARACTERS:,} characters; use Lark, or choices")
        return " ".join(f"/{character}/" for character in characters) or '""'

    def _class(self) -> str:
        negated, members = self._skip("^"), []
        while not self._skip("]"):
            members.append(self._character())
            if not self._source.startswith("-]", self._at) and self._skip("-"):
                low, high = members[-1], self._character()
                if low > high:
                    self._fail("the range runs backwards")
                members[-1] = f"{low}-{high}"
        if not members:
            self._fail("the character class is empty")
        return f"/[{'^' if negated else ''}{''.join(members)}]/"

    def _character(self) -> str:
        """As a regex escape of fixed width, so that characters compare as strings."""
        found = self._take(_CHARACTER) or self._fail("a bad escape, or a string or class that never ends")
        escape = found[1] or ""
        plain = found[2] or {"t": "\t", "r": "\r", "n": "\n"}.get(escape, escape)
        code = int(escape[1:], 16) if len(escape) > 1 else ord(plain)
        if code > 0x10FFFF or 0xD800 <= code < 0xE000:
            self._fail(f"\\{escape} is not a Unicode character")
        return f"\\U{code:08X}"

    def _peek(self, size: int = 1) -> str:
        self._take(_BLANK)
        return self._source[self._at : self._at + size]

    def _skip(self, text: str) -> bool:
        found = self._source.startswith(text, self._at)
        if found:
            self._at += len(text)
        return found

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._source, self._at):
            self._at = found.end()
        return found

    def _fail(self, problem: str) -> NoReturn:
        lines = self._source[: self._at].split("\n")
        raise InputError(f"the GBNF grammar fails at line {len(lines)}, column {len(lines[-1]) + 1}: {problem}")
