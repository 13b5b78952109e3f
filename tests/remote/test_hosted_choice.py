import random

import numpy as np
import pytest

import tokentree
from tests.remote.fake import ENCODING, END, WORDS, random_logits, reciting

ASK = [{"role": "user", "content": "Which?"}]


def greedy(question, options):
    """The best legal token, one step at a time."""
    left, done = [ENCODING.encode(option) for option in options], []
    while len(left) > 1:
        row = random_logits(question, done)
        done.append(max((tokens[len(done)] for tokens in left), key=row.__getitem__))
        left = [tokens for tokens in left if tokens[: len(done)] == done]
    return ENCODING.decode(left[0])


def some_options(draw):
    words = [word.decode() for word in draw.sample(WORDS, 4)]
    return list({"".join(draw.choices(words, k=4)) for _ in range(12)})


@pytest.mark.parametrize("logprobs", ["raw", "biased", None])
@pytest.mark.parametrize("limit", [300, 2])
def test_it_equals_greedy_steps_in_no_more_calls(fake, logprobs, limit):
    fake.kind, fake.logprobs, fake.bias_limit = "llamacpp", logprobs, limit
    model, draw = fake.connect(bias_limit=limit), random.Random(0)
    for number in range(15):
        options, question = some_options(draw), f"Question {number}"
        result = model.choose(question, options)
        assert (result.value, result.means) == (greedy(question, options), "bias")
        assert result.stats.requests <= (4 if logprobs == "biased" and limit > 2 else 12)
        assert result.estimated == bool(result.probabilities)
        assert logprobs or not result.probabilities
        assert sum(result.probabilities.values()) <= 1 + 1e-9


@pytest.mark.parametrize("schema", [True, False])
def test_it_ends_with_an_option_where_text_cannot_be_continued(fake, schema):
    fake.logprobs, fake.refuses = None, set() if schema else {"response_format"}
    model, draw, means = fake.connect(), random.Random(1), set()
    for number in range(15):
        options = some_options(draw)
        result = model.choose(f"Question {number}", options)
        first = ENCODING.encode(greedy(f"Question {number}", options))[0]
        assert result.value in options
        assert ENCODING.encode(result.value)[0] == first
        assert result.stats.requests <= 12
        means.add(result.means)
    assert means == ({"bias", "schema"} if schema else {"bias"})


def test_a_shared_token_that_the_model_loves(fake):
    """Options [T1, TX] and [T2, TX] need only their first tokens, so [TX, TX] cannot be drawn."""
    fake.logits, fake.logprobs = reciting(" xx xx"), None
    assert fake.connect().choose(ASK, ["aa xx", "bb xx"]).stats.requests == 1
    assert fake.bodies[0]["max_tokens"] == 1
    result = fake.connect().choose(ASK, ["aa xx", "aa yy", "bb xx", "bb yy"])
    assert result.value in ("aa xx", "bb xx", "aa yy", "bb yy")
    assert len(fake.bodies[2]["logit_bias"]) == 2  # The greedy step.


def test_a_model_that_writes_an_option_takes_one_short_call(fake):
    fake.logits = reciting("aa bb cc dd ee")
    result = fake.connect().choose(ASK, ["aa bb cc dd ee", "aa bb xx dd ee", "aa yy cc"])
    assert (result.value, result.stats.requests, result.stats.completion_tokens) == ("aa bb cc dd ee", 1, 3)
    assert result.stats.prompt_tokens == 10


def test_one_option_needs_no_request(fake):
    fake.shutdown()
    result = fake.connect().choose(ASK, ["only"])
    assert (result.value, result.stats.requests, result.probabilities) == ("only", 0, {"only": 1.0})


@pytest.mark.parametrize("wanted", ["aa", "aa bb", "aa bb cc", "北京", "上海"])
def test_prefixes_and_split_characters(fake, wanted):
    fake.logits = reciting(wanted)
    assert fake.connect().choose(ASK, ["aa bb cc", "aa", "aa bb", "上海", "北京"]).value == wanted


def test_estimates_are_the_models_odds_and_absent_when_unlisted(fake):
    def logits(*_):
        row = np.linspace(-9, -8, END + 1)
        row[ENCODING.encode("aabbcc")] = 1.0, 0.0, -50.0
        return row

    fake.logits = logits
    result = fake.connect().choose(ASK, ["cc", "bb", "aa"])
    assert result.probabilities == pytest.approx({"aa": 0.7311, "bb": 0.2689}, abs=1e-4)
    assert (result.estimated, result.mass) == (True, None)


@pytest.mark.parametrize("logprobs", ["raw", None])
@pytest.mark.parametrize("winner", [0, 299, 300, 675])
def test_more_first_tokens_than_the_bias_limit(fake, winner, logprobs):
    options = [word.decode()[1:] for word in WORDS]
    fake.logits, fake.logprobs = reciting(options[winner]), logprobs
    result = fake.connect().choose(ASK, options)
    assert (result.value, result.means) == (options[winner], "bias")
    assert result.stats.requests == (1 if logprobs else 3)


@pytest.mark.parametrize("how", ["ignored", "refused", "reasoning", "no tokenizer"])
def test_a_schema_takes_over_and_is_remembered(fake, how):
    fake.logits, fake.obeys_bias = reciting("well, maybe"), False
    fake.refuses = {
        "refused": {"logit_bias"},
        "reasoning": {"logit_bias", "max_tokens", "temperature", "logprobs"},
    }.get(how, set())
    model = fake.connect(**{"tokenizer": None} if how == "no tokenizer" else {})
    first, second = (model.choose(ASK, ["yes", "no"]) for _ in range(2))
    assert (first.value, first.means, first.probabilities) == ("no", "schema", {})
    assert first.stats.requests <= 6
    assert second.stats.requests == 1
    assert ("max_completion_tokens" in fake.bodies[-1]) == (how == "reasoning")


def test_a_long_enum_goes_in_groups(fake):
    fake.enum = lambda values: max(values, key=lambda value: value == "611")
    assert fake.connect().choose(ASK, list(map(str, range(700))), means="schema").value == "611"


@pytest.mark.parametrize("means", ["auto", "bias"])
def test_a_server_that_obeys_nothing_gives_an_error_in_few_calls(fake, means):
    fake.logits, fake.obeys_bias, fake.enum = reciting("well, maybe"), False, None
    with pytest.raises(tokentree.RemoteError, match="logit_bias"):
        fake.connect().choose(ASK, ["yes", "no"], means=means)
    assert len(fake.bodies) <= 3


def test_empty_replies_and_refusals(fake):
    fake.logits = reciting("no")
    fake.faults = [(200, {"choices": [{"message": {"content": None}, "finish_reason": "length"}]})]
    assert fake.connect().choose(ASK, ["yes", "no"]).value == "no"
    fake.faults = [(200, {"choices": [{"message": {"content": None, "refusal": "I can't help."}}]})]
    with pytest.raises(tokentree.RemoteError, match="refused: I can't help"):
        fake.connect().choose(ASK, ["yes", "no"])


@pytest.mark.parametrize("setting", [{"normalize": True}, {"calibrate": True}, {"means": "logprobs"}])
def test_what_needs_probabilities_is_refused(fake, setting):
    with pytest.raises(tokentree.InputError, match=next(iter(setting))):
        fake.connect().choose(ASK, ["yes", "no"], **setting)


@pytest.mark.parametrize("wanted", ["北", "北京", "aa 😀", "aa bb"])
def test_a_character_of_several_tokens_at_a_fork(fake, wanted):
    fake.logits = reciting(wanted)
    assert fake.connect().choose(ASK, ["北", "北京", "aa 😀", "aa bb"]).value == wanted


def test_a_model_that_thinks_first_is_remembered(fake):
    fake.faults = [
        (200, {"choices": [{"message": {"content": "", "reasoning": "Hm"}, "finish_reason": "length"}]})
    ] * 2
    model = fake.connect()
    assert [model.choose(ASK, ["yes", "no"]).stats.requests for _ in range(2)] == [3, 1]
    assert fake.bodies[-1]["max_tokens"] > 4000
