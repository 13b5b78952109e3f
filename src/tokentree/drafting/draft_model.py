"""A small model as a drafter."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..backends.protocol import Logits, Path
from ..errors import InputError
from ..tokenizer.vocabulary import Vocabulary
from .ensemble import HitRates
from .protocol import Asking, Drafter, DraftPass, Guess, Stakes

Evaluate = Callable[[Path], Logits]

_HOPES = 0.2, 0.4, 0.6, 0.8, 0.95  # The chances that its guesses are expected to have, before any is seen.
_PATIENCE = 200


class DraftModel:
    """What a draft model costs and how often it is right, learned over all requests."""

    def __init__(self, connect: Callable[[], Evaluate], context: int, own: Vocabulary, target: Vocabulary) -> None:
        """`connect` gives a function that runs the draft model for one sample."""
        pairs = list(zip(own.pieces, target.pieces, strict=False))
        if sum(a != b for a, b in pairs) > len(pairs) // 100:
            raise InputError("the draft model has another vocabulary; use a smaller model of the same family")
        self.connect = connect
        self.context = context
        self.own_width = len(own)
        self.target_width = len(target)
        self.step_seconds = 0.0
        self.token_seconds = 0.0
        """For each token that it has to catch up with."""
        self.times_skipped = 0
        self.hit_rates = {sampled: HitRates(memory=50) for sampled in (False, True)}
        self.recent_chances = {sampled: deque(_HOPES * 4, maxlen=64) for sampled in (False, True)}

    def observe(self, tokens: int, seconds: float) -> None:
        if tokens <= 2:
            self.step_seconds += 0.1 * (min(seconds, 2 * self.step_seconds) - self.step_seconds)
            self.step_seconds = self.step_seconds or seconds
        elif tokens > 16:
            self.token_seconds = seconds / tokens


@dataclass(slots=True, eq=False)
class _Place:
    path: Path
    """A copy of the target's path, since a path remembers its place in one cache only."""
    guess: tuple[int, float] | None = None
    """The token that the draft model gave here, and its own probability for it."""


class ModelDrafter(Drafter):
    """Asks the draft model about one sample, wherever the answer should earn more than it costs."""

    def __init__(self, model: DraftModel, *, sampled: bool) -> None:
        self._model = model
        self._session = model.connect()
        self._hit_rates = model.hit_rates[sampled]
        self._recent = model.recent_chances[sampled]
        self._copies: dict[Path, Path] = {}
        self._reached = 0
        """The length of the last path that the draft model was asked about."""
        self._forgone = 0.0

    def start(self, prompt: Path) -> _Place:
        uncopied = []
        while prompt.length and prompt not in self._copies:
            uncopied.append(prompt)
            prompt = prompt.parent
        copy = self._copies.get(prompt) or Path(token=prompt.token)
        for path in reversed(uncopied):
            copy = self._copies[path] = self._extend(copy, path.token)
        return _Place(copy)

    def advance(self, state: _Place, token: int, piece: bytes) -> _Place:
        return _Place(self._extend(state.path, token))

    def guesses(self, state: _Place) -> Sequence[Guess]:
        return ()

    def ask(self, state: _Place, stakes: Stakes) -> Asking:
        model, path, start = self._model, state.path, time.perf_counter()
        if not self._is_worth_asking(path, stakes) or not (rows := (yield DraftPass(self._session, path))):
            return ()
        model.observe(path.length - self._reached, time.perf_counter() - start)
        self._reached = path.length
        missing = max(model.target_width - model.own_width, 0)
        row = np.pad(rows[0][: model.target_width], (0, missing), constant_values=-np.inf)
        try:
            token = stakes.pick(row)
        except Exception:  # The output may never get here. If it does, the error is raised then.
            return ()
        probability = min(float(np.exp(row[token] - row.max()) / np.exp(row - row.max()).sum()), 1.0)
        state.guess = token, probability
        self._recent.append(self._hit_rates[probability])
        return [(self._hit_rates[probability], token, "draft")]

    def learn(self, state: _Place, token: int) -> None:
        if state.guess:
            guessed, probability = state.guess
            self._hit_rates.observe(probability, hit=guessed == token)

    def _is_worth_asking(self, path: Path, stakes: Stakes) -> bool:
        model = self._model

        def profit(chance: float) -> float:
            return max(stakes.reach * max(chance, stakes.best) - stakes.price, 0.0)

        expected = sum(map(profit, self._recent)) / len(self._recent)
        gain = expected - profit(stakes.best) - stakes.tokens_per_second * model.step_seconds
        if gain <= 0:
            if stakes.best < 0.5:
                model.times_skipped += 1
            if model.times_skipped > _PATIENCE:  # It learns only when asked, so a bad spell must wear off.
                model.times_skipped = 0
                model.step_seconds *= 0.8
                self._recent.extend(_HOPES * 2)
            return False
        model.times_skipped = 0
        if path.length >= model.context:
            return False
        # Catch up only once waiting has lost as much as that takes, so at worst half of what was to gain.
        self._forgone += gain
        behind = path.length - self._reached - 1
        if self._forgone < stakes.tokens_per_second * model.token_seconds * behind:
            return False
        self._forgone = 0.0
        return True

    def _extend(self, path: Path, token: int) -> Path:
        return Path(path, min(token, self._model.own_width - 1))
