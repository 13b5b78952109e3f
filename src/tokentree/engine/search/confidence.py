"""How sure the model was: of each token among those allowed, and of each listed value among its rivals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ...backends.protocol import Logits, Path
from ...backends.rows import in_memory
from ...constraints.fields import Contest
from ...constraints.formats import OutputFormat
from ...tokenizer.tokenizer import UnspellableError
from ...tokenizer.vocabulary import Vocabulary
from ..decoding.hypothesis import Hypothesis
from ..decoding.model_spec import ModelSpec
from ..scheduling.steps import Steps, fetch
from .protocol import Fan, Search, log_sum_exp

_SURE = math.log(0.9995)  # A value that was written this surely is not scored again.
_NEGLIGIBLE = math.log(1e-5)  # A rival this much less likely than the written value is not followed to its end.
_ROUND = 32  # Rows of logits in one pass.
_MAX_RIVALS = 4096


def measure(fans: Sequence[Fan], search: Search, form: OutputFormat | None) -> None:
    """Note on each new hypothesis how likely its token was, where a field or a step back may want to know."""
    by_parent = {fan.hypothesis: fan for fan in fans}
    wanted = form is not None and form.has_fields
    for child in (*search.alive, *search.finished, *([search.failed] if search.failed else ())):
        fan = by_parent.get(child.parent) if child.parent else None
        if fan is None or fan.row is None or not (wanted or child.pending or child.retract):
            continue
        token = child.path.token
        others = np.flatnonzero(fan.scores > -np.inf)
        others = others[others != token]
        # In this form a token that has any rival at all comes out below 0.
        rivals = log_sum_exp(fan.scores[others]) - float(fan.scores[token])
        child.closing_logprob = child.allowed_logprob = -float(np.logaddexp(0.0, rivals))
        if form and not fan.hypothesis.owed and (starts := form.closers(child.piece)):
            closers = np.concatenate([fan.rules.vocabulary.starting_with(start) for start in starts])
            child.closing_logprob += log_sum_exp(fan.scores[closers]) - float(fan.scores[token])


@dataclass(eq=False)
class _Node:
    """A point in the spellings of one contest's values."""

    path: Path
    scores: list[float]
    """The log-probability that has been found for each of the contest's values. All its nodes share the list."""
    reach: float = 0.0
    children: dict[int, "_Node"] = field(default_factory=dict)
    endings: list[tuple[int, bytes]] = field(default_factory=list)
    """Each value that any token which starts with these bytes would finish."""
    is_written: bool = False
    """Whether it is on the way to the value that was written."""


def judge(form: OutputFormat | None, last: Hypothesis, spec: ModelSpec) -> Steps[dict[str, float]]:
    """By pointer, each written value's share of the model's probability for all the legal ones, as in `choose`.

    Decoding alone does not tell: it never asks how likely the forced end of a value is, nor any of a rival.
    """
    if not form or last.finish != "stop" or spec.traits.partial:  # On a server it would cost many requests.
        return {}
    contests = form.contests(last.text())
    steps = [step for step in last.lineage() if step.piece] if contests else []
    ends = np.array([step.length for step in steps])
    roots: dict[str, _Node] = {}
    for contest in contests:
        own = steps[ends.searchsorted(contest.start, "right") : ends.searchsorted(contest.end) + 1]
        if sum(step.allowed_logprob for step in own) < _SURE and (root := _trie(contest, own[0], spec)):
            roots[contest.pointer] = root
    frontier = list(roots.values())
    while frontier:
        frontier.sort(key=lambda node: (not node.is_written, -node.reach))
        visits, frontier = frontier[:_ROUND], frontier[_ROUND:]
        rows = yield from fetch(node.path for node in visits)
        for node in visits:
            _credit(node, in_memory(rows[node.path]), spec.tokenizer.vocabulary)
            frontier += node.children.values()
        del rows
        frontier = [node for node in frontier if node.is_written or node.reach > max(node.scores) + _NEGLIGIBLE]
    scored = {pointer: root.scores for pointer, root in roots.items() if root.scores[0] > -math.inf}
    return {pointer: math.exp(row[0] - np.logaddexp.reduce(row)) for pointer, row in scored.items()}


def _trie(contest: Contest, first: Hypothesis, spec: ModelSpec) -> _Node | None:
    """The values' usual tokens, from the start of `first`. `None` where decoding has said all that can be known."""
    parent = first.parent
    if parent is None or len(contest.values) > _MAX_RIVALS:
        return None
    window = parent.owed + first.piece[: contest.start - parent.length]
    root = _Node(parent.path, [-math.inf] * len(contest.values), is_written=True)
    for number, value in enumerate(contest.values):
        try:
            *tokens, final = spec.tokenizer.continuation(window + value)
        except UnspellableError:
            continue
        if parent.path.length + len(tokens) >= spec.context:
            return None
        node = root
        for token in tokens:
            node = node.children.setdefault(token, _Node(Path(node.path, token), root.scores))
            node.is_written |= number == 0
        node.endings.append((number, spec.tokenizer.vocabulary.pieces[final]))
    return root if root.children else None


def _credit(node: _Node, logits: Logits, vocabulary: Vocabulary) -> None:
    base = node.reach - log_sum_exp(logits)
    for number, piece in node.endings:
        node.scores[number] = base + log_sum_exp(logits[vocabulary.starting_with(piece)])
    for token, child in node.children.items():
        child.reach = base + float(logits[token])
