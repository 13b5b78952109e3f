"""Sampling has the distribution that transformers' own warpers define."""

import numpy as np
import pytest
import torch
import transformers

from tokentree.engine.decoding.gumbel import _Noise, sample
from tokentree.options import Options

DRAWS = 4000


def wanted(scores, options):
    warpers = [
        transformers.TemperatureLogitsWarper(float(options.temperature)),
        transformers.TopKLogitsWarper(options.top_k or len(scores)),
        transformers.TopPLogitsWarper(options.top_p),
        transformers.MinPLogitsWarper(options.min_p),
    ]
    return (
        transformers.LogitsProcessorList(warpers)(None, torch.tensor(scores)[None].double())[0].softmax(0).numpy()
    )


@pytest.mark.parametrize("width", [9, 4096, 5003])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"temperature": 2.5},
        {"top_p": 0.9},
        {"top_p": 0.4, "temperature": 1.5},
        {"top_k": 6, "top_p": 0.8},
        {"min_p": 0.02},
    ],
    ids=str,
)
def test_the_distribution_is_exact(width, settings):
    scores = 2.5 * np.random.default_rng(width).standard_normal(width, np.float32)
    scores[::5] = -np.inf
    options = Options.parse({"temperature": 1, **settings})
    chances = wanted(scores, options)
    counts = np.bincount(
        [sample(scores, int(scores.argmax()), options, (7, at)) for at in range(DRAWS)], minlength=width
    )
    assert not counts[chances == 0].any()
    # Kolmogorov's statistic, by likelihood and by id. The bound is its 99.9% point.
    for order in np.argsort(-chances), np.arange(width):
        assert np.abs(np.cumsum((counts / DRAWS - chances)[order])).max() < 1.95 / DRAWS**0.5


def test_rounding_in_the_logits_hardly_ever_changes_the_token():
    random, options = np.random.default_rng(0), Options.parse({"temperature": 1, "top_p": 0.9})
    for at in range(200):
        scores = 3 * random.standard_normal(20_000, np.float32)
        rounded = scores + 1e-5 * random.standard_normal(20_000, np.float32)
        assert len({sample(row, int(row.argmax()), options, (at,)) for row in (scores, rounded)}) == 1


@pytest.mark.parametrize("settings", [{"temperature": 1e-30}, {"top_p": 0}, {"top_k": 1}, {"min_p": 1}])
def test_the_extremes_are_greedy(settings):
    scores, options = np.array([1, 3, -np.inf, 2.9], np.float32), Options.parse({"temperature": 1, **settings})
    assert {sample(scores, 1, options, (at,)) for at in range(50)} == {1}


def test_one_token_waits_as_long_alone_as_among_others():
    noise, tokens = _Noise((1, 2), 152_000), [0, 7, 151_999]
    assert noise.later_times(np.array(tokens)) == pytest.approx([noise.later_time(token) for token in tokens])
