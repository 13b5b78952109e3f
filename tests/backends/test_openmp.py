"""A thread that has no more passes to make keeps no compute threads, which would slow down those of the others."""

import asyncio
import os
import sys
import threading
import time

import pytest

import tokentree
from tests.tiny import tiny_gguf

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or os.cpu_count() < 2, reason="needs GNU OpenMP on two cores"
)


def native_threads():
    return set(map(int, os.listdir("/proc/self/task"))) - {thread.native_id for thread in threading.enumerate()}


def ends(threads):
    deadline = time.monotonic() + 10
    while threads & native_threads() and time.monotonic() < deadline:
        time.sleep(0.01)
    return not threads & native_threads()


CALLS = {
    "plain": lambda model, **options: model.generate([5, 6], **options),
    "stream": lambda model, **options: list(model.stream([5, 6], **options)),
    "async": lambda model, **options: asyncio.run(model.aio.generate([5, 6], **options)),
}


@pytest.mark.parametrize("backend", ["llamacpp", "transformers"])
def test_each_call_starts_its_own_compute_threads_and_ends_them(backend, hf, tmp_path):
    network, file = tiny_gguf("llama")
    for part in network, hf[1]:
        part.save_pretrained(tmp_path)
    source = file if backend == "llamacpp" else tmp_path
    with tokentree.load(source, device="cpu", threads=2) as model:
        for name, call in CALLS.items():
            before, seen = native_threads(), set()

            def look(prompt, output, logits, seen=seen):
                seen.update(native_threads())
                return logits

            call(model, max_tokens=3, logits_processors=[look])
            assert seen - before, name
            assert ends(seen - before), name
