import gc
import itertools
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import tokentree
from tests.reference import reference
from tests.toy import START, Toy, random_logits, reciter
from tokentree import Request
from tokentree.engine import engine as local

PROMPTS = [[START, *[2] * 20, first, second] for first in range(2, 8) for second in range(2, 8)]


def endless(**limits):
    return Toy(random_logits(16, end=-99), **limits)


def expected(toy, prompt, max_tokens=12):
    return reference(toy, prompt, max_tokens=max_tokens)[1]


@pytest.mark.parametrize("limits", [{}, {"context": 60}, {"sequences": 3}, {"sequences": 1}])
def test_many_keeps_order_under_any_limits(limits):
    toy = endless(**limits)
    requests = [Request(prompt, max_tokens=1 + at % 12) for at, prompt in enumerate(PROMPTS)]
    results = [result.tokens for result in toy.generate_many(iter(requests))]
    assert results == [expected(toy, prompt, 1 + at % 12) for at, prompt in enumerate(PROMPTS)]


def test_many_shares_passes_and_prefixes():
    toy = endless()
    list(toy.generate_many(PROMPTS[:12], max_tokens=10, lookup=False))
    assert len(toy.runtime.passes) <= 12
    assert sum(map(len, toy.runtime.passes)) == 21 + 2 + 12 + 12 * 9


def test_many_reads_an_endless_iterable_lazily():
    results = endless().generate_many(itertools.repeat([START]), max_tokens=2)
    assert len(list(itertools.islice(results, 200))) == 200


def test_many_reports_errors_in_their_turn():
    toy, requests = endless(), [[START], [99], Request([START], banned_tokens=list(range(16))), [START]]
    kinds = [type(result) for result in toy.generate_many(requests, max_tokens=2, on_error="return")]
    assert kinds == [
        tokentree.Completion,
        tokentree.InputError,
        tokentree.ConstraintError,
        tokentree.Completion,
    ]
    results = toy.generate_many(requests, max_tokens=2)
    assert next(results).tokens == expected(toy, [START], 2)
    with pytest.raises(tokentree.InputError):
        next(results)
    with pytest.raises(tokentree.InputError, match="iterable of prompts"):
        toy.generate_many("abc")


def test_a_later_call_reuses_the_prompt_and_the_output():
    toy = endless(batch=8)
    first = toy.generate(PROMPTS[0], max_tokens=10)
    assert (first.stats.cached_tokens, first.stats.forward_passes) == (0, len(toy.runtime.passes))
    assert toy.generate([*PROMPTS[0], *first.tokens, 3], max_tokens=1).stats.cached_tokens == 23 + 9


@pytest.mark.parametrize("sequences", [1, 16])
def test_threads(sequences):
    toy = endless(sequences=sequences)

    def call(prompt):
        return toy.stream(prompt, max_tokens=12, deterministic=prompt[-1] == 3).result.tokens

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(call, PROMPTS)) == [expected(toy, prompt) for prompt in PROMPTS]


def test_interleaved_streams_keep_their_caches():
    toy = endless(room=10)
    streams = [toy.stream([START, *[first] * 30], max_tokens=12, lookup=False) for first in (2, 3)]
    list(zip(*streams, strict=False))
    assert [stream.result.tokens for stream in streams] == [expected(toy, [START, *[n] * 30]) for n in (2, 3)]
    assert sum(map(len, toy.runtime.passes)) == 1 + 2 * (30 + 11)


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("closed", [False, True])
def test_an_abandoned_stream_costs_nothing_more(closed, deterministic):
    toy = reciter("x" * 200)
    stream = toy.stream("Q", lookup=False, deterministic=deterministic)
    next(stream)
    gc.disable()
    try:
        if closed:
            stream.close()
            assert list(stream) == []
        else:
            del stream
        assert toy.generate("aQ", max_tokens=3, lookup=False).text == "xxx"
    finally:
        gc.enable()
    assert len(toy.runtime.passes) == 4


@pytest.mark.parametrize("failure", [KeyboardInterrupt, ZeroDivisionError])
@pytest.mark.parametrize("place", ["processor", "runtime"])
def test_the_model_survives_a_failure(failure, place):
    def fail(*_):
        raise failure

    toy = endless()
    logits = toy.runtime.logits
    toy.runtime.logits = fail if place == "runtime" else logits
    with pytest.raises(tokentree.Error if (failure, place) == (ZeroDivisionError, "runtime") else failure):
        toy.generate([START], logits_processors=[fail])
    toy.runtime.logits = logits
    assert toy.generate([START], max_tokens=12).tokens == expected(toy, [START])


def test_a_call_from_inside_a_processor_is_refused():
    toy = endless()
    with pytest.raises(tokentree.Error, match="inside its own decoding"):
        toy.generate("a", logits_processors=[lambda *_: toy.generate("b")])


def test_deterministic_passes_ignore_the_cache_the_clock_and_other_work():
    text = "one two three four " * 5
    quiet, busy = reciter(text), reciter(text)
    quiet.generate("abQ", prediction=text, deterministic=True)
    busy.generate("abQ", prediction=text)
    for size in range(2, 30):
        busy._engine.experience.budget.observe(size, size**2)
    stream = busy.stream("abQ", prediction=text, deterministic=True)
    next(stream)
    busy.runtime.passes.clear()
    busy.generate("cQ", max_tokens=1)
    assert len(busy.runtime.passes) == 1
    assert stream.result.text == text
    assert busy.runtime.passes[1:] == quiet.runtime.passes


def test_an_architecture_without_rollback_refuses_a_prediction():
    with pytest.raises(tokentree.InputError, match="without drafts"):
        endless(sequences=1).generate("a", prediction="b")


@pytest.mark.parametrize("options", [{"lookup": False}, {"prediction": "abcdefgh"}, {"regex": "abcdef(gh|xy)"}])
def test_the_decode_clock_covers_what_the_first_pass_writes(options, monkeypatch):
    toy, prompt = reciter("abcdefgh"), "0123456789" * 4 + "Q"
    clock = SimpleNamespace(perf_counter=lambda: sum(map(len, toy.runtime.passes)))  # A second for each token.
    monkeypatch.setattr(local, "time", clock)
    result = toy.generate(prompt, heal="off", **options)
    assert result.text == "abcdefgh"
    assert (len(toy.runtime.passes[0]) > result.stats.prompt_tokens) == ("lookup" not in options)
    assert result.stats.prefill_seconds == pytest.approx(result.stats.prompt_tokens)
    assert result.stats.decode_seconds == pytest.approx(clock.perf_counter() - result.stats.prompt_tokens)
