"""The decode loop. Every feature is a source of guesses, a rule or a search that it runs."""

from ..text.output import Output
from .guessing import Guesser
from .healing import Opening
from .hypothesis import Hypothesis
from .jobs import Job, fetch
from .rules import Rules
from .search import Fan, Search


def decode(opening: Opening, search: Search, rules: Rules, guesser: Guesser, output: Output) -> Job[Hypothesis]:
    """Returns the hypothesis that the search settles on."""
    roots = [rules.root(path, owed) for path, owed in opening.roots]
    logits = yield from fetch([*opening.forks, *guesser.paths([] if roots[0].finish else roots)] or [roots[0].path])
    if roots[0].finish:
        return roots[0]
    search.alive = opening.weigh(roots, logits)
    written: Hypothesis | None = None
    while True:
        while search.alive and all(hypothesis.path in logits for hypothesis in search.alive):
            search.step([Fan(one, logits[one.path], rules, guesser.extend) for one in search.alive])
            if settled := search.settled():
                for step in settled.lineage(after=written):
                    output.write(step.piece, step.source)
                output.release(settled.size, final=not search.alive)
                written = settled
        if not search.alive:
            assert written
            return written
        del logits  # Rows are large, so free them before the next pass makes more.
        logits = yield from fetch(guesser.paths(search.alive))
