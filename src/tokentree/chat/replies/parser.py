"""Reads tool calls as they are written, and gives their arguments as JSON whatever the format."""

import codecs
import json
import re
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from ..schemas import alternatives, is_valid
from .formats import SLOT, CallStyle, Pairs
from .symbols import WHITESPACE, of_text, to_bytes

T = TypeVar("T")
Reading = Generator[None, None, T]
"""Yields whenever it needs more symbols."""

_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
_WORD = re.compile(r"[\w.+-]*", re.ASCII)
_BLANK = re.compile(f"[{WHITESPACE}]*")
_ID = re.compile(r"[\w-]*", re.ASCII)
_INSIDE = {quote: re.compile(rf"(?:[^{quote}\\]|\\.)*", re.S) for quote in "\"'"}
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "\\": "\\", "'": "'", '"': '"'}
_CDATA = re.compile(r"<!\[CDATA\[(.*)\]\]>", re.S)
_LONE_VALUE = CallStyle("", "{name}{arguments}", None, "\0")


class MalformedCallError(ValueError):
    """The text is not in the format. The grammar never lets a model write such text."""


@dataclass
class ParsedCall:
    name: str
    arguments: str = ""
    """JSON text, which only ever grows."""
    complete: bool = False


class CallParser:
    """`schemas` has each tool's parameters by its name. `encode` turns a template's text into symbols."""

    def __init__(
        self, styles: Sequence[CallStyle], schemas: Mapping[str, Any], encode: Callable[[str], str]
    ) -> None:
        self.calls: list[ParsedCall] = []
        self._schemas = schemas
        self._encode = encode
        self._text = ""
        self._final = False
        self._quote = '"'
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._reading = self._read_calls(styles)

    def feed(self, symbols: str, *, final: bool = False) -> None:
        """`final` says that the reply ended by itself, and was not cut short."""
        self._text += symbols
        self._final = final
        next(self._reading, None)

    def _read_calls(self, styles: Sequence[CallStyle]) -> Reading[None]:
        openings = {self._encode(lead + style.opening): style for style in styles for lead in ("", style.lead)}
        style = openings[(yield from self._one_of(openings))]
        self._quote = self._encode(style.notation.quote)
        closing = self._encode(style.closing)
        ends = [closing] if style.between is None else [closing, self._encode(style.between)]
        while True:
            yield from self._read_call(style, ends)
            if (yield from self._one_of(ends)) == closing:
                return

    def _read_call(self, style: CallStyle, ends: list[str]) -> Reading[None]:
        names = {of_text(name): name for name in self._schemas}
        call = None
        for part in SLOT.split(style.call):
            if part == "{name}":
                name = names[(yield from self._one_of(names))]
                if call is None:
                    self.calls.append(call := ParsedCall(name))
            elif part == "{arguments}":
                yield from self._read_pairs(style.pairs, ends) if style.pairs else self._read_value()
                self.calls[-1].complete = True
            elif part in ("{id}", "{index}"):
                yield from self._run(_ID)
            else:
                yield from self._one_of([self._encode(part)])

    def _read_pairs(self, pairs: Pairs, ends: list[str]) -> Reading[None]:
        middles = {self._encode(middle) for middle in pairs.middles.values()}
        onward, empty = self._encode(pairs.first), self._encode(pairs.empty)
        comma = ""
        self._write("{")
        while (yield from self._peek([onward, *(empty + end for end in ends)])) == onward:
            self._take(len(onward))
            key = to_bytes((yield from self._until(middles))).decode(errors="replace")
            self._write(of_text(f"{comma}{json.dumps(key, ensure_ascii=False)}: "))
            yield from self._read_argument(pairs, key, (yield from self._one_of(middles)))
            onward, empty, comma = self._encode(pairs.separator), "", ", "
        self._take(len(empty))
        self._write("}")

    def _read_argument(self, pairs: Pairs, key: str, middle: str) -> Reading[None]:
        root = self._schemas[self.calls[-1].name]
        schema = _property(root, key)
        kinds = {kind for kind, written in pairs.middles.items() if self._encode(written) == middle}
        possible = {kind for kind, _ in alternatives(schema, root)}
        if len(kinds) > 1 and None not in possible:
            kinds &= possible
        if pairs.string_end is None or "string" not in kinds:
            yield from self._read_value()
            yield from self._one_of([self._encode(pairs.value_end)])
        elif kinds == {"string"} and not pairs.cdata:
            yield from self._read_bare_string(self._encode(pairs.string_end))
        else:
            end = self._encode(pairs.string_end)
            self._write(of_text(_guess((yield from self._until([end])), schema, root, pairs.cdata)))
            self._take(len(end))

    def _read_value(self) -> Reading[None]:
        """Any notation's value. JSON is part of every notation."""
        brackets: list[str] = []
        expects_key = False
        while True:
            yield from self._run(_BLANK)
            start = yield from self._peek([self._quote, *"\"'{}[],:", ""])
            if start in _INSIDE:
                yield from self._read_quoted_string(self._take(1))
            elif start == self._quote:
                self._take(len(start))
                yield from self._read_bare_string(start)
            elif start:
                self._write(self._take(1) + (" " if start in ",:" else ""))
                brackets = [*brackets, start] if start in "{[" else brackets[:-1] if start in "}]" else brackets
            elif expects_key:
                key = to_bytes((yield from self._until([":"]))).decode(errors="replace")
                self._write(of_text(json.dumps(key, ensure_ascii=False)))
            elif word := (yield from self._run(_WORD)):
                self._write(_CONSTANTS.get(word, word))
            else:
                raise MalformedCallError(f"expected a value, not {self._text[:20]!r}")
            if not brackets:
                return
            expects_key = brackets[-1] == "{" and start in ("{", ",")

    def _read_quoted_string(self, quote: str) -> Reading[None]:
        """JSON's or Python's, after its first quote."""
        self._write('"')
        while True:
            text = self._take(_length(_INSIDE[quote], self._text))
            if quote == "'":
                text = _escaped(re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[0]), text))
            self._write(text)
            if self._text.startswith(quote):
                self._take(1)
                return self._write('"')
            yield from self._more()

    def _read_bare_string(self, end: str) -> Reading[None]:
        self._write('"')
        while (at := self._text.find(end)) < 0:
            starts = range(max(len(self._text) - len(end), 0), len(self._text) + 1)
            self._write(_escaped(self._take(next(at for at in starts if end.startswith(self._text[at:])))))
            yield from self._more()
        self._write(_escaped(self._take(at)) + '"')
        self._take(len(end))

    def _peek(self, literals: Iterable[str]) -> Reading[str]:
        """The longest of `literals` that comes next."""
        while not self._final and any(
            len(one) > len(self._text) and one.startswith(self._text) for one in literals
        ):
            yield
        found = [one for one in literals if self._text.startswith(one)]
        if not found:
            raise MalformedCallError(f"expected one of {list(literals)!r:.200}, not {self._text[:40]!r}")
        return max(found, key=len)

    def _one_of(self, literals: Iterable[str]) -> Reading[str]:
        return self._take(len((yield from self._peek(literals))))

    def _until(self, ends: Iterable[str]) -> Reading[str]:
        while not (found := [at for end in ends if (at := self._text.find(end)) >= 0]):
            yield from self._more()
        return self._take(min(found))

    def _run(self, pattern: re.Pattern[str]) -> Reading[str]:
        while (size := _length(pattern, self._text)) == len(self._text) and not self._final:
            yield
        return self._take(size)

    def _more(self) -> Reading[None]:
        if self._final:
            raise MalformedCallError("the reply ends inside a tool call")
        yield

    def _take(self, size: int) -> str:
        taken, self._text = self._text[:size], self._text[size:]
        return taken

    def _write(self, symbols: str) -> None:
        self.calls[-1].arguments += self._decoder.decode(to_bytes(symbols))


def _escaped(symbols: str) -> str:
    return json.dumps(symbols, ensure_ascii=False)[1:-1]


def _length(pattern: re.Pattern[str], text: str) -> int:
    found = pattern.match(text)
    return found.end() if found else 0


def _property(root: Any, key: str) -> Any:
    """The schema of one argument."""
    objects = [node for kind, node in alternatives(root, root) if kind == "object"]
    listed = [node["properties"][key] for node in objects if key in node.get("properties", {})]
    return {"anyOf": listed or [node.get("additionalProperties", True) for node in objects] or [True]}


def _guess(symbols: str, schema: Any, root: Any, cdata: bool) -> str:
    """Bare text as JSON, where the format does not say if it is a string: another value wins, if it fits."""
    text = to_bytes(symbols).decode(errors="replace")
    if cdata and (wrapped := _CDATA.fullmatch(text)) and is_valid(wrapped[1], schema, root):
        return json.dumps(wrapped[1], ensure_ascii=False)
    with suppress(ValueError, RecursionError):
        parser = CallParser([_LONE_VALUE], {"": True}, of_text)
        parser.feed(symbols + "\0", final=True)
        written = parser.calls[0].arguments
        value = json.loads(written, parse_constant=int)  # NaN is not JSON, and `int` refuses it.
        if is_valid(value, schema, root) and not (isinstance(value, str) and is_valid(text, schema, root)):
            return written
    return json.dumps(text, ensure_ascii=False)
