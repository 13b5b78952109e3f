"""Callers' own drafters, constraints and back ends, through the public seams alone."""

import random
import subprocess
import sys

import numpy as np
import pytest

import tokentree
from tests.reference import reference
from tests.toy import END, START, Toy, ToyRuntime, random_logits, reciter, tokenizer
from tokentree.drafting.budget import Budget
from tokentree.extend import After, Constraint, Drafter, TreeCache, register_backend


class Oracle(Drafter):
    """Knows the toy model's logits."""

    def __init__(self, toy, right=True):
        self.toy, self.right, self.heard = toy, right, []

    def guesses(self, path):
        ranked = np.argsort(-self.toy.logits(path.tokens()))
        return [(0.99, int(ranked[0 if self.right else 5]), "draft")]

    def learn(self, path, token):
        self.heard.append(token)


class Without(Constraint):
    def __init__(self, byte):
        self.byte = byte

    def allows(self, token, piece):
        return self.byte not in piece


@pytest.mark.parametrize("prompt", [[START], "ab a"])
def test_a_right_drafter_saves_passes_and_hears_every_token(prompt):
    toy = Toy(random_logits(16, end=-99))
    drafter, plain = Oracle(toy), toy.generate(prompt, max_tokens=60, lookup=False)
    result = toy.generate(prompt, max_tokens=60, lookup=False, drafters=[drafter])
    assert result.tokens == plain.tokens
    assert result.stats.forward_passes <= 6
    assert drafter.heard[-59:] == result.tokens[-59:]


def test_a_drafter_that_is_sure_and_wrong_is_soon_dropped():
    toy = Toy(random_logits(16, end=-99))
    toy._engine.experience.budget = Budget()
    toy._engine.backend.cost = lambda tokens: 1 + 0.4 * (tokens - 1)
    toy.generate([START], max_tokens=100, lookup=False, drafters=[Oracle(toy, right=False)])
    assert {len(tokens) for tokens in toy.runtime.passes[30:]} == {1}


@pytest.mark.parametrize("guesses", [[(0.5, 99, "draft")], [(2, 3, "draft")], [3], None])
def test_bad_guesses_are_named(guesses):
    drafter = type("Mine", (Drafter,), {"guesses": lambda self, path: guesses})()
    with pytest.raises(tokentree.InputError, match="Mine must return"):
        Toy().generate("a", drafters=[drafter])


@pytest.mark.parametrize("option", ["drafters", "constraints"])
def test_other_objects_are_refused(option):
    with pytest.raises(tokentree.InputError, match=f"{option} must be instances"):
        Toy().generate("a", **{option: [object()]})


@pytest.mark.parametrize("seed", range(20))
def test_a_constraint_acts_as_the_equal_ban(seed):
    draw, toy = random.Random(seed), Toy(seed=seed)
    options = draw.choice([{}, {"beams": 3}, {"temperature": 1, "seed": seed}, {"regex": "[abc ]{4,9}"}])
    own = toy.generate("ab a", max_tokens=12, constraints=[Without(b"c")], **options)
    assert own.tokens == toy.generate("ab a", max_tokens=12, banned="c", **options).tokens


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("marker", ["b", " a", "aa"])
def test_a_constraint_can_start_at_a_marker(seed, marker):
    toy = Toy(random_logits(16, seed, end=-99))

    def same_rule(_, output, logits):
        for token, piece in enumerate(toy.pieces):
            if b"c" in (toy.spell(output) + piece).partition(marker.encode())[2]:
                logits[token] = -np.inf
        return logits

    result = toy.generate([START], max_tokens=25, constraints=[After(marker, Without(b"c"))])
    assert result.tokens == reference(toy, [START], max_tokens=25, logits_processors=[same_rule])[1]


def test_a_constraint_decides_where_the_output_may_end():
    class AtLeast(Constraint):
        def __init__(self, size):
            self.size, self.complete = size, size <= 0

        def allows(self, token, piece):
            return bool(piece)

        def advance(self, token, piece):
            return AtLeast(self.size - len(piece))

    result = reciter("abc").generate("Q", constraints=AtLeast(6), heal="off")
    assert (len(result.text), result.tokens[-1]) == (6, END)


def test_a_registered_back_end_is_loaded_by_name_or_by_its_claim():
    def load(name, settings):
        return TreeCache(ToyRuntime(random_logits(16), context=settings.context)), tokenizer()

    register_backend("toy", load, claims=lambda name: name.endswith(".toy"))
    for model in tokentree.load("any", backend="toy", context=40), tokentree.load("a.toy", context=40):
        assert (model.context, model.generate("ab", max_tokens=9).text) == (
            40,
            Toy().generate("ab", max_tokens=9).text,
        )
    with pytest.raises(tokentree.LoadError, match="use one of transformers, llamacpp"):
        tokentree.load("any", backend="nothing")


def test_drafting_needs_no_back_end():
    program = "import sys, tokentree.drafting.tree, tokentree.drafting.copying.sources; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "tokentree.drafting.tree" in modules
    for unwanted in (
        "torch",
        "llama_cpp",
        "tokentree.engine.scheduling",
        "tokentree.engine.decoding",
        "tokentree.backends.caches",
    ):
        assert unwanted not in modules.split()
