"""Growing the draft with the most expected tokens per second."""

import heapq
import math
from collections.abc import Callable, Sequence
from itertools import accumulate, count
from typing import TypeVar

from ..results import Source
from .copying.alignment import Aligner
from .copying.cursor import Cursor, Guess

Node = TypeVar("Node")
Extension = Sequence[tuple[Node, int, bytes]]

_MARGIN = 1.04  # A draft must promise this much, to cover the errors of the estimates.
_LEAST_CHANCE = 0.02
_LEAST_REACH = 0.05
_MAX_NODES = 128


def grow(
    root: Node,
    cursor: Cursor,
    aligner: Aligner,
    costs: Sequence[float],
    extend: Callable[[Node, int, Source], Extension[Node]],
    consult: Callable[[Node, list[Guess], float, float, float], list[Guess]] | None = None,
    *,
    chain: bool = False,
) -> list[Node]:
    """Add guesses likeliest first, and return those up to the best size, parents before children.

    A guess earns a token if it and all its ancestors are right, so the expected yield of a tree is
    the sum of those chances. `extend` gives the nodes, tokens and bytes that a guess adds: none if it is
    forbidden, several if forced tokens follow it. `consult` can add guesses that cost time to make. It is
    told a node's chance, the tokens that checking one more guess costs, and the tokens that a pass yields.
    """
    nodes: list[Node] = []
    order = count()
    frontier: list[tuple[float, int, Node, Cursor, int, Source]] = []
    last = min(len(costs) - 1, _MAX_NODES)

    def offer(node: Node, at: Cursor, reach: float) -> None:
        guesses = aligner.guesses(at)
        if consult and len(nodes) < last:
            ahead = min(len(nodes) + 3, last)
            slope = max(costs[ahead] - costs[len(nodes)], 0.0) / (ahead - len(nodes))
            guesses = consult(node, guesses, reach, best_rate * slope, best_rate)
        if chain:
            frontier.clear()
        for chance, token, source in guesses:
            if reach * chance > _LEAST_CHANCE:
                heapq.heappush(frontier, (-reach * chance, next(order), node, at, token, source))

    expected, best_rate, best_size = 1.0, _MARGIN, 0
    plain: list[tuple[Node, Cursor]] = [(root, cursor)]  # The first nodes, while they form the likeliest chain.
    offer(root, cursor, 1.0)
    while frontier and (size := len(nodes)) < last:
        minus_reach, _, parent, at, token, source = heapq.heappop(frontier)
        # No later guess is likelier than this one, so stop when even a run of its like would not pay.
        sizes = (min(size + more, last) for more in (1, 2, 3, 4, 8, 16, 48))
        if all(expected - minus_reach * (to - size) <= best_rate * costs[to] for to in sizes):
            break
        added = extend(parent, token, source)
        if not added or size + len(added) > last:
            continue
        follows = len(plain) == size + 1 and parent is plain[-1][0] and aligner.likeliest(at)[1] == token
        for node, step, piece in added:
            nodes.append(node)
            at = aligner.advance(at, step, piece)
        plain += [(nodes[-1], at)] * (follows and len(added) == 1)
        expected -= minus_reach * len(added)
        if expected > best_rate * costs[len(nodes)]:
            best_rate, best_size = expected / costs[len(nodes)], len(nodes)
        offer(nodes[-1], at, -minus_reach)
    if not 0 < best_size < len(plain):
        return nodes[:best_size]
    ahead = aligner.outlook(cursor, min(2 * best_size + 8, last), _LEAST_REACH)
    nodes = [root, *nodes[: len(plain) - 1]]
    size = _first_pass([chance for chance, _, _ in ahead], costs)
    for _, token, source in ahead[len(nodes) - 1 : size]:
        if token < 0 or len(added := extend(nodes[-1], token, source)) != 1:
            break
        nodes.append(added[0][0])
    return nodes[1 : size + 1]


def _first_pass(chances: Sequence[float], costs: Sequence[float]) -> int:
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
    return rates.index(max(rates)) if max(rates) > _MARGIN else 0
