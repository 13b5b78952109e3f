"""Real weights, with transformers' own output as the oracle."""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, NoRepeatNGramLogitsProcessor

import tokentree
from tools import assets

PROMPTS = [
    "def fibonacci(n):\n",
    "The three primary colours are",
    "<|im_start|>user\nCount to ten.<|im_end|>\n",
]


def greedy(model, tokenizer, prompt, **options):
    ids = tokenizer(prompt, return_tensors="pt")
    return model.generate(**ids, do_sample=False, max_new_tokens=24, **options)[
        0, ids.input_ids.shape[1] :
    ].tolist()


@pytest.fixture(scope="module", params=PROMPTS)
def case(request, hf):
    return request.param, greedy(*hf, request.param)


def test_greedy_equals_transformers_with_any_prediction(real, hf, case):
    prompt, expected = case
    text = hf[1].decode(expected, skip_special_tokens=True)
    for prediction in None, text, text[:20] + " wrong " + text[25:]:
        result = real.generate(prompt, max_tokens=24, heal="off", prediction=prediction)
        assert (result.tokens, result.text) == (expected, text)


def test_penalties_and_adapted_processors_equal_transformers(on_transformers, hf):
    expected = greedy(*hf, "a b a b a b", repetition_penalty=1.1, no_repeat_ngram_size=2)
    processor = tokentree.transformers_processor(NoRepeatNGramLogitsProcessor(2))
    options = {"repetition_penalty": 1.1, "logits_processors": [processor]}
    assert on_transformers.generate("a b a b a b", max_tokens=24, heal="off", **options).tokens == expected


def test_seeded_samples_and_logprobs_ignore_drafts(real):
    options = {"max_tokens": 24, "temperature": 0.9, "seed": 7, "logprobs": 2}
    plain = real.generate("Once upon a time", lookup=False, **options)
    drafted = real.generate("Once upon a time", prediction=plain.text, deterministic=True, **options)
    assert drafted.stats.accepted_tokens > 10
    assert drafted.tokens == plain.tokens
    assert [one.logprob for one in drafted.logprobs] == pytest.approx(
        [one.logprob for one in plain.logprobs], abs=1e-3
    )


def test_score_equals_transformers(real, hf):
    prompt, continuation = hf[1].encode("The capital of France is"), hf[1].encode(" Paris, of course.")
    with torch.no_grad():
        rows = hf[0](torch.tensor([prompt + continuation])).logits[0, len(prompt) - 1 :].log_softmax(-1)
    expected = sum(rows[at, token].item() for at, token in enumerate(continuation))
    assert real.score("The capital of France is", " Paris, of course.").logprob == pytest.approx(expected, abs=1e-3)


def test_a_batch_equals_single_calls(real):
    alone = [real.generate(prompt, max_tokens=10).tokens for prompt in PROMPTS]
    assert [result.tokens for result in real.generate_many(PROMPTS, max_tokens=10)] == alone


def test_a_banned_word_is_blocked_in_any_tokenisation(real):
    assert "Paris" in real.generate("The capital of France is", max_tokens=8).text
    biased = {real.tokenize(piece)[0]: 8 for piece in (" Par", "is")}
    assert (
        "Paris"
        not in real.generate("The capital of France is", max_tokens=8, banned="Paris", logit_bias=biased).text
    )


def test_deterministic_repeats_when_quantised():
    with tokentree.load(assets.gguf(assets.SMALL), context=512) as model:
        options = {"max_tokens": 30, "logprobs": 0, "deterministic": True}
        first = model.generate("x = 1\ny = 2\nx = 1\ny = 2\n", **options)
        model.generate("x = 1\ny = 3", max_tokens=30)
        assert model.generate("x = 1\ny = 2\nx = 1\ny = 2\n", **options).logprobs == first.logprobs


def test_gpt2_to_the_end_of_its_positions():
    name = "distilbert/distilgpt2"
    expected = greedy(AutoModelForCausalLM.from_pretrained(name), AutoTokenizer.from_pretrained(name), PROMPTS[1])
    with tokentree.load(name, dtype="float32") as model:
        assert model.generate(PROMPTS[1], max_tokens=24, heal="off").tokens == expected
        assert len(model.generate([100, 200] * 508, banned_tokens=[50256]).tokens) == 8
