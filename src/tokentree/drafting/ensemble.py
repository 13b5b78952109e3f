"""Several drafters as one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

from ..backends.protocol import Path
from ..errors import InputError
from .protocol import Asking, Drafter, Guess, Stakes

_BUCKETS = 10


class HitRates:
    """How often guesses were right, by the chance that was claimed for them. At first the claim is believed."""

    def __init__(self, memory: int) -> None:
        """About `memory` outcomes set each rate."""
        self._rates = [(bucket + 0.5) / _BUCKETS for bucket in range(_BUCKETS)]
        self._memory = memory

    def __getitem__(self, claim: float) -> float:
        return self._rates[_bucket(claim)]

    def observe(self, claim: float, *, hit: bool) -> None:
        self._rates[_bucket(claim)] += (hit - self[claim]) / self._memory


def _bucket(claim: float) -> int:
    return min(int(_BUCKETS * claim), _BUCKETS - 1)


def merged(known: Sequence[Guess], more: Sequence[Guess]) -> list[Guess]:
    """Drafters are independent witnesses, and where they differ at most one is right."""
    guesses = list(known)
    for own, token, source in more:
        agreeing = next((guess for guess in guesses if guess[1] == token), (0.0, token, source))
        others = [guess for guess in guesses if guess[1] != token]
        scale = max(1 - own * sum(guess[0] for guess in others), 1e-9)
        chance = (own * (1 - sum(guess[0] for guess in guesses)) + agreeing[0]) / scale
        guesses = [(rival * (1 - own) / scale, other, origin) for rival, other, origin in others]
        guesses.append((chance, token, agreeing[2]))
    return guesses


@dataclass(slots=True, eq=False)
class _Joint:
    states: list[Any]
    guesses: list[Guess] | None = None
    after: dict[int, "_Joint"] = field(default_factory=dict)


class Ensemble(Drafter):
    """A member's state after a token is made once, so it can note there what it guessed."""

    def __init__(self, members: Sequence[Drafter]) -> None:
        self._members = members

    def start(self, prompt: Path) -> _Joint:
        return _Joint([member.start(prompt) for member in self._members])

    def advance(self, state: _Joint, token: int, piece: bytes) -> _Joint:
        if token not in state.after:
            state.after[token] = _Joint([member.advance(own, token, piece) for member, own in self._pairs(state)])
        return state.after[token]

    def guesses(self, state: _Joint) -> list[Guess]:
        if state.guesses is None:
            state.guesses = []
            for member, own in self._pairs(state):
                more = member.guesses(own)
                state.guesses = merged(state.guesses, more) if state.guesses else list(more)
        return state.guesses

    def ask(self, state: _Joint, stakes: Stakes) -> Asking:
        guesses: list[Guess] = []
        for member, own in self._pairs(state):
            guesses += yield from member.ask(own, stakes)
        return guesses

    def learn(self, state: _Joint, token: int) -> None:
        for member, own in self._pairs(state):
            member.learn(own, token)

    def _pairs(self, state: _Joint) -> list[tuple[Drafter, Any]]:
        return list(zip(self._members, state.states, strict=True))


@dataclass(slots=True, eq=False)
class _Claims:
    state: Any
    guesses: list[Guess] = field(default_factory=list)


class Calibrated(Drafter):
    """A caller's drafter, whose claimed chances are replaced by the rates at which such claims come true.

    So one that is sure and wrong is soon drafted no more. Use it inside an `Ensemble`.
    """

    def __init__(self, drafter: Drafter, vocabulary_size: int) -> None:
        self._drafter = drafter
        self._vocabulary_size = vocabulary_size
        self._rates = HitRates(memory=8)

    def start(self, prompt: Path) -> _Claims:
        return _Claims(self._drafter.start(prompt))

    def advance(self, state: _Claims, token: int, piece: bytes) -> _Claims:
        return _Claims(self._drafter.advance(state.state, token, piece))

    def guesses(self, state: _Claims) -> list[Guess]:
        return self._weigh(state, self._drafter.guesses(state.state))

    def slow_guesses(self, state: _Claims, stakes: Stakes) -> list[Guess]:
        return self._weigh(state, self._drafter.slow_guesses(state.state, stakes))

    def learn(self, state: _Claims, token: int) -> None:
        for claim, guessed, _ in state.guesses or self._checked(self._drafter.guesses(state.state)):
            self._rates.observe(claim, hit=guessed == token)
        self._drafter.learn(state.state, token)

    def _weigh(self, state: _Claims, guesses: Sequence[Guess]) -> list[Guess]:
        claims = self._checked(guesses)
        state.guesses += claims
        total = max(1.0, sum(self._rates[claim] for claim, _, _ in claims))
        return [(self._rates[claim] / total, token, source) for claim, token, source in claims]

    def _checked(self, guesses: object) -> list[Guess]:
        """A guess may leave out its source, which is always reported as "draft"."""
        if isinstance(guesses, Sequence) and all(map(self._is_guess, guesses)):
            return [(float(guess[0]), int(guess[1]), "draft") for guess in guesses]
        raise InputError(
            f"{type(self._drafter).__name__} must return a list of (chance from 0 to 1, token id below "
            f"{self._vocabulary_size}, source), not {guesses!r:.80}"
        )

    def _is_guess(self, guess: object) -> bool:
        if not isinstance(guess, tuple) or len(guess) < 2:
            return False
        numbers = isinstance(guess[0], Real) and isinstance(guess[1], Integral)
        return bool(numbers and 0 <= guess[0] <= 1 and 0 <= guess[1] < self._vocabulary_size)
