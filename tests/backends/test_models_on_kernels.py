"""Whole models on our kernels: as accurate as on llama.cpp's, the same in any pass, and safe to load anywhere."""

import ctypes
import gc
import inspect
import warnings
import weakref
from functools import cache
from itertools import accumulate

import llama_cpp
import numpy as np
import pytest
import torch

import tokentree
from tests.backends.test_conformance import on_gguf, wander
from tests.tiny import tiny_gguf
from tokentree.backends.llamacpp import kernels
from tokentree.backends.protocol import Path
from tools import assets

pytestmark = pytest.mark.skipif(not kernels.suits_machine(), reason="the kernels need Linux and AVX2")


def load(file, threads=1):
    return on_gguf(file, threads, context=256)


def all_logits(backend, tokens):
    return np.array(backend.evaluate(list(accumulate(tokens, Path, initial=Path()))[1:]).logits)


@pytest.fixture(scope="module")
def in_float32(hf):
    tokens = hf[1].encode(inspect.getsource(warnings))[:200]
    with torch.no_grad():
        return tokens, hf[0](torch.tensor([tokens])).logits[0].log_softmax(-1)


@pytest.mark.parametrize("kind", ["q8_0", "q4_k_m", "iq4_xs"])
def test_a_real_model_is_as_close_to_float32_as_on_stock_kernels(kind, in_float32, monkeypatch):
    tokens, exact = in_float32
    divergences = []
    for switch in "10":
        monkeypatch.setenv("TOKENTREE_KERNELS", switch)
        backend = load(assets.gguf(assets.SMALL, kind))
        assert backend.invariant == (switch == "1")
        ours = torch.tensor(all_logits(backend, tokens)).log_softmax(-1)
        divergences.append(float((exact.exp() * (exact - ours)).sum(-1).mean()))
    assert divergences[0] != divergences[1]
    assert divergences[0] < 1.05 * divergences[1]


@pytest.mark.parametrize("kind", ["llama", "gemma3_text", "qwen3_moe", "lfm2", "qwen3_5_text"])
def test_logits_do_not_depend_on_the_pass_the_cache_or_the_threads(kind):
    file = tiny_gguf(kind, "q8_0")[1]
    crowded, alone = load(file, threads=2), load(file)

    def on_an_empty_cache(tokens):
        alone.clear()
        return alone.evaluate([Path().extend(tokens)]).logits[0]

    assert crowded.runtime.invariant
    wander((crowded, on_an_empty_cache, 0), 0, 15)


def test_drafts_batches_and_deterministic_calls_all_give_the_same_numbers():
    prompts = [f"x = {number}\ny = 2\nx = {number}\ny =" for number in range(5)]
    options = {"max_tokens": 12, "logprobs": 2}
    with tokentree.load(assets.gguf(assets.SMALL), context=512, threads=1) as model:
        plain = [model.generate(prompt, lookup=False, **options) for prompt in prompts]
        together = list(model.generate_many(prompts, prediction=plain[0].text, **options))
        repeated = model.generate(prompts[-1], deterministic=True, **options)
    assert together[0].stats.forward_passes < plain[0].stats.forward_passes
    assert [one.logprobs for one in together] == [one.logprobs for one in plain]
    assert repeated.logprobs == plain[-1].logprobs
    assert repeated.stats.cached_tokens > 0  # It did not need an empty cache.


@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_a_file_with_products_that_are_not_ours_is_not_called_invariant(precision):
    assert not load(tiny_gguf("llama", precision)[1]).invariant


def test_another_user_of_llama_cpp_in_the_process_keeps_its_kernels():
    file, tokens = tiny_gguf("llama", "q8_0")[1], list(range(2, 20))
    ours = all_logits(load(file), tokens)
    other = llama_cpp.Llama(str(file), n_ctx=256, n_threads=1, n_threads_batch=1, logits_all=True, verbose=False)
    other.eval(tokens)
    assert 0 < np.abs(other.scores[: len(tokens)] - ours).max() < 0.1


def test_closing_frees_the_weights():
    model = tokentree.load(tiny_gguf("llama", "q8_0")[1], threads=1)
    weights = weakref.ref(model._engine.backend.runtime.weights)
    gc.disable()
    try:
        model.close()
        assert weights() is None
    finally:
        gc.enable()


def assert_stock_kernels(monkeypatch, expected_warning, *, anew=True):
    """Loads, `anew` as in a new process, and checks that the result is that of stock kernels."""
    file = tiny_gguf("llama", "q8_0")[1]
    if anew:
        monkeypatch.setattr(kernels, "_plug_in", cache(kernels._plug_in.__wrapped__))
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        backend = load(file)
    assert [expected_warning in str(one.message) for one in said] == [True] * bool(expected_warning)
    monkeypatch.setenv("TOKENTREE_KERNELS", "0")
    np.testing.assert_array_equal(all_logits(backend, [2, 3, 4]), all_logits(load(file), [2, 3, 4]))
    assert not backend.invariant


@pytest.mark.parametrize(
    ("compiler", "reason"), [("no-such-compiler", "no C++ compiler"), ("false", "could not compile")]
)
def test_without_a_working_compiler(compiler, reason, monkeypatch, tmp_path):
    monkeypatch.setenv("TOKENTREE_CACHE", str(tmp_path))
    monkeypatch.setenv("CXX", compiler)
    assert_stock_kernels(monkeypatch, reason)
    assert not list((tmp_path / "kernels").iterdir())


def test_without_a_cache_to_write_to(monkeypatch):
    monkeypatch.setenv("TOKENTREE_CACHE", __file__)
    assert_stock_kernels(monkeypatch, "TOKENTREE_CACHE names another")


def test_with_a_damaged_library(monkeypatch, tmp_path):
    (tmp_path / "kernels.so").write_text("not a library")
    monkeypatch.setattr(kernels, "build", lambda flags: tmp_path / "kernels.so")
    assert_stock_kernels(monkeypatch, "to compile them again")


def test_with_another_release_of_the_binding(monkeypatch):
    monkeypatch.setattr(llama_cpp, "__version__", "0.3.99")
    assert_stock_kernels(monkeypatch, "this is 0.3.99")


def test_when_the_small_product_is_wrong(monkeypatch):
    library = kernels.find_kernels().library
    monkeypatch.setattr(ctypes, "CDLL", lambda _: library)
    monkeypatch.setattr(library, "tokentree_plug_in", lambda: None)
    monkeypatch.setattr(library, "tokentree_check", lambda: False)
    assert_stock_kernels(monkeypatch, "got a small product wrong")


def test_when_an_architecture_misreads_the_packed_weights(monkeypatch):
    found = kernels.find_kernels()

    def misreading(params, routing):
        routing.misread_weights = True
        kernels.Kernels.route(found, params, routing)

    monkeypatch.setattr(found, "route", misreading)
    assert_stock_kernels(monkeypatch, "outside of products", anew=False)


@pytest.mark.parametrize("missing", ["AVX2", "FMA3", "F16C"])
def test_a_lesser_processor_never_loads_the_library(missing, monkeypatch):
    monkeypatch.setitem(np._core._multiarray_umath.__cpu_features__, missing, False)
    monkeypatch.delattr(kernels, "build")
    assert_stock_kernels(monkeypatch, "")


def test_the_switch_is_0_or_1(monkeypatch):
    monkeypatch.setenv("TOKENTREE_KERNELS", "off")
    with pytest.raises(tokentree.LoadError, match="must be 0 or 1"):
        load(tiny_gguf("llama", "q8_0")[1])
