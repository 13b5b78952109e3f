import json
import shutil
import subprocess
import sys
import weakref

import huggingface_hub
import pytest
import torch

import tokentree
from tests.tiny import tiny
from tokentree.backends import llamacpp
from tokentree.backends.gguf_files import download_gguf
from tokentree.backends.llamacpp import gpus
from tokentree.backends.threads import usable_cores
from tools import assets


@pytest.fixture
def folder(tmp_path, hf):
    tiny("llama", vocab_size=len(hf[1])).save_pretrained(tmp_path)
    hf[1].save_pretrained(tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", ["missing.gguf", "./no/such/folder", "/no/such", "two words"])
def test_a_missing_path(name):
    with pytest.raises(tokentree.LoadError, match="no such file"):
        tokentree.load(name)


@pytest.mark.parametrize("size", [0, 3, 1000, 3_000_000])
def test_a_truncated_gguf(tmp_path, size):
    file = tmp_path / "model.gguf"
    with assets.gguf(assets.SMALL, "f32").open("rb") as whole:
        file.write_bytes(whole.read(size))
    with pytest.raises(tokentree.LoadError, match="download it again"):
        tokentree.load(file)


def test_a_gguf_without_weights():
    with pytest.raises(tokentree.LoadError, match="cannot load"):
        tokentree.load(assets.llama_source() / "models/ggml-vocab-llama-spm.gguf")


def test_damaged_safetensors(folder):
    (folder / "model.safetensors").write_bytes(b"junk")
    with pytest.raises(tokentree.LoadError, match="files are whole"):
        tokentree.load(folder)


def test_missing_weights_are_not_made_up(folder):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 3}))
    with pytest.raises(tokentree.LoadError, match="lacks 9 weights"):
        tokentree.load(folder)


def test_a_models_own_code_needs_an_opt_in(folder):
    witness = folder / "ran"
    (folder / "custom.py").write_text(f"open({str(witness)!r}, 'w')")
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(tokentree.LoadError, match="trust_remote_code=True"):
        tokentree.load(folder)
    assert not witness.exists()


def test_an_encoder_decoder_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "t5"}')
    with pytest.raises(tokentree.LoadError, match="decoder-only"):
        tokentree.load(tmp_path)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"threads": 0}, "threads"),
        ({"context": -1}, "context"),
        ({"context": 10**6}, "trained for"),
        ({"dtype": "int3"}, "dtype"),
        ({"device": "abacus"}, "abacus"),
    ],
)
def test_bad_settings(folder, settings, cause):
    for model in folder, assets.gguf(assets.SMALL, "f32"):
        with pytest.raises(tokentree.LoadError, match=cause):
            tokentree.load(model, **settings)


@pytest.mark.parametrize(("module", "extra"), [("torch", "transformers"), ("llama_cpp", "llamacpp")])
def test_a_missing_extra_names_its_install_command(module, extra):
    model = assets.SMALL if extra == "transformers" else "org/repo:Q8_0"
    program = f"import sys; sys.modules[{module!r}] = None; from tokentree.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", program, "generate", "a", "-m", model], capture_output=True, text=True
    )
    assert done.returncode == 1
    assert f"pip install '.[{extra}]'" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_quantisation_picks_its_file(monkeypatch):
    files = [
        "m-Q4_K_M.gguf",
        "m-IQ4_K.gguf",
        "mmproj-Q4_K.gguf",
        *(f"m-Q4_K-0000{n}-of-00002.gguf" for n in (1, 2)),
    ]
    fetched = []

    def download(repository, file, revision):
        fetched.append(file)
        return assets.gguf(assets.SMALL, "f32")

    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda repository, revision: files)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    tokentree.load("org/repo:q4_k", context=64).close()
    assert fetched == files[3:]
    with pytest.raises(tokentree.LoadError, match=r"no Q8_0 file; it has: .*m-Q4_K_M"):
        tokentree.load("org/repo:Q8_0")


def test_from_transformers_leaves_the_model_unchanged(hf):
    model = tiny("llama", vocab_size=len(hf[1]), attention_dropout=0.5).train()
    before = (
        repr(model),
        model.config.to_dict(),
        {name: value.clone() for name, value in model.state_dict().items()},
    )
    with tokentree.from_transformers(model, hf[1]) as ours:
        tokens = ours.generate([5, 6, 7], max_tokens=8).tokens
    assert all(module.training for module in model.modules())
    assert (repr(model), model.config.to_dict()) == before[:2]
    assert all(torch.equal(value, before[2][name]) for name, value in model.state_dict().items())
    assert tokens == model.eval().generate(torch.tensor([[5, 6, 7]]), max_new_tokens=8)[0, 3:].tolist()


def test_a_closed_gguf_model_fails_cleanly():
    model = tokentree.load(assets.gguf(assets.SMALL, "f32"), context=64)
    stream = model.stream("One, two,", max_tokens=20, lookup=False)
    next(stream)
    model.close()
    model.close()
    for call in lambda: model.generate("a"), lambda: model.tokenize("a"), lambda: list(stream):
        with pytest.raises(tokentree.Error, match="closed"):
            call()


def test_threads_respect_affinity_and_hyperthreads(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 16)
    monkeypatch.setattr("psutil.cpu_count", lambda logical: 16 if logical else 1)
    assert usable_cores() == 1
    monkeypatch.setattr("psutil.cpu_count", lambda logical: 16 if logical else 8)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0}, raising=False)
    assert usable_cores() == 1


def test_files_beside_the_weights_are_not_taken_for_them(monkeypatch):
    files = ["mtp-m-Q8_0.gguf", "MTP/mtp-Q8_0.gguf", *(f"Q8_0/model-Q8_0-0000{n}-of-00002.gguf" for n in (1, 2))]
    fetched = []
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda repository, revision: files)
    monkeypatch.setattr(
        huggingface_hub,
        "hf_hub_download",
        lambda _, file, revision: fetched.append(file) or assets.gguf(assets.SMALL),
    )
    tokentree.load("org/repo:Q8_0", context=64).close()
    assert fetched == files[2:]


@pytest.mark.parametrize("method", ["awq", "bitsandbytes", "fp8", "mxfp4"])
def test_a_quantised_checkpoint_names_the_package_that_it_needs(folder, method):
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = {"quant_method": method, "load_in_4bit": True}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(tokentree.LoadError, match=f"quantised by {method}, which needs: pip install .*accelerate"):
        tokentree.load(folder)


@pytest.mark.parametrize("name", ["org/repo", "org/repo:Q8_0"])
def test_a_gated_repository_is_called_so(monkeypatch, name):
    def refuse(*_, **__):
        raise OSError("You are trying to access a gated repo.")

    monkeypatch.setattr("transformers.AutoConfig.from_pretrained", refuse)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", refuse)
    with pytest.raises(tokentree.LoadError, match=r"ask for access at huggingface\.co/org/repo,"):
        tokentree.load(name)


def test_layers_that_do_not_fit_on_the_gpu_stay_on_the_cpu(monkeypatch):
    real = llamacpp.Weights

    def small_gpu(file, gpu_layers=0, **_):
        if gpu_layers > 20:
            raise tokentree.LoadError("out of memory")
        return real(file)

    monkeypatch.setattr(llamacpp, "has_gpu", lambda: True)
    monkeypatch.setattr(llamacpp, "Weights", small_gpu)
    with pytest.warns(UserWarning, match="only 19 of 31 layers"):
        assert (
            tokentree.load(assets.gguf(assets.SMALL), context=64).generate("import nump", max_tokens=1).text == "y"
        )


def test_a_gpu_that_only_warns_when_it_is_full_gets_what_fits(monkeypatch):
    real, loaded = llamacpp.Weights, weakref.WeakKeyDictionary()

    def on_metal(file, gpu_layers=0, **_):
        weights = real(file)
        loaded[weights] = gpu_layers
        return weights

    assert [memory.total > 0 for memory in gpus.device_memory((0,))] == [True]  # The real calls, on the CPU
    monkeypatch.setattr(llamacpp, "has_gpu", lambda: True)
    monkeypatch.setattr(llamacpp, "Weights", on_metal)
    monkeypatch.setattr(gpus, "device_memory", lambda _: [gpus.Memory(max(20 - sum(loaded.values()), 0), 20)])
    with pytest.warns(UserWarning, match="only 19 of 31 layers"):
        model = tokentree.load(assets.gguf(assets.SMALL), context=64)
    assert model.generate("import nump", max_tokens=1).text == "y"


@pytest.mark.parametrize(
    ("quantisation", "file"),
    [
        ("IQ4_NL", "m-iq4_nl-imat.gguf"),
        ("Q4_0", "long-name-Q4_0.gguf"),
        ("F16", "m.f16.v2.gguf"),
        ("Q8_0", None),
        ("Q4_K", None),
    ],
)
def test_a_quantisation_is_a_whole_word_of_the_name(monkeypatch, quantisation, file):
    files = ["m-iq4_nl-imat.gguf", "m-Q4_0-x.gguf", "long-name-Q4_0.gguf", "m-BF16.gguf", "m.f16.v2.gguf"]
    files += ["m-Q8_0-mtp.gguf", "m-Q8_0-mmproj.gguf", "m-Q4_K_M.gguf"]
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda repository, revision: files)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda _, file, revision: file)
    if file:
        assert download_gguf("org/repo", quantisation, None).name == file
    else:
        with pytest.raises(tokentree.LoadError, match=f"no {quantisation} file"):
            download_gguf("org/repo", quantisation, None)


def test_a_partly_downloaded_repository_loads_offline(folder, tmp_path_factory, monkeypatch):
    from huggingface_hub._snapshot_download import TreeCacheEntry, write_tree_cache

    cache, commit = tmp_path_factory.mktemp("hub"), "a" * 40
    repository = cache / "models--org--repo"
    snapshot = shutil.copytree(folder, repository / "snapshots" / commit)
    for name in "m-Q8_0.gguf", "m-Q5_0-00001-of-00002.gguf":
        (snapshot / name).symlink_to(assets.gguf(assets.SMALL))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    listed = [*(file.name for file in snapshot.iterdir()), "m-Q4_0.gguf", "model-fp16.safetensors"]
    write_tree_cache(str(repository), commit, {name: TreeCacheEntry(size=1, blob_id=commit) for name in listed})
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setenv("TOKENTREE_CACHE", str(cache))
    with pytest.raises(huggingface_hub.errors.IncompleteSnapshotError):
        huggingface_hub.snapshot_download("org/repo")
    assert tokentree.load("org/repo:Q8_0", context=64).generate("import nump", max_tokens=1).text == "y"
    assert type(tokentree.load("org/repo", dtype="int8")._engine.backend.runtime).__name__ == "Int8Runtime"
    with pytest.raises(tokentree.LoadError, match="your connection"):
        tokentree.load("org/repo:Q5_0")


def test_a_model_on_the_slow_path_says_so(hf):
    with pytest.warns(UserWarning, match="bloom cannot score a tree"):
        tokentree.from_transformers(tiny("bloom", vocab_size=len(hf[1])), hf[1])


def test_two_long_chats_in_turn_both_stay_cached(hf):
    # A token's keys and values take as much here as in SmolLM2-135M, which is 64 MB for 1,400 tokens.
    sizes = {"num_attention_heads": 12, "num_key_value_heads": 12, "head_dim": 240, "hidden_size": 24}
    model = tokentree.from_transformers(
        tiny("llama", vocab_size=len(hf[1]), max_position_embeddings=4096, **sizes), hf[1]
    )
    chats = [[first] * 1000 for first in (100, 200)]
    for chat in chats:
        model.generate(chat, max_tokens=1)
    assert [model.generate(chat, max_tokens=1).stats.cached_tokens for chat in chats] == [999, 999]
