"""A deterministic call and its neighbours, in passes and not in seconds."""

import random

import pytest

from tests.engine.test_callers import OTHER, PROMPT, endless, expected
from tests.toy import START, ToyRuntime
from tokentree.engine.base import Caller

LONG = {"max_tokens": 400, "lookup": False}


class Crowd:
    """Callers of one model, whose passes are made one at a time on this thread."""

    def __init__(self, spare_context=None, **limits):
        self.toy = toy = endless(**limits)
        self.spare = ToyRuntime(toy.logits, **{**limits, "context": spare_context or 1024})
        toy._engine.backend.spare = lambda context: type(toy._engine.backend)(self.spare)
        self.tasks = []

    def add(self, prompt, **options):
        self.tasks.append(self.toy._generation(prompt, options))
        return self.tasks[-1]

    def step(self):
        driver = self.toy._engine
        self.tasks = [task for task in self.tasks if not task.done]
        callers = [Caller([task], lambda: False) for task in self.tasks]
        driver._step(driver._scheduler.next_tasks(callers), callers)

    def passes_until(self, condition):
        for count in range(5000):
            if condition():
                return count
            self.step()
        raise AssertionError("it never came")

    def tokens_read(self):
        return sum(map(len, self.toy.runtime.passes + self.spare.passes))


def passes_alone(**limits):
    quiet = endless(**limits)
    quiet.generate(PROMPT, deterministic=True, **LONG)
    return quiet.runtime.passes


@pytest.mark.parametrize("limits", [{}, {"recurrent": True}], ids=["tree", "recurrent"])
@pytest.mark.parametrize("rival", [{}, {"beams": 5}], ids=["narrow", "wide"])
def test_short_calls_are_served_at_once_whenever_they_come(rival, limits):
    crowd, draw = Crowd(**limits), random.Random(0)
    crowd.add(OTHER, max_tokens=8000, lookup=False, **rival)
    crowd.step()
    call = crowd.add(PROMPT, deterministic=True, **{**LONG, "max_tokens": 100})
    for _ in range(100):
        prompt, before = [START, *draw.choices(range(2, 14), k=3)], crowd.tokens_read()
        short = crowd.add(prompt, max_tokens=4, lookup=False)
        assert crowd.passes_until(lambda short=short: short.done) <= 6
        assert crowd.tokens_read() - before <= 7 + 2 * 64
        assert short.result().tokens == expected(crowd.toy, prompt, 4)
        for _ in range(draw.randrange(8)):
            crowd.step()
        if call.done:
            break
    assert call.result().tokens == expected(crowd.toy, PROMPT, 100)
    assert crowd.spare.passes


@pytest.mark.parametrize("limits", [{}, {"recurrent": True}], ids=["tree", "recurrent"])
def test_a_flood_of_short_calls_neither_starves_it_nor_changes_its_passes(limits):
    crowd = Crowd(**limits)
    call = crowd.add(PROMPT, deterministic=True, **LONG)
    crowd.step()
    neighbour = short = crowd.add(OTHER, max_tokens=100, lookup=False)

    def flood():
        nonlocal short
        if short.done or short is neighbour:
            short = crowd.add(PROMPT, max_tokens=4, lookup=False)
        return call.done

    assert crowd.passes_until(flood) <= 10 * 400
    assert crowd.toy.runtime.passes == passes_alone(**limits)
    assert neighbour.result().tokens == expected(crowd.toy, OTHER, 100)


@pytest.mark.parametrize("spare_context", [20, 1024])
def test_a_call_that_outgrows_the_spare_cache_goes_on_in_the_first(spare_context):
    crowd, prompt = Crowd(spare_context), [START, *[2] * (spare_context - 10)]
    call = crowd.add(PROMPT, deterministic=True, **LONG)
    crowd.step()
    other = crowd.add(prompt, max_tokens=30, lookup=False)
    crowd.passes_until(lambda: other.done)
    assert crowd.spare.passes
    assert other.result().tokens == expected(crowd.toy, prompt, 30)
    crowd.toy.runtime.passes.clear()
    crowd.passes_until(lambda: call.done)
    assert crowd.toy.runtime.passes == passes_alone()


def test_without_memory_for_a_spare_cache_calls_take_turns():
    crowd = Crowd()
    crowd.toy._engine.backend.spare = lambda context: bytearray(1 << 60)
    call = crowd.add(PROMPT, deterministic=True, **LONG)
    crowd.step()
    short = crowd.add(OTHER, max_tokens=4, lookup=False)
    assert crowd.passes_until(lambda: short.done) == 4
    crowd.passes_until(lambda: call.done)
    assert call.result().tokens == expected(crowd.toy, PROMPT, 400)


def test_a_brief_deterministic_call_overtakes_a_long_one():
    crowd = Crowd()
    call = crowd.add(PROMPT, deterministic=True, **LONG)
    crowd.step()
    brief = crowd.add(OTHER, deterministic=True, max_tokens=4, lookup=False)
    assert crowd.passes_until(lambda: brief.done) == 4
    crowd.toy.runtime.passes.clear()
    crowd.passes_until(lambda: call.done)
    assert crowd.toy.runtime.passes == passes_alone()


def test_a_short_call_goes_ahead_of_one_that_must_read_its_text_again():
    crowd = Crowd()
    crowd.add([START, *[2] * 2000], max_tokens=4000, lookup=False)
    crowd.step()
    call = crowd.add(PROMPT, deterministic=True, max_tokens=4, lookup=False)
    crowd.passes_until(lambda: call.done)
    before, short = crowd.tokens_read(), crowd.add(OTHER, max_tokens=4, lookup=False)
    crowd.passes_until(lambda: short.done)
    assert crowd.tokens_read() - before <= len(OTHER) + 3
