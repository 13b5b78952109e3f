"""A set of options as a trie of tokens, and the probabilities that it gathers.

An option's probability is that of the output spelling it and then ending it, given the prompt's bytes.
As in exact healing, a path is canonical up to the token that covers the end, which may be any that fits.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ..backends.protocol import Logits
from ..deadline import check_deadline
from ..decoding.search.protocol import check_finite, log_sum_exp, mass
from ..errors import InputError
from ..text.tokenizer import Tokenizer, UnspellableError
from ..text.vocabulary import Ids
from .endings import Endings

Floats = NDArray[np.float64]


@dataclass(slots=True, eq=False)
class Node:
    spelled: int
    """Bytes of the window and the option so far."""
    children: dict[int, "Node"] = field(default_factory=dict)
    through: list[int] = field(default_factory=list)
    """The spellings whose paths include this node."""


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
    """The options, each with and without a space where that is allowed, after the prompt's last bytes."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        options: Sequence[str],
        window: bytes,
        covers: Sequence[tuple[int, ...]],
        space: bool,
        ignore_case: bool = False,
    ) -> None:
        self.window = window
        spellings = _spellings(options, space, ignore_case)
        self.texts = [text.encode() for text in spellings]
        self.owners = list(spellings.values())
        self.root = Node(0)
        self.lengths: list[int] = []
        self.depth = 0
        self._pieces = tokenizer.vocabulary.pieces
        for number, text in enumerate(self.texts):
            check_deadline()
            try:
                nodes = self._add(tokenizer.continuation(window + text))
            except UnspellableError as error:
                raise InputError(
                    f"the option {text.decode()!r:.60} has {error.character!r}, which this model cannot spell"
                ) from None
            self.lengths.append(sum(node.spelled > len(window) for node in nodes))
            for node in nodes:
                node.through.append(number)
        for tokens in covers:
            self._add(tokens)
        self.endings = Endings(tokenizer.vocabulary, self.texts)

    def _add(self, tokens: Sequence[int]) -> list[Node]:
        nodes = [self.root]
        for token in tokens:
            children = nodes[-1].children
            nodes.append(
                children.get(token)
                or children.setdefault(token, Node(nodes[-1].spelled + len(self._pieces[token])))
            )
        self.depth = max(self.depth, len(tokens))
        return nodes


class Tally:
    """The log-probabilities found so far, as the nodes' logits come in, parents first."""

    def __init__(self, tokenizer: Tokenizer, trie: Trie) -> None:
        self._vocabulary = tokenizer.vocabulary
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

    def focus(self, node: Node) -> list[Ids]:
        """The sets of tokens whose probabilities `add` will read."""
        owed = self.trie.window[node.spelled :]
        covers = [self._vocabulary.starting_with(owed, longer=True)] if owed else []
        singly = [np.array([token]) for token in node.children]
        return [*singly, *covers, *(closers for _, closers in self._closers(node))]

    def _closers(self, node: Node) -> Iterator[tuple[int, Ids]]:
        trie = self.trie
        for number in node.through:
            text = trie.texts[number]
            if len(closers := trie.endings.closers(text, (trie.window + text)[node.spelled :])):
                yield number, closers

    def add(self, node: Node, logits: Logits) -> None:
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
        self.pending[node.through] = -np.inf
        for token, child in node.children.items():
            self.reach[child] = self.pending[child.through] = base + float(logits[token])

    def by_option(self, values: Floats) -> Floats:
        totals = np.full(max(self.trie.owners) + 1, -np.inf)
        np.logaddexp.at(totals, self.trie.owners, values)
        return totals

    def undecided(self) -> NDArray[np.bool_]:
        """The spellings whose options could still reach the leader, which is one of them."""
        least = self.by_option(self.credit)
        most = np.logaddexp(least, self.by_option(self.pending))
        contends: NDArray[np.bool_] = most >= least.max()
        return contends[self.trie.owners]
