"""Timing and reporting."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from tokentree.text.tokenizer import Tokenizer
from tools.assets import SMALL

Item = TypeVar("Item")


def tokenizer() -> Tokenizer:
    from transformers import AutoTokenizer

    from tokentree.text.pretrained import read_tokenizer

    source = AutoTokenizer.from_pretrained(SMALL)
    return read_tokenizer(source, len(source))


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def interleaved(
    contenders: Mapping[str, Callable[[Item], Sequence[float]]], items: Sequence[Item]
) -> dict[str, list[float]]:
    """Sum each contender's measurements over the items, taking turns and rotating who goes first."""
    names = list(contenders)
    results: dict[str, list[Sequence[float]]] = {name: [] for name in names}
    for turn, item in enumerate(items):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            results[name].append(contenders[name](item))
    return {name: [sum(column) for column in zip(*rows, strict=True)] for name, rows in results.items()}


def table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(f"\n{title}\n")
    for row in header, ["---"] * len(header), *rows:
        print(
            "|",
            " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row),
            "|",
            flush=True,
        )
