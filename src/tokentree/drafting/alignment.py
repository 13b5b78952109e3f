"""Where the output is in the texts that it may be copying, and what they say comes next.

The anchor is the last trusted position in the prediction or the prompt. While the output follows it,
it moves along. After a departure it waits, and the candidates are the places where edits usually
resume, together with the suffix matches nearest to it. `Odds` weighs them against each other.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from ..results import Source
from ..text.vocabulary import Vocabulary
from .corpus import TAIL, Corpus, keys
from .edits import WORD, Edits
from .history import ALL, Counts, History, ranked
from .odds import Feature, Odds

Place = tuple[Corpus, int]
Guess = tuple[float, int, Source]

_RUNS = 1, 3, 6, 12, 24, 48, 128, 400
_DISTANCES = -256, -32, 0, 16, 64, 256
_LOST = 1, 2, 3, 5, 9, 20
_LUCK = 0.1, 0.2, 0.3, 0.45, 0.6, 0.8
_TRUST = 0.7, 0.85, 0.93, 0.97
_SHARES = 0.02, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9
_TOTALS = 1.5, 3.5, 10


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


@dataclass(slots=True, eq=False)
class Cursor:
    """The alignment after some output. The fields from `places` on are worked out when first needed."""

    tail: bytes
    piece: bytes
    matches: dict[Place, int]
    """Places that the output has been following, and for how many bytes."""
    anchor: Place | None
    lost: int
    """Tokens since the output left the anchor."""
    trust: float
    """A running average of how often the anchor was right."""
    strayed: int = 0
    """Bytes since the output left the anchor."""
    luck: float = 0.4
    """A running average of how often the likeliest guess was right."""
    places: list[tuple[Place, int, int]] = field(default_factory=list)
    """Each candidate's place, run and token."""
    features: list[list[Feature]] = field(default_factory=list)
    chances: list[float] = field(default_factory=list)
    guesses: list[Guess] | None = None
    after: dict[int, "Cursor"] = field(default_factory=dict)


class Aligner:
    """Follows one sample's output."""

    def __init__(
        self, vocabulary: Vocabulary, corpora: Sequence[Corpus], history: History | None, odds: Odds
    ) -> None:
        """Without a history there is no lookup, and only the prediction is followed."""
        self._history = history
        self._nowhere = Corpus(vocabulary, "history"), 0
        self._pieces = vocabulary.pieces
        self._output = Corpus(vocabulary, "output") if history else None
        self._corpora = [*corpora, self._output] if self._output else corpora
        self._odds = odds
        self._edits = Edits(vocabulary)

    def start(self, tail: bytes, piece: bytes) -> Cursor:
        """The cursor after a prompt that ends in `tail`, and whose last token is `piece`."""
        anchor = next(((corpus, 0) for corpus in self._corpora if corpus.kind == "prediction"), None)
        return Cursor(tail[-TAIL:], piece, {anchor: 0} if anchor else {}, anchor, 0, 0.9)

    def guesses(self, cursor: Cursor) -> list[Guess]:
        """Each token that may come next, with its chance."""
        if cursor.guesses is None:
            self._propose(cursor)
            cursor.chances = self._odds.chances(cursor.features)
            totals: dict[int, Guess] = {}
            for ((corpus, _), _, token), chance in zip(cursor.places, cursor.chances, strict=True):
                total, _, source = totals.get(token, (0.0, token, corpus.source))
                totals[token] = total + chance, token, source
            cursor.guesses = list(totals.values())
        return cursor.guesses

    def likeliest(self, cursor: Cursor) -> Guess:
        return max(self.guesses(cursor), default=(0.0, -1, "lookup"))

    def outlook(self, cursor: Cursor, count: int, least: float) -> list[Guess]:
        """The likeliest guess, the likeliest after it, and so on, while all of them could be right."""
        guesses: list[Guess] = []
        reach = 1.0
        while len(guesses) < count and reach > least:
            guesses.append(guess := self.likeliest(cursor))
            if reach := reach * guess[0]:
                cursor = self.advance(cursor, guess[1], self._pieces[guess[1]])
        return guesses

    def advance(self, cursor: Cursor, token: int, piece: bytes) -> Cursor:
        """The cursor if `token` comes next."""
        if token in cursor.after:
            return cursor.after[token]
        hit = self.likeliest(cursor)[1] == token
        luck = cursor.luck + 0.08 * (hit - cursor.luck)
        size = len(piece)
        matches = {
            (corpus, offset + size): run + size
            for (corpus, offset), run, _ in cursor.places
            if size and corpus.text.startswith(piece, offset)
        }
        anchor, lost, trust = cursor.anchor, cursor.lost + 1, cursor.trust
        if anchor and not cursor.lost:
            followed = (anchor[0], anchor[1] + size) in matches
            trust += 0.04 * (followed - trust)
            if followed:
                anchor, lost = (anchor[0], anchor[1] + size), 0
        if lost and (found := self._new_anchor(matches, anchor, size)):
            anchor, lost = found, 0
        if len(matches) > 4:
            best = sorted(matches, key=lambda place: (place != anchor, -matches[place]))
            matches = {place: matches[place] for place in best[:4]}
        tail, strayed = (cursor.tail + piece)[-TAIL:], cursor.strayed + size if lost else 0
        cursor.after[token] = Cursor(tail, piece, matches, anchor, lost, trust, strayed, luck)
        return cursor.after[token]

    def learn(self, cursor: Cursor, token: int) -> None:
        """`token` really came after `cursor`."""
        self.guesses(cursor)
        right = [guess == token for _, _, guess in cursor.places]
        self._odds.learn(cursor.features, cursor.chances, right)
        if self._output:
            self._output.append(token)
        if history := self._history:
            for suffix in enumerate(keys(cursor.tail, cursor.piece)):
                history.count(suffix, token, 0.97)
        if not cursor.anchor:
            return
        corpus, offset = cursor.anchor
        if not cursor.lost:
            if history and (expected := corpus.token_at(offset)) is not None:
                for site in self._sites(cursor, expected):
                    if token != expected or history.get(site):  # Most sites never see an edit.
                        history.count(site, token, 0.85)
            self._edits.compare(corpus, offset, token)
            return
        hits = [place for (place, _, _), correct in zip(cursor.places, right, strict=True) if correct]
        if resumed := [at for text, at in hits if text is corpus and 0 <= at - offset < 64]:
            self._edits.resumed(corpus, offset, cursor.piece, min(resumed))

    @staticmethod
    def _new_anchor(matches: dict[Place, int], anchor: Place | None, size: int) -> Place | None:
        """The farther a match is from the old anchor, the longer it must hold to replace it."""
        best, margin = None, -1
        for (corpus, offset), run in matches.items():
            if corpus.kind == "output":
                continue
            distance = offset - size - anchor[1] if anchor and corpus is anchor[0] else 1 << 30
            needed = 3 if 0 <= distance < 24 else 12 if -48 < distance < 200 else 28
            if run - needed > margin:
                best, margin = (corpus, offset), run - needed
        return best

    def _candidates(self, cursor: Cursor, suffixes: Sequence[bytes]) -> dict[Place, str]:
        """Places to copy from, and how each was found."""
        found = dict.fromkeys(cursor.matches, "held")
        anchor = cursor.anchor
        if anchor and not cursor.lost:
            found = {anchor: "anchor"} | {place: how for place, how in found.items() if place != anchor}
        elif anchor:
            corpus, offset = anchor
            expected = corpus.token_at(offset)
            if word := WORD.match(corpus.text, offset):
                found[corpus, word.end()] = "word"
            if expected is not None:
                found[corpus, offset + len(self._pieces[expected])] = "skip"
            found[anchor] = "stay"
            if (again := self._edits.resumption(corpus, offset, cursor.piece)) is not None:
                found[corpus, again] = "again"
        for corpus in self._corpora:
            hits = [ends for index, key in zip(corpus.indexes, suffixes, strict=True) if (ends := index.get(key))]
            if not hits:
                continue
            if anchor and corpus is anchor[0]:
                for ends, ahead in (hits[0], 1), (hits[-1], 2):
                    at = bisect_left(ends, anchor[1])
                    for offset in ends[max(at - 1, 0) : at + ahead]:
                        found.setdefault((corpus, offset), "found")
            else:  # The very end of a text matches its own last token, and has nothing after it.
                usable = next((ends for ends in hits if ends[0] < len(corpus.text)), [])
                for offset in usable[-3 if corpus.kind == "output" else -2 :]:
                    found.setdefault((corpus, offset), "found")
        return found

    def _sites(self, cursor: Cursor, expected: int) -> tuple[Hashable, Hashable]:
        """Two descriptions of a place in the copy, by which an edit there is remembered."""
        return (cursor.piece, expected, "exact"), (_shape(cursor.piece), expected, "loose")

    def _propose(self, cursor: Cursor) -> None:
        anchor, last = cursor.anchor, _shape(cursor.piece)
        lost = bisect_right(_LOST, cursor.lost) if anchor else "none"
        luck = "luck", bisect_right(_LUCK, cursor.luck)
        steady = anchor is not None and not cursor.lost and cursor.matches[anchor] >= TAIL
        suffixes = keys(cursor.tail, cursor.piece)
        known = [] if steady or not self._history else list(map(self._history.get, enumerate(suffixes)))
        candidates = {anchor: "anchor"} if anchor and steady else self._candidates(cursor, suffixes)
        for place, how in candidates.items():
            corpus, offset = place
            token = corpus.token_at(offset)
            if token is None:
                continue
            run = cursor.matches.get(place) or corpus.shared(offset, cursor.tail)
            length, shape = bisect_right(_RUNS, run), _shape(self._pieces[token])
            if how == "anchor":
                self._propose_anchor(cursor, place, run, token)
                continue
            near = anchor is not None and corpus is anchor[0]
            distance = bisect_right(_DISTANCES, offset - anchor[1]) if anchor and near else corpus.kind
            features: list[Feature] = [
                ("run", "near" if near else corpus.kind, length),
                ("distance", distance, lost),
                ("how", how, lost),
                ("how-after", how, last),
                ("how-before", how, shape),
                ("shape", last, shape),
                luck,
            ]
            if near and 0 < cursor.strayed <= run:  # All since the departure is here: a deletion or a move.
                features.append(("jump", length, min(cursor.lost, 3)))
            if known and known[-1]:
                features.append(("usual", *_standing(known[-1], token)))
            cursor.places.append((place, run, token))
            cursor.features.append(features)
        for token in {token for at, counts in enumerate(known) if counts for token in ranked(counts)[: 1 + at]}:
            features = [("seen", at, *_standing(counts, token)) for at, counts in enumerate(known)]
            cursor.places.append((self._nowhere, 0, token))
            cursor.features.append(
                [*features, ("seen-lost", lost), ("shape", last, _shape(self._pieces[token])), luck]
            )

    def _propose_anchor(self, cursor: Cursor, place: Place, run: int, token: int) -> None:
        """The copy goes on, or an earlier edit comes again: one of this output, or a habit."""
        last, shape = _shape(cursor.piece), _shape(self._pieces[token])
        swap, record = self._edits.replacement(*place)
        habits = list(map(self._history.get, self._sites(cursor, token))) if self._history else []
        common: list[Feature] = [
            ("anchor", bisect_right(_RUNS, run)),
            ("anchor-trust", bisect_right(_TRUST, cursor.trust)),
        ]
        own: list[Feature] = [
            ("anchor-in", place[0].kind),
            ("anchor-shape", last, shape),
            ("anchor-swapped", *record),
        ]
        own += [("anchor-habit", at, *_standing(counts, token)) for at, counts in enumerate(habits) if counts]
        cursor.places.append((place, run, token))
        cursor.features.append(common + own)
        if swap is not None:
            cursor.places.append((place, run, swap))
            cursor.features.append([*common, ("swap", *record), ("swap-shape", shape, record[1])])
        for other in {other for counts in habits if counts for other in ranked(counts)[:2]} - {token}:
            cursor.places.append((self._nowhere, 0, other))
            cursor.features.append([("habit", at, *_standing(counts, other)) for at, counts in enumerate(habits)])


def _standing(counts: Counts | None, token: int) -> tuple[int, int]:
    """How often a context was met, and the token's share of those times, both coarsely."""
    if not counts:
        return 9, 9
    return bisect_right(_TOTALS, counts[ALL]), bisect_right(_SHARES, counts.get(token, 0.0) / counts[ALL])
