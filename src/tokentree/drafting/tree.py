"""Growing the draft with the most expected tokens per second."""

import heapq
from collections.abc import Callable, Sequence
from itertools import accumulate, count
from typing import TypeVar

from ..results import Source
from .alignment import Aligner, Cursor, Guess

Node = TypeVar("Node")
Extension = Sequence[tuple[Node, int, bytes]]

_MARGIN = 1.04  # A draft must promise this much, to cover the errors of the estimates.
_LEAST_CHANCE = 0.02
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
        for node, step, piece in added:
            nodes.append(node)
            at = aligner.advance(at, step, piece)
        expected -= minus_reach * len(added)
        if expected > best_rate * costs[len(nodes)]:
            best_rate, best_size = expected / costs[len(nodes)], len(nodes)
        offer(nodes[-1], at, -minus_reach)
    return nodes[:best_size]


def worthwhile_depth(chance: float, costs: Sequence[float]) -> int:
    """The best length for a chain of guesses that are each right with the same chance."""
    yields = accumulate(chance**depth for depth in range(min(len(costs), 17)))
    rates = [expected / cost for expected, cost in zip(yields, costs, strict=False)]
    return rates.index(max(rates)) if max(rates) > _MARGIN else 0
