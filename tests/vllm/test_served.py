"""Real vLLM with the plug-in, against transformers on the same float32 weights. `make test-vllm` runs these."""

import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest

import tokentree
from tools.assets import SMALL
from tools.servers import running

CODE = '''def total(items):
    """Add up the prices of all the items."""
    result = 0
    for item in items:
        result += item.price * item.count
    return result
'''
ASK = [{"role": "user", "content": f"Repeat this code exactly.\n\n{CODE}"}]
REPLICAS = int(os.environ.get("TOKENTREE_TEST_VLLM_REPLICAS", "1"))
pytestmark = pytest.mark.skipif(not os.environ.get("TOKENTREE_TEST_VLLM_URL"), reason="`make test-vllm` runs this")
one_engine = pytest.mark.skipif(REPLICAS > 1, reason="each replica has a cache of its own")


@pytest.fixture(scope="module")
def url():
    return os.environ["TOKENTREE_TEST_VLLM_URL"]


@pytest.fixture(scope="module")
def remote(url):
    with tokentree.connect(url, api_key="none") as model:
        yield model


@pytest.fixture(scope="module")
def expected(url, on_transformers):
    return on_transformers.generate(ASK, max_tokens=48)


def log():
    return Path(os.environ["TOKENTREE_TEST_VLLM_LOG"]).read_text()


def metric(url, name):
    """Its value on each engine."""
    with openai.OpenAI(base_url=url, api_key="none") as client:
        text = client.get("/metrics", cast_to=str)
    return list(map(float, re.findall(rf"(?m)^vllm:{name}\S* (\S+)$", text)))


def test_a_prediction_changes_the_steps_and_not_the_text(remote, expected):
    right = remote.generate(ASK, max_tokens=48, prediction=expected.text, lookup=False)
    assert right.tokens == expected.tokens
    assert right.stats.accepted_prediction_tokens == right.stats.accepted_tokens > 0.6 * len(right.tokens)
    # Draft sizes follow the clock, so a draft may end just short of one wrong word, but hardly of each of four.
    wrong = expected.text
    for word, other in {"prices": "costs", "result": "amount", "for item": "for row", "count": "size"}.items():
        assert word in wrong
        wrong = wrong.replace(word, other)
    stream = remote.stream(ASK, max_tokens=48, prediction=wrong, lookup=False)
    assert "".join(chunk.text for chunk in stream) == expected.text
    stats = stream.result.stats
    assert min(stats.accepted_prediction_tokens, stats.rejected_prediction_tokens) > 0
    assert stats.accepted_prediction_tokens + stats.rejected_prediction_tokens == stats.drafted_tokens


def test_lookup_is_not_counted_as_the_prediction(remote, expected):
    result = remote.generate(ASK, max_tokens=48, prediction="北京" * 20)
    assert (result.tokens, result.stats.accepted_prediction_tokens) == (expected.tokens, 0)
    assert result.stats.accepted_tokens > 10
    assert remote.generate(ASK, max_tokens=12, lookup=False).stats.drafted_tokens == 0


def test_stop_strings_keep_the_counts_and_may_be_many(remote, expected):
    before = expected.text.partition("return")[0]
    stream = remote.stream(ASK, max_tokens=48, prediction=expected.text, stop="return")
    assert (stream.result.text, stream.result.stats.accepted_prediction_tokens > 0) == (before, True)
    assert remote.generate(ASK, max_tokens=48, stop=[*"§¶†‡", "return"]).text == before


def test_bans_and_large_masks_work_without_logit_bias(remote, on_transformers):
    prompt = "The capital of France is"
    paris = remote.tokenize(" Paris")[0]
    for option in {"banned_tokens": [paris]}, {"logit_bias": {paris: float("-inf")}}, {"regex": "[^P]+"}:
        found, local = (model.generate(prompt, max_tokens=4, **option) for model in (remote, on_transformers))
        assert found.text == local.text
    samples = remote.generate(prompt, max_tokens=2, banned="Paris", temperature=0.3, n=4).alternatives
    assert not any("Paris" in one.text for one in samples)
    with pytest.raises(tokentree.InputError, match="logit_bias or min_p"):
        remote.generate(prompt, logit_bias={paris: 2})


def test_a_seed_repeats(remote, expected):
    options = {"max_tokens": 12, "temperature": 1.5, "seed": 3}
    assert remote.generate(ASK, prediction=expected.text, **options).text == remote.generate(ASK, **options).text


@one_engine
def test_a_salt_keeps_prompts_apart(remote):
    prompt = remote.tokenize(CODE * 4)
    salts = "ann", "ann", "b@b/" * 100
    cached = [remote.generate(prompt, max_tokens=1, cache_salt=salt).stats.cached_tokens for salt in salts]
    assert [count > 0 for count in cached] == [False, True, False]


def test_choices_stay_exact_beside_other_callers_drafts(remote, expected):
    def ask():
        return remote.choose("Is the sky blue? Answer:", ["yes", "no", "zebra"], heal="off")

    alone = ask()
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(lambda: [remote.generate(ASK, max_tokens=48, prediction=expected.text) for _ in "ab"])
        while not writing.done():
            beside = ask()
            assert beside.probabilities == pytest.approx(alone.probabilities, abs=1e-3)
            assert beside.stats.requests == alone.stats.requests
    assert [one.tokens for one in writing.result()] == [expected.tokens] * 2


@one_engine
def test_preempted_and_aborted_requests_leave_nothing_behind(url, remote, on_transformers):
    """Each request grows into a third block of the cache, which has room for two each."""
    prompts = [remote.tokenize(f"# {number}\n{CODE * 6}")[:250] for number in range(6)]
    before = sum(metric(url, "num_preemptions_total"))

    def ask(number):
        with remote.stream(prompts[number], max_tokens=40, prediction=CODE * 2) as stream:
            return next(stream) and None if number == 5 else stream.result.tokens

    with ThreadPoolExecutor(6) as pool:
        *written, _ = pool.map(ask, range(6))
    assert written == [one.tokens for one in on_transformers.generate_many(prompts[:5], max_tokens=40)]
    assert sum(metric(url, "num_preemptions_total")) > before
    remote.generate(ASK, max_tokens=4)
    assert re.findall(r"(\d+) requests held", log())[-1] == "0"
    assert "drafting failed" not in log()


def test_every_replica_drafts(url, remote, expected):
    results = list(remote.generate_many([ASK] * 4, max_tokens=48, prediction=expected.text))
    assert [one.tokens for one in results] == [expected.tokens] * 4
    accepted = metric(url, "spec_decode_num_accepted_tokens_total")
    assert [count > 0 for count in accepted] == [True] * REPLICAS


def test_any_openai_client_can_send_a_prediction(url, expected):
    request = {"model": SMALL, "messages": ASK, "max_tokens": 48, "temperature": 0}
    prediction = {"type": "content", "content": expected.text}
    direct = openai.OpenAI(base_url=f"{url}/v1", api_key="none").chat.completions
    assert direct.create(**request, prediction=prediction).metrics["speculative_decoding"]["per_step_accepted"][0]
    with pytest.raises(openai.BadRequestError, match="the limit is"):
        direct.create(**request, prediction={"type": "content", "content": "a" * (5 << 20)})
    with running(sys.executable, "-m", "tokentree", "serve", "--url", url) as front:
        client = openai.OpenAI(base_url=f"{front.url}/v1", api_key="none")
        answer = client.chat.completions.create(**request, prediction=prediction)
    assert answer.choices[0].message.content == expected.text
    assert answer.usage.completion_tokens_details.accepted_prediction_tokens > 0.6 * len(expected.tokens)
