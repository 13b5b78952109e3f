"""The decode loop. Every feature is a source of guesses, a rule or a search that it runs."""

from collections.abc import Callable, Sequence

from ..scheduling.steps import Steps, fetch
from ..search.backtracking import Backtracker
from ..search.confidence import measure
from ..search.protocol import Fan, Search
from .hypothesis import Hypothesis
from .plan import Plan
from .speculation import Speculation


def decode(
    plan: Plan, search: Search, speculation: Speculation, watchers: Sequence[Callable[[Search], None]]
) -> Steps[list[Hypothesis]]:
    """Returns the search's results, best first. Each watcher is called after each step."""
    opening, rules = plan.opening, plan.rules
    roots = [speculation.root(path, owed) for path, owed in opening.roots]
    if roots[0].finish:
        yield from fetch(opening.forks)
        return roots[:1]
    logits = yield from fetch([*opening.forks, *(yield from speculation.paths(roots))])
    search.alive = opening.weigh(roots, logits)
    backtracker = Backtracker(rules, speculation.revive)
    while True:
        while search.alive and all(one.path in logits or rules.skips(one) for one in search.alive):
            parents = search.alive
            fans = [Fan(one, logits.get(one.path), rules, speculation.extend) for one in parents]
            search.step(fans)
            measure(fans, search, plan.format)
            del fans  # Rows are large, so free them before the next pass makes more.
            speculation.passed(parents, search.alive)
            backtracker.recover(search, parents[0])
            for watch in watchers:
                watch(search)
        if not search.alive:
            return search.results()
        del logits
        logits = yield from fetch((yield from speculation.paths(search.alive)))
