"""Where the output is in the texts that it may be copying, and what they say comes next.

The anchor is the last trusted position in the prediction or the prompt. While the output follows it,
it moves along. After a departure it waits, and the candidates are the places where edits usually
resume, together with the suffix matches nearest to it. `Odds` weighs them against each other.
"""

from bisect import bisect_left
from collections.abc import Sequence

from ...backends.protocol import Path
from ...tokenizer.vocabulary import Vocabulary
from ..protocol import Drafter, Guess, likeliest
from . import features
from .corpus import TAIL, Corpus, keys
from .cursor import Cursor, Place
from .edits import WORD, Edits
from .history import History, ranked
from .odds import Odds


class Aligner(Drafter):
    """Follows one sample's output. Its state is a `Cursor`."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        corpora: Sequence[Corpus],
        history: History | None,
        odds: Odds,
        ending: Sequence[int],
        temperature: float = 0.0,
    ) -> None:
        """`ending` is the prompt's last tokens. Without a history there is no lookup, only the prediction."""
        self._tail = vocabulary.spell(ending)[-TAIL:]
        self._last_piece = vocabulary.spell(ending[-1:])
        self._history = history
        self._nowhere = Corpus(vocabulary, "history"), 0
        self._pieces = vocabulary.pieces
        self._output = Corpus(vocabulary, "output") if history else None
        self._corpora = [*corpora, self._output] if self._output else corpora
        self._odds = odds
        self._edits = Edits(vocabulary)
        # A sampled output leaves a short match more often than the odds expect. This fits its hits in replay.
        self._doubt = min(temperature, 2.0)

    def start(self, prompt: Path | None = None) -> Cursor:
        """Every path that healing offers spells the same prompt, so all of them get the same cursor."""
        anchor = next(((corpus, 0) for corpus in self._corpora if corpus.kind == "prediction"), None)
        return Cursor(self._tail, self._last_piece, {anchor: 0} if anchor else {}, anchor, 0, 0.9)

    def guesses(self, cursor: Cursor) -> list[Guess]:
        """Each token that may come next, with its chance."""
        if cursor.guesses is None:
            self._propose(cursor)
            cursor.chances = self._odds.chances(cursor.features, 0.0 if cursor.in_long_copy else self._doubt)
            totals: dict[int, Guess] = {}
            for ((corpus, _), _, token), chance in zip(cursor.places, cursor.chances, strict=True):
                total, _, source = totals.get(token, (0.0, token, corpus.source))
                totals[token] = total + chance, token, source
            cursor.guesses = list(totals.values())
        return cursor.guesses

    def advance(self, cursor: Cursor, token: int, piece: bytes) -> Cursor:
        """The cursor if `token` comes next."""
        if token in cursor.after:
            return cursor.after[token]
        hit = likeliest(self, cursor)[1] == token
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
        self._note(cursor, token, right)

    def _note(self, cursor: Cursor, token: int, right: Sequence[bool]) -> None:
        """Add the token to the output, history and edits. `right` is for each candidate that was weighed."""
        if self._output:
            self._output.append(token)
        if history := self._history:
            for suffix in enumerate(keys(cursor.tail, cursor.piece)):
                history.count(suffix, token, 0.97)
            for site in cursor.sites if right else ():
                if not right[0] or history.get(site):  # Most sites never see an edit.
                    history.count(site, token, 0.85)
        if not cursor.anchor:
            return
        corpus, offset = cursor.anchor
        if not cursor.lost:
            self._edits.compare(corpus, offset, token)
            return
        hits = [place for (place, _, _), correct in zip(cursor.places, right, strict=False) if correct]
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

    def _propose(self, cursor: Cursor) -> None:
        anchor, pieces = cursor.anchor, self._pieces
        if anchor and not cursor.lost:
            self._propose_anchor(cursor, anchor)
        if cursor.in_long_copy:
            return
        suffixes = keys(cursor.tail, cursor.piece)
        known = list(map(self._history.get, enumerate(suffixes))) if self._history else []
        setting = features.Setting(cursor, known)
        for place, how in self._candidates(cursor, suffixes).items():
            if how != "anchor" and (token := place[0].token_at(place[1])) is not None:
                run = cursor.matches.get(place) or place[0].shared(place[1], cursor.tail)
                cursor.propose(place, run, token, setting.of_match(place, how, run, token, pieces[token]))
        for token in {token for at, counts in enumerate(known) if counts for token in ranked(counts)[: 1 + at]}:
            cursor.propose(self._nowhere, 0, token, setting.of_usual(token, pieces[token]))

    def _propose_anchor(self, cursor: Cursor, place: Place) -> None:
        """The copy goes on, or an earlier edit comes again."""
        if (token := place[0].token_at(place[1])) is None:
            return
        run, piece = cursor.matches[place] or place[0].shared(place[1], cursor.tail), self._pieces[token]
        swap, record = self._edits.replacement(*place)
        cursor.sites = features.sites(cursor, place, token) if self._history else ()
        habits = list(map(self._history.get, cursor.sites)) if self._history else []
        common = features.of_anchor(cursor, run)
        cursor.propose(
            place, run, token, common + features.of_copy(cursor, place, run, token, piece, record, habits)
        )
        if swap is not None:
            cursor.propose(place, run, swap, common + features.of_swap(piece, record))
        for other in {other for counts in habits if counts for other in ranked(counts)[:2]} - {token}:
            cursor.propose(self._nowhere, 0, other, features.of_habit(other, habits))
