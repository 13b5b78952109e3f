"""Any mix of features gives what a slow, obvious decoder gives. TOKENTREE_TEST_ROUNDS multiplies the seeds."""

import os
import random
from functools import cache

import numpy as np
import pytest

import tokentree
from tests.reference import Reference
from tests.tiny import plain_logits
from tests.toy import Toy
from tokentree.extend import Drafter

ROUNDS = int(os.environ.get("TOKENTREE_TEST_ROUNDS", "1"))
OPEN = ["[ab]{2,9}[c ]", "[abc]+[ \n]?", "[ab ]*[c\n][ab]", "([ab][c ])+"]
# Forced text has canonical tokens, which the reference knows nothing of. It checks the choices in between.
FORCED = ["[ab]c ab\n[abc]{2}  a[bc]", "(abc a[bc] )+", "ab\nbc[ab ]{1,3}\naa"]


def no_echo(prompt, output, logits):
    logits[(prompt + output)[-1]] = -np.inf
    return logits


def tilt(prompt, output, logits):
    logits[2 + len(output) % 7] -= 2
    return logits


class Repeater(Drafter):
    def guesses(self, path):
        return [(0.8, path.parent.token if path.length > 1 else path.token, "draft")]


def text(draw, longest):
    return "".join(draw.choices("aaabbc  \n", k=draw.randint(1, longest)))


def mix(draw):
    """A prompt, and options that decide its result."""
    options = {
        "regex": draw.choice(OPEN + FORCED),
        "banned": [text(draw, 2) + "a", "cc"],
        "banned_tokens": [[draw.randrange(2, 16) for _ in range(draw.randint(1, 2))] for _ in range(3)],
        "logit_bias": {draw.randrange(16): draw.choice([-1.5, -np.inf])},
        "logits_processors": [draw.choice([no_echo, tilt])],
        "stop": [text(draw, 3) + "b", " c"],
        "repetition_penalty": 1.3,
        "frequency_penalty": 0.4,
    }
    options = {name: value for name, value in options.items() if draw.random() < 0.35}
    options["heal"] = draw.choice(["off", "exact", "exact", "last", "dynamic-once", "dynamic", "rollback-3"])
    options["max_tokens"] = draw.randint(1, 14)
    sampled = {"temperature": 0.9, "seed": draw.randrange(99)}
    search = draw.choice([
        {},
        {},
        {"beams": draw.randint(2, 4), "length_penalty": 0},
        {"n": 3, "top_p": 0.9, **sampled},
        {"beams": 3, "n": 2, "beam_mode": draw.choice(["diverse", "stochastic", "resample"]), **sampled},
    ])  # fmt: skip
    return text(draw, 7), options | search


def attempt(action):
    try:
        return action()
    except tokentree.ConstraintError:
        return None


def summary(result):
    return result and [(one.text, one.tokens, one.finish_reason) for one in result.alternatives]


def with_guesses(draw, expected, helper):
    """Options that must not change the result."""
    right = expected.text if expected else "ab"
    at = draw.randint(0, len(right))
    prediction = draw.choice([None, right, right[:at] + text(draw, 3) + right[at + 1 :]])
    return {
        "prediction": prediction,
        "lookup": draw.random() < 0.7,
        "draft_model": draw.choice([None, helper]),
        "drafters": [Repeater()] if draw.random() < 0.3 else None,
    }


def check(model, plain, mixes, draw, helper=None):
    """Run the mixes as one batch among paused streams, and compare with one plain call each."""
    expected = [attempt(lambda: plain.generate(prompt, lookup=False, **options)) for prompt, options in mixes]  # noqa: B023
    requests = [
        tokentree.Request(prompt, **options, **with_guesses(draw, result, helper))
        for (prompt, options), result in zip(mixes, expected, strict=True)
    ]
    stream = model.stream(requests[0].prompt, **requests[0].options)
    chunks = attempt(lambda: [chunk for chunk in [next(stream, None)] if chunk])
    for result, wanted in zip(model.generate_many(requests, on_error="return"), expected, strict=True):
        assert (None if isinstance(result, tokentree.ConstraintError) else summary(result)) == summary(wanted)
    if expected[0]:
        chunks += stream
        for index, one in enumerate(expected[0].alternatives):
            assert "".join(chunk.text for chunk in chunks if chunk.index == index) == one.text
    return expected


@pytest.mark.parametrize("seed", range(100 * ROUNDS))
def test_on_the_toy_model(seed):
    draw = random.Random(seed)
    limits = {"context": draw.choice([48, 512]), "batch": draw.choice([3, 64]), "rows": draw.choice([4, 32])}
    limits |= {"sequences": draw.choice([3, 16]), "room": draw.choice([8, None]), "recurrent": draw.random() < 0.3}
    plain, mixes = Toy(seed=seed), [mix(draw) for _ in range(4)]
    helper = Toy(lambda tokens: plain.logits(tokens) + plain.logits(tokens[-1:]) / 2)
    results = check(Toy(seed=seed, shelf=True, **limits), plain, mixes, draw, helper)
    for (prompt, options), result in zip(mixes, results, strict=True):
        if "temperature" not in options and options.get("regex") not in FORCED:
            reference = Reference(plain, options)
            state = reference.beams(prompt, options["beams"]) if "beams" in options else reference.greedy(prompt)
            assert summary(result) == (
                state and [(state.text.decode(errors="replace"), list(state.output), state.finish)]
            )
        for one in result.alternatives if result else ():
            assert not any(ban in one.text for ban in options.get("banned", ()))
            assert Reference(plain, options).matches(one.text.encode(), partial=one.finish_reason == "length")


@pytest.mark.parametrize("seed", range(30 * ROUNDS))
def test_the_choices_around_forced_text_are_the_models_best(seed):
    draw, toy = random.Random(seed), Toy(seed=seed)
    options = {"regex": draw.choice(FORCED), "heal": "off", "max_tokens": 20, "frequency_penalty": 0.4}
    prompt = text(draw, 7)
    result = toy.generate(prompt, **options, **with_guesses(draw, None, None))
    choices = list(Reference(toy, options).free_choices(prompt, result.tokens))
    assert result.stats.forced_tokens
    assert choices
    assert [written for written, _ in choices] == [best for _, best in choices]


@pytest.fixture(scope="module")
def plain_passes(hf, on_transformers):
    row = cache(lambda tokens: plain_logits(hf[0], list(tokens)))
    return Toy(lambda tokens: row(tuple(tokens)), on_transformers.tokenizer)


@pytest.mark.parametrize("seed", range(2 * ROUNDS))
def test_on_real_back_ends(real, plain_passes, seed):
    draw = random.Random(seed)
    starts = "def add(a, b): retu", "a b c a b c a", "Once upon a ti", "The link is http:"
    mixes = [(start, mix(draw)[1] | {"max_tokens": 5}) for start in starts]
    check(real, plain_passes, mixes, draw)
