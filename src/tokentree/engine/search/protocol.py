"""What a search sees at each step, and what the loop expects of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ...backends.protocol import Logits
from ...backends.rows import Row, in_memory
from ...errors import Error
from ...results import TokenLogprob
from ..decoding.hypothesis import Hypothesis
from ..decoding.rules import Rules


def log_sum_exp(values: Logits) -> float:
    peak = float(values.max(initial=-np.inf))
    return peak + float(np.log(np.exp(values - peak).sum())) if np.isfinite(peak) else peak


class Mass(NamedTuple):
    """The logarithm of some tokens' sum. The truth is between `least` and that plus `doubt`."""

    estimate: float
    least: float
    doubt: float = -np.inf


def mass(row: Logits, tokens: NDArray[np.intp], remainder: int | None) -> Mass:
    """In a partial row, the estimate shares the remainder evenly among the tokens that were not reported."""
    values = row[tokens]
    least = log_sum_exp(values)
    if remainder is None or not (unknown := np.count_nonzero(values == -np.inf)):
        return Mass(least, least)
    share = float(row[remainder] + np.log(unknown / np.count_nonzero(row == -np.inf)))
    return Mass(float(np.logaddexp(least, share)), least, float(row[remainder]))


def largest(values: NDArray[np.floating[Any]], count: int) -> list[int]:
    """The indices of the `count` largest values above minus infinity, largest first."""
    count = min(count, len(values))
    if not count:
        return []
    top = np.flatnonzero((values >= np.partition(values, -count)[-count]) & (values > -np.inf))
    order: list[int] = top[np.argsort(-values[top], kind="stable")][:count].tolist()
    return order


def check_finite(peak: float) -> None:
    if not peak < np.inf:
        raise Error("the logits are NaN or infinite; check the logits processors, or try dtype='float32'")


@dataclass
class Fan:
    """A hypothesis and the model's view of its next token."""

    hypothesis: Hypothesis
    row: Row | None
    """Absent where the next token is forced and nothing needs its probability."""
    rules: Rules
    extend: Callable[[Hypothesis, int], Hypothesis]

    @cached_property
    def logits(self) -> Logits:
        assert self.row is not None
        return in_memory(self.row)

    @cached_property
    def scores(self) -> Logits:
        return self.rules.scores(self.hypothesis, self.logits)

    @cached_property
    def normaliser(self) -> float:
        """Subtracted from a logit, it gives the model's log-probability."""
        return log_sum_exp(self.logits)

    def take(self, token: int, weight: float | None = None) -> Hypothesis:
        parent, runners_up = self.hypothesis, self.rules.options.logprobs
        child = self.extend(parent, token)
        if self.rules.options.scored:
            child.logprob = parent.logprob + float(self.logits[token]) - self.normaliser
            child.weight = child.logprob if weight is None else weight
        if runners_up is not None and child.count:
            logits, owed = self.logits, parent.owed
            if owed:
                fitting = self.rules.vocabulary.starting_with(owed, longer=True)
                top = fitting[largest(logits[fitting], runners_up)].tolist()
            else:
                top = [t for t in largest(logits, runners_up + 1) if t != self.rules.vocabulary.remainder][
                    :runners_up
                ]
            child.detail = self._detail(token, tuple(map(self._detail, top)))
        return child

    def _detail(self, token: int, top: tuple[TokenLogprob, ...] = ()) -> TokenLogprob:
        parent = self.hypothesis
        before = 0.0 if parent.count else parent.logprob  # The first token carries the odds of its healed path.
        piece = self.rules.vocabulary.pieces[token][len(parent.owed) :]
        return TokenLogprob(token, piece, before + float(self.logits[token]) - self.normaliser, top)


class Outcome(NamedTuple):
    last: Hypothesis
    score: float | None


def distinct(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """The first outcome for each text."""
    by_text: dict[str, Outcome] = {}
    for outcome in outcomes:
        by_text.setdefault(outcome.last.identity(), outcome)
    return list(by_text.values())


class Search(Protocol):
    alive: list[Hypothesis]
    failed: Hypothesis | None
    """The best hypothesis of the last step that a constraint failed."""

    @property
    def finished(self) -> list[Hypothesis]: ...

    def step(self, fans: Sequence[Fan]) -> None:
        """Replace `alive`, given one fan for each. At a dead end, nothing is left alive or finished."""

    def restart(self, hypothesis: Hypothesis) -> None:
        """After a dead end, go on from this one."""

    def contenders(self) -> list[Hypothesis]:
        """The first result is sure to be one of these, or to go on from one."""

    def outcomes(self) -> list[Outcome]:
        """The results, once none is alive."""
