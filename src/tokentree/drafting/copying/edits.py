"""The edits that an output has made so far, so that a rename or a new indent is guessed the next time."""

import re
from dataclasses import dataclass, field
from itertools import islice

from ...tokenizer.vocabulary import Vocabulary
from .corpus import Corpus

WORD = re.compile(rb" ?(\w{1,64})")
_RECENT = 16


@dataclass
class _Edit:
    first: bytes
    """The token that the output had instead, less the space that the original began with."""
    times: int = 1
    replaces: bool = False
    """Whether the copy went on right after the original, as it does after a rename."""
    skips: dict[bytes, int] = field(default_factory=dict)
    """By the edit's last token: how many bytes of the original it stood for."""


class Edits:
    """An edit is filed under the word that it departed from, or else the token."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._edits: dict[bytes, _Edit] = {}

    def compare(self, corpus: Corpus, offset: int, token: int) -> None:
        """The output had followed the corpus up to `offset`, and then wrote `token`."""
        piece = self._vocabulary.pieces[token]
        site, start = self._site(corpus, offset)
        edit = self._edits.get(site)
        if corpus.text.startswith(piece, offset) and (piece.strip() or token == corpus.token_at(offset)):
            if edit and edit.times:
                edit.times -= 1
            return
        first = piece.removeprefix(b" " * (start - offset))
        if edit and edit.first == first:
            edit.times = min(edit.times + 1, 3)
        else:
            self._edits[site] = _Edit(first)

    def resumed(self, corpus: Corpus, offset: int, last: bytes, at: int) -> None:
        """Having left at `offset`, the output wrote up to the token `last`, and then went on from `at`."""
        site, start = self._site(corpus, offset)
        if edit := self._edits.get(site):
            edit.skips[last.strip(b" ")] = at - start
            edit.replaces |= at - start == len(site)

    def replacement(self, corpus: Corpus, offset: int) -> tuple[int | None, tuple[int, str]]:
        """The token that would repeat an earlier edit here, and that edit's record."""
        if self._edits:
            site, start = self._site(corpus, offset)
            if (edit := self._edits.get(site)) and edit.times:
                found = self._vocabulary.prefixes_of(b" " * (start - offset) + edit.first)
                word = WORD.match(site) and WORD.match(edit.first)
                kind = ("renamed" if word else "replaced") if edit.replaces else "other"
                return found[-1] if found else None, (edit.times, kind)
        return None, (0, "never")

    def next_site(self, corpus: Corpus, offset: int, reach: int) -> int:
        """Where a word that was edited comes next, or `reach` bytes on if that is sooner."""
        end = offset + reach
        for site in islice(reversed(self._edits), _RECENT):
            if self._edits[site].times and WORD.match(site) and (at := corpus.text.find(site, offset, end)) >= 0:
                end = at
        return end

    def resumption(self, corpus: Corpus, offset: int, last: bytes) -> int | None:
        site, start = self._site(corpus, offset)
        skip = self._edits[site].skips.get(last.strip(b" ")) if site in self._edits else None
        return None if skip is None else max(offset, min(start + skip, len(corpus.text)))

    def _site(self, corpus: Corpus, offset: int) -> tuple[bytes, int]:
        if word := WORD.match(corpus.text, offset):
            return bytes(word[1]), word.start(1)
        token = corpus.token_at(offset)
        return b"" if token is None else self._vocabulary.pieces[token], offset
