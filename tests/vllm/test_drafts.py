"""The plug-in's drafting, with a stand-in for the engine that knows what the model will write."""

import random
from concurrent.futures import Executor, Future

import pytest

from tests.toy import BYTES, tokenizer
from tokentree.vllm.drafts import Drafts, Texts

WORDS = tokenizer(BYTES)


class Inline(Executor):
    def submit(self, work, *arguments):
        future = Future()
        future.set_result(work(*arguments))
        return future


def prose(seed, words=60):
    draw = random.Random(seed)
    return " ".join("".join(draw.choices("abcdefghijklmnop", k=draw.randint(2, 7))) for _ in range(words))


def started(prediction, max_tokens=1000, drafts=None, name="a", **more):
    drafts = Drafts(WORDS, 64, Inline()) if drafts is None else drafts
    drafts.start(name, Texts(WORDS.encode("Q: "), prediction, more.pop("lookup", True), max_tokens, **more))
    return drafts


def decode(drafts, text, seconds, load=1, name="a"):
    """The drafts of every step, each with how much of it was right."""
    truth, done, steps = WORDS.encode(text), 1, []
    while done < len(truth):
        draft = drafts.draft(name, truth[:done], drafts.costs(load))
        right = next((at for at, token in enumerate(draft) if truth[done + at :][:1] != [token]), len(draft))
        drafts.observe(load, load * len(draft), seconds(len(draft)))
        steps.append((draft, right))
        done += right + 1
    return steps


def free(most):
    """Costs under which every likely guess pays."""
    return [1.0 - 0.001 * size for size in range(most + 1)]


def cheap(drafted):
    return 0.02 + 0.0003 * drafted


@pytest.mark.parametrize("seed", range(5))
def test_an_edited_prediction_is_found_again_after_each_change(seed):
    words, draw = prose(seed).split(), random.Random(seed)
    edited = list(words)
    edited[draw.randrange(5, 15)] = "XYZ"
    del edited[25:28]
    edited.insert(draw.randrange(35, 45), "QRS TUV")
    steps = decode(started(" ".join(words)), text := " ".join(edited), cheap)
    assert len(steps) < len(text) / 6
    assert max(len(draft) for draft, _ in steps) <= 64


def test_drafts_follow_the_cost_under_each_load():
    drafts, sizes = started(""), {}
    for turn in range(6):
        for load, seconds in (1, cheap), (64, lambda drafted: 0.1 * (1 + 1.5 * drafted)):
            steps = decode(started(prose(turn), drafts=drafts), prose(turn), seconds, load)
            sizes[load] = sum(len(draft) for draft, _ in steps) / len(steps)
    assert sizes[1] > 20
    assert sizes[64] < 1
    drafts.observe(512, 0, 1.0)
    assert len(drafts.costs(512)) == 3


def test_a_wrong_prediction_wastes_little():
    text = prose(1).upper()
    steps = decode(started(prose(2)), text, lambda drafted: 0.02 + 0.01 * drafted)
    assert sum(2 + len(draft) for draft, _ in steps) < 1.1 * 2 * len(text)


def test_a_draft_stops_short_of_max_tokens():
    text = prose(0)
    drafts = started(text, max_tokens=100)
    size = len(drafts.draft("a", WORDS.encode(text)[:95], free(64)))
    assert size == 4
    assert (drafts.predicted("a", 2), drafts.predicted("a", 9)) == (2, size)


def test_a_request_resumes_where_it_was_after_its_state_is_freed():
    text = prose(0)
    tokens, drafts = WORDS.encode(text), started(text)
    drafts.forget("a")
    assert len(drafts) == 0
    assert started(text, drafts=drafts).draft("a", tokens[:150], free(8))[:7] == tokens[150:157]


def test_a_fault_costs_one_request_its_drafts(caplog):
    text = prose(0)
    tokens, drafts = WORDS.encode(text), started(text)
    started(text, drafts=drafts, name="b")
    assert drafts.draft("a", [*tokens[:5], 10**9], free(8)) == []
    assert drafts.draft("a", [*tokens[:5], 10**9, 5], free(8)) == []
    assert caplog.text.count("drafting failed") == 1
    assert drafts.draft("b", tokens[:20], free(8))[:7] == tokens[20:27]


def test_lookup_draws_on_earlier_outputs_of_the_same_owner_only():
    text, drafts = prose(3), started("")
    steps = {}
    for owner in "ann", "ann", "ann", "bob":
        steps[owner] = len(decode(started("", drafts=drafts, owner=owner), text, cheap))
    assert steps["ann"] < steps["bob"] / 2
    assert not any(draft for draft, _ in decode(started("", lookup=False), text * 2, cheap))


def test_a_rename_is_guessed_the_next_time_in_the_middle_of_a_long_copy():
    parts = [prose(seed, 12) for seed in range(6)]
    steps = decode(started(" width ".join(parts)), " ZQ ".join(parts), cheap)
    renamed = bytes(WORDS.encode(" ZQ "))
    assert sum(bytes(token % 256 for token in draft[:right]).count(renamed) for draft, right in steps) >= 2


@pytest.mark.parametrize("seed", range(10))
def test_drafts_are_valid_whatever_the_tokens_and_the_steps(seed, caplog):
    draw = random.Random(seed)
    text = "".join(draw.choices(["abc", " ab", "a", "\n   ", "é", "def", " return", "bc"], k=300))
    truth = [
        other
        for token in WORDS.encode(text)
        for other in draw.choices([[token], [], [token, 0], [draw.randrange(2, 256)]], [60, 1, 1, 1])[0]
    ]
    drafts, done, right = started(text), 1, 0
    while done < len(truth):
        draft = drafts.draft("a", truth[:done], free(20))
        assert len(draft) <= 20
        assert all(0 <= token < len(WORDS.vocabulary) for token in draft)
        right += draft[:1] == truth[done : done + 1]
        done += draw.randint(1, 9)
    assert not caplog.text
    assert right > len(truth) / 5 / 2
