import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

import tokentree
from tests.toy import BYTES, END, Toy, tokenizer
from tools import assets

OPTIONS = {"max_tokens": 150, "banned_tokens": [END], "lookup": False}


def fix_draft_seconds(monkeypatch, cost):
    clock = type("Clock", (), {"perf_counter": itertools.count(0, cost).__next__})
    monkeypatch.setattr("tokentree.drafting.draft_model.time", clock)


def pair(monkeypatch, cost, noise=0.2):
    """A model whose passes take a second, and a noisy copy whose passes take `cost`."""
    fix_draft_seconds(monkeypatch, cost)
    target = Toy(seed=1)
    return target, Toy(lambda tokens: target.logits(tokens) + noise * target.logits(tokens[-2:]))


@pytest.mark.parametrize("sampling", [{}, {"temperature": 1, "seed": 5}])
def test_a_cheap_draft_model_saves_passes_and_changes_nothing(monkeypatch, sampling):
    target, helper = pair(monkeypatch, 0.02)
    plain = target.generate("ab", **OPTIONS, **sampling)
    stream = target.stream("ab", draft_model=helper, **OPTIONS, **sampling)
    assert "draft" in {chunk.source for chunk in stream}
    assert stream.result.tokens == plain.tokens
    assert stream.result.stats.forward_passes < plain.stats.forward_passes / 2
    assert not any(END in tokens for tokens in target.runtime.passes)


@pytest.mark.parametrize(("cost", "noise"), [(1.0, 0.2), (0.3, 50)], ids=["slow", "wrong"])
def test_a_useless_one_is_soon_left_alone(monkeypatch, cost, noise):
    target, helper = pair(monkeypatch, cost, noise)
    target.generate("ab", draft_model=helper, **OPTIONS)
    helper.runtime.passes.clear()
    target.generate("ba", draft_model=helper, **OPTIONS)
    assert len(helper.runtime.passes) < 15


def test_it_is_not_asked_where_the_prediction_holds(monkeypatch):
    target, helper = pair(monkeypatch, 0.2)
    tokens = target.generate([0], **OPTIONS, logit_bias=dict.fromkeys([0, *range(7, 16)], -99))
    target.generate(
        [0],
        draft_model=helper,
        prediction=tokens.text,
        **OPTIONS,
        logit_bias=dict.fromkeys([0, *range(7, 16)], -99),
    )
    assert len(helper.runtime.passes) < 75


def test_bad_draft_models():
    for helper, message in (
        (Toy(words=tokenizer(BYTES)), "vocabulary"),
        ("some/name", "load it first"),
        (Toy(sequences=1), "back"),
    ):
        with pytest.raises(tokentree.InputError, match=message):
            Toy().generate("a", draft_model=helper)


def test_named_at_load_across_back_ends(on_llamacpp, monkeypatch):
    fix_draft_seconds(monkeypatch, 1e-6)
    expected = on_llamacpp.generate("Once upon a time", max_tokens=10).text
    with tokentree.load(assets.SMALL, dtype="float32", draft_model=assets.gguf(assets.SMALL)) as model:
        result = model.generate("Once upon a time", max_tokens=10, lookup=False)
        assert (result.text, result.stats.drafted_tokens > 0) == (expected, True)
        assert not model.generate(
            "Once upon a time", max_tokens=5, lookup=False, draft_model=False
        ).stats.drafted_tokens


def test_a_draft_model_can_serve_its_own_callers_meanwhile(monkeypatch):
    target, helper = pair(monkeypatch, 0.02)
    expected = [model.generate("ab", **OPTIONS).text for model in (target, helper)]
    with ThreadPoolExecutor(2) as pool:
        drafted = pool.submit(target.generate, "ab", draft_model=helper, **OPTIONS)
        own = [helper.generate("ab", **OPTIONS).text for _ in range(5)]
    assert [drafted.result().text, *set(own)] == expected
