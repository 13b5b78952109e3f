import math
import random
import re
from collections import Counter
from functools import cache

import numpy as np
import pytest
import torch

import tokentree
from tests.tiny import tiny
from tests.toy import END, START, Toy, random_logits, reciter, tokenizer
from tokentree.engine.search.particles import down_sample

FEW = [b"a", b"b", b"ab"]


def small(seed=0, **limits):
    return Toy(random_logits(5, seed, end=0), tokenizer(FEW), **limits)


def outputs(toy, length, tokens=(), logprob=0.0):
    """Every output of up to `length` tokens, with its log-probability."""
    if len(tokens) == length or tokens[-1:] == (END,):
        return {tokens: logprob}
    row = toy.logprobs([START, *tokens])
    return {k: v for t in range(len(row)) for k, v in outputs(toy, length, (*tokens, t), logprob + row[t]).items()}


@pytest.mark.parametrize("seed", range(20))
def test_one_beam_is_greedy(seed):
    toy, options = Toy(seed=seed), {"heal": "off", "max_tokens": 12, "stop": "ca", "repetition_penalty": 1.2}
    assert toy.generate("ab", beams=1, **options).tokens == toy.generate("ab", **options).tokens


@pytest.mark.parametrize("penalty", [0, 1, 2])
@pytest.mark.parametrize("seed", range(5))
def test_enough_beams_find_the_true_best(seed, penalty):
    toy = small(seed)
    scores = {tokens: value / len(tokens) ** penalty for tokens, value in outputs(toy, 4).items()}
    best = {}
    for tokens in sorted(scores, key=scores.get, reverse=True):
        best.setdefault(toy.spell(tokens).decode(), scores[tokens])
    result = toy.generate([START], beams=256, n=5, max_tokens=4, length_penalty=penalty, early_stopping="never")
    assert [one.text for one in result.alternatives] == list(best)[:5]
    assert [one.score for one in result.alternatives] == pytest.approx(list(best.values())[:5], abs=1e-4)
    assert result.logprob == pytest.approx(result.score * len(result.tokens) ** penalty, abs=1e-4)


@cache
def found_by_transformers(model, words, prompt, beams, **options):
    """The tokens and the score of each distinct text."""
    ids = torch.tensor([prompt])
    expected = model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        num_beams=beams,
        num_return_sequences=beams,
        max_new_tokens=10,
        do_sample=False,
        output_scores=True,
        return_dict_in_generate=True,
        pad_token_id=2,
        **options,
    )
    texts = {}
    for row, score in zip(expected.sequences[:, len(prompt) :].tolist(), expected.sequences_scores, strict=True):
        row = row[: row.index(2) + 1] if 2 in row else row
        texts.setdefault(words.decode(row, skip_special_tokens=True), (row, float(score)))
    return texts


def compare_with_transformers(ours, model, words, prompt, beams, **options):
    texts = found_by_transformers(model, words, tuple(prompt), beams, **options)
    found = ours.generate(prompt, beams=beams, n=len(texts), max_tokens=10, **options).alternatives
    assert [one.tokens for one in found] == [row for row, _ in texts.values()]
    assert [one.score for one in found] == pytest.approx([score for _, score in texts.values()], rel=2e-3)
    return any(one.finish_reason == "stop" for one in found)


def test_equal_to_transformers_on_random_weights(hf):
    model = tiny("llama", vocab_size=len(hf[1]), eos_token_id=2, tie_word_embeddings=False)
    model.lm_head.weight.data[2] *= 3.5  # So that beams end at all lengths.
    ours, draw, ended = tokentree.from_transformers(model, hf[1]), random.Random(0), 0
    for _ in range(45):
        options = {
            "length_penalty": draw.choice([-1, 0, 0.6, 1, 2]),
            "early_stopping": draw.choice([True, False, "never"]),
        }
        ended += compare_with_transformers(
            ours, model, hf[1], draw.sample(range(300, 9000), 5), draw.randint(2, 5), **options
        )
    assert ended > 15


@pytest.mark.parametrize(("question", "penalty"), [("Say hi.", 1.0), ("What is 2 + 2?", 0.0)])
def test_equal_to_transformers_on_real_weights(real, hf, question, penalty):
    prompt = hf[1].encode(f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n")
    compare_with_transformers(real, *hf, prompt, 3, length_penalty=penalty)


@pytest.mark.parametrize("mode", ["best", "diverse", "stochastic", "resample"])
def test_one_legal_continuation_gives_one_result(mode):
    result = Toy().generate("a", beams=4, n=4, beam_mode=mode, choices=["bc ab"], seed=0)
    assert [one.text for one in result.alternatives] == ["bc ab"]
    assert math.isfinite(result.score)
    with pytest.raises(tokentree.ConstraintError, match="choices and banned"):
        Toy().generate("a", beams=4, beam_mode=mode, choices=["bc ab"], banned=" ")


def test_ranking_under_a_constraint():
    def logits(tokens):  # `a` is likelier at first, but the model does not want what must follow it.
        row = np.full(5, -20.0, np.float32)
        row[2:4] = {1: (1.0, 0.0), 2: (0.0, -9.0) if tokens[-1] == 2 else (0.0, 0.0)}.get(len(tokens), (0, 0))
        return row

    toy, options = Toy(logits, tokenizer([b"a", b"b", b"c"])), {"regex": "[ab][bc]", "beams": 2}
    assert toy.generate([START], **options).text == "bb"
    assert toy.generate([START], renormalize=True, **options).text == "ab"


@pytest.mark.parametrize("seed", range(80))
def test_streams_and_drafts_change_nothing(seed):
    draw = random.Random(seed)
    toy, prompt = Toy(random_logits(16, seed, memory=draw.choice([1, 9]))), draw.choice(["a", "c ", "abc ab"])
    options = {
        "beams": 4,
        "n": 3,
        "beam_mode": draw.choice(["best", "diverse", "stochastic", "resample"]),
        "heal": draw.choice(["exact", "off", "dynamic"]),
        "regex": draw.choice([None, None, "[abc ]{3,9}\n"]),
        "stop": draw.choice([None, "ca"]),
        "banned": "bb",
        "temperature": draw.choice([0, 0.7]),
        "max_tokens": 12,
        "seed": seed,
    }
    plain = toy.generate(prompt, lookup=False, **options).alternatives
    stream, texts = toy.stream(prompt, prediction=plain[0].text, **options), [""] * len(plain)
    for chunk in stream:
        texts[chunk.index] += chunk.text
    assert texts == [one.text for one in plain] == list(dict.fromkeys(texts))
    assert [one.score for one in stream.result.alternatives] == sorted((one.score for one in plain), reverse=True)
    for one in plain:
        assert "bb" not in one.text
        assert not options["regex"] or one.finish_reason == "length" or re.fullmatch(options["regex"], one.text)


def test_text_streams_once_the_beams_agree():
    toy = Toy(random_logits(16, end=-30))
    stream = toy.stream([START], beams=2, max_tokens=100, lookup=False)
    next(stream)
    assert len(toy.runtime.passes) < 30


def test_drafts_prefetch_for_beams_that_copy():
    text = "".join(f"line {n} of the text\n" for n in range(12))
    script = reciter(text)
    rival = 28 * (np.arange(len(script.pieces)) == script.tokenize("L")[0])
    toy = Toy(lambda tokens: script.logits(tokens) + rival.astype(np.float32) * (len(tokens) == 1), script.words)
    result = toy.generate(toy.tokenize("Q"), beams=2, prediction=text, max_tokens=150, early_stopping=True)
    assert text.startswith(result.text)
    assert result.stats.forward_passes < len(result.tokens) / 2


def test_beams_share_the_prompt_and_free_dead_branches():
    toy = Toy(random_logits(16, end=-30))
    toy.generate([2] * 200, beams=4, max_tokens=50, lookup=False)
    assert sum(map(len, toy.runtime.passes)) == 200 + 4 * 49
    assert toy.runtime.cells() < 200 + 2 * 50


def test_diverse_groups_avoid_each_other():
    result = Toy().generate([START], beams=4, n=4, beam_mode="diverse", diversity_penalty=100, max_tokens=5)
    assert len({one.tokens[0] for one in result.alternatives}) == 4
    assert Toy().generate([START], max_tokens=5).text in [one.text for one in result.alternatives]


def close(count, trials, chance):
    return abs(count - trials * chance) <= 1 + 4.5 * math.sqrt(trials * chance * (1 - chance))


def test_stochastic_beams_sample_without_replacement():
    toy = Toy(lambda tokens: random_logits(4, end=0)(tokens) / 2 - [99, 0, 0, 0], tokenizer([b"a", b"b"]))
    chances = {
        toy.spell(tokens).decode(): math.exp(value)
        for tokens, value in outputs(toy, 2).items()
        if START not in tokens
    }
    options = {"beams": 2, "n": 2, "beam_mode": "stochastic", "max_tokens": 2, "lookup": False}
    pairs = Counter(
        tuple(o.text for o in toy.generate([START], seed=n, **options).alternatives) for n in range(2500)
    )
    for first, p in chances.items():
        for second, q in chances.items():
            assert close(pairs[first, second], 2500, p * q / (1 - p) if first != second else 0)


def test_resampled_weights_are_unbiased_under_a_constraint():
    toy, exact = small(3), Counter()
    for tokens, value in outputs(toy, 3).items():
        if START not in tokens and b"bb" not in toy.spell(tokens):
            exact[toy.spell(tokens).decode()] += math.exp(value)
    options = {
        "beams": 2,
        "n": 2,
        "beam_mode": "resample",
        "max_tokens": 3,
        "banned": "bb",
        "banned_tokens": [START],
    }
    runs = [toy.generate([START], seed=seed, lookup=False, **options).alternatives for seed in range(2000)]
    for text, chance in exact.most_common(8):
        weights = [sum(math.exp(one.score) for one in run if one.text == text) for run in runs]
        assert abs(np.mean(weights) - chance) < 4.5 * np.std(weights) / math.sqrt(2000) + 1e-4


def test_down_sampling_is_unbiased_and_without_replacement():
    weights, sums = np.log([0.5, 0.01, 0.2, 0.09, 0.1, 0.1]), np.zeros(6)
    for uniform in (np.arange(2000) + 0.5) / 2000:
        kept = dict(down_sample(weights, 3, uniform))
        assert len(kept) == 3
        sums[list(kept)] += np.exp(list(kept.values()))
    np.testing.assert_allclose(sums / 2000, np.exp(weights), atol=1e-3)


@pytest.mark.parametrize("options", [{"beams": 3}, {"temperature": 1, "seed": 1}], ids=["beams", "sampling"])
def test_the_trace_spells_the_result(options):
    toy = Toy(random_logits(16, end=-30))
    result = toy.generate([START], max_tokens=6, trace=True, **options)
    at, tokens = result.trace[-1].kept.index(True), []
    assert result.trace[-1].weights[at] == pytest.approx(toy.score([START], result.tokens).logprob, abs=1e-4)
    for step in reversed(result.trace):
        assert step.kept == [n == at for n in range(options.get("beams", 1))]
        tokens, at = [step.tokens[at], *tokens], step.ancestors[at]
    assert (tokens, at) == (result.tokens, -1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beams": 257}, "256"),
        ({"beams": 40}, "do not fit"),
        ({"beams": 2, "n": 3}, "at least as many beams"),
        ({"length_penalty": 2}, "give beams too"),
        ({"beams": 2, "beam_mode": "resample", "early_stopping": True}, "no meaning"),
    ],
)
def test_refused_before_any_work(options, message):
    toy = Toy(context=32)
    with pytest.raises(tokentree.InputError, match=message):
        toy.generate("a", **options)
    assert not toy.runtime.passes
