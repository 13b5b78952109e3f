"""llama.cpp on a CPU changes its attention, its size and its threads as it goes, and the logits stay the same."""

import random
from functools import partial
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest

import tokentree
from tests.backends.test_conformance import check, wander
from tests.tiny import plain_logits, tiny_gguf
from tokentree.backends import llamacpp
from tokentree.backends.llamacpp import state
from tokentree.backends.llamacpp.attention import AttentionChoice, measure_rates
from tokentree.backends.llamacpp.ggml import Heads
from tokentree.backends.protocol import Path
from tokentree.backends.threads import ThreadChoice
from tools import assets

KINDS = ["llama", "gemma3_text", "lfm2", "qwen3_5_text"]
RATES = {(False, 1): 1.0, (True, 1): 3.0, (False, 8): 0.5, (True, 8): 1.2, (False, 64): 0.5, (True, 64): 0.3}


class Fickle:
    """Takes the other attention before about every second pass."""

    def __init__(self):
        self.draw, self.switches = random.Random(0), 0

    def next_is_flash(self, *_, flash):
        switch = self.draw.random() < 0.5
        self.switches += switch
        return flash != switch


def fickle(kind):
    model, file = tiny_gguf(kind, "f16")
    backend, _ = llamacpp.load(file, threads=1, context=256, device="cpu", idle_bytes=1 << 24)
    backend.runtime._attention = Fickle()
    return backend, partial(plain_logits, model), 2e-2


@pytest.mark.parametrize("kind", KINDS)
def test_the_cache_survives_switches_of_attention(kind):
    subject = fickle(kind)
    wander(subject, 1, 25)
    assert subject[0].runtime._attention.switches > 5


def test_a_shelved_prompt_comes_back_under_the_other_attention():
    subject = backend, _, _ = fickle("llama")
    runtime, prompts = backend.runtime, [Path().extend([first, *range(5, 200)]) for first in (2, 3)]
    runtime._attention = None
    for turn in range(6):
        prompt = prompts[turn % 2]
        assert turn < 2 or backend.cached(prompt) == prompt.length
        check(subject, [Path(prompt, 7)])
        backend.keep(prompt)
        runtime._move(0, flash=not runtime._context.flash)


@pytest.mark.parametrize("fault", ["unknown", "refused"])
def test_a_cache_that_cannot_be_rearranged_stays_as_it_is(fault, monkeypatch):
    subject = fickle("llama")
    path = Path().extend(range(2, 30))
    check(subject, [path])

    def arrange(*_, flash):
        if fault == "unknown":
            raise ValueError

    monkeypatch.setattr(state, "arrange", arrange)
    for token in range(8):
        path = Path(path, token)
        assert check(subject, [path]).tokens == 1
    assert subject[0].runtime._attention is None


@pytest.mark.parametrize("junk", range(5))
def test_an_unknown_state_is_left_untouched(junk):
    data = np.random.default_rng(junk).integers(1, 3, 4000, np.uint32).view(np.uint8)
    copy = data.copy()
    with pytest.raises(ValueError, match=r"this is no|ends early"):
        state.arrange(copy, 0, state.Layout(1, 8), flash=True)
    assert (copy == data).all()


def test_the_context_grows_with_the_text(hf):
    backend, _ = llamacpp.load(
        assets.gguf(assets.SMALL, "f32"), threads=2, context=4096, device="cpu", idle_bytes=1
    )
    tokens = hf[1].encode("".join(f"{number} apples, " for number in range(130)))[:600]
    assert backend.runtime._context.cells == 512
    (row,) = backend.evaluate([Path().extend(tokens)]).logits
    np.testing.assert_allclose(row, plain_logits(hf[0], tokens), atol=1e-3)
    assert backend.runtime._context.cells == 1024


def test_a_deterministic_call_repeats_whatever_came_before():
    options = {"max_tokens": 6, "logprobs": 0, "deterministic": True}
    with tokentree.load(assets.gguf(assets.SMALL), context=1024) as model:
        runtime = model._driver.backend.runtime
        runtime._attention = Fickle()
        first = model.generate("Once upon a time", **options)
        assert not runtime._attention.switches
        runtime._move(400, flash=True)
        assert model.generate("Once upon a time", **options).logprob == first.logprob


def test_rates_are_measured_for_both_kinds():
    rates = measure_rates(Heads(4, 2, 32), 2, 1)
    assert rates.keys() == RATES.keys()
    assert all(rate > 0 for rate in rates.values())


def kinds_used(passes, switch_cost):
    """Whether each pass is flash. A pass is its tokens' positions, and the cells in the cache before it."""
    choice, used = AttentionChoice(RATES), [False]
    for positions, cells in passes:
        slots = [SimpleNamespace(position=position) for position in positions]
        used.append(choice.next_is_flash(slots, cells, switch_cost, flash=used[-1]))
    return used[1:]


def test_attention_follows_the_work():
    prompt = [(range(start, start + 500), start) for start in range(0, 3000, 500)]
    used = kinds_used(prompt + [([at], at) for at in range(3000, 3100)], 30_000)
    assert all(used[:7])
    assert not any(used[12:])
    assert kinds_used([([at], at) for at in range(10, 60)], 1000)[-1]
    assert kinds_used([([100] * 16, 1600)] * 9, 30_000)[-1]


def test_alternating_work_does_not_switch_at_every_pass():
    used = kinds_used([(range(1000, 1064), 1000), ([1000], 1000)] * 50, 30_000)
    assert sum(one != other for one, other in pairwise(used)) == 1


@pytest.mark.parametrize("seconds", [{8: 1, 6: 1.2, 4: 1.7}, {8: 1.5, 6: 1, 4: 1.2}, {8: 9, 6: 3, 4: 1}])
def test_threads_settle_on_the_fastest_count_and_waste_little(seconds):
    choice, draw, spent = ThreadChoice(8), random.Random(0), []
    for _ in range(3000):
        threads = choice.next_count(1)
        choice.observe(1, threads, seconds[threads] * draw.uniform(0.9, 1.1))
        spent.append(seconds[threads])
    assert seconds[choice.count] == 1
    assert sum(spent[1000:]) < 1.02 * 2000
    assert (choice.next_count(4), choice.next_count(512)) == (choice.count, 8)
