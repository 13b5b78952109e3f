"""A question, its options and its examples, checked."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Literal

import numpy as np
from pydantic_core import to_jsonable_python

from ...errors import InputError, utf8
from ...options import labels
from ..examples import Nearest, numbered
from .calibration import Floats

_TRUTHS = {"true": "yes", "1": "yes", "false": "no", "0": "no"}
_VOTERS = 128


class Question:
    """Yes or no, or with `options` a choice among them, or with `levels` a score from the first to the last.

    Each of those is a list, an `Enum`, a `Literal`, or a dict from the member to its description. To describe yes
    and no, give the options `True` and `False`. `examples` are pairs of a state and its right answer.
    """

    def __init__(
        self, text: str, options: Any = None, *, levels: Any = None, examples: Iterable[tuple[Any, Any]] = ()
    ) -> None:
        if not utf8(text, "a question").strip():
            raise InputError("a question is empty; say what is asked")
        if options is not None and levels is not None:
            raise InputError("a question has options or levels, not both")
        given = next(one for one in (options, levels, (True, False)) if one is not None)
        if isinstance(given, list | tuple | Mapping) and len(given) == 2 and set(map(type, given)) == {bool}:
            members, kind = {"yes": True, "no": False}, "yes or no"
        else:
            members, kind = labels(given, "levels" if options is None else "options"), "choice"
        if levels is not None and isinstance(levels, list | tuple) and len(members) < len(levels):
            raise InputError("two of the levels are the same; make them differ")
        self.text = text.strip()
        self.kind: Literal["yes or no", "choice", "score"] = "score" if levels is not None else kind  # type: ignore[assignment]
        # Options are sorted, so that the order in which they came cannot reach the model.
        self.members: dict[str, Any] = dict(sorted(members.items())) if self.kind == "choice" else members
        """By their labels."""
        self.labels = list(self.members)
        described = given if isinstance(given, Mapping) else {}
        self.descriptions = [described.get(member) or "" for member in self.members.values()]
        for description in self.descriptions:
            utf8(description, "a description")
        self.examples = [self._example(*one) for one in numbered(examples, "a state and its answer")]
        """Each as its state's text, and the index of its label."""

    def __repr__(self) -> str:
        return (
            f"<Question {self.text!r:.60}: {self.kind}, {len(self.labels)} labels, {len(self.examples)} examples>"
        )

    def index(self, answer: Any) -> int | None:
        """The label that an answer means, in any letter case. A level can also be given by its number."""
        text = str(next((label for label, member in self.members.items() if member is answer), answer)).strip()
        found = self._indices.get(text, self._indices.get(text.casefold()))
        if found is None and self.kind == "score" and text.isdecimal() and len(text) < 9:
            return int(text) if int(text) < len(self.labels) else None
        return found

    @cached_property
    def digest(self) -> str:
        """The same for questions that ask the same."""
        parts = self.text, self.kind, self.labels, self.descriptions, self.examples
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    def vote(self, state: str) -> tuple[list[tuple[str, int]], Floats]:
        """The examples that are nearest to the state, and each label's vote."""
        found, similarities = self.nearest_voters.find(state, _VOTERS + len(self.labels))
        ballots = np.array([self._voters[at][1] for at in found[:_VOTERS]], np.intp)
        weights = self.nearest_voters.weights(found[:_VOTERS], similarities[:_VOTERS])
        nearest = [self.examples[at] for at in found if at < len(self.examples)]
        return nearest, np.bincount(ballots, weights, len(self.labels)).astype(float)

    @cached_property
    def _voters(self) -> list[tuple[str, int]]:
        """The examples, and after them each option of a choice, in its own words, as one more."""
        own_words = [(text, at) for at, text in enumerate(self._wordings)] if self.kind == "choice" else []
        return self.examples + own_words

    @cached_property
    def nearest_voters(self) -> Nearest:
        return Nearest([text for text, _ in self._voters])

    @cached_property
    def nearest_labels(self) -> Nearest:
        return Nearest(self._wordings)

    @property
    def _wordings(self) -> list[str]:
        pairs = zip(self.labels, self.descriptions, strict=True)
        return [f"{label.replace('_', ' ')} {description}" for label, description in pairs]

    @cached_property
    def _indices(self) -> dict[str, int]:
        exact = {label: at for at, label in enumerate(self.labels)}
        truths = {word: exact[label] for word, label in _TRUTHS.items()} if self.kind == "yes or no" else {}
        return truths | {label.strip().casefold(): at for label, at in exact.items()} | exact

    def _example(self, number: int, state: Any, answer: Any) -> tuple[str, int]:
        if (index := self.index(answer)) is None:
            known = ", ".join(self.labels)
            raise InputError(f"the answer of example {number}, {answer!r:.60}, is none of: {known:.300}")
        return text_of(state), index


def text_of(state: Any) -> str:
    """A text as it is, chat messages as a transcript, and any other value as JSON."""
    if state is None:
        raise InputError("a state is a text, a JSON value or chat messages, not None")
    if isinstance(state, str):
        text = state
    elif isinstance(state, list | tuple) and state and all(map(_is_message, state)):
        text = "\n\n".join(map(_said, state))
    else:
        text = _as_json(state)
    utf8(text, "the state")
    return text


def _is_message(value: Any) -> bool:
    return isinstance(value, Mapping) and "role" in value and not value.keys().isdisjoint(("content", "tool_calls"))


def _said(message: Mapping[str, Any]) -> str:
    parts = [
        message.get("content"),
        *(f"{key}: {_as_json(one)}" for key, one in message.items() if one and key not in ("role", "content")),
    ]
    return f"{message['role']}: " + "\n".join(
        one if isinstance(one, str) else _as_json(one) for one in parts if one
    )


def _as_json(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, default=to_jsonable_python)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"a state is a text, a JSON value or chat messages: {error}") from None
