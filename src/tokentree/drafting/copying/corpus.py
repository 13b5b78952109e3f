"""Text to copy from, indexed by what precedes each token."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable

from ...deadline import interruptible
from ...results import Source
from ...tokenizer.vocabulary import Vocabulary

TAIL = 48
"""How many bytes of a match are compared when it is first found."""
_GAP = b"\xff"  # Stands for a special token, which is never copied.


def keys(tail: bytes | bytearray, piece: bytes) -> tuple[bytes, bytes, bytes]:
    """Suffixes to look up, longest first. The last ignores indentation and the kind of line ending."""
    return bytes(tail[-20:]), bytes(tail[-8:]), piece.strip() or (b"\n" if b"\n" in piece else b" ")


class Corpus:
    """Bytes and their tokens. Appending a token and finding a suffix both take constant time."""

    def __init__(
        self, vocabulary: Vocabulary, kind: str, tokens: Iterable[int] = (), newline: bytes = b"\n"
    ) -> None:
        self.kind = kind
        self.newline = newline
        self.source: Source = "prediction" if kind == "prediction" else "lookup"
        self.text = bytearray()
        lines = {b"\n": [0]} if kind == "prediction" else {}  # Its start counts as that of a line.
        self.indexes: tuple[dict[bytes, list[int]], ...] = {}, {}, lines
        self._vocabulary = vocabulary
        self._tokens: list[int] = []
        self._bounds = [0]
        """Where each token starts, and the last one ends."""
        for token in interruptible(tokens):
            self.append(token)

    def append(self, token: int) -> None:
        piece = self._vocabulary.pieces[token]
        self.text += piece or _GAP
        self._tokens.append(token)
        self._bounds.append(end := len(self.text))
        if piece:
            for index, key in zip(self.indexes, keys(self.text, piece), strict=True):
                index.setdefault(key, []).append(end)

    def token_at(self, offset: int) -> int | None:
        """The token to guess at `offset`. Inside a token, the longest one that stays within it."""
        if offset >= len(self.text):
            return None
        at = bisect_right(self._bounds, offset) - 1
        if self._bounds[at] == offset:
            return self._tokens[at] if self._vocabulary.pieces[self._tokens[at]] else None
        found = self._vocabulary.prefixes_of(bytes(self.text[offset : self._bounds[at + 1]]))
        return found[-1] if found else None

    def tokens_between(self, offset: int, end: int, most: int) -> list[int]:
        """The first whole tokens from `offset` to `end` or a special token. Empty if `offset` is inside a token."""
        first = bisect_left(self._bounds, offset)
        if first >= len(self._tokens) or self._bounds[first] != offset:
            return []
        if (gap := self.text.find(_GAP, offset, end)) >= 0:
            end = gap
        return self._tokens[first : min(first + most, bisect_right(self._bounds, end) - 1)]

    def after(self, offset: int, count: int) -> int:
        """Where `count` tokens end that start at `offset`."""
        return self._bounds[bisect_left(self._bounds, offset) + count]

    def shared(self, offset: int, tail: bytes) -> int:
        """How many bytes before `offset` equal the end of `tail`."""
        size = min(offset, len(tail))
        own, other = self.text[offset - size : offset], tail[len(tail) - size :]
        difference = int.from_bytes(own, "little") ^ int.from_bytes(other, "little")
        return size - (difference.bit_length() + 7) // 8
