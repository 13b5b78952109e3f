"""`decide` and `decide_many`, composed of `choose_many`."""

import random
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from threading import Lock
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from ...errors import Error, InputError
from ...options import ChoiceOptions, Request, check_many
from ...results import Answer, Choice
from ..examples import same_text
from ..language_model import LanguageModel, count_tokens
from .calibration import Calibration, Floats, calibrated, debiased
from .prompt import LONG_QUESTION, asking, prompt
from .question import Question, text_of

MAX_QUESTIONS = 400
_SETTINGS = "think", "template_args", "deterministic", "means", "timeout", "cache_salt"
_NEGLIGIBLE = 1e-3  # Of the leader's probability. An option below that is not scored to its end.
_UNSEEN = 1e-4  # Added to every label's probability, so that other evidence can still speak for it.
_SHOWN, _SHOWN_TOKENS = 12, 1536  # The most examples in a prompt.
_FEW_LABELS = 12  # Of more, the examples' vote picks this many for the model to weigh.
_LISTED = 50  # The labels that are listed, if all would take over half of the context.
_LEAST_FITTED, _MOST_FITTED = 30, 150  # Examples that are answered in order to calibrate.
_LONG_STATE = 1000  # Characters.
# The weights of the model and the vote, where that is of examples, or of the labels' likeness to the state.
_WITH_EXAMPLES, _WITH_LABELS = (0.5, 5.0), (0.5, 15.0)

_calibrations: WeakKeyDictionary[LanguageModel, LRUCache[object, Calibration]] = WeakKeyDictionary()
_lock = Lock()


@dataclass
class _Asked:
    """A question's request about one state, and what is needed to read its result."""

    request: Request
    votes: Floats
    leads: bool
    has_long_state: bool


def decide_many(
    model: LanguageModel, states: Iterable[Any], questions: Mapping[Any, Question], on_error: str, **settings: Any
) -> Iterator[dict[Any, Answer] | Exception]:
    check_many(states, "states", on_error)
    if not isinstance(questions, Mapping) or not all(isinstance(one, Question) for one in questions.values()):
        raise InputError('questions are a dict of names and questions, as in {"spam": Question("Is it spam?")}')
    if not 0 < len(questions) <= MAX_QUESTIONS:
        raise InputError(f"ask from 1 to {MAX_QUESTIONS} questions at a time, not {len(questions):,}")
    if unknown := settings.keys() - set(_SETTINGS):
        raise InputError(f"decide has no option {min(unknown)!r}; its options are {', '.join(_SETTINGS)}")
    ChoiceOptions.parse(settings)
    deciders = {name: _Decider(model, question, settings) for name, question in questions.items()}
    waiting: deque[_Asked | Error] = deque()

    def requests() -> Iterator[Request | None]:
        for state in states:
            for decider in deciders.values():
                try:
                    waiting.append(asked := decider.ask(text_of(state)))
                    yield asked.request
                except InputError as error:
                    waiting.append(error)
                    yield None  # It keeps the place in the order, and fails at once.

    def results() -> Iterator[dict[Any, Answer] | Exception]:
        choices = model.choose_many(requests(), ["yes", "no"], on_error="return", **settings)
        for own in zip(*[choices] * len(deciders), strict=True):
            pairs: list[tuple[Any, Any]] = [(waiting.popleft(), choice) for choice in own]
            error = next((one for pair in pairs for one in pair if isinstance(one, Exception)), None)
            if error and on_error == "raise":
                raise error
            yield error or {
                name: one.answer(*pair) for (name, one), pair in zip(deciders.items(), pairs, strict=True)
            }

    return results()


class _Decider:
    """One question on one model. What it does for a state follows from those three alone."""

    def __init__(self, model: LanguageModel, question: Question, settings: dict[str, Any]) -> None:
        self._model, self._question, self._settings = model, question, settings
        self._count = len(question.labels)
        self._asked = asking(question, range(self._count))
        self._fits = not model.context or 2 * count_tokens(model, self._asked) <= model.context
        self._has_vote = self._fitting(question.examples) < len(question.examples)
        """Whether there are too many examples to show them all."""
        self._has_many_labels = self._count > _FEW_LABELS and question.kind == "choice"
        self._spelling: dict[str, Any] = {"prune": _NEGLIGIBLE}
        if model.tokenizer and len({label.casefold() for label in question.labels}) == self._count:
            self._spelling["ignore_case"] = settings.get("means") not in ("bias", "schema") or None

    def ask(self, state: str, *, leads: bool | None = None) -> _Asked:
        """Models answer better with the question last, so it leads only where that saves much reading."""
        question, asked, weighed = self._question, self._asked, list(range(self._count))
        shown, votes = self._evidence(state)
        ranked = np.argsort(-votes, kind="stable").tolist()
        if not self._fits:
            asked = asking(question, sorted(ranked[:_LISTED]))
        if self._has_vote:
            weighed = sorted({*ranked[:_FEW_LABELS], *(label for _, label in shown)})
        if leads is None:
            leads = bool(question.examples) or (self._fits and len(asked) > max(len(state), LONG_QUESTION))
        examples = [(text, question.labels[label]) for text, label in shown]
        options = [question.labels[label] for label in weighed]
        written = prompt(self._model, question, asked, examples, state, leads)
        request = Request(written, options=options, **self._spelling)
        return _Asked(request, votes, leads, len(state) > _LONG_STATE)

    def answer(self, asked: _Asked, choice: Choice) -> Answer:
        question = self._question
        shares = np.exp(self._calibration(asked).log_probabilities(self._read(asked, choice)))
        members, best = list(question.members.values()), int(shares.argmax())
        order = range(self._count) if question.kind == "score" else np.argsort(-shares, kind="stable").tolist()
        score = float(shares @ np.arange(self._count)) if question.kind == "score" else None
        probabilities = {members[at]: float(shares[at]) for at in order}
        estimated = choice.estimated or not choice.probabilities
        return Answer(members[best], probabilities, float(shares[best]), score, choice.stats, estimated)

    def _evidence(self, state: str) -> tuple[list[tuple[str, int]], Floats]:
        """The examples to show, and each label's vote."""
        question = self._question
        if self._has_vote:
            nearest, votes = question.vote(state)
            return nearest[: self._fitting(nearest)][::-1], votes
        shown = [one for one in question.examples if same_text(one[0]) != same_text(state)]
        if self._has_many_labels:
            return shown, question.nearest_labels.similarities(state).astype(float)
        return shown, np.zeros(self._count)

    def _fitting(self, examples: list[tuple[str, int]]) -> int:
        """How many of the first examples there is room to show."""
        room = min(_SHOWN_TOKENS, (self._model.context or 1 << 30) // 3)
        sizes = (
            count_tokens(self._model, text[: 16 * room] + self._question.labels[label]) + 8
            for text, label in examples[:_SHOWN]
        )
        return sum(size <= room for size in accumulate(sizes))

    def _read(self, asked: _Asked, choice: Choice) -> Floats:
        shares = choice.probabilities or {choice.value: 1.0}
        own = np.array([shares.get(label, 0.0) for label in self._question.labels])
        return np.stack([np.log(own + _UNSEEN), asked.votes], axis=-1)

    def _calibration(self, asked: _Asked) -> Calibration:
        question, unbiased = self._question, np.zeros(self._count)
        if self._has_vote:
            usual = Calibration(np.array(_WITH_EXAMPLES), unbiased)
            needs_passes = len(question.examples) >= _LEAST_FITTED
        elif self._has_many_labels:
            return Calibration(np.array(_WITH_LABELS), unbiased)
        else:
            usual = Calibration(np.array([1.0, 0.0]), unbiased)
            is_bare_choice = question.kind == "choice" and not question.examples
            needs_passes = is_bare_choice and bool(self._model.tokenizer) and not asked.has_long_state
        if not needs_passes:
            return usual
        settings = repr([self._settings.get(name) for name in _SETTINGS if name != "timeout"])
        key = question.digest, asked.leads, settings
        with _lock:
            known = _calibrations.setdefault(self._model, LRUCache(4 * MAX_QUESTIONS))
            calibration = known.get(key)
        if not calibration:
            calibration = self._fitted(usual) if self._has_vote else self._debiased(usual, asked.leads)
            with _lock:
                known[key] = calibration
        return calibration

    def _fitted(self, usual: Calibration) -> Calibration:
        examples = self._question.examples
        sample = random.Random(0).sample(examples, min(len(examples), _MOST_FITTED))
        evidence, right = self._answered(sample, leads=True)
        return calibrated(usual, evidence, right) if len(right) >= _LEAST_FITTED else usual

    def _debiased(self, usual: Calibration, leads: bool) -> Calibration:
        """A small model favours some labels whatever the state."""
        evidence, _ = self._answered([(label, at) for at, label in enumerate(self._question.labels)], leads)
        return debiased(usual, evidence) if len(evidence) == self._count else usual

    def _answered(self, examples: list[tuple[str, int]], leads: bool) -> tuple[Floats, NDArray[np.intp]]:
        """The evidence and the right label for each example that the model can take."""
        asked, evidence, right = [self.ask(state, leads=leads) for state, _ in examples], [], []
        requests = [one.request for one in asked]
        choices = self._model.choose_many(requests, ["yes", "no"], on_error="return", **self._settings)
        for one, (_, label), choice in zip(asked, examples, choices, strict=True):
            if isinstance(choice, Choice):
                evidence.append(self._read(one, choice))
                right.append(label)
            elif not isinstance(choice, InputError):
                raise choice
        return np.array(evidence), np.array(right)
