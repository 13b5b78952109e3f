"""The int8 path against transformers' float32 passes."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
from filelock import FileLock
from transformers import AutoModelForCausalLM, AutoTokenizer

import tokentree
from tests.tiny import plain_logits, tiny
from tokentree.backends.int8 import conversion
from tokentree.extend import Path
from tools import assets

SIZES = {"hidden_size": 64, "intermediate_size": 96, "head_dim": 16, "initializer_range": 0.1}
GRANITE = {"embedding_multiplier": 3, "residual_multiplier": 0.4, "attention_multiplier": 0.1, "logits_scaling": 2}
LLAMA3 = {"rope_type": "llama3", "rope_theta": 1e3, "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
MODELS = {
    "llama": {
        "attention_bias": True,
        "mlp_bias": True,
        "rope_parameters": LLAMA3 | {"original_max_position_embeddings": 32},
    },
    "mistral": {"sliding_window": None, "rope_parameters": {"rope_type": "linear", "rope_theta": 1e3, "factor": 3}},
    "qwen2": {"use_sliding_window": False, "layer_types": ["full_attention"] * 2},
    "qwen3": {"head_dim": 32, "tie_word_embeddings": True},
    "smollm3": {"no_rope_layers": [1, 0]},
    "granite": GRANITE,
    "granitemoehybrid": GRANITE,
}


@pytest.fixture(scope="module")
def words():
    """A tokenizer with little more than the bytes, which is quick to save and to load."""
    return AutoTokenizer.from_pretrained(assets.SMALL).train_new_from_iterator(["a few words"], 300)


@pytest.fixture
def saved(words, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENTREE_CACHE", str(tmp_path / "cache"))

    def save(kind, **settings):
        model = tiny(kind, vocab_size=5000, **SIZES | settings)
        with torch.no_grad():  # Norms and biases start as ones and zeros, which would hide a mistake in them.
            for parameter in (one for one in model.parameters() if one.ndim == 1):
                parameter += 0.2 * torch.randn_like(parameter)
        model.to(torch.bfloat16).save_pretrained(tmp_path / "model")
        words.save_pretrained(tmp_path / "model")
        return type(model).from_pretrained(tmp_path / "model", dtype=torch.float32), tmp_path / "model"

    return save


@pytest.mark.parametrize("kind", MODELS)
def test_random_trees_follow_the_float_model(saved, kind):
    model, folder = saved(kind, **MODELS[kind])
    backend, draw = tokentree.load(folder, dtype="int8")._engine.backend, random.Random(kind)
    assert type(backend.runtime).__name__ == "Int8Runtime"
    known = [Path()]
    for _ in range(6):
        paths = [draw.choice(known).extend(draw.choices(range(500), k=draw.choice([1, 2, 25]))) for _ in range(3)]
        for path, row in zip(paths, backend.evaluate(paths).logits, strict=True):
            expected = plain_logits(model, path.tokens())
            assert np.sqrt(np.mean((row - expected) ** 2)) < 0.12 * expected.std()
        backend.keep(paths[0])
        known += paths


def test_a_real_model_stays_close_to_float32(hf):
    tokens = hf[1].encode(
        "def mean(values):\n    return sum(values) / len(values)\n\nThe mean of a list is its sum"
    )
    with torch.no_grad():
        expected = hf[0](torch.tensor([tokens])).logits[0].log_softmax(-1)
    with tokentree.load(assets.SMALL, dtype="int8") as model:
        paths = [Path().extend(tokens).ancestor(size + 1) for size in range(len(tokens))]
        found = torch.tensor(np.stack(model._engine.backend.evaluate(paths).logits)).log_softmax(-1)
        assert model.generate("import nump", max_tokens=1).text == "y"
    assert (expected.exp() * (expected - found)).sum(-1).mean() < 0.05


def test_it_converts_once_and_needs_no_torch(saved, tmp_path):
    _, folder = saved("llama")
    use = f"tokentree.load({str(folder)!r}, dtype='int8').generate('a', max_tokens=2)"
    program = f"import sys; sys.modules['torch'] = None; import tokentree; {use}"
    subprocess.run([sys.executable, "-c", program], check=True)
    (converted,) = (tmp_path / "cache/int8").iterdir()
    made = (converted / "weights.bin").stat().st_mtime_ns
    tokentree.load(folder, dtype="int8")
    assert (converted.name[:3], (converted / "weights.bin").stat().st_mtime_ns) == ("v1-", made)
    (folder / "model.safetensors").touch()
    tokentree.load(shutil.copytree(folder, tmp_path / "copy"), dtype="int8")
    tokentree.load(folder, dtype="int8")
    assert list(converted.parent.iterdir()) == [converted]


def assert_same_as_transformers(folder):
    backend, tokens = tokentree.load(folder, dtype="int8")._engine.backend, list(range(20, 40))
    assert type(backend.runtime).__name__ == "Int8Runtime"
    (row,) = backend.evaluate([Path().extend(tokens)]).logits
    expected = plain_logits(AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32), tokens)
    assert np.sqrt(np.mean((row - expected) ** 2)) < 0.12 * expected.std()


def rewrite(folder, change=dict, **settings):
    """Change the stored tensors, and the settings in config.json."""
    file, config = folder / "model.safetensors", folder / "config.json"
    file.write_bytes(safetensors.torch.save(change(safetensors.torch.load(file.read_bytes())), {"format": "pt"}))
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))


def without(name):
    return lambda tensors: {key: value for key, value in tensors.items() if key != name}


def with_strays(tensors):
    sizes = {"q_norm.weight": 16, "k_norm.weight": 16, "o_proj.bias": 64, "v_proj.bias": 32}
    return tensors | {f"model.layers.0.self_attn.{name}": 3 * torch.randn(size) for name, size in sizes.items()}


def as_base_model(tensors):
    return {name.removeprefix("model."): value for name, value in without("lm_head.weight")(tensors).items()}


TIED = {"tie_word_embeddings": True}


@pytest.mark.parametrize(
    ("change", "settings"),
    [
        pytest.param(dict, TIED, id="tied, with a head of its own"),
        pytest.param(without("model.embed_tokens.weight"), TIED, id="tied, with only the head"),
        pytest.param(as_base_model, TIED, id="saved without a head"),
        pytest.param(with_strays, {}, id="tensors that the architecture does not have"),
        pytest.param(dict, GRANITE | {"no_rope_layers": [0, 0]}, id="settings that it does not have"),
    ],
)
def test_an_odd_checkpoint_is_read_as_transformers_reads_it(saved, change, settings):
    _, folder = saved("llama")
    rewrite(folder, change, **settings)
    assert_same_as_transformers(folder)


def test_old_shards_give_way_to_a_whole_file(saved):
    model, folder = saved("llama")
    new = safetensors.torch.save({name: -value for name, value in model.state_dict().items()}, {"format": "pt"})
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size="500KB")
    assert len(list(folder.glob("model-*.safetensors"))) > 1
    assert_same_as_transformers(folder)
    (folder / "model.safetensors").write_bytes(new)
    assert_same_as_transformers(folder)


def test_an_adapter_or_a_named_file_of_weights_takes_the_fallback(saved):
    _, folder = saved("llama")
    (folder / "adapter_config.json").write_text("{}")
    with pytest.warns(UserWarning, match="has an adapter") as said:
        tokentree.load(folder, dtype="int8")
    assert ["default precision" in str(said[0].message), "install peft" in str(said[1].message)] == [True, True]
    (folder / "adapter_config.json").unlink()
    shutil.copy(folder / "model.safetensors", folder / "tuned.safetensors")
    rewrite(folder, transformers_weights="tuned.safetensors")
    with pytest.warns(UserWarning, match="names a file of weights"):
        tokentree.load(folder, dtype="int8")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"attention_bias": True}, r"lacks the weight .*q_proj\.bias"), ({"vocab_size": 50000}, "has the shape")],
)
def test_weights_that_contradict_the_configuration_are_refused(saved, settings, cause):
    _, folder = saved("llama")
    rewrite(folder, **settings)
    with pytest.raises(tokentree.LoadError, match=cause):
        tokentree.load(folder, dtype="int8")


@pytest.mark.parametrize("age", [0, 1000], ids=["remembered", "just written"])
def test_new_weights_with_the_old_size_and_time_are_converted_again(saved, tmp_path, monkeypatch, age):
    monkeypatch.setattr(conversion, "_CLOCK_STEP", age)
    _, folder = saved("llama")
    rewrite(folder)
    file = folder / "model.safetensors"
    old = file.stat()
    assert_same_as_transformers(folder)
    assert (tmp_path / "cache/digests").exists() == (not age)
    rewrite(folder, lambda tensors: tensors | {"model.norm.weight": -tensors["model.norm.weight"]})
    os.utime(file, ns=(old.st_atime_ns, old.st_mtime_ns))
    assert (file.stat().st_size, file.stat().st_ino) == (old.st_size, old.st_ino)
    assert_same_as_transformers(folder)


def test_weights_that_change_meanwhile_are_not_kept(saved, tmp_path, monkeypatch):
    _, folder = saved("llama")
    monkeypatch.setattr("tokentree.backends.int8.graph.write_graph", lambda *_: rewrite(folder, with_strays))
    with pytest.raises(tokentree.LoadError, match="changed while"):
        tokentree.load(folder, dtype="int8")
    assert list((tmp_path / "cache/int8").iterdir()) == []


def test_what_a_killed_conversion_leaves_is_removed(saved, tmp_path):
    _, folder = saved("llama")
    program = f"""
import os, sys; sys.modules['torch'] = None
import tokentree, tokentree.backends.int8.graph as graph
graph.write_graph = lambda *_: os.kill(os.getpid(), 9)
tokentree.load({str(folder)!r}, dtype='int8')"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    (partial,) = (tmp_path / "cache/int8").glob("partial-*")
    tokentree.load(folder, dtype="int8")
    assert not partial.exists()
    partial.mkdir()
    with FileLock(tmp_path / "cache/int8.lock"):  # As if it belonged to a conversion that is still running
        tokentree.load(folder, dtype="int8")
    assert partial.exists()
    tokentree.load(folder, dtype="int8")
    assert not partial.exists()


def test_other_architectures_fall_back_and_say_why(saved):
    _, folder = saved("gemma2")
    with pytest.warns(UserWarning, match="this is gemma2; using the default precision"):
        assert tokentree.load(folder, dtype="int8").generate("a", max_tokens=2).tokens


def test_damaged_files_are_named_and_leave_nothing(saved, tmp_path):
    _, folder = saved("llama")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 3}))
    with pytest.raises(tokentree.LoadError, match=r"lacks the weight 'model\.layers\.2"):
        tokentree.load(folder, dtype="int8")
    (folder / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(tokentree.LoadError, match="files are whole"):
        tokentree.load(folder, dtype="int8")
    (folder / "model.safetensors").unlink()
    (folder / "model.safetensors.index.json").write_text("{")
    with pytest.raises(tokentree.LoadError, match=r"index\.json is damaged"):
        tokentree.load(folder, dtype="int8")
    assert list((tmp_path / "cache/int8").iterdir()) == []


def test_a_spare_cache_gives_the_same_logits_and_leaves_the_first_as_it_was(saved):
    backend = tokentree.load(saved("qwen3")[1], dtype="int8")._engine.backend
    rows = []
    for cache in backend, backend.spare(200):
        path = Path().extend([2, 3, 4])
        cache.evaluate([path])
        rows.append((cache, Path(path, 5)))
    rows[1][0].evaluate([Path().extend([9] * 20)], hold=[rows[1][1]])
    np.testing.assert_allclose(*(cache.evaluate([path]).logits[0] for cache, path in rows), atol=1e-4)
