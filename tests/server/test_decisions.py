"""The two routes through their official clients, against the library's answers."""

import pytest
import typesafe_sdk
from typesafe_sdk._core.compression import COMPRESSORS

import tokentree
from tests.tasks.decide.test_decide import LONG, toy
from tokentree import Question

QUESTIONS = {
    "angry": Question("Angry?"),
    "team": Question("Which team?", {"billing": "charges", "ab": None}),
    "urgency": Question("How urgent?", levels=["low", "high"]),
}
ASKED = [
    {"type": "predicate", "name": "angry", "instructions": "Angry?"},
    {
        "type": "choice",
        "instructions": [{"type": "input_text", "text": "Which team?"}],
        "choices": [{"value": "billing", "description": "charges"}, {"value": "ab"}],
    },
    {"type": "score", "instructions": "How urgent?", "levels": [{"label": "low"}, {"label": "high"}]},
]


@pytest.mark.parametrize("state", [LONG, [{"role": "user", "content": LONG}]], ids=["text", "messages"])
def test_openai(serve, state):
    expected = toy().decide(state, QUESTIONS)
    decision = serve(toy()).client.decisions.create(model="any", input=state, questions=ASKED)
    angry, team, urgency = type(decision).model_validate(decision.model_dump(), strict=True).answers
    assert (angry.name, angry.probability) == ("angry", expected["angry"].probabilities[True])
    assert {one.value: one.probability for one in team.probabilities} == expected["team"].probabilities
    assert (team.name, team.choice) == (None, expected["team"].value)
    assert (urgency.score, urgency.probabilities[1].label) == (expected["urgency"].score, "high")
    assert decision.usage.input_tokens > len(LONG)


def test_a_boolean_and_a_string_are_different_choices(serve):
    choices = [{"value": one} for one in (True, "true", "other")]
    question = {"type": "choice", "instructions": "Which?", "choices": choices}
    (answer,) = serve(toy()).client.decisions.create(model="any", input="a", questions=[question]).answers
    assert [one.value for one in answer.probabilities] == [True, "true", "other"]


def test_typesafe_with_a_body_that_it_compresses(serve):
    state = {"letter": LONG * 6}
    expected = toy().decide(state, QUESTIONS)
    questions = {
        "angry": typesafe_sdk.Noul(instructions="Angry?"),
        "team": typesafe_sdk.Choice(instructions="Which team?", criteria={"billing": "charges", "ab": None}),
        "urgency": typesafe_sdk.Score(instructions="How urgent?", criteria=["low", "high"]),
    }
    with typesafe_sdk.TypeSafeClient(api_key="none", base_url=serve(toy()).url) as client:
        answers = client.system_one(state=state, questions=questions).answers
        assert [one.name for one in client.models.list().models] == ["toy"]
    assert answers["angry"].noul == expected["angry"].probabilities[True]
    assert answers["team"].probabilities == expected["team"].probabilities
    assert (answers["urgency"].score, answers["urgency"].legend[1]) == (expected["urgency"].score, "high")


@pytest.mark.parametrize(
    ("encoding", "content", "status"),
    [("zstd", COMPRESSORS["zstd"](b" " * (17 << 20)), 413), ("zstd", b"{}", 400), ("br", b"{}", 415)],
    ids=["too large", "damaged", "unknown"],
)
def test_compressed_bodies_have_limits(serve, encoding, content, status):
    answer = serve(toy()).http.post("/v1/systemone", content=content, headers={"content-encoding": encoding})
    assert answer.status_code == status


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input": [{"role": "user", "content": [{"type": "input_image", "image_url": "x"}]}]}, "input_image"),
        ({"questions": ASKED[:1] * 401}, "at most 400"),
        ({"questions": [ASKED[1] | {"choices": [{"value": "a"}] * 2}]}, "must differ"),
        ({"questions": [ASKED[2] | {"levels": []}]}, "levels is empty"),
    ],
)
def test_refusals_name_the_cause(serve, change, message):
    answer = serve(toy()).http.post("/v1/decisions", json={"input": "a", "questions": ASKED} | change)
    assert answer.status_code == 400
    assert message in answer.json()["error"]["message"]


def test_decide_on_a_remote_model(serve):
    with tokentree.connect(serve(toy()).url) as remote:
        answer = remote.decide(LONG, QUESTIONS)["team"]
    local = toy().choose(
        [{"role": "user", "content": f"Text: {LONG}\n\nWhich team? Answer with one of:\n- ab\n- billing: charges"}],
        ["ab", "billing"],
    )
    assert answer.probabilities == pytest.approx(local.probabilities, abs=2e-3)
