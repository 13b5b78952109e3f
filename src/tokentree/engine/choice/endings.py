"""When an option has ended: the rule that keeps `a` from taking credit for `and`."""

import unicodedata
from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from ...tokenizer.vocabulary import Ids, Vocabulary

# Scripts that put no spaces between words, so that a word can end after any character.
_UNSPACED = (
    (0x0E00, 0x109F),  # Thai, Lao, Tibetan, Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x2E80, 0x9FFF),  # Han, kana and their symbols
    (0xF900, 0xFAFF),
    (0xFF66, 0xFF9F),
    (0x20000, 0x3FFFF),
)
_LETTER_LEADS = {*range(0xC3, 0xE2), *range(0xEA, 0xEE)}  # For tokens that hold only the start of a character.


def in_word(character: str) -> bool:
    """Whether it is a letter, digit, mark or underscore of a script that separates words."""
    wordlike = character == "_" or unicodedata.category(character)[0] in "LNM"
    return wordlike and not any(low <= ord(character) <= high for low, high in _UNSPACED)


_ASCII_WORD = np.array([byte < 128 and in_word(chr(byte)) for byte in range(257)])


def _starts_in_word(data: bytes) -> bool:
    first = data[:4].decode(errors="surrogateescape")[0]
    return data[0] in _LETTER_LEADS if "\udc80" <= first <= "\udcff" else in_word(first)


def _past(vocabulary: Vocabulary, rest: bytes, word: bool) -> Ids:
    """The tokens that spell `rest` and go on, though not within a word if `rest` ends one."""
    tokens = (
        vocabulary.starting_with(rest, longer=True) if rest else np.arange(vocabulary.remainder or len(vocabulary))
    )
    if not word:
        return tokens
    firsts = vocabulary.bytes_at(tokens, len(rest))
    goes_on: NDArray[np.bool_] = _ASCII_WORD[firsts]
    for at in np.flatnonzero((firsts >= 128) & (firsts < 256)):
        goes_on[at] = _starts_in_word(vocabulary.pieces[tokens[at]][len(rest) :])
    return tokens[~goes_on]


class Endings:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._past = lru_cache(256)(partial(_past, vocabulary))

    def closers(self, text: bytes, rest: bytes, texts: Sequence[bytes]) -> Ids:
        """The tokens that write `rest`, which is all that is missing of `text`, and show that it ends there.

        `texts` are all the spellings of the options, sorted.
        """
        vocabulary = self._vocabulary
        tokens = self._past(rest, in_word(text.decode()[-1]))
        start = bisect_right(texts, text)
        longer = texts[start : bisect_right(texts, text + b"\xff", start)]
        if not longer:
            return tokens
        allowed = np.zeros(len(vocabulary), bool)
        allowed[tokens] = True
        for whole in {rest + other[len(text) : len(text) + vocabulary.longest] for other in longer}:
            allowed[vocabulary.prefixes_of(whole)] = False
            allowed[vocabulary.starting_with(whole)] = False
        return np.flatnonzero(allowed)
