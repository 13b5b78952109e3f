"""The decode loop. Every feature is a source of guesses, a rule or a search that it runs."""

from collections.abc import Callable, Sequence

from ...constraints.formats import OutputFormat
from ..scheduling.steps import Steps, fetch_rows
from ..search.backtracking import Backtracker
from ..search.confidence import measure
from ..search.protocol import Fan, Outcome, Search
from .healing import Opening
from .rules import Rules
from .speculation import Speculation


def decode(
    opening: Opening,
    search: Search,
    rules: Rules,
    speculation: Speculation,
    watchers: Sequence[Callable[[Search], None]],
    form: OutputFormat | None = None,
) -> Steps[list[Outcome]]:
    """Returns the search's results, best first. Each watcher is called after each step."""
    roots = [speculation.root(path, owed) for path, owed in opening.roots]
    if roots[0].finish:
        yield from fetch_rows(opening.forks)
        return [Outcome(roots[0], None)]
    logits = yield from fetch_rows([*opening.forks, *(yield from speculation.paths(roots))])
    search.alive = opening.weigh(roots, logits)
    backtracker = Backtracker(rules, speculation.revive)
    while True:
        while search.alive and all(one.path in logits or rules.skips(one) for one in search.alive):
            parents = search.alive
            _step(search, [Fan(one, logits.get(one.path), rules, speculation.extend) for one in parents], form)
            speculation.passed(parents, search.alive)
            backtracker.recover(search, parents[0])
            for watch in watchers:
                watch(search)
        if not search.alive:
            return search.outcomes()
        del logits  # Rows are large, so free them before the next pass makes more.
        logits = yield from fetch_rows((yield from speculation.paths(search.alive)))


def _step(search: Search, fans: Sequence[Fan], form: OutputFormat | None) -> None:
    search.step(fans)
    measure(fans, search, form)
