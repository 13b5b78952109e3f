"""The spans of some texts, as a JSON string spells them, searched a byte at a time."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from json.encoder import encode_basestring
from typing import NamedTuple

import numpy as np
import regex
from cachetools import LRUCache

from ..deadline import check_deadline, interruptible
from ..tokenizer.vocabulary import Ids, Vocabulary

# A quote never splits one of these: a word of a script that has capitals, or else a character with its marks.
# The other scripts have no spaces between words, or join particles to them.
_WORD = r"(?:(?=[\p{Cased}\p{N}_])\X)+"
_ASCII = r"(?:[A-Za-z0-9_]++|[ -/:-@\n])(?=[\x00-\x7f])"  # The usual cases, found far sooner.
_UNIT = regex.compile(rf"{_ASCII}|{_WORD}|\X")
_GAP = 0xFF  # It stands after each text. No UTF-8 has it, so no span crosses it.
_CACHED_DEPTH = 16
_WINDOW = 8192  # Characters.


def spell(text: str) -> bytes:
    """As it stands between the quotation marks of a JSON string."""
    return encode_basestring(text)[1:-1].replace("\x7f", "\\u007F").encode()


def _units(text: str) -> Iterator[str]:
    """A window at a time, so that the call can be cancelled and other threads can run."""
    start, size = 0, _WINDOW
    while start + size < len(text):
        check_deadline()
        units = _UNIT.findall(text, start, start + size, concurrent=False)[:-1]  # The window may cut the last.
        yield from units
        start += sum(map(len, units))
        size = _WINDOW if units else 2 * size
    yield from _UNIT.findall(text, start)


class Span(NamedTuple):
    source: int
    start: int
    end: int


class Spans:
    """The spans that start and end with whole words. With `whole`, only the texts themselves."""

    def __init__(self, texts: Sequence[str], *, whole: bool = False) -> None:
        self._whole = whole
        self._outside: LRUCache[tuple[range, ...], Prefix] = LRUCache(8)
        data = bytearray()
        self._starts: list[int] = []
        self._offsets: list[int] = []
        """For each of the starts, its offset in characters within its text."""
        self._limits: list[int] = []
        self.ends: set[int] = set()
        for text in texts if whole else interruptible(texts, every=1):
            offset = 0
            for unit in [text] if whole else _units(text.rstrip()):
                start = len(data)
                data += unit.encode() if unit.isalnum() else spell(unit)
                if whole or not unit.isspace():
                    self._starts.append(start)
                    self._offsets.append(offset)
                    self.ends.add(len(data))
                offset += len(unit)
            data.append(_GAP)
            self._limits.append(len(data))
        self.data = bytes(data)

    @cached_property
    def start(self) -> "Prefix":
        start = Prefix(self.data, self.ends, self._starts, 0)
        if not self._whole:  # One unit's start is often another's end, but a quote is never empty.
            start.whole = []
        return start

    def find(self, text: str) -> list[Span]:
        """Every span that reads `text`, in order."""
        prefix = self.start.after(spell(text))
        return [self.at(start, text) for start in (prefix.whole if prefix else ())]

    def at(self, start: int, text: str) -> Span:
        """The span that reads `text` from this start in `data`."""
        offset = self._offsets[bisect_left(self._starts, start)]
        return Span(bisect_right(self._limits, start), offset, offset + len(text))

    def outside(self, taken: tuple[range, ...]) -> "Prefix":
        """As `start`, for the spans that overlap none of these ranges of `data`."""
        if (known := self._outside.get(taken)) is None:
            data = bytearray(self.data)
            for one in taken:
                data[one.start : one.stop] = [_GAP] * len(one)
            known = Prefix(bytes(data), self.ends, [start for start in self._starts if data[start] != _GAP], 0)
            known.whole = []
            self._outside[taken] = known
        return known


class Prefix:
    """The places where the first `size` bytes of a string could come from."""

    def __init__(self, data: bytes, ends: set[int], starts: list[int], size: int) -> None:
        self._data = data
        self.ends = ends
        self.starts = starts
        self.size = size
        self._children: dict[int, Prefix] | None = None
        self._tokens: Ids | None = None

    @cached_property
    def whole(self) -> list[int]:
        """The starts from which these bytes are a complete span."""
        return [start for start in self.starts if start + self.size in self.ends]

    def children(self) -> dict[int, "Prefix"]:
        """By the next byte."""
        if self._children is not None:
            return self._children
        groups: dict[int, list[int]] = {}
        for start in self.starts:
            groups.setdefault(self._data[start + self.size], []).append(start)
        groups.pop(_GAP, None)
        children = {byte: Prefix(self._data, self.ends, starts, self.size + 1) for byte, starts in groups.items()}
        if self.size < _CACHED_DEPTH:  # To keep them all would take a repetitive text's size for each byte quoted.
            self._children = children
        return children

    def after(self, data: Iterable[int]) -> "Prefix | None":
        prefix = self
        for byte in data:
            if (child := prefix.children().get(byte)) is None:
                return None
            prefix = child
        return prefix

    def tokens(self, vocabulary: Vocabulary) -> Ids:
        """The tokens that go on within a span."""
        if self._tokens is None:
            found: list[int] = []
            stack = [(self, b"")]
            while stack:
                prefix, before = stack.pop()
                for byte, child in prefix.children().items():
                    piece = before + bytes([byte])
                    tokens = vocabulary.starting_with(piece)
                    exact = 0
                    while exact < len(tokens) and vocabulary.pieces[tokens[exact]] == piece:
                        found.append(int(tokens[exact]))
                        exact += 1
                    if exact < len(tokens):
                        stack.append((child, piece))
            self._tokens = np.array(found, np.intp)
        return self._tokens
