"""What a search sees at each step, and what the loop expects of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...backends.protocol import Logits
from ...backends.rows import Row, in_memory
from ...errors import Error
from ...options import Options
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
            child.detail = self._detail(token, tuple(map(self._detail, self._likeliest(runners_up))))
        return child

    def _likeliest(self, count: int) -> list[int]:
        vocabulary, owed = self.rules.vocabulary, self.hypothesis.owed
        if owed:
            fitting = vocabulary.starting_with(owed, longer=True)
            return [int(fitting[at]) for at in largest(self.logits[fitting], count)]
        return largest(self.logits[: vocabulary.remainder], count)

    def _detail(self, token: int, top: tuple[TokenLogprob, ...] = ()) -> TokenLogprob:
        parent = self.hypothesis
        before = 0.0 if parent.count else parent.logprob  # The first token carries the odds of its healed path.
        piece = self.rules.vocabulary.pieces[token][len(parent.owed) :]
        return TokenLogprob(token, piece, before + float(self.logits[token]) - self.normaliser, top)


def distinct(hypotheses: Iterable[Hypothesis]) -> list[Hypothesis]:
    """The first one for each text."""
    by_text: dict[str, Hypothesis] = {}
    for one in hypotheses:
        by_text.setdefault(one.identity(), one)
    return list(by_text.values())


class Search(ABC):
    def __init__(self, options: Options) -> None:
        self._options = options
        self.alive: list[Hypothesis] = []
        self.finished: list[Hypothesis] = []
        self.failed: Hypothesis | None = None
        """The best hypothesis of the last step that a constraint failed."""

    @abstractmethod
    def step(self, fans: Sequence[Fan]) -> None:
        """Replace `alive`, given one fan for each. At a dead end, nothing is left alive or finished."""

    def restart(self, hypothesis: Hypothesis) -> None:
        """After a dead end, go on from this one."""
        self.alive = [hypothesis]

    def contenders(self) -> list[Hypothesis]:
        """The first result is sure to be one of these, or to go on from one."""
        return self.alive + self.finished

    def results(self) -> list[Hypothesis]:
        """Best first, once none is alive."""
        return distinct(self.finished)[: self._options.n]

    def _replace(self, members: Iterable[Hypothesis]) -> None:
        self.alive, self.finished, self.failed = [], [], None
        for one in members:
            if one.retract:
                self.failed = self.failed or one
            else:
                (self.finished if one.finish else self.alive).append(one)
