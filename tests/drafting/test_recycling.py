"""Token Recycling: guesses from the runners-up of earlier passes."""

import numpy as np
import pytest

from tests.toy import BYTES, Toy, random_logits, tokenizer
from tokentree.backends.protocol import Path
from tokentree.decoding import drafters
from tokentree.drafting import recycling
from tokentree.drafting.recycling import Recycler, RunnersUp

WORDS = tokenizer(BYTES)
OPTIONS = {"max_tokens": 60, "temperature": 1}


def markov():
    """Each token has a few likely successors, so a sample keeps taking ones that it has not taken before."""
    logits = random_logits(len(WORDS.vocabulary), end=-30, memory=1)
    return Toy(lambda tokens: 2 * logits(tokens), WORDS, sequences=128, rows=128, batch=256, context=1024)


def passes(model, seeds, **options):
    return sum(model.generate([9], seed=seed, **OPTIONS, **options).stats.forward_passes for seed in seeds)


def test_it_saves_passes_and_leaves_the_text_alone(monkeypatch):
    model = markov()
    for seed in range(4):
        expected = model.generate([9], seed=seed, lookup=False, **OPTIONS).tokens
        assert model.generate([9], seed=seed, **OPTIONS).tokens == expected
    recycled = passes(model, range(4, 7))
    monkeypatch.setattr(drafters, "RECYCLING_COST", 0)
    without = markov()
    passes(without, range(4))
    assert recycled < 0.7 * passes(without, range(4, 7))


@pytest.mark.parametrize(
    "options", [{"cache_salt": "other"}, {"deterministic": True}, {"lookup": False}, {"beams": 2, "temperature": 0}]
)
def test_other_calls_leave_no_runners_up(options):
    model = markov()
    model.generate([9], **OPTIONS | options)
    assert not model._runner.engine.runners_up("")._table


def test_it_rests_where_wide_passes_cost():
    model = markov()
    model._driver.backend.cost = lambda tokens: 1 + 0.4 * (tokens - 1)
    for size in [1, 2, 4, 8, 16, 32] * 30:
        model._driver.budget.observe(size, model._driver.backend.cost(size))
    passes(model, [0])
    assert not model._runner.engine.runners_up("")._table


def test_chances_come_to_match_how_often_guesses_are_right():
    random, drafter = np.random.default_rng(0), Recycler(RunnersUp(), lambda: True)
    path = Path().extend([1, 2, 3])
    drafter.observe({path: np.log(np.array([0.75, 0.25, 1e-9], np.float32))})
    for token in random.choice([0, 1, 7], 2000, p=[0.3, 0.1, 0.6]):
        drafter.learn(drafter.start(path), token)
    chances = {token: chance for chance, token, _ in drafter.guesses(drafter.start(path))}
    assert chances == pytest.approx({0: 0.3, 1: 0.1}, abs=0.08)


def test_the_table_is_bounded_and_keeps_the_latest(monkeypatch):
    monkeypatch.setattr(recycling, "_CONTEXTS", 100)
    table = RunnersUp()
    for token in range(500):
        table.add((token, token, token), np.arange(9, dtype=np.float32))
    assert len(table._table) <= 100
    assert table.chances((499, 499, 499))
    assert not table.chances((0, 0, 0))
