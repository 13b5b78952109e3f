"""Healing, drafts, choice and beams on today's architectures equal plain evaluation of every path."""

from functools import cache

import pytest

import tokentree
from tests.tiny import plain_logits, tiny, tiny_gguf
from tests.toy import Toy
from tokentree.tokenizer.vocabulary import placeholders

KINDS = ["gemma3_text", "qwen3_moe", "lfm2", "qwen3_5_text"]
PROMPT = "def area(w, h):\n    return w * h\n\ndef area(w, h):\n    retu"  # Three windows long.


@pytest.fixture(scope="module", params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def plain(kind, hf):
    """Our decoder on a cache that holds nothing but tokens: each row is a whole pass of transformers'."""
    model = tiny_gguf(kind)[0]
    row = cache(lambda tokens: plain_logits(model, list(tokens)))
    words = tokentree.from_transformers(model, hf[1]).tokenizer
    return Toy(lambda tokens: row(tuple(tokens)), words, context=256)


@pytest.fixture(scope="module", params=["transformers", "llamacpp"])
def model(request, kind, hf):
    network, file = tiny_gguf(kind)
    if request.param == "llamacpp":
        return tokentree.load(file, threads=1, context=256)
    return tokentree.from_transformers(network, hf[1])


def test_healing_and_drafts(model, plain, kind):
    tolerance = 0.03 if kind == "gemma3_text" else 1e-3  # llama.cpp computes its GELU in half precision.
    options = {"max_tokens": 24, "temperature": 1, "seed": 1, "logprobs": 0}
    expected = plain.generate(PROMPT, lookup=False, **options)
    wrong = expected.text[:30] + " wrong " + expected.text[36:70] + "x" + expected.text[70:]
    for prediction in wrong, expected.text:
        result = model.generate(PROMPT, prediction=prediction, deterministic=True, **options)
        assert (result.tokens, result.heal) == (expected.tokens, "exact")
        assert result.logprob == pytest.approx(expected.logprob, abs=tolerance)
        assert result.stats.accepted_tokens > 2
        assert prediction is not wrong or result.stats.drafted_tokens > result.stats.accepted_tokens


def test_choice(model, plain):
    options = ["rn w", "rn h + w", "rn h - w", "ne"]
    expected = plain.choose(PROMPT, options, normalize=True).probabilities
    assert model.choose(PROMPT, options, normalize=True).probabilities == pytest.approx(expected, abs=3e-3)


def test_beams(model, plain):
    expected, found = (one.generate(PROMPT, beams=3, n=3, max_tokens=9).alternatives for one in (plain, model))
    assert found[0].tokens == expected[0].tokens
    assert [one.score for one in found] == pytest.approx([one.score for one in expected], abs=5e-3)


def test_a_batch_and_its_cached_prompts(model, plain):
    prompts = [PROMPT * 3, PROMPT * 3 + "r", "x = 1"]
    options = {"max_tokens": 6, "temperature": 1, "seed": 2}
    results = list(model.generate_many(prompts, **options))
    assert [one.tokens for one in results] == [plain.generate(prompt, **options).tokens for prompt in prompts]
    model.generate(PROMPT * 3, **options)
    assert model.generate(PROMPT * 3 + "r", **options).stats.cached_tokens > 50


@pytest.mark.parametrize("kind", ["gemma3", "llava"])
def test_a_vision_model_never_drafts_or_writes_its_placeholder(kind, hf, tmp_path):
    network = tiny(kind, vocab_size=len(hf[1]))
    network.save_pretrained(tmp_path)
    hf[1].save_pretrained(tmp_path)
    with tokentree.load(tmp_path, dtype="float32") as model:
        forward, fed = model._engine.backend.runtime.forward, []
        model._engine.backend.runtime.forward = lambda slots: fed.extend(slots) or forward(slots)
        prompt, phrase = [500, 501, 502, 299] * 4 + [500], {501: 30, 502: 30, 299: 60}
        result = model.generate(prompt, max_tokens=12, logit_bias=phrase, deterministic=True)
    assert 299 not in result.tokens
    assert result.stats.drafted_tokens
    assert sum(slot.token == 299 for slot in fed) == 4


def test_placeholders_are_known_by_name():

    names = [
        "<|image_pad|>",
        "<image_soft_token>",
        "[IMG]",
        "<|AUDIO|>",
        "<|vision_start|>",
        "<img>",
        "image",
        "<think>",
    ]
    assert placeholders({name: at for at, name in enumerate(names)}) == [0, 1, 2, 3, 4]
