"""What is said of each candidate, for `Odds` to weigh. After a change, fit the priors again."""

from bisect import bisect_right
from collections.abc import Hashable, Sequence
from functools import lru_cache

from .cursor import Cursor, Place
from .history import ALL, Counts
from .odds import Feature

Known = Sequence[Counts | None]

_RUNS = 1, 3, 6, 12, 24, 48, 128, 400
_DISTANCES = -256, -32, 0, 16, 64, 256
_LOST = 1, 2, 3, 5, 9, 20
_LUCK = 0.1, 0.2, 0.3, 0.45, 0.6, 0.8
_TRUST = 0.7, 0.85, 0.93, 0.97
_SHARES = 0.02, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9
_TOTALS = 1.5, 3.5, 10
_LINE = 200  # How far the ends of a line are looked for.


@lru_cache(maxsize=1 << 14)
def _shape(piece: bytes) -> str:
    ink = piece.strip()
    if not ink:
        return "line" if b"\n" in piece else "space"
    if ink[:1].isalnum() or ink[0] == ord("_") or ink[0] > 127:
        return "word" if piece[0] != ink[0] else "part"
    if b"\n" in piece:
        return "line"
    return "close" if ink[0] in b")]},:" else "quote" if ink[0] in b"'\"`" else "mark"


@lru_cache(maxsize=1 << 14)
def _mark(piece: bytes) -> str:
    """Short punctuation stands for itself, and anything else for its shape."""
    shape = _shape(piece)
    return f"x{piece.hex()}" if shape in ("close", "quote", "mark") and len(piece) <= 3 else shape


def _standing(counts: Counts | None, token: int) -> int:
    """How often a context was met, and the token's share of those times, as a digit each."""
    if not counts:
        return 99
    return 10 * bisect_right(_TOTALS, counts[ALL]) + bisect_right(_SHARES, counts.get(token, 0.0) / counts[ALL])


def sites(cursor: Cursor, place: Place, expected: int) -> tuple[Hashable, ...]:
    """Descriptions of a place in the copy, under which an edit there is remembered."""
    text, offset = place[0].text, place[1]
    start = text.rfind(place[0].newline, max(offset - _LINE, 0), offset) + len(place[0].newline)
    head = bytes(text[start : start + 40].lstrip()[:3])
    ahead = bytes(text[offset : offset + 10])
    return (cursor.piece, expected, 0), (_shape(cursor.piece), expected, 1), (head, expected, 2), (ahead, 0, 3)


def of_anchor(cursor: Cursor, run: int) -> list[Feature]:
    """Shared by the anchor's token and the edit that may replace it."""
    return [("anchor", bisect_right(_RUNS, run)), ("anchor-trust", bisect_right(_TRUST, cursor.trust))]


def of_copy(
    cursor: Cursor, place: Place, run: int, token: int, piece: bytes, record: tuple[int, str], habits: Known
) -> list[Feature]:
    """The copy goes on."""
    (corpus, offset), last, shape = place, _shape(cursor.piece), _shape(piece)
    start = corpus.text.rfind(corpus.newline, max(offset - _LINE, 0), offset)
    end = corpus.text.find(corpus.newline, offset, offset + _LINE)
    lines = min(cursor.tail[-run - 1 :].count(corpus.newline), 2)
    return [
        ("anchor-in", corpus.kind),
        ("anchor-shape", last, shape),
        ("anchor-marks", _mark(cursor.piece), _mark(piece)),
        ("anchor-swapped", *record, shape),
        ("anchor-first", int(start < 0), shape),
        ("anchor-width", min(max(end - start, 0) // 20, 5), last),
        ("anchor-lines", lines, int(run >= offset - start)),
        *(("anchor-habit", at, _standing(counts, token)) for at, counts in enumerate(habits) if counts),
    ]


def of_swap(piece: bytes, record: tuple[int, str]) -> list[Feature]:
    """An edit of this output comes again, in place of `piece`."""
    return [("swap", *record), ("swap-shape", _shape(piece), record[1])]


def of_habit(token: int, habits: Known) -> list[Feature]:
    """An edit that was made at such places before comes again."""
    return [("habit", at, _standing(counts, token)) for at, counts in enumerate(habits)]


class Setting:
    """What the candidates away from the anchor have in common. `known` is what has followed this text before."""

    def __init__(self, cursor: Cursor, known: Known) -> None:
        self._cursor = cursor
        self._known = known
        self._last, self._last_mark = _shape(cursor.piece), _mark(cursor.piece)
        self._lost = bisect_right(_LOST, cursor.lost) if cursor.anchor else "none"
        self._luck = "luck", bisect_right(_LUCK, cursor.luck)

    def of_match(self, place: Place, how: str, run: int, token: int, piece: bytes) -> list[Feature]:
        """The output goes on from another place."""
        cursor, shape, length = self._cursor, _shape(piece), bisect_right(_RUNS, run)
        (corpus, offset), anchor = place, cursor.anchor
        near = anchor is not None and corpus is anchor[0]
        distance = bisect_right(_DISTANCES, offset - anchor[1]) if anchor and near else corpus.kind
        features: list[Feature] = [
            ("run", "near" if near else corpus.kind, length),
            ("distance", how, distance, self._lost),
            ("how", how, self._last, shape),
            ("marks", self._last_mark, _mark(piece)),
            self._luck,
        ]
        if near and 0 < cursor.strayed <= run:  # All since the departure is here: a deletion or a move.
            features.append(("jump", length, min(cursor.lost, 3)))
        if self._known and self._known[-1]:
            features.append(("usual", _standing(self._known[-1], token)))
        return features

    def of_usual(self, token: int, piece: bytes) -> list[Feature]:
        """A token that has followed this text before."""
        features: list[Feature] = [("seen-lost", self._lost), ("seen-shape", self._last, _shape(piece)), self._luck]
        return features + [("seen", at, _standing(counts, token)) for at, counts in enumerate(self._known)]
