"""One suite for every back end: a tree's logits equal those of a plain pass over each path."""

import copy
import random
from functools import partial
from unittest import mock

import numpy as np
import pytest

from tests.tiny import plain_logits, tiny, tiny_gguf
from tests.toy import ToyRuntime, random_logits
from tokentree.backends import llamacpp
from tokentree.backends.caches.checkpoints import Checkpoints
from tokentree.backends.caches.shelf import Shelf
from tokentree.backends.caches.tree import TreeCache
from tokentree.backends.protocol import Path
from tokentree.backends.registry import LoadSettings
from tokentree.backends.transformers import kernels
from tokentree.backends.transformers.network import Network
from tokentree.backends.transformers.probe import CacheProbe
from tokentree.backends.transformers.tree import TreeRuntime

VERIFIED = (
    {"gemma", "gpt2", "gpt_bigcode", "gpt_neox", "granite", "llama", "mistral", "mixtral", "olmo2"}
    | {"phi", "phi3", "qwen2", "qwen3", "qwen3_moe", "smollm3", "stablelm", "starcoder2"}
    | {"cohere2", "gemma2", "gemma3_text", "gpt_oss", "olmo3"}
    | {"gemma4_text", "glm4", "glm4_moe", "granitemoehybrid", "mistral3", "opt"}
)
COPIED = {"bloom", "falcon_mamba", "lfm2", "mamba", "qwen3_5_moe_text", "qwen3_5_text", "qwen3_next"}
LONG_ROPE = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [3.0] * 4}


def scores_trees(model):
    return CacheProbe(Network(model, None, None)).scores_trees()


def on_transformers(model):
    network = Network(model, 200, None)
    return (
        TreeCache(TreeRuntime(network, 1 << 17))
        if scores_trees(model)
        else Checkpoints(CacheProbe(network).chain_runtime())
    )


def on_gguf(file, threads=1, context=200):
    """The back end alone. To read the vocabulary takes longer than most tests."""
    with mock.patch.object(llamacpp, "read_tokenizer", return_value=None):
        return llamacpp.load(file, LoadSettings(threads, context, device="cpu", cache_bytes=1 << 24))[0]


@pytest.fixture(
    params=["toy", "toy-recurrent", "toy-single", "llama", "lfm2", "llama.gguf", "gemma3_text.gguf", "lfm2.gguf"]
)
def subject(request):
    """A back end, its oracle and their tolerance. llama.cpp computes Gemma's GELU in half precision."""
    kind, _, gguf = request.param.partition(".")
    if kind.startswith("toy"):
        logits, recurrent = random_logits(300), kind != "toy"
        runtime = ToyRuntime(logits, context=200, sequences=1 if "single" in kind else 16, recurrent=recurrent)
        return (Checkpoints if recurrent else TreeCache)(runtime), logits, 0
    if gguf:
        model, file = tiny_gguf(kind)
        return on_gguf(file), partial(plain_logits, model), 1e-2 if kind == "gemma3_text" else 1e-4
    return on_transformers(model := tiny(kind)), partial(plain_logits, model), 1e-4


def check(subject, paths, **more):
    backend, oracle, tolerance = subject
    evaluation = backend.evaluate(paths, **more)
    for path, row in zip(paths, evaluation.logits, strict=True):
        np.testing.assert_allclose(row, oracle(path.tokens()), atol=tolerance, rtol=0)
    return evaluation


def wander(subject, seed, rounds):
    """Random trees that extend, fork, repeat and abandon earlier ones."""
    draw, known = random.Random(seed), [Path()]
    for _ in range(rounds):
        paths = []
        for _ in range(draw.randint(1, 6)):
            base = draw.choice(paths or known[-4:]) if draw.random() < 0.6 else draw.choice(known)
            base = base.ancestor(max(0, min(base.length - draw.choice([0, 0, 0, 1, 5]), 120)))
            if draw.random() < 0.2:
                base = Path().extend(base.tokens())
            path = base.extend(draw.randrange(2, 5) for _ in range(draw.choice([0, 1, 1, 1, 3, 20])))
            paths += [path] * bool(path.length)
        for path in paths:
            assert subject[0].cached(path) <= path.length
        warm = [draw.choice(known).extend([7])] * (draw.random() < 0.1)
        check(subject, paths, warm=warm, hold=draw.sample(known, 1))
        known += paths
        if draw.random() < 0.3:
            subject[0].keep(draw.choice(known))


@pytest.mark.parametrize("seed", range(3))
def test_random_trees(subject, seed):
    wander(subject, seed, 25)


@pytest.mark.parametrize("subject", ["llama", "lfm2", "llama.gguf", "lfm2.gguf"], indirect=True)
def test_a_spare_cache_is_right_and_leaves_the_first_as_it_was(subject):
    backend, oracle, tolerance = subject
    rows = []
    for used in False, True:
        backend.clear()
        path = Path().extend([2, 3, 4] * 9)
        backend.evaluate([path])
        if used:
            wander((backend.spare(200), oracle, tolerance), 0, 5)
        evaluation = check(subject, [Path(path, 5)])
        assert evaluation.tokens == 1
        rows.append(evaluation.logits[0])
    np.testing.assert_array_equal(*rows)


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("kind", ["tree", "shelf", "recurrent", "recurrent shelf"])
def test_random_trees_under_cache_pressure(seed, kind):
    logits = random_logits(8)
    runtime = ToyRuntime(
        logits, context=150, batch=7, sequences=2 + seed % 4, rows=3 + seed % 3, room=30 * (seed % 5)
    )
    runtime.recurrent = "recurrent" in kind
    backend = (
        Checkpoints(runtime, 4000 * ("shelf" in kind))
        if runtime.recurrent
        else TreeCache(runtime, Shelf(runtime, 4000) if kind == "shelf" else None)
    )
    wander((backend, logits, 0), seed, 60)
    assert runtime.recurrent or backend.size == runtime.cells()


def test_shared_and_cached_prefixes_are_computed_once(subject):
    backend = subject[0]
    trunk = Path().extend(range(2, 22))
    assert check(subject, [trunk]).tokens == 20
    assert check(subject, [Path().extend(range(2, 23))]).tokens == 1
    if backend.trees:
        evaluation = check(subject, [trunk.extend([5, 6]), trunk.extend([5, 7]), trunk.extend([8])])
        assert (evaluation.tokens, evaluation.passes) == (4, 1)


def test_only_kept_and_held_branches_survive(subject):
    backend = subject[0]
    kept, held, dropped = (Path().extend([first, 9, 9]) for first in (2, 3, 4))
    check(subject, [kept, held, dropped])
    backend.keep(kept)
    check(subject, [Path().extend([5])], hold=[held])
    assert [backend.cached(path) for path in (kept, held, dropped)] == ([3, 3, 0] if backend.trees else [0] * 3)


def test_a_tree_wider_than_the_runtime_goes_in_waves(subject):
    trunk = Path().extend([2, 3, 4])
    evaluation = check(subject, [Path(trunk, token) for token in range(270)])
    assert evaluation.passes > 1
    assert evaluation.tokens == 273 or not subject[0].branches


def test_paths_that_do_not_fit_together(subject):
    check(subject, [Path().extend([first] * 200) for first in (2, 3, 4)])


def test_an_interrupted_pass_leaves_no_trace(subject, monkeypatch):
    backend, trunk = subject[0], Path().extend([2, 3, 4])
    check(subject, [trunk])
    forward = backend.runtime.forward

    def interrupted(slots):
        forward(slots[:1])
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(backend.runtime, "forward", interrupted)
        with pytest.raises(KeyboardInterrupt):
            backend.evaluate([trunk.extend([5, 6])])
    check(subject, [trunk.extend([5, 6, 7])])


def test_the_least_recently_used_branch_goes_first():
    backend = TreeCache(ToyRuntime(random_logits(8), room=35))
    paths = [Path().extend([first] * 10) for first in range(2, 6)]
    for path in paths[:3]:
        backend.evaluate([path])
        backend.keep(path)
    backend.keep(paths[0])
    backend.evaluate([paths[3]])
    assert [backend.cached(path) for path in paths] == [10, 0, 10, 10]


def test_an_evicted_prompt_comes_back_from_the_shelf(subject):
    backend = subject[0]
    first, second = (Path().extend([start, *range(10, 160)]) for start in (2, 3))
    backend.runtime.room = 160
    for path in first, second:
        check(subject, [path])
        backend.keep(path)
    again = Path().extend([*first.tokens()[:145], 5])
    shelved = 145 if backend.trees else 139  # A recurrent state cannot be cut, so its checkpoint comes back.
    assert backend.cached(again) == (shelved if backend._shelf else 0)
    check(subject, [again, Path(again, 6)])


def test_the_shelf_forgets_the_least_recently_used():
    runtime = ToyRuntime(random_logits(8), room=60)
    backend = TreeCache(runtime, Shelf(runtime, 2 * 50 * 8))
    for first in range(2, 6):
        backend.evaluate([path := Path().extend([first] * 50)])
        backend.keep(path)
    assert [backend.cached(Path().extend([first] * 50)) for first in (2, 4)] == [0, 50]


def test_the_budget_is_told_what_taking_a_draft_back_costs(monkeypatch):
    runtime = ToyRuntime(random_logits(8), recurrent=True)
    monkeypatch.setattr("time.perf_counter", lambda: sum(map(len, runtime.passes)))
    backend, path = Checkpoints(runtime), Path().extend([2, 3])
    backend.evaluate([path])
    draft = [path.extend([4] * size) for size in range(1, 6)]
    backend.evaluate(draft)
    assert backend.evaluate([Path(draft[2], 5)]).timing == (5, 5 + 3)


@pytest.mark.parametrize("kind", [*sorted(VERIFIED | COPIED), "gemma3", "llava"])
@pytest.mark.parametrize("fast", [False, True], ids=["as-given", "prepacked"])
def test_verified_architectures(kind, fast):
    model = tiny(kind)
    ours = copy.deepcopy(model)
    if fast and scores_trees(ours):
        network = Network(ours, None, None)
        kernels.speed_up(network, CacheProbe(network))
    backend = on_transformers(ours)
    assert (backend.branches, backend.trees) == (True, kind not in COPIED)
    wander((backend, partial(plain_logits, model), 5e-4), int(fast), 8)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [("rwkv", {}), ("phi3", {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 12})],
)
def test_other_architectures_run_as_one_chain(kind, settings):
    model = tiny(kind, **settings)
    subject = on_transformers(model), partial(plain_logits, model), 3e-4
    assert not subject[0].branches
    path = Path().extend([2, 3, 4])
    for token in range(5, 25):
        path = Path(path, token)
        check(subject, [path])
    check(subject, [path.ancestor(15).extend([9]), path.extend([3, 3])])


def test_the_probe_notices_a_model_that_ignores_our_positions():
    model = tiny("llama")
    assert scores_trees(model)
    model.model.register_forward_pre_hook(
        lambda _, args, named: (args, named | {"position_ids": None}), with_kwargs=True
    )
    assert not scores_trees(model)
