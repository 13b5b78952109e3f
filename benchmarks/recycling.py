"""Free writing with and without Token Recycling: on the clock, and with each pass priced by a GPU's flat curve."""

import argparse
import random
import time
from collections.abc import Sequence
from functools import partial
from typing import Any
from unittest.mock import patch

import tokentree
from tokentree.backends.protocol import Evaluation, Path
from tokentree.decoding import drafters
from tools.assets import MEDIUM

from .common import rounds, speed_up, table

FORMS = (
    "Explain {} to a child.",
    "Write a short story about {}.",
    "What are common mistakes that people make about {}?",
    "Write an email that invites a colleague to a talk on {}.",
    "Write a Python class that models {}.",
    "How has {} changed over the last century?",
)
SUBJECTS = (
    *("tides", "a bakery", "inflation", "a chess club", "volcanoes", "a night train", "beekeeping", "a library"),
    *("vaccines", "a football match", "jazz", "a space station", "farming", "a court case", "maps", "sleep"),
    *("a desert", "elections", "photography", "a hospital", "bridges", "coffee", "whales", "an orchestra"),
)
STEP_SECONDS = 0.02
FLATNESS = 0.002  # Each further token in a pass adds this much of a step.


def prompts(count: int, seed: int) -> list[str]:
    """No two have the same subject."""
    draw = random.Random(seed)
    return [draw.choice(FORMS).format(subject) for subject in draw.sample(SUBJECTS, count)]


class Writer:
    """A model of its own, which keeps what it learns from one request to the next, as a server does."""

    def __init__(self, flags: argparse.Namespace, *, lookup: bool, recycling: bool) -> None:
        self._model = tokentree.load(flags.model, dtype="int8")
        self._options = {"max_tokens": flags.tokens, "temperature": flags.temperature, "seed": 1, "lookup": lookup}
        self._limit = float("inf") if recycling else 0.0
        self._saved = 0.0
        if flags.flat:
            backend = self._model._driver.backend
            backend.evaluate = partial(self._priced, backend.evaluate)

    def __call__(self, prompt: str) -> Sequence[float]:
        """The seconds and the passes for each token."""
        with patch.object(drafters, "RECYCLING_COST", self._limit):
            self._saved, start = 0.0, time.perf_counter()
            stats = self._model.generate([{"role": "user", "content": prompt}], **self._options).stats
            seconds = time.perf_counter() - start - self._saved
        return seconds / stats.completion_tokens, stats.forward_passes / stats.completion_tokens

    def _priced(self, evaluate: Any, *paths: Sequence[Path]) -> Evaluation:
        """The model really runs, since wrong guesses give runners-up too. Our own work stays on the clock."""
        start = time.perf_counter()
        evaluation: Evaluation = evaluate(*paths)
        price = STEP_SECONDS * (1 + FLATNESS * (evaluation.tokens - 1))
        self._saved += time.perf_counter() - start - price
        if evaluation.timing:
            evaluation.timing = evaluation.tokens, price
        return evaluation


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MEDIUM)
    parser.add_argument("--flat", action="store_true", help="price the passes by the flat curve")
    parser.add_argument("--requests", type=int, default=12)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--temperature", type=float, default=0.0)
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    writers = {
        "lookup": Writer(flags, lookup=True, recycling=False),
        "lookup and recycling": Writer(flags, lookup=True, recycling=True),
        "no drafts": Writer(flags, lookup=False, recycling=False),
    }
    results = rounds(writers, prompts(flags.requests, flags.seed))
    for title, part in (
        ("All requests, from a cold start", slice(None)),
        ("The later half", slice(flags.requests // 2, None)),
    ):
        seconds = {name: [one[0] for one in rows[part]] for name, rows in results.items()}
        passes = {name: sum(one[1] for one in rows[part]) for name, rows in results.items()}
        rows = [
            [name, len(own) / passes[name], speed_up(own, seconds["no drafts"]), speed_up(own, seconds["lookup"])]
            for name, own in seconds.items()
        ]
        table(title, ["", "tokens a pass", "against no drafts", "against lookup"], rows)


if __name__ == "__main__":
    main()
