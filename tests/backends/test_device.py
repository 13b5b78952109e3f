"""transformers on a GPU. Without one, the rows are treated as a GPU's all the same, and the rest is skipped."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer

import tokentree
from tests.backends.test_conformance import COPIED, VERIFIED, on_transformers, wander
from tests.tiny import plain_logits, tiny
from tokentree.backends import rows
from tokentree.backends.transformers import device_rows
from tokentree.engine.decoding.gumbel import sample, sample_on_device
from tokentree.options import Options
from tools import assets

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PROMPT = "def area(w, h):\n    return w * h\n\ndef area(w, h):\n    retu"
needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="no GPU")


@pytest.fixture(scope="module")
def words():
    return AutoTokenizer.from_pretrained(assets.SMALL)


@pytest.fixture(scope="module", params=["llama", "lfm2"])
def pair(request, words):
    """The same weights with rows in memory, and with rows on the device."""
    weights = tiny(request.param, vocab_size=len(words))
    plain = tokentree.from_transformers(weights, words)
    model = tokentree.from_transformers(copy.deepcopy(weights).to(DEVICE), words)
    model._engine.backend.runtime._network.accelerated = True
    return plain, model


@pytest.fixture
def copied(monkeypatch):
    """The rows that have left the device."""
    found, real = [], device_rows._Row.__array__
    monkeypatch.setattr(device_rows._Row, "__array__", lambda row, *_, **__: found.append(row) or real(row))
    return found


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 1, "top_p": 0.9, "seed": 1, "n": 2},
        {"beams": 3},
        {"regex": r"[a-z ]{30}", "logprobs": 2},
        {"repetition_penalty": 1.3},
    ],
)
def test_generation_is_that_of_the_cpu(pair, options):
    plain, model = pair
    expected = plain.generate(PROMPT, max_tokens=12, lookup=False, **options)
    found = model.generate(
        PROMPT, max_tokens=12, prediction=expected.text[:20] + "?" + expected.text[22:], **options
    )
    assert [one.tokens for one in found.alternatives] == [one.tokens for one in expected.alternatives]


def test_choice_and_scores_are_those_of_the_cpu(pair):
    expected, found = (one.choose(PROMPT, ["rn w", "rn h + w", "ne"], normalize=True).probabilities for one in pair)
    assert found == pytest.approx(expected, abs=1e-3)
    expected, found = (one.score(PROMPT, "rn w").logprob for one in pair)
    assert found == pytest.approx(expected, abs=1e-2)


def test_only_rows_that_are_read_leave_the_device(pair, copied):
    model, prompt = pair[1], list(range(500, 520))
    text = model.generate(prompt, max_tokens=16).text
    assert not copied
    options = {"max_tokens": 16, "temperature": 1, "seed": 1, "prediction": text, "deterministic": True}
    result = model.generate(prompt, top_k=50, top_p=0.9, **options)
    assert result.tokens == pair[0].generate(prompt, top_k=50, top_p=0.9, **options).tokens
    assert not copied
    result = model.generate(prompt, repetition_penalty=1.1, **options)
    assert result.stats.drafted_tokens > result.stats.accepted_tokens
    assert len(copied) == len(result.tokens)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "settings", [{}, {"temperature": 0.7, "top_p": 0.95}, {"top_k": 40, "top_p": 0.8}, {"min_p": 0.02}], ids=str
)
def test_an_excerpt_gives_the_token_of_the_whole_row_or_none(settings, dtype):
    random, options, width = np.random.default_rng(0), Options.parse({"temperature": 1, **settings}), 20_000
    slopes = np.repeat([0.3, 1.1, 2.0], 100)[:, None]
    ranks = random.permuted(np.tile(np.arange(1, width + 1), (len(slopes), 1)), axis=1)
    logits = torch.tensor(-slopes * np.log(ranks)).to(DEVICE, dtype)
    settled = []
    for at, row in enumerate(device_rows.device_rows(logits)):
        scores, forbidden = rows.in_memory(row).copy(), np.flatnonzero(np.isin(ranks[at], [1, 5, 900]))
        scores[forbidden] = -np.inf
        token = sample_on_device(row, forbidden, options, (at,))
        assert token in (None, sample(scores, int(scores.argmax()), options, (at,)))
        settled.append(token is not None)
    assert all(settled[200:])
    # In a flat row the winner is often outside the excerpt, where only `top_p` needs to know its rank.
    assert all(settled[:100]) == (options.top_p == 1 or options.top_k > 0)


@pytest.mark.parametrize("logits", [[1, np.nan, 2], [0, np.inf, 0], [3, -np.inf, -np.inf]])
def test_an_excerpt_settles_nothing_without_a_finite_best_token(logits):
    (row,) = device_rows.device_rows(torch.tensor([logits], device=DEVICE))
    assert sample_on_device(row, np.array([0]), Options.parse({"temperature": 1}), (0,)) is None


def test_the_best_token_is_found_unless_it_is_not_finite():
    logits = np.array([[1, 3, 2], [5, -np.inf, 5], [1, np.nan, 2], [-np.inf] * 3, [0, np.inf, 0]], np.float32)
    for kind in logits, device_rows.device_rows(torch.from_numpy(logits).to(DEVICE)):
        assert [rows.best(row) for row in kind] == [1, 0, None, None, None]


@needs_gpu
@pytest.mark.parametrize("kind", sorted(VERIFIED | COPIED))
def test_architectures_agree_with_plain_passes_on_the_cpu(kind):
    model = tiny(kind)
    backend = on_transformers(copy.deepcopy(model).cuda())
    assert (backend.branches, backend.trees) == (True, kind not in COPIED)
    wander((backend, partial(plain_logits, model), 5e-3), 0, 8)


@needs_gpu
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("dtype", [None, "float16", "float32"])
@pytest.mark.parametrize("kind", ["llama", "qwen3", "gemma3_text", "qwen3_moe"])
def test_a_load_takes_the_gpu_and_scores_trees(kind, dtype, words, tmp_path):
    weights = tiny(kind, vocab_size=len(words), initializer_range=0.08)
    weights.save_pretrained(tmp_path)
    words.save_pretrained(tmp_path)
    with tokentree.load(tmp_path, dtype=dtype) as model:
        backend = model._engine.backend
        assert backend.runtime._network.device.type == "cuda"
        assert backend.trees
        wander((backend, partial(plain_logits, weights), 1e-3 if dtype == "float32" else 0.3), 0, 8)
