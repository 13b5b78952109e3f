"""llama.cpp on a CPU changes its size and its threads as it goes, and the logits stay the same."""

import random
from functools import partial

import numpy as np
import pytest

import tokentree
from tests.backends.test_conformance import check, on_gguf
from tests.tiny import plain_logits, tiny_gguf
from tokentree.backends.protocol import Path
from tokentree.backends.threads import ThreadChoice
from tools import assets


@pytest.mark.parametrize("kind", ["llama", "gemma3_text", "lfm2", "qwen3_5_text"])
def test_the_cache_survives_a_move_to_a_larger_context(kind):
    model, file = tiny_gguf(kind, "f16")
    backend = on_gguf(file, context=256)
    subject, path = (backend, partial(plain_logits, model), 2e-2), Path().extend(range(2, 30))
    check(subject, [path])
    backend.runtime.capacity = 1024
    assert backend.runtime._grow()
    assert check(subject, [Path(path, 5)]).tokens == 1


def test_the_context_grows_with_the_text():
    model, file = tiny_gguf("llama")
    backend, tokens = on_gguf(file, threads=2, context=2048), list(range(100, 700))
    assert backend.runtime._context.cells == 512
    (row,) = backend.evaluate([Path().extend(tokens)]).logits
    np.testing.assert_allclose(row, plain_logits(model, tokens), atol=1e-4)
    assert backend.runtime._context.cells == 1024


def test_a_deterministic_call_repeats_on_stock_kernels_whatever_came_before(monkeypatch):
    monkeypatch.setenv("TOKENTREE_KERNELS", "0")
    options = {"max_tokens": 6, "logprobs": 0, "deterministic": True}
    with tokentree.load(assets.gguf(assets.SMALL), context=1024) as model:
        first = model.generate("Once upon a time", **options)
        model.generate("Once upon a hill", max_tokens=3)
        assert model._engine.backend.runtime._grow()
        assert model.generate("Once upon a time", **options).logprob == first.logprob


@pytest.mark.parametrize("seconds", [{8: 1, 6: 1.2, 4: 1.7}, {8: 1.5, 6: 1, 4: 1.2}, {8: 9, 6: 3, 4: 1}])
def test_threads_settle_on_the_fastest_count_and_waste_little(seconds):
    choice, draw, spent = ThreadChoice(8), random.Random(0), []
    for _ in range(3000):
        threads = choice.next_count(1)
        choice.observe(1, threads, seconds[threads] * draw.uniform(0.9, 1.1))
        spent.append(seconds[threads])
    assert seconds[choice.count] == 1
    assert sum(spent[1000:]) < 1.02 * 2000
    assert (choice.next_count(4), choice.next_count(512)) == (choice.count, 8)
