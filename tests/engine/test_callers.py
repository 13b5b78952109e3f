"""One caller never breaks or starves another."""

import asyncio
import gc
import signal
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import tokentree
from tests.reference import reference
from tests.toy import START, Toy, random_logits

PROMPT, OTHER = [START, 2, 3], [START, 4, 5]


def endless(**limits):
    return Toy(random_logits(16, end=-99), **{"context": 8192, **limits})


def expected(toy, prompt, max_tokens):
    return reference(toy, prompt, max_tokens=max_tokens)[1]


def wait_for_callers(toy, count):
    for _ in range(10_000):
        if len(toy._engine._callers) >= count:
            return
        threading.Event().wait(0.001)
    raise AssertionError("the other caller never came")


def meet_in_first_pass(toy, callers=2):
    """Hold the next pass until that many callers wait, so that the later passes are shared."""
    forward = toy.runtime.forward

    def held(slots):
        toy.runtime.forward = forward
        wait_for_callers(toy, callers)
        return forward(slots)

    toy.runtime.forward = held


def fail(*_):
    raise ZeroDivisionError


@pytest.mark.parametrize("place", ["on_prefill", "on_chunk", "processor", "pass"])
def test_a_failure_stays_with_its_own_call(place):
    toy = endless()
    toy.runtime.logits = lambda tokens: fail() if place == "pass" and tokens[:3] == OTHER else toy.logits(tokens)
    options = {"on_chunk": {"on_chunk": fail}, "processor": {"logits_processors": fail}}.get(place, {})
    stream = toy.stream(OTHER, **options)
    if place == "on_prefill":
        stream.on_prefill(fail)
    meet_in_first_pass(toy)
    with ThreadPoolExecutor(1) as pool:
        innocent = pool.submit(toy.generate, PROMPT, max_tokens=30, lookup=False)
        wait_for_callers(toy, 1)
        with pytest.raises(tokentree.Error if place == "pass" else ZeroDivisionError):
            list(stream)
    assert innocent.result().tokens == expected(toy, PROMPT, 30)


def test_ctrl_c_reaches_only_the_main_threads_call(ctrl_c):
    toy, interrupted = endless(), threading.Event()

    def interrupt(_, output, logits):  # This runs inside the other thread's decoding.
        if len(output) == 5 and not interrupted.is_set():
            time.sleep(0.1)  # A signal does not wake a thread that is only about to wait.
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            assert interrupted.wait(30)
        return logits

    meet_in_first_pass(toy)
    with ThreadPoolExecutor(1) as pool:
        innocent = pool.submit(toy.generate, PROMPT, max_tokens=30, lookup=False, logits_processors=interrupt)
        with pytest.raises(KeyboardInterrupt):
            toy.generate(OTHER, max_tokens=8000, lookup=False)
        interrupted.set()
    assert innocent.result().tokens == expected(toy, PROMPT, 30)


@pytest.mark.parametrize(
    "load",
    [{"beams": 32, "max_tokens": 200}, {"deterministic": True, "max_tokens": 2000}, {"prompt": [2] * 6000}],
    ids=["wide", "deterministic", "long"],
)
def test_a_short_call_is_served_within_a_few_small_passes(load):
    toy = endless(sequences=64, rows=64)
    large = toy.stream(**{"prompt": OTHER, "lookup": False, **load})
    meet_in_first_pass(toy)
    finished_at = []

    def note(_, output, logits):
        finished_at.append(len(toy.runtime.passes))
        return logits

    with ThreadPoolExecutor(1) as pool:
        pool.submit(list, large)
        wait_for_callers(toy, 1)
        short = toy.generate(PROMPT, max_tokens=4, lookup=False, logits_processors=note)
        large.close()
    assert short.tokens == expected(toy, PROMPT, 4)
    assert finished_at[-1] == 1 + 4
    assert sum(map(len, toy.runtime.passes[1:5])) <= len(PROMPT) + 3


def test_a_deterministic_call_gets_its_turn_beside_endless_work():
    toy = endless()
    other = toy.stream(OTHER, max_tokens=8000, lookup=False)
    meet_in_first_pass(toy)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: other.result)
        result = toy.generate(PROMPT, max_tokens=200, deterministic=True, lookup=False)
        assert not other._task.done
        other.close()
    assert result.tokens == expected(toy, PROMPT, 200)


@pytest.mark.parametrize("limits", [{}, {"shelf": True, "room": 8}, {"recurrent": True}])
def test_only_calls_with_the_same_salt_share_cached_prompts(limits):
    toy, prompt = endless(**limits), [START, *range(2, 14)] * 5
    cached = [
        toy.generate(prompt, max_tokens=3, cache_salt=salt).stats.cached_tokens for salt in ("a", "", "b", "a")
    ]
    assert cached[:3] == [0, 0, 0]
    assert cached[3] > 50


def test_a_closed_model_leaves_nothing_behind():
    toy = endless()
    toy.generate("a", regex="[ab]{3}")
    toy.choose("a", ["a", "b"])
    vocabulary = weakref.ref(toy.words.vocabulary)
    toy.close()
    del toy
    gc.collect()
    assert vocabulary() is None


def test_a_draft_model_is_freed_once_its_caller_drops_it():
    toy, helper = endless(), endless()
    toy.generate(PROMPT, max_tokens=20, draft_model=helper)
    runtime = weakref.ref(helper.runtime)
    assert helper.runtime.passes
    del helper
    gc.collect()
    assert runtime() is None


def slow(toy):
    toy.runtime.logits = lambda tokens: (threading.Event().wait(0.002), toy.logits(tokens))[1]
    return toy


@pytest.mark.parametrize("call", ["generate", "stream", "many", "aio"])
def test_a_timeout_ends_the_call_and_its_work(call):
    toy, options = slow(endless()), {"max_tokens": 8000, "timeout": 0.05}
    calls = {
        "generate": lambda: toy.generate(PROMPT, **options),
        "stream": lambda: list(toy.stream(PROMPT, **options)),
        "many": lambda: list(toy.generate_many([PROMPT], **options)),
        "aio": lambda: asyncio.run(toy.aio.generate(PROMPT, **options)),
    }
    with pytest.raises(TimeoutError, match=r"after 0\.05 s"):
        calls[call]()
    assert toy.generate(OTHER, max_tokens=3, lookup=False).tokens == expected(toy, OTHER, 3)
    assert [len(tokens) for tokens in toy.runtime.passes[-2:]] == [1, 1]


def test_a_large_request_is_not_overtaken_for_ever():
    toy, order = endless(context=100), []
    requests = [tokentree.Request([START, 2 + at % 9], max_tokens=5 + at % 7) for at in range(60)]
    requests[1] = tokentree.Request([3] * 96, max_tokens=3, on_chunk=lambda _: order.append("large"))
    requests[40].options["on_chunk"] = lambda _: order.append("late")
    list(toy.generate_many(requests, lookup=False))
    assert order[0] == "large"


def test_two_deterministic_streams_read_in_turn_take_linear_work():
    toy = endless()
    streams = [toy.stream(one, max_tokens=200, deterministic=True, lookup=False) for one in (PROMPT, OTHER)]
    list(zip(*streams, strict=False))
    assert [one.result.tokens for one in streams] == [expected(toy, one, 200) for one in (PROMPT, OTHER)]
    assert len(toy.runtime.passes) < 4 * 400


def test_a_deterministic_stream_makes_the_same_passes_after_ctrl_c(ctrl_c):
    quiet, toy = endless(), endless()
    quiet.generate(PROMPT, max_tokens=9, deterministic=True, lookup=False)
    stream = toy.stream(PROMPT, max_tokens=9, deterministic=True, lookup=False)
    next(stream)
    toy.runtime.logits = lambda _: signal.raise_signal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        list(stream)
    toy.runtime.logits, toy.runtime.passes = toy.logits, []
    list(stream)
    assert toy.runtime.passes == quiet.runtime.passes


def test_threads_that_outlive_the_main_one_finish():
    toy = endless()
    toy._engine._shared.shutdown()  # Python does this to every executor when the main thread ends.
    meet_in_first_pass(toy)
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda one: toy.generate(one, max_tokens=9).tokens, [PROMPT, OTHER]))
    assert results == [expected(toy, PROMPT, 9), expected(toy, OTHER, 9)]
