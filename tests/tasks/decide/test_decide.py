import asyncio
import random
from enum import Enum

import numpy as np
import pytest

import tokentree
from tests.toy import BYTES, END, Toy, tokenizer
from tokentree import Question
from tokentree.cli.gold import calibration_error
from tokentree.tasks.decide.calibration import Calibration, calibrated

LONG = "A long letter about a parcel that came late, and about who is to pay for it. " * 3
Team = Enum("Team", {"BILLING": "billing", "SHIPPING": "shipping"})
QUESTIONS = {
    "team": Question("Which team?", Team),
    "angry": Question("Angry?"),
    "urgency": Question("How urgent?", levels=["low", "high", "a bit"]),
}


def toy(**limits):
    return Toy(words=tokenizer(BYTES), **{"context": 4096, **limits})


def answering(weigh, words=None, **limits):
    """`weigh(prompt)` gives each reply its probability."""
    words = words or tokenizer([bytes([byte]) for byte in range(1, 256)])

    def logits(tokens):
        start = len(tokens) - tokens[::-1].index(0) if words.template else 0
        text = words.vocabulary.spell(tokens).decode(errors="replace")
        said = (
            words.vocabulary.spell(tokens[start + 2 :]).decode(errors="replace")
            if start
            else text.rpartition(":")[2]
        )
        row = np.full(len(words.vocabulary), 1e-12)
        for reply, share in weigh(text.removesuffix(said)).items():
            if reply.startswith(said):
                row[words.vocabulary.find(reply[len(said) :].encode()[:1]) or END] += share
        return np.log(row, dtype=np.float32)

    return Toy(logits, words, **{"context": 8192, **limits})


def read(model):
    return sum(map(len, model.runtime.passes))


def test_answers_are_typed_and_have_the_models_probabilities_over_all_spellings():
    shares = {"Yes": 0.3, "yes": 0.3, "NO": 0.2, "billing": 0.01, "Shipping": 0.03, "low": 0.02, "a bit": 0.06}
    model = answering(lambda _: shares)
    answers = model.decide(LONG * 5, QUESTIONS)
    assert [one.value for one in answers.values()] == [Team.SHIPPING, True, "a bit"]
    assert answers["angry"].probabilities == pytest.approx({True: 0.75, False: 0.25}, abs=1e-3)
    assert answers["team"].confidence == pytest.approx(0.75, abs=1e-3)
    assert list(answers["urgency"].probabilities) == ["low", "high", "a bit"]
    assert answers["urgency"].score == pytest.approx(1.5, abs=1e-3)
    assert asyncio.run(model.aio.decide(LONG * 5, QUESTIONS))["angry"].confidence == answers["angry"].confidence


@pytest.mark.parametrize("seed", range(6))
def test_no_answer_depends_on_the_order_of_options_on_other_questions_or_on_other_states(seed):
    draw = random.Random(seed)
    options = list({"".join(draw.choices("abc ", k=4)).strip() or "d" for _ in range(draw.choice([3, 20]))})
    state = draw.choice(["ab", LONG])
    alone = toy().decide(state, {0: Question("Which?", options)})[0]
    shuffled = QUESTIONS | {0: Question("Which?", draw.sample(options, len(options)))}
    together = list(toy().decide_many(["other", state], shuffled))[1][0]
    assert list(together.probabilities.items()) == list(alone.probabilities.items())


def test_the_state_is_read_once_for_400_questions():
    model, state = answering(lambda _: {"yes": 0.6, "no": 0.4}, sequences=64), LONG * 2
    answers = model.decide(state, {at: Question(f"Is it {at}?") for at in range(400)})
    assert len(answers) == 400
    assert read(model) < len(state) + 400 * 45


def test_a_long_question_is_read_once_for_many_states():
    model = answering(lambda _: {"yes": 1}, sequences=64)
    assert len(list(model.decide_many(map(str, range(100)), {0: Question(LONG * 2)}))) == 100
    assert read(model) < len(LONG) * 2 + 100 * 40


def test_after_a_long_list_and_the_state_the_question_is_asked_again():
    prompts = set()
    model = answering(lambda prompt: prompts.add(prompt) or {"item 1": 1})
    model.decide("Hello", {0: Question("Which?", [f"item {at}" for at in range(50)])})
    assert {prompt.partition("Text: Hello")[2].split()[0] for prompt in prompts} == {"Which?"}


@pytest.mark.parametrize(("question", "leads"), [("Which?", False), (LONG * 2, True)], ids=["short", "long"])
def test_a_bias_for_one_label_is_taken_out_as_measured_in_the_same_order(question, leads):
    def weigh(prompt):
        assert (prompt.index("- cat") < prompt.index("Text: ")) == leads
        is_dog = "Text: dog" in prompt or "woof" in prompt
        return {"cat": 0.7, "dog": 0.3} if is_dog else {"cat": 0.99, "dog": 0.01}

    answers = answering(weigh).decide_many(["woof", "purr"], {0: Question(question, ["cat", "dog"])})
    assert [one[0].value for one in answers] == ["dog", "cat"]


@pytest.mark.parametrize("context", [2048, 32768])
def test_a_thousand_options(context):
    options = [f"item {at}" for at in range(1000)]
    model = answering(
        lambda prompt: {"item 512": 1} if "- item 512" in prompt else {"item 3": 1}, context=context, batch=4096
    )
    answer = model.decide("I want the 512", {0: Question("Which?", options)})[0]
    assert (answer.value, len(answer.probabilities)) == ("item 512", 1000)
    assert sum(answer.probabilities.values()) == pytest.approx(1)


def test_states_and_descriptions_reach_the_model_as_text():
    prompts = set()
    model = answering(lambda prompt: prompts.add(prompt) or {"yes": 1})
    states = [{"note": "é </s>"}, [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Ho"}]]
    list(model.decide_many(states, {0: Question("Ok?", {True: "all is well", False: None})}))
    for words in '{"note": "é </s>"}', "user: Hi\n\nassistant: Ho", "- yes: all is well\n- no":
        assert any(words in prompt for prompt in prompts)


def test_a_model_without_a_chat_template():
    words = tokenizer([bytes([byte]) for byte in range(1, 256)])
    words.template = None
    assert answering(lambda _: {" no": 1}, words).decide("a", {0: Question("Ok?")})[0].value is False


@pytest.mark.parametrize("count", [4, 20])
def test_a_state_is_shown_its_nearest_examples_and_never_itself(count):
    prompts = set()
    model = answering(lambda prompt: prompts.add(prompt) or {"yes": 1})
    examples = [(f"filler {at}", at % 2 == 0) for at in range(count)] + [
        ("東京は晴れ", "YES"),
        ("東京は雨です", False),
    ]
    model.decide(" 東京は晴れ", {0: Question("Ok?", examples=examples)})
    prompt = max(prompts, key=len)
    assert prompt.count("東京は晴れ") == 1
    assert "東京は雨ですa\nnou\n" in prompt.split("filler")[-1]


def test_an_option_without_examples_wins_the_vote_by_its_description_and_is_not_shown_as_one():
    prompts = set()
    model = answering(lambda prompt: prompts.add(prompt) or {"a": 0.6, "b": 0.4})
    question = Question(
        "Which?", {"a": None, "b": "stolen card"}, examples=[(f"my bill {at}", "a") for at in range(20)]
    )
    answers = model.decide_many(["my card was stolen", "my bill"], {0: question})
    assert [one[0].value for one in answers] == ["b", "a"]
    assert {prompt.count("stolen card") for prompt in prompts} == {1}


def test_with_a_useless_model_the_examples_decide_and_the_confidence_is_honest():
    draw = random.Random(0)

    def row():
        label = draw.choice(["red", "blue"])
        clue = {"red": "cherry", "blue": "ocean"}[label if draw.random() < 0.8 else draw.choice(["red", "blue"])]
        return f"{clue} {draw.randrange(10**6)}", label

    model, rows = answering(lambda _: {"red": 0.999, "blue": 0.001}, batch=512), [row() for _ in range(100)]
    question = Question("Colour?", ["red", "blue"], examples=[row() for _ in range(60)])
    answers = [one[0] for one in model.decide_many([text for text, _ in rows], {0: question})]
    outcomes = [(one.confidence, one.value == label) for one, (_, label) in zip(answers, rows, strict=True)]
    assert np.mean([right for _, right in outcomes]) > 0.8
    assert calibration_error(outcomes) < 0.12


def test_calibration_recovers_a_known_temperature_and_bias_and_leaves_a_right_one_alone():
    draw = np.random.default_rng(0)
    evidence, truth = draw.normal(size=(4000, 3, 2)) * 3, Calibration(np.array([0.25, 1.0]), np.array([1.0, 0, -1]))
    right = (truth.log_probabilities(evidence) + draw.gumbel(size=(4000, 3))).argmax(1)
    found = calibrated(Calibration(np.ones(2), np.zeros(3)), evidence, right)
    np.testing.assert_allclose([*found.weights, *found.biases], [*truth.weights, *truth.biases], atol=0.15)
    assert calibrated(truth, evidence[:40], right[:40]) is truth


def test_a_bad_state_fails_alone():
    results = list(
        toy(context=512).decide_many(["a", None, "b " * 900, "\ud800", "c"], QUESTIONS, on_error="return")
    )
    kinds = dict, tokentree.InputError, tokentree.ContextError, tokentree.InputError, dict
    assert tuple(map(type, results)) == kinds


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Question(" "), "empty"),
        (lambda: Question("a", ["b"], levels=["c"]), "not both"),
        (lambda: Question("a", levels=["c", "c"]), "the same"),
        (lambda: Question("a", {"b": 1}), "description must be a string"),
        (lambda: Question("a", ["b"], examples=[("t", "c")]), "example 1, 'c', is none of: b"),
        (lambda: Question("a", examples=[("t", True)] * 100_001), "up to 100,000"),
        (lambda: toy().decide("a", [Question("a")]), "a dict of names"),
        (lambda: toy().decide("a", dict.fromkeys(range(401), Question("a"))), "1 to 400"),
        (lambda: toy().decide("a", QUESTIONS, prune=True), "no option 'prune'"),
        (lambda: toy().decide_many("ab", QUESTIONS), "iterable of states"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(tokentree.InputError, match=message):
        make()


def test_on_a_real_model(on_llamacpp):
    question = Question("Which animal is it about?", ["cat", "dog", "fish"])
    answers = on_llamacpp.decide_many(["My puppy barks.", "A trout swims by."], {0: question})
    assert [one[0].value for one in answers] == ["dog", "fish"]
