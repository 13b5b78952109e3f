import enum
import math
import random
from typing import Literal

import numpy as np
import pytest
import torch

import tokentree
from tests.engine.test_healing import covers
from tests.toy import BYTES, END, SMALL, START, Toy, tokenizer
from tokentree import Request

CHINESE = [*SMALL, *(text.encode() for text in ["北", "京", "北京", "上", "海", "海的", "的", ".", "c."])]


def chance(toy, tokens):
    return math.exp(sum(toy.logprobs(tokens[:at])[tokens[at]] for at in range(1, len(tokens))))


def brute_force(toy, prompt, options):
    """Try every token at every node of every spelling, and apply the documented rule to the whole text."""
    spellings = {option: option for option in options}
    if not prompt[-1:].isspace():
        spellings = {f" {option}": option for option in options if not option[0].isspace()} | spellings
    totals = dict.fromkeys(options, 0.0)
    for spelling, option in spellings.items():
        whole = (prompt + spelling).encode()
        path = toy.words.continuation(whole)
        longer = [other.encode()[len(spelling.encode()) :] for other in spellings if other.startswith(spelling)]
        for size in range(len(path) + 1):
            for token, piece in enumerate(toy.pieces):
                text = toy.spell([*path[:size], token])
                after = text[len(whole) :]
                if not text.startswith(whole) or not (after or (size == len(path) and not piece)):
                    continue
                if spelling[-1] in "abcé" and after[:1] in (b"a", b"b", b"c", b"\xc3"):
                    continue
                if after and any(more and (after.startswith(more) or more.startswith(after)) for more in longer):
                    continue
                totals[option] += chance(toy, [START, *path[:size], token])
    return totals


@pytest.mark.parametrize("seed", range(60))
def test_probabilities_equal_brute_force(seed):
    draw = random.Random(seed)
    toy = Toy(seed=seed, words=tokenizer(CHINESE), rows=5 + seed)
    pool = ["a", "aa", "ab", "a b", "a ab", "c", "c.", " a", "bc", "北京", "北", "上海", "é", "a."]
    options, prompt = draw.sample(pool, draw.randint(1, 6)), draw.choice(["c.", "c ", "b\n", "ca", "北", "c  "])
    expected, result = brute_force(toy, prompt, options), toy.choose(prompt, options)
    total = sum(expected.values())
    assert result.probabilities == pytest.approx({key: value / total for key, value in expected.items()}, rel=1e-3)
    assert result.value == max(expected, key=expected.get) == next(iter(result.probabilities))
    path, token, _ = key = next(iter(exact := covers(toy, prompt)))
    prompt_chance = chance(toy, [START, *path, token]) / exact[key]
    assert (result.mass, result.unscored) == (pytest.approx(total / prompt_chance, rel=1e-3), 0)


def says(text):
    words = tokenizer(CHINESE)

    def logits(tokens):
        rest = text.encode()[len(words.vocabulary.spell(tokens)) :]
        row = np.array(
            [9.0 * bool(piece and rest.startswith(piece)) for piece in words.vocabulary.pieces], np.float32
        )
        row[END] = 9 * (not rest)
        return row

    return Toy(logits, words)


@pytest.mark.parametrize(
    ("text", "options", "winner"),
    [
        ("c\na", ["a", "aa"], "a"),
        ("c\naa", ["a", "aa"], "aa"),
        ("c\na ab", ["a", "a ab"], "a ab"),
        ("c\na c", ["a", "a ab"], "a"),
        ("c\n上海的", ["北京", "上海"], "上海"),
    ],
)
def test_an_option_must_end(text, options, winner):
    result = says(text).choose("c\n", options)
    assert (result.value, result.stats.forward_passes) == (winner, 1)
    assert result.probabilities[winner] > 0.5


def test_the_mass_shows_a_bad_prompt():
    assert says("c\nabc").choose("c\n", ["a", "b"]).mass < 0.01


def test_enums_and_literals():
    kind = enum.Enum("Kind", {"ONE": "a", "bc": 2})
    toy = Toy(words=tokenizer(BYTES))
    plain = toy.choose("c", ["a", "bc"]).probabilities
    assert toy.choose("c", kind).probabilities == {kind.ONE: plain["a"], kind.bc: plain["bc"]}
    assert toy.choose("c", Literal["a", "bc"]).probabilities == plain
    assert toy.choose("c", Literal[1, 2]).value in (1, 2)


def test_normalisation_and_calibration():
    toy, options = Toy(), ["a", "b c b"]
    plain, blank = toy.choose("c\n", options), toy.choose("\n", options)
    a, b = (plain.mass * plain.probabilities[option] for option in options)
    assert toy.choose("c\n", options, normalize=True).probabilities["a"] == pytest.approx(
        a / (a + b**0.2), rel=1e-4
    )
    x, y = (plain.probabilities[option] / blank.probabilities[option] for option in options)
    assert toy.choose("c\n", options, calibrate="\n").probabilities["a"] == pytest.approx(x / (x + y), rel=1e-4)
    chat = Toy(words=tokenizer(BYTES)).choose([{"role": "user", "content": ""}], options, calibrate=True)
    assert chat.probabilities["a"] == pytest.approx(0.5)


@pytest.mark.parametrize("seed", range(30))
def test_pruning_keeps_the_winner_and_its_bound(seed):
    draw, toy = random.Random(seed), Toy(seed=seed)
    options = list({"".join(draw.choices("abc ", k=draw.randint(3, 9))) for _ in range(150)})
    prompt = draw.choice(["c\n", "c ", "cb"])
    full, rows = toy.choose(prompt, options), len(toy.runtime.seen)
    pruned = toy.choose(prompt, options, prune=True)
    assert pruned.value == full.value
    assert len(toy.runtime.seen) - rows < rows / 2
    assert pruned.mass * 0.9999 <= full.mass <= (pruned.mass + pruned.unscored) * 1.0001
    won = full.probabilities[full.value] * full.mass
    assert pruned.probabilities[full.value] * pruned.mass == pytest.approx(won, rel=1e-3)


def test_many_share_their_prefix_and_survive_bad_prompts():
    toy = Toy()
    prompts = ["abc " * 30 + ending for ending in ("a\n", "b\n", "c\n")]
    results = list(toy.choose_many([*prompts, 7, Request("a", prune=True)], ["a", "b"], on_error="return"))
    assert sum(map(len, toy.runtime.passes)) < len(toy.tokenize(prompts[0])) + 25
    assert isinstance(results[3], tokentree.InputError)
    for prompt, result in zip(prompts, results, strict=False):
        assert result.probabilities == pytest.approx(Toy(sequences=1).choose(prompt, ["a", "b"]).probabilities)


@pytest.mark.parametrize(
    ("options", "settings", "message"),
    [
        ([], {}, "at least one"),
        ("ab", {}, "list of strings"),
        (["a", ""], {}, "is empty"),
        (["a", None], {}, "must be a string"),
        (["a", "z"], {}, "cannot spell"),
        (["a " * 600], {}, "context"),
        (["a"], {"prune": True, "normalize": True}, "prune"),
        (["a"], {"temperature": 1}, "unknown option"),
    ],
)
def test_bad_input(options, settings, message):
    with pytest.raises(tokentree.InputError, match=message):
        Toy().choose("a", options, **settings)


def test_real_models(real, hf):
    assert real.choose("Question: Is ice cold, yes or no?\nAnswer:", ["yes", "no", "Yes"]).mass > 0.1
    assert real.choose("中国的首都是", ["北京", "香蕉"]).value == "北京"
    model, words = hf
    expected = {}
    for name in "Alice", "Bob":
        ids = words.encode(f"Hello, {name}")
        with torch.no_grad():
            rows = model(torch.tensor([ids])).logits[0].softmax(-1)
        ends = [
            t
            for t in range(len(words))
            if not (
                words.convert_ids_to_tokens(t)[0].isascii()
                and (words.convert_ids_to_tokens(t)[0].isalnum() or words.convert_ids_to_tokens(t)[0] == "_")
            )
        ]
        expected[name] = float(rows[-2, ids[-1]] * rows[-1, ends].sum())
    share = expected["Alice"] / sum(expected.values())
    assert real.choose("Hello, ", ["Alice", "Bob"]).probabilities["Alice"] == pytest.approx(share, abs=0.01)


def test_ignore_case_adds_up_the_spellings_of_each_option():
    toy, prompt = Toy(words=tokenizer(BYTES)), [0, 70, 80]
    apart = toy.choose(prompt, ["ab", "Ab", "AB", "c", "C"])
    together = toy.choose(prompt, ["ab", "C"], ignore_case=True)
    assert together.mass == pytest.approx(apart.mass)
    assert together.probabilities["C"] == pytest.approx(apart.probabilities["c"] + apart.probabilities["C"])
    with pytest.raises(tokentree.InputError, match="differ only in case"):
        toy.choose(prompt, ["ab", "AB"], ignore_case=True)
