"""A small model as one more source of guesses."""

import time
from collections import deque
from collections.abc import Callable

import numpy as np

from ..backends.protocol import Logits, Path
from ..decoding.hypothesis import Hypothesis
from ..decoding.search.protocol import log_sum_exp
from ..errors import InputError
from ..scheduling.driver import Driver
from ..scheduling.jobs import Job
from ..scheduling.tasks import Task
from ..text.vocabulary import Vocabulary
from .copying.cursor import Guess

_HOPES = 0.2, 0.4, 0.6, 0.8, 0.95  # The chances that its guesses are expected to have, before any is seen.
_PATIENCE = 200
_BUCKETS = 10
_MEMORY = 50  # About this many outcomes set a bucket's hit rate.


class Assistant:
    """A draft model, with what it costs and how often it is right."""

    def __init__(self, driver: Driver, own: Vocabulary, served: Vocabulary) -> None:
        pairs = list(zip(own.pieces, served.pieces, strict=False))
        if sum(a != b for a, b in pairs) > len(pairs) // 100:
            raise InputError("the draft model has another vocabulary; use a smaller model of the same family")
        self.driver = driver
        self.widths = len(own), len(served)
        self.step_seconds = 0.0
        self.idle = 0
        """Times that it was passed over."""
        self.token_seconds = 0.0
        """For each token that it has to catch up with."""
        self.hits = {sampled: [(at + 0.5) / _BUCKETS for at in range(_BUCKETS)] for sampled in (False, True)}
        """By the probability that it gave its guess."""
        self.recent = {sampled: deque(_HOPES * 4, maxlen=64) for sampled in (False, True)}


class Consultant:
    """Asks the draft model about one sample, wherever the answer should earn more than it costs."""

    def __init__(self, assistant: Assistant, pick: Callable[[Hypothesis, Logits], int], *, sampled: bool) -> None:
        self._assistant = assistant
        self._pick = pick
        self._hits, self._recent = assistant.hits[sampled], assistant.recent[sampled]
        self._twins: dict[Path, Path] = {}  # A path remembers its place in one cache only.
        self._asked: dict[Path, tuple[int, int]] = {}
        self._reached = 0
        self._forgone = 0.0
        self._rows: list[Logits] = []
        self._task: Task[None] = Task([], 0)
        self._waiting: list[Task[None]] = []
        self._task.job = _collect(self._rows, self._waiting)

    def guesses(self, node: Hypothesis, known: list[Guess], reach: float, price: float, rate: float) -> list[Guess]:
        """Add its guess to those `known`. Checking one costs `price` tokens, and a second costs `rate` tokens."""
        assistant, best = self._assistant, max(known, default=(0.0,))[0]
        gains = [max(reach * max(chance, best) - price, 0.0) for chance in self._recent]
        gain = sum(gains) / len(gains) - max(reach * best - price, 0.0) - rate * assistant.step_seconds
        assistant.idle = assistant.idle + (best < 0.5) if gain <= 0 else 0
        if assistant.idle > _PATIENCE:  # It learns only when asked, so a bad spell must wear off.
            assistant.idle, assistant.step_seconds = 0, 0.8 * assistant.step_seconds
            self._recent.extend(_HOPES * 2)
        if gain <= 0 or node.path.length >= assistant.driver.backend.context:
            return known
        # Catch up only once waiting has lost as much as that takes, so at worst half of what was to gain.
        self._forgone += gain
        if self._forgone < rate * assistant.token_seconds * (node.path.length - self._reached - 1):
            return known
        self._forgone = 0.0
        try:
            row = self._evaluate(node.path)
            token = self._pick(node, row)
        except Exception:  # The output may never get here. If it does, the error is raised then.
            return known
        bucket = min(int(_BUCKETS * np.exp(row[token] - log_sum_exp(row))), _BUCKETS - 1)
        self._asked[node.path] = token, bucket
        self._recent.append(own := self._hits[bucket])
        return _merged(known, own, token)

    def learn(self, path: Path, token: int) -> None:
        if asked := self._asked.pop(path, None):
            self._hits[asked[1]] += ((asked[0] == token) - self._hits[asked[1]]) / _MEMORY

    def _evaluate(self, path: Path) -> Logits:
        assistant, (own, served) = self._assistant, self._assistant.widths
        below = [path]
        while below[-1].length and below[-1] not in self._twins:
            below.append(below[-1].parent)
        twin = self._twins.get(below.pop()) or Path()
        for step in reversed(below):
            twin = self._twins[step] = Path(twin, min(step.token, own - 1))
        if not self._reached:
            next(self._task.job)
        self._task.needs, self._reached = [twin], path.length
        start = time.perf_counter()
        self._waiting[:] = [self._task]
        assistant.driver.run(self._waiting, lambda: bool(self._rows) or self._task.done)
        seconds = time.perf_counter() - start
        self._task.needs = [twin]
        if len(below) <= 2:
            assistant.step_seconds += 0.1 * (min(seconds, 2 * assistant.step_seconds) - assistant.step_seconds)
            assistant.step_seconds = assistant.step_seconds or seconds
        elif len(below) > 16:
            assistant.token_seconds = seconds / len(below)
        return np.pad(self._rows.pop()[:served], (0, max(served - own, 0)), constant_values=-np.inf)


def _collect(rows: list[Logits], waiting: list[Task[None]]) -> Job[None]:
    """Its task is told from outside what it needs, and stops waiting as soon as it has that."""
    while True:
        rows += yield [Path()]
        waiting.clear()


def _merged(known: list[Guess], own: float, token: int) -> list[Guess]:
    """The draft model and the texts are independent witnesses, and where they differ at most one is right."""
    agreeing = next((guess for guess in known if guess[1] == token), (0.0, token, "draft"))
    others = [guess for guess in known if guess[1] != token]
    scale = 1 - own * sum(chance for chance, _, _ in others)
    rivals: list[Guess] = [(chance * (1 - own) / scale, other, source) for chance, other, source in others]
    mine = (own * (1 - sum(chance for chance, _, _ in known)) + agreeing[0]) / scale
    return [*rivals, (mine, token, agreeing[2])]
