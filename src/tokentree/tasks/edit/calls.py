"""The model calls of one edit: their shared options, their cost and their progress."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from ...options import Default
from ...results import Completion, Stats, total
from ..language_model import LanguageModel, Messages, count_tokens, turn

T = TypeVar("T")
OnProgress = Callable[[str, float], None]
"""Takes what is being done, and how much of that step is done, from 0 to 1."""

CLEAR = 0.7
"""The probability that an answer needs before anything is moved, renamed or deleted on its word."""
_LEAST_BUDGET, _MOST_BUDGET = 768, 16384
_READING_SECONDS = 2.0
_SHARED = "think", "template_args", "cache_salt", "deterministic"


_speeds: WeakKeyDictionary[LanguageModel, float] = WeakKeyDictionary()
"""The most tokens a second that each model has been seen to read."""


class ModelCalls:
    def __init__(self, model: LanguageModel, options: Mapping[str, Any], on_progress: OnProgress | None) -> None:
        self.model, self.stats = model, Stats()
        self.hosted = not model.tokenizer
        """Whether the model takes only finished messages, so that its answer cannot be begun for it."""
        # Questions and answers share a cached prompt only if the template is told the same about thinking.
        self.options = dict(options if self.hosted or "template_args" in options else {"think": False, **options})
        self._shared = {name: self.options[name] for name in _SHARED if name in self.options}
        self._report = on_progress or (lambda step, done: None)
        self.first: Completion | None = None
        """The first rewrite, which holds all `n` samples."""

    def count(self, text: str) -> int:
        return count_tokens(self.model, text)

    def budget(self, text: str, *, least: bool = False) -> int:
        """How many characters like those of `text` count as short: what the model reads in a moment."""
        tokens, sample = _LEAST_BUDGET, text[: 8 * _LEAST_BUDGET] or " "
        if self.hosted and not least:
            tokens = _MOST_BUDGET
        elif not (least or self.options.get("deterministic") or "seed" in self.options):  # Those must repeat.
            doublings = math.log2(max(_READING_SECONDS * _speeds.get(self.model, 0) / tokens, 1))
            tokens = min(tokens << int(doublings), _MOST_BUDGET)
        return min(tokens, (self.model.context or 4 * tokens) // 4) * len(sample) // max(self.count(sample), 1)

    def weigh(self, messages: Messages, options: Sequence[str]) -> list[float]:
        """The probability of each option as the answer."""
        self._report("Planning", 0.0)
        (choice,) = self.model.choose_many([messages], options, **self._shared)
        self._add(choice.stats)
        return [choice.probabilities.get(option, 0.0) for option in options]

    def ask(self, history: Messages, question: str, options: Sequence[str]) -> list[float]:
        listed = "".join(f"\n- {option}" for option in options)
        return self.weigh([*history, *turn(f"{question} Answer with one of:{listed}")], options)

    def pick(
        self,
        history: Messages,
        question: str,
        options: Mapping[str, T],
        in_doubt: Callable[[], T | None] | None = None,
    ) -> T:
        """The likeliest of the listed answers. Without a clear margin, `in_doubt` may know better."""
        shares = self.ask(history, question, list(options)) if len(options) > 1 else [1.0]
        better = in_doubt() if in_doubt and max(shares) < CLEAR else None
        return better or list(options.values())[shares.index(max(shares))]

    def note(self, messages: Messages, most_tokens: int, stop: str | None = "\n") -> str:
        """What the model writes for our use: by default, one line."""
        limit = {"max_tokens": Default(4096)} if self.hosted else {"max_tokens": Default(most_tokens), "stop": stop}
        return self.write("Planning", messages, most_tokens, self._shared | limit).text

    def write(self, step: str, messages: Messages, size: int, options: Mapping[str, Any]) -> Completion:
        """Reading the prompt counts as the first half of the step, and writing `size` characters as the second."""
        self._report(step, 0.0)
        written = 0
        with self.model.stream(messages, **options) as stream:
            stream.on_prefill(lambda done, total: self._report(step, done / max(total, 1) / 2))
            for chunk in stream:
                written += len(chunk.text)
                self._report(step, min(1.0, (1 + written / max(size, 1)) / 2))
            result: Completion = stream.result
        self._add(result.stats)
        return result

    def _add(self, stats: Stats) -> None:
        self.stats = total([self.stats, stats])
        if stats.prefill_seconds:
            speed = (stats.prompt_tokens - stats.cached_tokens) / stats.prefill_seconds
            _speeds[self.model] = max(speed, _speeds.get(self.model, 0))
