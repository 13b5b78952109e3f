"""Real edits through the drafter alone, timed by a fixed cost curve. Needs no model, only its tokenizer."""

from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import Any

import numpy as np

from tokentree.chat.messages import encode_chat
from tokentree.drafting.budget import Budget
from tokentree.drafting.copying.history import History
from tokentree.drafting.copying.odds import Odds
from tokentree.drafting.copying.sources import Sources
from tokentree.drafting.tree import grow
from tokentree.tokenizer.tokenizer import Tokenizer

from ..common import table, tokenizer
from ..edits.releases import BENCHMARK, HELD_OUT, Pair, pairs, request

# Milliseconds for a pass of k tokens: SmolLM2 on 2 AVX2 cores, 360M Q8_0 and 135M float32.
SIZES = 1, 2, 4, 8, 16, 32, 64
CURVES = {"llama.cpp": (23, 37, 55, 85, 146, 277, 534), "torch": (53, 83, 90, 88, 99, 128, 189)}
Cost = Callable[[int], float]
Policy = Callable[[list[int], list[int]], list[int]]


def cost(curve: Sequence[int], tokens: int) -> float:
    slope = (curve[-1] - curve[-2]) / (SIZES[-1] - SIZES[-2])
    return float(np.interp(tokens, SIZES, curve)) + slope * max(tokens - SIZES[-1], 0)


class Case:
    def __init__(self, words: Tokenizer, pair: Pair) -> None:
        self.prediction = pair.before.encode()
        self.prompt = encode_chat(words, request(pair.before), {})
        self.before = words.continuation(self.prediction)
        self.after = words.continuation(pair.after.encode())


def ours(words: Tokenizer, cases: list[Case], price: Cost, *, fresh: bool = False, predict: bool = True) -> float:
    """The budget starts knowing nothing of the curve. With `fresh`, each edit starts that way."""
    budget, odds, history, total = Budget(), Odds(), History(), 0.0
    pieces = words.vocabulary.pieces

    def extend(node: tuple[int, ...], token: int, _: str) -> list[tuple[tuple[int, ...], int, bytes]]:
        return [((*node, token), token, pieces[token])]

    for case in cases:
        if fresh:
            budget, odds, history = Budget(), Odds(), History()
        aligner = Sources(words, case.prompt, case.prediction if predict else b"", True, history).drafter(odds)
        cursor = aligner.start()
        root: tuple[int, ...] = ()
        draft: set[tuple[int, ...]] = set()
        taken = None
        for token in case.after:
            if taken not in draft:
                draft, taken = set(outcome(grow(root, cursor, aligner, budget.costs(), extend, pieces))), root
                total += price(1 + len(draft))
                budget.observe(1 + len(draft), price(1 + len(draft)))
            taken = (*(taken or root), token)
            aligner.learn(cursor, token)
            cursor = aligner.advance(cursor, token, pieces[token])
    return total


def outcome(steps: Generator[object, Any, list[tuple[int, ...]]]) -> list[tuple[int, ...]]:
    try:
        raise AssertionError(f"there is no draft model to answer {next(steps)}")
    except StopIteration as stop:
        return stop.value


def fixed(cases: list[Case], make: Callable[[Case], Policy]) -> list[int]:
    """The size of every pass that a policy makes."""
    sizes = []
    for case in cases:
        policy, done = make(case), 0
        while done < len(case.after):
            draft = policy(case.prompt + case.after[:done], case.after[:done])
            sizes.append(1 + len(draft))
            done += 1 + _agreement(draft, case.after[done:])
    return sizes


def ngram(sizes: Sequence[int], length: int, *, latest: bool) -> Callable[[Case], Policy]:
    def policy(seen: list[int], _: list[int]) -> list[int]:
        text = "".join(map(chr, seen))
        for size in sizes:
            at = (text.rfind if latest else text.find)(text[-size:], 0, -1)
            if at >= 0:
                return seen[at + size : at + size + length]
        return []

    return lambda case: policy


def forward_cursor(case: Case) -> Policy:
    """Follows the prediction, and after a miss looks ahead for the last 5 tokens."""
    text = "".join(map(chr, case.before))
    cursor = checked = 0

    def policy(_: list[int], output: list[int]) -> list[int]:
        nonlocal cursor, checked
        agreed = _agreement(output[checked:], case.before[cursor:]) if checked >= 0 else 0
        cursor += agreed
        if checked < 0 or checked + agreed < len(output):
            at = text.find("".join(map(chr, output[-5:])), cursor) if len(output) >= 5 else -1
            if at < 0:
                checked = -1
                return []
            cursor = at + 5
        checked = len(output)
        return case.before[cursor : cursor + 32]

    return policy


def oracle(case: Case) -> Policy:
    """Knows which occurrence of the last token holds longest, and drafts exactly that far."""

    def policy(seen: list[int], output: list[int]) -> list[int]:
        rest = case.after[len(output) :][:127]
        starts = [at + 1 for at, token in enumerate(seen[:-1]) if token == seen[-1]]
        runs = [_agreement(seen[at : at + 127], rest) for at in starts]
        return rest[: max([*runs, 0 if output else _agreement(case.before, rest)])]

    return policy


def _agreement(first: list[int], second: list[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(first), len(second)))


def main() -> None:
    words = tokenizer()
    policies = {
        "2-gram lookup, 10 tokens": ngram((2, 1), 10, latest=False),
        "12-gram, 48 tokens": ngram((12,), 48, latest=True),
        "forward-only cursor, 32 tokens": forward_cursor,
        "oracle": oracle,
    }
    for name, releases in ("benchmark", BENCHMARK), ("held-out", HELD_OUT):
        cases = [Case(words, pair) for pair in pairs(releases)]
        prices = [partial(cost, curve) for curve in CURVES.values()]
        totals = {}
        for label, policy in policies.items():
            sizes = fixed(cases, policy)
            totals[label] = [sum(map(price, sizes)) for price in prices]
        totals["tokentree"] = [ours(words, cases, price) for price in prices]
        totals["tokentree, restarted for each edit"] = [ours(words, cases, price, fresh=True) for price in prices]
        totals["tokentree, lookup only"] = [ours(words, cases, price, predict=False) for price in prices]
        plain = [price(1) * sum(len(case.after) for case in cases) for price in prices]
        table(
            f"Speed-up over plain decoding, {len(cases)} {name} pairs",
            ["policy", *CURVES],
            [
                [label, *(base / time for base, time in zip(plain, row, strict=True))]
                for label, row in totals.items()
            ],
        )


if __name__ == "__main__":
    main()
