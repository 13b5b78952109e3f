"""Chains of guesses at a small part of the aligner's cost, for an engine that drafts for many requests at once.

The aligner weighs each token, which is wasted in two places. Well inside a copy, the next tokens are the copy's,
up to the next word that was edited before. And where no text has had the last few bytes, no guess is worth
checking.
"""

from collections.abc import Sequence
from itertools import accumulate
from operator import mul
from typing import NamedTuple

from ...results import Source
from ..protocol import likeliest
from ..tree import MARGIN, first_pass
from .alignment import Aligner
from .corpus import TAIL, keys
from .cursor import Cursor

_SURE_RUN = 24  # Bytes. A copy that has held for as long is skimmed.
_USUAL_STRETCH = 30  # Tokens between two departures from a copy, until the request shows otherwise.
_LEAST_REACH = 0.15


class Chain(NamedTuple):
    tokens: list[int]
    sources: list[Source]


class Skimmer(Aligner):
    _copied = 0
    _departures = 0

    def follow(self, cursor: Cursor, tokens: Sequence[int]) -> Cursor:
        """The cursor after `tokens`, which the model really wrote."""
        done = 0
        while done < len(tokens):
            ahead = self._stretch(cursor, len(tokens) - done)
            pairs = enumerate(zip(ahead, tokens[done:], strict=False))
            if agreed := next((at for at, (one, other) in pairs if one != other), len(ahead)):
                cursor = self._skip(cursor, ahead[:agreed])
                self._copied += agreed
                done += agreed
                continue
            token = tokens[done]
            done += 1
            if ahead:  # Told of the departures alone, the odds would come to doubt every copy.
                self._departures += 1
                self._note(cursor, token, ())
            elif self._has_lead(cursor):
                self.learn(cursor, token)
            else:
                self._note(cursor, token, ())
            cursor = self.advance(cursor, token, self._pieces[token])
        return cursor

    def chain(self, cursor: Cursor, costs: Sequence[float], most: int) -> Chain:
        """The guesses that yield the most tokens for their cost. `costs[k]` is that of a step with k of them.

        The output must end after `most` more guesses, and the token that follows them.
        """
        chain, reach = Chain([], []), 1.0
        chances: list[float] = []
        holds = 1 - (self._departures + 1) / (self._copied + self._departures + _USUAL_STRETCH)
        while len(chances) < len(costs) - 1 and reach > _LEAST_REACH:
            room = min(most, len(costs) - 1) - len(chances)
            if cursor.anchor and (ahead := self._stretch(cursor, room)):
                tokens, chance, source = ahead, holds, cursor.anchor[0].source
                cursor = self._skip(cursor, ahead)
            elif room and self._has_lead(cursor) and (guess := likeliest(self, cursor))[0] * reach > _LEAST_REACH:
                tokens, chance, source = [guess[1]], guess[0], guess[2]
                cursor = self.advance(cursor, guess[1], self._pieces[guess[1]])
            else:
                chances.append(0.0)
                break
            chain.tokens.extend(tokens)
            chain.sources.extend([source] * len(tokens))
            chances += [chance] * len(tokens)
            reach *= chance ** len(tokens)
        size = first_pass(chances, costs) if chain.tokens and _any_pays(chances, costs) else 0
        return Chain(chain.tokens[:size], chain.sources[:size])

    def _has_lead(self, cursor: Cursor) -> bool:
        """Whether a copy is near, or some text has had the last bytes. If not, the cursor gets no guesses."""
        if cursor.guesses is not None:
            return bool(cursor.guesses)
        if cursor.matches or (cursor.anchor and cursor.lost < 12):
            return True
        suffix = keys(cursor.tail, cursor.piece)[1]
        for corpus in self._corpora:
            if (ends := corpus.indexes[1].get(suffix)) and ends[0] < len(corpus.text):
                return True
        if self._history and self._history.get((1, suffix)):
            return True
        cursor.guesses = []
        return False

    def _stretch(self, cursor: Cursor, most: int) -> list[int]:
        """The copy's next tokens, if it is sure."""
        if not cursor.anchor or cursor.lost or cursor.matches[cursor.anchor] < _SURE_RUN:
            return []
        corpus, offset = cursor.anchor
        return corpus.tokens_between(offset, self._edits.next_site(corpus, offset, 16 * most), most)

    def _skip(self, cursor: Cursor, tokens: Sequence[int]) -> Cursor:
        assert cursor.anchor
        corpus, offset = cursor.anchor
        end = corpus.after(offset, len(tokens))
        tail = (cursor.tail + corpus.text[max(offset, end - TAIL) : end])[-TAIL:]
        trust, luck = 1 - (1 - cursor.trust) * 0.96 ** len(tokens), 1 - (1 - cursor.luck) * 0.92 ** len(tokens)
        matches = {(corpus, end): cursor.matches[cursor.anchor] + end - offset}
        return Cursor(tail, self._pieces[tokens[-1]], matches, (corpus, end), 0, trust, 0, luck)


def _any_pays(chances: Sequence[float], costs: Sequence[float]) -> bool:
    yields = accumulate(accumulate(chances, mul), initial=1.0)
    return any(expected > MARGIN * cost for expected, cost in zip(yields, costs, strict=False))
