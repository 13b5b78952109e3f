"""The decode loop. Every feature is a source of guesses, a rule or a search that it runs."""

from collections.abc import Callable, Sequence

from .guessing import Guesser
from .healing import Opening
from .jobs import Job, fetch
from .rules import Rules
from .search import Fan, Outcome, Search


def decode(
    opening: Opening, search: Search, rules: Rules, guesser: Guesser, watchers: Sequence[Callable[[Search], None]]
) -> Job[list[Outcome]]:
    """Returns the search's results, best first. Each watcher is called after each step."""
    roots = [guesser.follow(rules.root(path, owed)) for path, owed in opening.roots]
    if roots[0].finish:
        yield from fetch(opening.forks)
        return [Outcome(roots[0], None)]
    logits = yield from fetch([*opening.forks, *guesser.paths(roots)])
    search.alive = opening.weigh(roots, logits)
    while True:
        while search.alive and all(one.path in logits or rules.skips(one) for one in search.alive):
            parents = search.alive
            search.step([Fan(one, logits.get(one.path), rules, guesser.extend) for one in parents])
            guesser.passed(parents, search.alive)
            for watch in watchers:
                watch(search)
        if not search.alive:
            return search.outcomes()
        del logits  # Rows are large, so free them before the next pass makes more.
        logits = yield from fetch(guesser.paths(search.alive))
