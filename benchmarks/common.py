"""Timing and reporting."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TypeVar

from tokentree.tokenizer.tokenizer import Tokenizer
from tools.assets import SMALL

Item = TypeVar("Item")

_SETTLE_SECONDS = (
    0.2  # A runtime's threads spin for a while after its last pass, and would slow the next contender.
)


@cache
def tokenizer() -> Tokenizer:
    from transformers import AutoTokenizer

    from tokentree.tokenizer.pretrained import read_tokenizer

    source = AutoTokenizer.from_pretrained(SMALL)
    return read_tokenizer(source, len(source))


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def rounds(
    contenders: Mapping[str, Callable[[Item], Sequence[float]]], items: Sequence[Item]
) -> dict[str, list[Sequence[float]]]:
    """Each contender's measurements for each item, taking turns and rotating who goes first."""
    names = list(contenders)
    results: dict[str, list[Sequence[float]]] = {name: [] for name in names}
    for turn, item in enumerate(items):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            time.sleep(_SETTLE_SECONDS)
            results[name].append(contenders[name](item))
    return results


def speed_up(ours: Sequence[float], theirs: Sequence[float]) -> str:
    """From the seconds of each round: the ratio of the totals, and the range of the rounds' own ratios."""
    ratios = [other / own for own, other in zip(ours, theirs, strict=True)]
    return f"{sum(theirs) / sum(ours):.2f}× ({min(ratios):.2f} to {max(ratios):.2f})"


def table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(f"\n{title}\n")
    for row in header, ["---"] * len(header), *rows:
        print(
            "|",
            " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row),
            "|",
            flush=True,
        )
