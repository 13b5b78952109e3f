import gc
import os
import signal

import pytest

import tokentree
from tools import assets

gc.set_threshold(20_000)  # With torch and the clients imported, collections would take a tenth of the time.


def pytest_configure(config):
    """Each worker gets cores of its own, since a runtime's threads spin while they wait for one another."""
    if (worker := getattr(config, "workerinput", None)) and hasattr(os, "sched_setaffinity"):
        cores, number = sorted(os.sched_getaffinity(0)), int(worker["workerid"].removeprefix("gw"))
        os.sched_setaffinity(0, cores[number :: worker["workercount"]] or cores)


@pytest.fixture
def ctrl_c():
    """A process that a shell starts in the background ignores the signal."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(scope="session")
def hf():
    """transformers' own model and tokenizer, the oracle for real weights."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    return AutoModelForCausalLM.from_pretrained(assets.SMALL, dtype="float32"), AutoTokenizer.from_pretrained(
        assets.SMALL
    )


@pytest.fixture(scope="session")
def on_transformers():
    return tokentree.load(assets.SMALL, dtype="float32", device="cpu")


@pytest.fixture(scope="session")
def on_llamacpp():
    return tokentree.load(assets.gguf(assets.SMALL, "f32"), context=1024, device="cpu")


@pytest.fixture(params=["transformers", "llamacpp"])
def real(request):
    """SmolLM2-135M in float32, on each back end."""
    return request.getfixturevalue(f"on_{request.param}")
