"""Every token's bytes, and the searches over them."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from string import ascii_letters, digits

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError

Ids = NDArray[np.intp]

# Pre-tokenisers split a run by the kind of character that follows it.
_KINDS = ascii_letters.encode(), digits.encode(), b" \t", b"\r\n", bytes(range(128, 256))
_KIND_OF = np.array([next((n for n, kind in enumerate(_KINDS) if byte in kind), -1) for byte in range(256)])
_PLACEHOLDER = re.compile(r"[<\[].*(?:(?i:image|audio|video|vision)|IMG|\|img|_img).*[>\]]")
_CONTROL = re.compile(r"<[|｜]\S+>|<\S+[|｜]>|<file_sep>|<repo_name>")


def controls(names: Mapping[str, int]) -> dict[str, int]:
    """Among added tokens, those whose names show that they are markers, whatever the tokenizer's files say."""
    return {name: token for name, token in names.items() if _CONTROL.fullmatch(name)}


def placeholders(names: Mapping[str, int]) -> list[int]:
    """Among added tokens, those whose names mark the place of an image, a sound or a video."""
    return [token for name, token in names.items() if _PLACEHOLDER.fullmatch(name)]


class Vocabulary:
    """Token ids as bytes. Special tokens have a name and no bytes; ids with neither are padding."""

    def __init__(
        self,
        pieces: Sequence[bytes],
        specials: Mapping[str, int],
        ends: Iterable[int] = (),
        forbidden: Iterable[int] = (),
    ) -> None:
        self.remainder: int | None = None
        """For partial rows, the padding id that holds the probability of all unreported tokens."""
        self.pieces = pieces
        self.specials = specials
        self.ends = frozenset(token for token in ends if 0 <= token < len(pieces))
        named = self.ends.union(specials.values())
        padding = {token for token, piece in enumerate(pieces) if not piece and token not in named}
        self.forbidden = frozenset(padding.union(token for token in forbidden if 0 <= token < len(pieces)))
        self.longest = max(map(len, pieces))
        # In byte order, the tokens with a given prefix are one slice. Where two tokens spell the same
        # bytes the later one comes first: SentencePiece lists its fallback bytes before its real pieces.
        order = sorted((t for t in range(len(pieces) - 1, -1, -1) if pieces[t]), key=pieces.__getitem__)
        self._sorted = [pieces[token] for token in order]
        self._order: Ids = np.array(order, dtype=np.intp)
        self._order.flags.writeable = False
        self._spanning: dict[bytes, list[list[bytes]]] = {}

    def with_remainder(self) -> "Vocabulary":
        wider = Vocabulary([*self.pieces, b""], self.specials, self.ends, self.forbidden)
        wider.remainder = len(self)
        return wider

    def __len__(self) -> int:
        return len(self.pieces)

    def spell(self, tokens: Iterable[int]) -> bytes:
        return b"".join(map(self.pieces.__getitem__, tokens))

    def check(self, tokens: Iterable[int], name: str) -> None:
        size = len(self)
        for token in tokens:
            if not 0 <= token < size:
                raise InputError(f"{name} has token id {token}, but this model's ids are 0 to {size - 1}")

    def find(self, piece: bytes) -> int | None:
        """The token that spells exactly `piece`."""
        at = bisect_left(self._sorted, piece)
        return int(self._order[at]) if at < len(self._sorted) and self._sorted[at] == piece else None

    def starting_with(self, prefix: bytes, *, longer: bool = False) -> Ids:
        """The tokens that begin with `prefix`, in byte order; with `longer`, those that also go past it."""
        first = (bisect_right if longer else bisect_left)(self._sorted, prefix)
        return self._order[first : bisect_right(self._sorted, prefix + b"\xff" * self.longest, first)]

    def spanning(self, prefix: bytes) -> list[list[bytes]]:
        """For each kind of character, the three lowest tokens that go on from `prefix` with one."""
        if prefix in self._spanning:
            return self._spanning[prefix]
        tokens = self.starting_with(prefix, longer=True)
        kinds = _KIND_OF[self.bytes_at(tokens, len(prefix))]
        lowest = (np.sort(tokens[kinds == kind])[:3] for kind in set(kinds.tolist()))
        found = [[self.pieces[token] for token in group] for group in lowest]
        if len(tokens) > 32:  # Few prefixes are this common, so the cache stays small.
            self._spanning[prefix] = found
        return found

    def prefixes_of(self, text: bytes) -> list[int]:
        """The tokens that `text` begins with, shortest first."""
        found = (self.find(text[:size]) for size in range(1, min(len(text), self.longest) + 1))
        return [token for token in found if token is not None]

    def containing(self, text: bytes) -> list[int]:
        """The tokens that have `text` inside them."""
        joined, bounds = self._joined
        tokens, at = [], joined.find(text)
        while at >= 0:
            token = int(bounds.searchsorted(at, "right")) - 1
            if at + len(text) <= bounds[token + 1]:
                tokens.append(token)
            at = joined.find(text, bounds[token + 1])
        return tokens

    def bytes_at(self, tokens: Ids, offset: int) -> Ids:
        """Each token's byte at `offset`, or 256 if it has none."""
        joined, bounds = self._joined
        at = bounds[tokens] + offset
        found = np.frombuffer(joined, np.uint8).take(at, mode="clip").astype(np.intp)
        return np.where(at < bounds[tokens + 1], found, 256)

    @cached_property
    def _joined(self) -> tuple[bytes, Ids]:
        return b"".join(self.pieces), np.cumsum([0, *map(len, self.pieces)])
