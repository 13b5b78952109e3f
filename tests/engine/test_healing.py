import math
import random
from collections import Counter

import numpy as np
import pytest

import tokentree
from tests.reference import covering_paths, path_logprob
from tests.toy import START, Toy, tokenizer
from tokentree.engine.decoding.healing import roll_back

MODES = ["exact", "last", "dynamic-once", "dynamic", "rollback-3"]
PROMPTS = ["a", "ab", "c a", "cab", "c ", "c  ", "c   ", "aaa", "b\n", "c ab", "cé"]


def covers(toy, prompt):
    """Every (path, token, new bytes) that covers the prompt and goes past it, with its chance given the prompt."""
    found = {
        (path[1:], token, piece[len(owed) :]): math.exp(path_logprob(toy, (*path, token)))
        for path, owed in covering_paths(toy, prompt.encode())
        for token, piece in enumerate(toy.pieces)
        if not owed or (piece.startswith(owed) and piece != owed)
    }
    return {key: chance / sum(found.values()) for key, chance in found.items()}


@pytest.mark.parametrize("prompt", PROMPTS)
def test_exact_samples_equal_brute_force(prompt):
    toy = Toy(seed=len(prompt))
    exact, expected = covers(toy, prompt), Counter()
    for (_, token, new), chance in exact.items():
        expected[token, new] += chance
    results = toy.generate(
        prompt, n=1000, max_tokens=1, temperature=1, seed=0, logprobs=0, lookup=False
    ).alternatives
    counts = Counter((one.tokens[0], one.logprobs[0].bytes) for one in results)
    assert counts.keys() <= expected.keys()
    for key, chance in expected.items():
        assert abs(counts[key] - 1000 * chance) <= 1 + 4.5 * math.sqrt(1000 * chance * (1 - chance))
    for one in results:
        chances = [chance for (_, token, _), chance in exact.items() if token == one.tokens[0]]
        assert any(math.exp(one.logprob) == pytest.approx(chance, rel=1e-4) for chance in chances)


@pytest.mark.parametrize("seed", range(8))
def test_greedy_takes_the_likeliest_byte_and_then_its_best_token(seed):
    toy = Toy(seed=seed)
    for prompt in PROMPTS:
        exact, by_byte = covers(toy, prompt), Counter()
        for (_, _, new), chance in exact.items():
            by_byte[new[:1]] += chance
        byte = by_byte.most_common(1)[0][0]
        _, token, new = max((key for key in exact if key[2][:1] == byte), key=exact.get)
        result = toy.generate(prompt, max_tokens=1)
        assert (result.tokens, result.text, result.heal) == ([token], new.decode(errors="replace"), "exact")
        assert result.stats.forward_passes == 1


@pytest.mark.parametrize(
    ("mode", "kept", "owed"),
    [
        ("last", 3, b"b"),
        ("dynamic-once", 2, b"ab"),
        ("dynamic", 2, b"ab"),
        ("rollback-3", 1, b"cab"),
        ("rollback-9", 1, b"cab"),
    ],
)
def test_what_the_mask_modes_remove(mode, kept, owed):
    vocabulary = tokenizer().vocabulary
    assert roll_back(vocabulary, [START, *map(vocabulary.find, (b"c", b"a", b"b"))], mode) == (kept, owed)


def test_only_the_dynamic_modes_allow_shorter_tokens():
    def likes_single_bytes(tokens):
        return np.array([-3.0 * abs(len(piece) - 1) - 0.1 * at for at, piece in enumerate(toy.pieces)], np.float32)

    for mode, pieces in ("last", [b"ab"]), ("dynamic-once", [b"ab"]), ("dynamic", [b"a", b"b"]):
        toy = Toy(likes_single_bytes)
        assert toy.generate("ab", heal=mode, max_tokens=1, lookup=False).text == "a"
        assert [toy.pieces[token] for token in toy.runtime.seen[-1][1:]] == pieces


@pytest.mark.parametrize("seed", range(100))
def test_the_prompt_is_kept_and_rules_see_only_new_bytes(seed):
    draw = random.Random(seed)
    toy, prompt = (
        Toy(seed=seed),
        "".join(draw.choices(["a", "b", "c", " ", "\n", "é", "<s>"], k=draw.randrange(7))),
    )
    options = {
        "heal": draw.choice(MODES),
        "max_tokens": 12,
        "temperature": 1,
        "seed": seed,
        "logprobs": 0,
        "banned": "bc",
    }
    plain = toy.generate(prompt, lookup=False, **options)
    data = b"".join(entry.bytes for entry in plain.logprobs)
    kept = prompt.replace("<s>", "").encode()
    assert (kept + data).startswith(toy.spell(toy.runtime.seen[-1])) or len(plain.tokens) == 1
    assert toy.spell(plain.tokens).endswith(data)
    assert "bc" not in plain.text
    stream = toy.stream(prompt, prediction=plain.text, stop="ab", **options)
    assert "".join(chunk.text for chunk in stream) == plain.text.split("ab")[0]


def test_a_ban_does_not_reach_back_into_the_prompt():
    toy = Toy()
    abc = toy.words.vocabulary.find(b"abc")
    chunk = next(toy.stream("ab", banned=["bc", "ab"], logit_bias={abc: 99}))
    assert (chunk.text, chunk.source) == ("c", "healed")


def test_what_is_not_healed():
    toy = Toy(words=tokenizer([bytes([byte]) for byte in range(1, 128)] + [b"ab"]))
    user, assistant = {"role": "user", "content": "a"}, {"role": "assistant", "content": "a"}
    prompts = ["", "a</s>", [START, 2], [user], [user, assistant]]
    assert [toy.generate(prompt, max_tokens=1).heal for prompt in prompts] == ["off"] * 4 + ["exact"]
    assert Toy(sequences=1).generate("a", max_tokens=1).heal == "dynamic-once"


def test_exact_healing_is_the_same_without_a_branching_cache():
    for prompt in PROMPTS:
        chain, tree = (Toy(sequences=n).generate(prompt, heal="exact", max_tokens=4) for n in (1, 16))
        assert chain.tokens == tree.tokens


@pytest.mark.parametrize(
    ("prompt", "start"),
    [
        ("import nump", "y"),
        ("The link is http:", "//"),
        ("print('Hello, worl", "d"),
        ("def add(a, b):\n    retu", "rn "),
        ("The capital of France is ", ("Paris", "the", "a", "located")),
        ("impor", "t"),
    ],
)
def test_real_prompts_that_end_inside_a_token(real, prompt, start):
    assert real.generate(prompt, max_tokens=3).text.startswith(start)


def test_an_unfinished_message_is_healed(real):
    messages = [
        {"role": "user", "content": "Name the capital of France."},
        {"role": "assistant", "content": "It is Pa"},
    ]
    assert real.generate(messages, max_tokens=2).text.startswith("ris")
    with pytest.raises(tokentree.InputError, match="no infill tokens"):
        real.generate("a", suffix="b")
