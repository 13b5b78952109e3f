"""Prompts that are kept on disk give the logits of reading them anew."""

import random
import shutil

import pytest

import tokentree
from tests.tiny import tiny_gguf
from tokentree.backends import llamacpp
from tokentree.backends.caches.store import LEAST_TOKENS


def prompt(seed):
    return random.Random(seed).choices(range(100, 400), k=LEAST_TOKENS + 100)


@pytest.fixture(scope="module", autouse=True)
def vocabulary_read_once():
    """All of these files have the same one, and to read it is most of a start."""
    words = tokentree.load(tiny_gguf("lfm2")[1], threads=1).tokenizer
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(llamacpp, "read_tokenizer", lambda weights: words)
        yield


@pytest.fixture(params=["qwen3_moe", "lfm2"])
def file(request):
    return tiny_gguf(request.param)[1]


def run(file, folder, tokens, salt="", **settings):
    """One start of the model. Gives the tokens that it did not read, and the output's log-probability."""
    with tokentree.load(file, threads=1, context=2048, cache_dir=folder, **settings) as model:
        result = model.generate(tokens, max_tokens=4, logprobs=0, cache_salt=salt)
    return result.stats.cached_tokens, pytest.approx(result.logprob, abs=1e-3)


def test_a_restart_reads_only_what_is_new(file, tmp_path):
    longer = [*prompt(0), 7, 8, 9]
    assert run(file, tmp_path, prompt(0))[0] == 0
    cached, logprob = run(file, tmp_path, longer)
    assert cached > LEAST_TOKENS + 80
    assert logprob == run(file, None, longer)[1].expected
    assert {path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")} == {0}


def test_each_salt_and_each_model_has_its_own(file, tmp_path):
    run(file, tmp_path, prompt(0), "a")
    assert run(file, tmp_path, prompt(0), "b")[0] == 0
    assert run(shutil.copy(file, tmp_path), tmp_path, prompt(0), "a")[0] == 0
    assert run(file, tmp_path, prompt(0), "a")[0] > LEAST_TOKENS


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:100], lambda data: data[:-1], lambda data: data[:-9] + b"x" * 9]
)
def test_a_damaged_file_is_passed_over_and_replaced(file, tmp_path, damage):
    _, expected = run(file, tmp_path, prompt(0))
    for stored in tmp_path.rglob("*.prompt"):
        stored.write_bytes(damage(stored.read_bytes()))
    assert run(file, tmp_path, prompt(0)) == (0, expected.expected)
    assert run(file, tmp_path, prompt(0))[0] > LEAST_TOKENS


def test_the_oldest_give_way(file, tmp_path):
    def used():
        return sum(path.stat().st_size for path in tmp_path.rglob("*.prompt"))

    run(file, tmp_path, prompt(0))
    limit = 2 * used() // 2**20 + 1
    last = limit * 2**20 // used() + 1
    for seed in range(1, last + 1):
        run(file, tmp_path, prompt(seed), cache_dir_mb=limit)
        assert used() <= limit * 2**20
    assert run(file, tmp_path, prompt(last))[0] > LEAST_TOKENS
    assert run(file, tmp_path, prompt(0))[0] == 0


def test_a_folder_that_cannot_be_made(file, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(tokentree.LoadError, match="cannot keep prompts in"):
        tokentree.load(file, cache_dir=tmp_path / "file")
