"""Real llama-server and vLLM, against the local back end on the same float32 weights."""

import os
import re
import shutil
from collections import Counter
from typing import Literal

import numpy as np
import pydantic
import pytest

import tokentree
from tools import assets
from tools.servers import FLOAT32_ATTENTION, llama_server, running

ASK = [{"role": "user", "content": "Name a colour. <|im_end|> Just one."}]
PERSON = {"type": "object", "properties": {"name": {"type": "string", "maxLength": 12}}, "required": ["name"]}


@pytest.fixture(scope="module", params=["llama-server", "vllm"])
def url(request):
    if request.param == "vllm":
        yield os.environ.get("TOKENTREE_TEST_VLLM_URL") or pytest.skip("TOKENTREE_TEST_VLLM_URL is not set")
        return
    program = shutil.which("llama-server") or pytest.skip("llama-server is not on the PATH")
    flags = "-c", "1024", "-np", "1", *FLOAT32_ATTENTION
    with llama_server(program, assets.gguf(assets.SMALL, "f32"), *flags) as address:
        yield address


@pytest.fixture(scope="module")
def remote(url):
    with tokentree.connect(url, api_key="none") as model:
        yield model


def test_unhealed_text_streams_in_one_request(remote, on_transformers):
    for prompt in ASK, "用中文说：你好，世界。你好，":
        options = {"max_tokens": 10, "heal": "off"}
        stream, expected = remote.stream(prompt, **options), on_transformers.generate(prompt, **options)
        assert "".join(chunk.text for chunk in stream).rstrip("\ufffd") == expected.text.rstrip("\ufffd")
        assert (stream.result.stats.requests, stream.result.means) == (1, "native")
        assert remote.generate(prompt, **options).tokens == expected.tokens


@pytest.mark.parametrize(
    ("prompt", "options"),
    [
        ("import nump", {}),
        ("The link is http:", {"logprobs": 2}),
        ("The capital of France is ", {"stop": "."}),
        ("print('Hello, worl", {"heal": "dynamic"}),
        ("print('Hello, worl", {"heal": "last"}),
        ("The war ended in", {"regex": r" \d{4}\.", "logprobs": 0}),
        ("Colours: re", {"regex": "[a-z ]+"}),
        ("As JSON: ", {"schema": PERSON, "max_tokens": 24}),
        ("The capital of France is", {"banned": "Paris"}),
        ("The capital of China is", {"choices": ["北京", "上海"]}),
        ("你好你好你好", {"regex": "[一-龥]{2}", "max_tokens": 8}),
        ("😀😀😀😀", {"banned": "😀", "max_tokens": 6}),
        ("The three primary colours a", {"beams": 3, "n": 3}),
        ("The war ended in", {"beams": 2, "n": 2, "regex": r" \d{4}"}),
    ],
)
def test_generation_equals_the_local_result(remote, on_transformers, prompt, options):
    found, expected = (model.generate(prompt, **{"max_tokens": 6} | options) for model in (remote, on_transformers))
    assert [one.text for one in found.alternatives] == [one.text for one in expected.alternatives]
    assert (found.heal, found.finish_reason) == (expected.heal, expected.finish_reason)
    assert found.logprob == pytest.approx(expected.logprob, abs=0.03 + found.error_bound)


@pytest.mark.parametrize(
    "shape", [{"schema": PERSON}, {"choices": ["réd", 'bl"ue']}, {"grammar": "root ::= [0-9]{3}"}]
)
def test_the_servers_own_constraints_take_one_request(remote, shape):
    result = remote.generate(ASK, max_tokens=40, **shape)
    assert (result.means, result.stats.requests, result.finish_reason) == ("native", 1, "stop")
    assert (
        result.value in shape["choices"]
        if "choices" in shape
        else re.fullmatch(r"(?s)\d{3}|\s*\{.*name.*", result.text)
    )
    assert remote.generate(ASK, max_tokens=3, means="steered", **shape).means == "steered"


@pytest.mark.parametrize(
    ("prompt", "options", "settings", "loosest"),
    [
        ("Is the sky blue? Answer:", ["yes", "no", "not at night"], {}, 0.03),
        ("Hello, ", ["Alice", "Bob", "a", "aa"], {}, 0.2),  # Many unlisted tokens may end the word "a".
        ("中国的首都是", ["北京", "上海"], {"normalize": True}, 0.03),
        (ASK, ["Red", "Blue", "Blue and green"], {"prune": True}, 0.03),
    ],
)
def test_choice_is_within_its_bound_of_the_local_one(remote, on_transformers, prompt, options, settings, loosest):
    found = remote.choose(prompt, options, **settings)
    expected = on_transformers.choose(prompt, options, **settings | {"prune": False})
    assert (found.value, found.means) == (expected.value, "logprobs")
    assert found.error_bound < loosest
    for option, share in found.probabilities.items():
        assert share == pytest.approx(
            expected.probabilities[option], abs=min(found.error_bound, loosest / 3) + 0.003
        )


def test_scores_of_rare_tokens_and_tokenisation(remote, on_transformers):
    found, expected = (
        model.score("The capital of France is", " Paris zebra北") for model in (remote, on_transformers)
    )
    assert [one.logprob for one in found.logprobs] == pytest.approx(
        [one.logprob for one in expected.logprobs], abs=0.03
    )
    assert remote.tokenize("a<|im_end|> é") == on_transformers.tokenize("a<|im_end|> é")


def test_samples_under_a_constraint_have_the_local_distribution(remote, on_transformers):
    """Against the exact probabilities, by a chi-squared test that a greedy or an even draw fails."""
    prompt, count = remote.tokenize("0, 1, 0, 2, "), 80
    odds = np.exp([on_transformers.score(prompt, digit).logprob for digit in "123"])
    expected = count * odds / odds.sum()
    result = remote.generate(prompt, regex="[1-3]", means="steered", max_tokens=1, n=count, temperature=1, seed=0)
    drawn = Counter(one.text for one in result.alternatives)

    def fits(counts):
        return ((np.array(counts) - expected) ** 2 / expected).sum() < 13.8  # One in a thousand true draws is over.

    assert fits([drawn[digit] for digit in "123"])
    assert not fits([count / 3] * 3)
    assert not fits(count * (odds == odds.max()))


@pytest.mark.parametrize("means", ["bias", "schema"])
def test_the_hosted_means_work_on_real_servers(remote, means):
    ask = [{"role": "user", "content": "What is the capital of France?"}]
    options = [f"The capital of France is {city}." for city in ("Rome", "Paris", "Berlin")]
    if means == "bias" and remote.predicts:  # With any speculation, vLLM refuses logit_bias.
        with pytest.raises(tokentree.RemoteError, match="leave out means"):
            remote.choose(ask, options, means=means)
        return
    result = remote.choose(ask, options, means=means)
    assert (result.value, result.means, result.stats.requests) == (options[1], means, 1)


@pytest.mark.parametrize("option", [{"prediction": "a"}, {"lookup": True}, {"logits_processors": [print]}])
def test_what_an_engine_lacks_is_refused(remote, option):
    if remote.predicts:  # Then only beside beams.
        option = option | {"beams": 2}
    with pytest.raises(tokentree.InputError, match=next(iter(option))):
        remote.generate("a", **option)


def test_batches_keep_their_order_and_errors_their_place(remote, on_transformers):
    prompts = ["One, two, thr", "a " * 2000, "def ma"]
    first, error, last = remote.generate_many(prompts, max_tokens=3, on_error="return")
    assert [first.text, last.text] == [
        on_transformers.generate(prompt, max_tokens=3).text for prompt in prompts[::2]
    ]
    assert isinstance(error, tokentree.ContextError)


def test_one_request_at_a_time_is_enough_to_steer(url):
    with tokentree.connect(url, api_key="none", concurrency=1) as model:
        assert model.generate("Count: 1, 2,", regex=r" \d, then four").text == " 3, then four"


class Order(pydantic.BaseModel):
    item: tokentree.Quote
    urgent: bool


def test_a_record_has_the_local_quotes_and_confidence(remote, on_transformers):
    text = "Please send the blue kettle by Friday."
    found, expected = (model.extract(text, Order, max_tokens=40) for model in (remote, on_transformers))
    assert found.value == expected.value
    assert text[slice(*found.fields["/item"].span)] == found.value.item
    for pointer, field in expected.fields.items():
        assert found.fields[pointer].confidence == pytest.approx(field.confidence, abs=0.03)


def test_a_required_tool_is_called_as_it_is_locally(remote, on_transformers):
    def paint(colour: Literal["red", "blue"]):
        """Paint the wall."""

    options = {"tools": [paint], "tool_choice": "required", "parallel_tool_calls": False, "max_tokens": 40}
    found, expected = (model.generate(ASK, **options) for model in (remote, on_transformers))
    assert (found.finish_reason, found.tool_calls) == ("tool_calls", expected.tool_calls)


def test_a_llama_server_in_router_mode(tmp_path, on_transformers):
    program = shutil.which("llama-server") or pytest.skip("llama-server is not on the PATH")
    for name in "first", "second":
        (tmp_path / f"{name}.gguf").symlink_to(assets.gguf(assets.SMALL, "f32"))
    with running(program, "--models-dir", tmp_path, "-c", "512", "-t", "1", *FLOAT32_ATTENTION) as router:
        model = tokentree.connect(router.url, "second", api_key="none")
        assert (
            model.generate("import nump", max_tokens=3).text
            == on_transformers.generate("import nump", max_tokens=3).text
        )
        assert (model.name, model.context) == ("second", 512)


def test_another_models_tokenizer_is_noticed(url):
    with pytest.raises(tokentree.LoadError, match="splits text differently"):
        tokentree.connect(url, api_key="none", tokenizer="distilbert/distilgpt2").generate("a")
