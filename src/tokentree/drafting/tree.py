"""Growing the draft with the most expected tokens per second."""

import heapq
import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from itertools import accumulate, count
from typing import Any, Generic, TypeVar

from ..results import Source
from .protocol import Asking, Drafter, DraftPass, Guess, likeliest

Node = TypeVar("Node")
Extension = Sequence[tuple[Node, int, bytes]]
_Growing = Generator[DraftPass, Sequence[Any], None]

MARGIN = 1.04  # A draft must promise this much, to cover the errors of the estimates.
_LEAST_CHANCE = 0.02
_LEAST_REACH = 0.05
_MAX_NODES = 128

Extend = Callable[[Node, int, Source], Extension[Node]]
"""Gives the nodes, tokens and bytes that a guess adds: none if it is forbidden, several if forced tokens follow."""
SlowGuesses = Callable[[Node, Any, float, float, float], Asking]
"""Gives all guesses at a node, slow ones too. It is told the node, its state, its chance, the tokens that
checking one more guess costs, and the tokens that a pass yields."""


def grow(
    root: Node,
    state: Any,
    drafter: Drafter,
    costs: Sequence[float],
    extend: Extend[Node],
    pieces: Sequence[bytes],
    slow_guesses: SlowGuesses[Node] | None = None,
    *,
    chain: bool = False,
) -> Generator[DraftPass, Sequence[Any], list[Node]]:
    """The draft to check after `root`, parents before children. `costs[k]` is the cost of a pass with k guesses.

    A guess earns a token if it and all its ancestors are right, so the expected yield of a tree is
    the sum of those chances. `pieces` has each token's bytes. With `chain` the draft does not branch.
    """
    tree = _Tree(drafter, costs, extend, slow_guesses, chain)
    yield from tree.grow(root, state)
    if not 0 < tree.best_size < len(tree.trunk):
        return tree.nodes[: tree.best_size]
    # The best draft is a plain chain, so size it by all that lies ahead and not by this pass alone.
    ahead = _outlook(drafter, state, pieces, min(2 * tree.best_size + 8, tree.limit))
    size = first_pass([chance for chance, _, _ in ahead], costs)
    nodes = tree.trunk
    for _, token, source in ahead[len(nodes) - 1 : size]:
        if token < 0 or len(added := extend(nodes[-1], token, source)) != 1:
            break
        nodes.append(added[0][0])
    return nodes[1 : size + 1]


@dataclass
class _Tree(Generic[Node]):
    """Adds guesses likeliest first, and notes the size at which a pass yields the most tokens for its cost."""

    drafter: Drafter
    costs: Sequence[float]
    extend: Extend[Node]
    slow_guesses: SlowGuesses[Node] | None
    chain: bool

    def __post_init__(self) -> None:
        self.nodes: list[Node] = []
        self.trunk: list[Node] = []
        """The root and the first nodes, for as long as they form the likeliest chain."""
        self.limit = min(len(self.costs) - 1, _MAX_NODES)
        self.best_size = 0
        self._best_rate = MARGIN
        self._expected = 1.0
        self._order = count()
        self._frontier: list[tuple[float, int, Node, Any, int, Source]] = []

    def grow(self, root: Node, state: Any) -> _Growing:
        self.trunk.append(root)
        yield from self._offer(root, state, 1.0)
        while self._frontier and len(self.nodes) < self.limit:
            minus_reach, _, parent, state, token, source = heapq.heappop(self._frontier)
            if not self._could_pay(-minus_reach):
                break
            added = self.extend(parent, token, source)
            if added and len(self.nodes) + len(added) <= self.limit:
                yield from self._add(parent, state, added, -minus_reach)

    def _could_pay(self, reach: float) -> bool:
        """No later guess is likelier than this one, so ask whether even a run of its like would pay."""
        size = len(self.nodes)
        for more in 1, 2, 3, 4, 8, 16, 48:
            larger = min(size + more, self.limit)
            if self._expected + reach * (larger - size) > self._best_rate * self.costs[larger]:
                return True
        return False

    def _add(self, parent: Node, state: Any, added: Extension[Node], reach: float) -> _Growing:
        on_trunk = len(added) == 1 and len(self.trunk) == len(self.nodes) + 1 and parent is self.trunk[-1]
        if on_trunk and likeliest(self.drafter, state)[1] == added[0][1]:
            self.trunk.append(added[0][0])
        for node, token, piece in added:
            self.nodes.append(node)
            state = self.drafter.advance(state, token, piece)
        self._expected += reach * len(added)
        if (rate := self._expected / self.costs[len(self.nodes)]) > self._best_rate:
            self._best_rate = rate
            self.best_size = len(self.nodes)
        yield from self._offer(self.nodes[-1], state, reach)

    def _offer(self, node: Node, state: Any, reach: float) -> _Growing:
        """Put the guesses after `node` on the frontier."""
        size = len(self.nodes)
        if self.slow_guesses and size < self.limit:
            larger = min(size + 3, self.limit)
            slope = max(self.costs[larger] - self.costs[size], 0.0) / (larger - size)
            guesses = yield from self.slow_guesses(node, state, reach, self._best_rate * slope, self._best_rate)
        else:
            guesses = self.drafter.guesses(state)
        if self.chain:
            self._frontier.clear()
        for chance, token, source in guesses:
            if reach * chance > _LEAST_CHANCE:
                heapq.heappush(self._frontier, (-reach * chance, next(self._order), node, state, token, source))


def _outlook(drafter: Drafter, state: Any, pieces: Sequence[bytes], most: int) -> list[Guess]:
    """The likeliest guess, the likeliest after it, and so on, while all of them could be right."""
    guesses: list[Guess] = []
    reach = 1.0
    while len(guesses) < most and reach > _LEAST_REACH:
        chance, token, _ = guess = likeliest(drafter, state)
        guesses.append(guess)
        reach *= chance
        if reach:
            state = drafter.advance(state, token, pieces[token])
    return guesses


def first_pass(chances: Sequence[float], costs: Sequence[float]) -> int:
    """The draft that starts the cheapest way through a chain of guesses, up to its first miss.

    The best rate for one pass is not that. A token before a long sure run is worth little, since it
    could ride along with the run, and one that ends a short run saves a whole pass.
    """
    count, size = len(chances), 0
    steady = min(sum(chances[-4:]) / 4, 0.995) if math.prod(chances) > _LEAST_REACH else 0.0  # Past the last.
    rest = [0.0] * count + [min(cost / (1 - steady ** (k + 1)) for k, cost in enumerate(costs[: count + 1]))]
    for start in reversed(range(count)):
        reach, rest[start] = 1.0, math.inf
        for k in range(count - start):
            reach *= chances[start + k]
            if (cost := costs[k] + reach * rest[start + k + 1]) < rest[start]:
                rest[start], size = cost, k
            elif costs[k] > rest[start]:
                break
        if not steady and costs[count - start] < rest[start]:
            rest[start], size = costs[count - start], count - start
    return size


def worthwhile_depth(chance: float, costs: Sequence[float]) -> int:
    """The best length for a chain of guesses that are each right with the same chance."""
    yields = accumulate(chance**depth for depth in range(min(len(costs), 17)))
    rates = [expected / cost for expected, cost in zip(yields, costs, strict=False)]
    return rates.index(max(rates)) if max(rates) > MARGIN else 0
