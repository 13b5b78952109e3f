"""A set of options as a trie of tokens, and the probabilities that it gathers.

An option's probability is that of the output spelling it and then ending it, given the prompt's bytes.
As in exact healing, a path is canonical up to the token that covers the end, which may be any that fits.
"""

from array import array
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...backends.protocol import Logits
from ...deadline import interruptible
from ...errors import InputError
from ...tokenizer.tokenizer import Tokenizer, UnspellableError
from ...tokenizer.vocabulary import Ids
from ..decoding.model_spec import ModelSpec
from ..search.protocol import check_finite, log_sum_exp, mass

Floats = NDArray[np.float64]
_PATH_BYTES = 200  # Python's own for each spelling, beside its bytes and tokens.


class TrieNode(NamedTuple):
    """The paths that start with the same `depth` tokens. As they are sorted, they run from `start` to `end`."""

    start: int
    end: int
    depth: int
    spelled: int
    """Bytes of the window and the option so far."""


def _spellings(options: Sequence[str], space: bool, ignore_case: bool) -> dict[str, int]:
    """Each way to write an option, and the option's number. No spelling counts for two."""
    spellings = {option: number for number, option in enumerate(options)}
    if ignore_case:
        folded: dict[str, str] = {}
        for number, option in enumerate(options):
            if (other := folded.setdefault(option.casefold(), option)) != option:
                raise InputError(f"{other!r:.60} and {option!r:.60} differ only in case; leave out ignore_case")
            for text in option.lower(), option.capitalize(), option.title(), option.upper():
                spellings.setdefault(text, number)
    for text, number in list(spellings.items()) if space else ():
        if not text[0].isspace():
            spellings.setdefault(f" {text}", number)
    return spellings


class Trie:
    """The options, each with and without a space where that is allowed, after the prompt's last bytes.

    Only the sorted paths are stored, at four bytes a token. A node for each token would take a hundred times that.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        options: Sequence[str],
        window: bytes,
        covers: Sequence[tuple[int, ...]],
        space: bool,
        ignore_case: bool,
    ) -> None:
        self.window = window
        spellings = _spellings(options, space, ignore_case)
        self.texts = [text.encode() for text in spellings]
        self.sorted_texts = sorted(self.texts)
        self.owners = list(spellings.values())
        self._vocabulary = tokenizer.vocabulary
        paths = [_tokens(tokenizer, window, text) for text in interruptible(self.texts, every=1)]
        self.lengths = [len(path) - self._within_window(path) for path in paths]
        paths += [array("i", tokens) for tokens in covers]
        order = sorted(range(len(paths)), key=paths.__getitem__)
        self._paths = [paths[number] for number in order]
        self._numbers: Ids = np.array(order, np.intp)
        """The spelling that each path is, or a higher number for a cover of the window."""
        self.root = TrieNode(0, len(paths), 0, 0)
        self.depth = max(map(len, paths))
        self.nbytes = sum(_PATH_BYTES + 4 * len(path) for path in paths) + sum(map(len, self.texts))

    def children(self, node: TrieNode) -> dict[int, TrieNode]:
        """By their last token."""
        paths, depth, children = self._paths, node.depth, {}
        start = self._going_on(node)
        while start < node.end:
            token = paths[start][depth]
            end = bisect_right(paths, token, start + 1, node.end, key=itemgetter(depth))
            children[token] = TrieNode(start, end, depth + 1, node.spelled + len(self._vocabulary.pieces[token]))
            start = end
        return children

    def through(self, node: TrieNode) -> Ids:
        """The spellings whose paths include the node."""
        numbers = self._numbers[node.start : node.end]
        return numbers[numbers < len(self.texts)]

    def ending_near(self, node: TrieNode, rest: bytes = b"") -> Iterator[tuple[int, bytes]]:
        """The spellings through the node that one token could finish and go past, and the bytes that they lack."""
        for number in self._numbers[node.start : self._going_on(node)].tolist():
            if number < len(self.texts):
                yield number, rest
        for token, child in self.children(node).items():
            longer = rest + self._vocabulary.pieces[token]
            if len(self._vocabulary.starting_with(longer, longer=True)):
                yield from self.ending_near(child, longer)

    def _going_on(self, node: TrieNode) -> int:
        """The first of the node's paths that does not end there."""
        start = node.start
        while start < node.end and len(self._paths[start]) == node.depth:
            start += 1
        return start

    def _within_window(self, path: Sequence[int]) -> int:
        """How many of its tokens spell nothing but the window."""
        ends = accumulate(len(self._vocabulary.pieces[token]) for token in path[: len(self.window)])
        return sum(end <= len(self.window) for end in ends)


def _tokens(tokenizer: Tokenizer, window: bytes, text: bytes) -> "array[int]":
    try:
        return array("i", tokenizer.continuation(window + text))
    except UnspellableError as error:
        raise InputError(
            f"the option {text.decode()!r:.60} has {error.character!r}, which this model cannot spell"
        ) from None


class Tally:
    """The log-probabilities found so far, as the nodes' logits come in, parents first."""

    def __init__(self, spec: ModelSpec, trie: Trie) -> None:
        self._vocabulary = spec.tokenizer.vocabulary
        self._endings = spec.endings
        self.trie = trie
        self.reach = {trie.root: 0.0}
        """The probability of each node whose parent is scored, until it is scored itself."""
        self.credit = np.full(len(trie.texts), -np.inf)
        self.least, self.doubt = self.credit.copy(), self.credit.copy()
        """Partial rows make the credit an estimate. It is at least the first, and at most their sum."""
        self.pending = np.zeros(len(trie.texts))
        """The most that each spelling can still gain: the probability of its first unscored node."""
        self.prompt = -np.inf
        """The probability of the window's bytes, which everything is conditioned on."""

    def focus(self, node: TrieNode) -> list[Ids]:
        """The sets of tokens whose probabilities `add` will read."""
        owed = self.trie.window[node.spelled :]
        covers = [self._vocabulary.starting_with(owed, longer=True)] if owed else []
        singly = [np.array([token]) for token in self.trie.children(node)]
        return [*singly, *covers, *(closers for _, closers in self._closers(node))]

    def _closers(self, node: TrieNode) -> Iterator[tuple[int, Ids]]:
        trie = self.trie
        for number, rest in trie.ending_near(node):
            if len(closers := self._endings.closers(trie.texts[number], rest, trie.sorted_texts)):
                yield number, closers

    def add(self, node: TrieNode, logits: Logits) -> None:
        trie, remainder = self.trie, self._vocabulary.remainder
        normaliser = log_sum_exp(logits)
        check_finite(normaliser)
        reach = self.reach.pop(node)
        base = reach - normaliser
        if owed := trie.window[node.spelled :]:
            covers = mass(logits, self._vocabulary.starting_with(owed, longer=True), remainder)
            self.prompt = np.logaddexp(self.prompt, base + covers.estimate)
        elif node.spelled == len(trie.window):
            self.prompt = np.logaddexp(self.prompt, reach)
        for number, closers in self._closers(node):
            for total, share in zip(
                (self.credit, self.least, self.doubt), mass(logits, closers, remainder), strict=True
            ):
                total[number] = np.logaddexp(total[number], base + share)
        self.pending[trie.through(node)] = -np.inf
        for token, child in trie.children(node).items():
            self.reach[child] = self.pending[trie.through(child)] = base + float(logits[token])

    def by_option(self, values: Floats) -> Floats:
        totals = np.full(max(self.trie.owners) + 1, -np.inf)
        np.logaddexp.at(totals, self.trie.owners, values)
        return totals

    def undecided(self, share: float) -> NDArray[np.bool_]:
        """The spellings that could still make their option lead, or gain `share` of the leader's probability."""
        least = self.by_option(self.credit)
        most = np.logaddexp(least, self.by_option(self.pending))
        contends: NDArray[np.bool_] = most >= least.max()
        if share < 1:  # The leader's other spellings are then worth no more than any option's.
            contends[least.argmax()] = np.count_nonzero(contends) > 1
        matters: NDArray[np.bool_] = self.pending >= least.max() + np.log(share)
        return contends[self.trie.owners] | matters
