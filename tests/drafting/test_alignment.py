"""How soon a prediction is picked up again, counted in tokens that were not the drafter's first guess."""

import pytest

from benchmarks.common import tokenizer
from tests.toy import Toy, reciter
from tokentree.drafting.budget import Budget
from tokentree.drafting.copying.odds import Odds
from tokentree.drafting.copying.sources import Sources

A = 'def parse(line):\n    key, value = line.split("=", 1)\n    return key.strip(), value.strip()\n\n'
B = "def total(rows):\n    result = 0\n    for row in rows:\n        result += row.price\n    return result\n\n"
C = 'def greet(name):\n    if not name:\n        raise ValueError("empty name")\n    print("Hello", name)\n\n'
OLD = A + B + C


@pytest.fixture(scope="module")
def words():
    return tokenizer()


def missed(words, new, prediction=OLD, prompt="Q", lookup=True):
    aligner = Sources(words, words.encode(prompt), prediction.encode(), lookup).drafter(Odds())
    cursor, misses = aligner.start(), []
    for token in new if isinstance(new, list) else words.encode(new):
        piece = words.vocabulary.pieces[token]
        if max(aligner.guesses(cursor), default=(0, None))[1] != token:
            misses.append(piece.decode())
        aligner.learn(cursor, token)
        cursor = aligner.advance(cursor, token, piece)
    return misses


def test_a_right_prediction_is_drafted_from_its_first_token(words):
    assert missed(words, OLD) == []
    stream = reciter(OLD, words=words).stream(words.encode("Q"), prediction=OLD)
    assert next(stream).source == "prediction"
    assert stream.result.stats.forward_passes <= 6


@pytest.mark.parametrize(
    ("new", "fresh", "departures"),
    [
        (OLD.replace("    result = 0\n", "    result = 0\n    assert rows\n"), " assert rows\n   ", 1),
        (A + C, "", 1),
        (C + A + B, "", 3),
        (A + B + A + C, "", 2),
        (OLD.replace("result", "running_sum"), " running_sum", 1),
        ("".join(f"    {line}" if line.strip() else line for line in OLD.splitlines(keepends=True)), "", 4),
        (f"Sure, here it is:\n\n```python\n{OLD}```", "Sure, here it is:\n\n```python\n```", 1),
    ],
    ids=["insertion", "deletion", "moved-back", "repeated", "rename", "indented", "preamble"],
)
def test_a_departure_loses_at_most_two_tokens_of_the_prediction(words, new, fresh, departures):
    assert len(missed(words, new)) <= len(words.encode(fresh)) + 2 * departures


@pytest.mark.parametrize(("old", "new"), [("result", "running_sum"), ("name", "person"), ("rows", "items")])
def test_a_rename_is_guessed_the_second_time(words, old, new):
    assert "".join(missed(words, OLD.replace(old, new))).count(new[:5]) == 1


@pytest.mark.parametrize("saved", [OLD.replace("\n", "\r\n"), "\ufeff" + OLD], ids=["crlf", "bom"])
def test_a_prediction_as_windows_saves_it(words, saved):
    assert missed(words, OLD, saved) == []


def test_another_tokenisation_keeps_the_alignment(words):
    tokens = words.encode(OLD)
    at = tokens.index(words.encode(" total")[0])
    split = [*tokens[:at], *words.encode(" to"), *words.encode("tal"), *tokens[at + 1 :]]
    assert missed(words, split, lookup=False) == [" to"]


def test_the_nearer_of_two_look_alikes_wins(words):
    old = "".join(f"{name} = load(path, mode, {n})\n" for n, name in enumerate(["red", "green", "blue", "pink"]))
    assert "2" not in missed(words, old.replace("blue = load(path", "blue = load(file"), old)


def test_lookup_copies_from_the_prompt_and_the_output(words):
    assert len(missed(words, B, "", OLD + "Q")) <= 3
    assert len(missed(words, B + B, "")) <= len(missed(words, B, "")) + 3
    assert len(missed(words, B, "", OLD + "Q", lookup=False)) == len(words.encode(B))


def test_the_budget_learns_a_curve_through_a_stall_and_a_slowdown():
    budget = Budget()
    for size in [1, 2, 4, 8, 16, 32] * 10:
        budget.observe(size, 0.02 + 0.005 * size)
    budget.observe(8, 5.0)
    for size in [1, 8, 1, 4] * 20:
        budget.observe(size, 3 * (0.02 + 0.005 * size))
    assert [budget.costs()[size - 1] for size in (1, 8, 32)] == pytest.approx([1, 2.4, 7.2], rel=0.15)


@pytest.mark.parametrize("slope", [0.05, 0.4, 1.0])
@pytest.mark.parametrize("prediction", [None, "abc " * 50])
def test_guessing_costs_next_to_nothing_with_nothing_to_copy(slope, prediction):
    toy = Toy(context=4096)
    toy._engine.experience.budget = Budget()
    toy._engine.backend.cost = cost = lambda tokens: 1 + slope * (tokens - 1)
    toy.generate([0], max_tokens=1000, temperature=5, seed=0, banned_tokens=[1], prediction=prediction)
    first_try = cost(32) if prediction else 0  # Nothing can show that a prediction is wrong before it is tried.
    assert sum(cost(len(tokens)) for tokens in toy.runtime.passes) < 1000 / 0.97 + first_try


def test_a_sampled_output_wastes_fewer_guesses_on_short_matches(words):
    text = "def total(rows):\n    return 1\n\ndef parse(line):\n    return 2\n\ndef greet(name):\n    return 3\n"

    def wasted(temperature):
        options = {"temperature": temperature, "top_k": 1, "deterministic": True}
        result = reciter(text, words=words).generate(words.encode(OLD + "Q"), **options)
        assert result.text == text
        return result.stats.drafted_tokens - result.stats.accepted_tokens

    assert wasted(2) < wasted(0)


def test_a_long_copy_is_trusted_at_any_temperature(words):
    sources = Sources(words, words.encode("Q"), OLD.encode(), lookup=True)
    chances = []
    for aligner in sources.drafter(Odds(), 0), sources.drafter(Odds(), 2):
        cursor = aligner.start()
        for token in words.encode(A):
            cursor = aligner.advance(cursor, token, words.vocabulary.pieces[token])
        chances.append(max(aligner.guesses(cursor)))
    assert chances[0] == chances[1]
