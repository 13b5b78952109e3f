"""Edits on a hybrid and on a mixture of experts, against llama-server at its best setting. Linux only.

The weights are random, so both sides are steered to write real edits.
"""

import argparse
import random
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import numpy as np

import tokentree
from tokentree.backends.threads import usable_cores
from tokentree.chat.messages import encode_chat
from tools.assets import llama_server
from tools.random_models import SHAPES, random_gguf
from tools.servers import running

from ..common import table, tokenizer
from ..edits.releases import BENCHMARK, pairs, request
from .jobs import MODES
from .peers import Job, Runner, Timing, ours, report

CONTEXT = 1024


def edit_jobs(count: int, seed: int) -> list[Job]:
    """Definitions of under 1,000 characters that changed between two releases."""
    words, short = tokenizer(), [pair for pair in pairs(BENCHMARK) if max(map(len, pair)) < 1000]
    jobs = []
    for before, after in random.Random(seed).sample(short, count):
        target = words.continuation(after.encode())
        jobs.append(Job(encode_chat(words, request(before), {}), len(target), before, target))
    return jobs


@contextmanager
def steered_server(file: Path, flags: str) -> Iterator[Runner]:
    """A grammar could steer it too, but would be charged for a check of the whole vocabulary at each token."""

    def run(job: Job) -> Timing:
        script.write_bytes(np.array(job.prompt + (job.target or []), np.int32).tobytes())
        body = {"prompt": job.prompt, "n_predict": job.max_tokens, "cache_prompt": False, "return_tokens": True}
        start = time.perf_counter()
        answer = client.post("/completion", json=body | {"temperature": 0, "samplers": ["top_k"], "top_k": 1})
        seconds = time.perf_counter() - start
        if answer.raise_for_status().json()["tokens"] != job.target:
            raise AssertionError("llama-server was not steered to its target")
        return Timing(job.max_tokens, seconds)

    with tempfile.TemporaryDirectory() as folder:
        library, script = Path(folder, "steering.so"), Path(folder, "script")
        source = Path(__file__).with_name("steering.c")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True)
        script.touch()
        command = f"-t {usable_cores()} -c {CONTEXT} -np 1 --cache-ram 0 {flags}".split()
        settings = {"LD_PRELOAD": str(library), "STEERING_SCRIPT": str(script)}
        with (
            running(llama_server(), "-m", file, *command, settings=settings) as server,
            httpx.Client(base_url=server.url, timeout=600) as client,
        ):
            run(Job([1] * 8, 2, target=[100, 101]))  # The first request pages the weights in.
            yield run


def best_setting(file: Path, modes: list[str], job: Job) -> tuple[str, str]:
    """A trial of each way of drafting, and then of the other attention. Returns a name and the flags."""
    seconds: dict[tuple[str, str], float] = {}

    def try_out(mode: str, flash: str) -> None:
        with steered_server(file, f"-fa {flash} {MODES[mode]}") as run:
            seconds[mode, flash] = run(job).seconds

    for mode in modes:
        try_out(mode, "on")
    try_out(min(seconds, key=seconds.__getitem__)[0], "off")
    table("llama-server's trial", ["mode", "flash", "seconds"], [[*key, one] for key, one in seconds.items()])
    mode, flash = min(seconds, key=seconds.__getitem__)
    return f"{mode}, flash {flash}", f"-fa {flash} {MODES[mode]}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["Qwen3.5-0.8B", "granite-3.1-1b-a400m"], choices=SHAPES)
    parser.add_argument("--modes", nargs="+", default=list(MODES), choices=MODES, help="for llama-server's trial")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plain", action="store_true", help="also run tokentree without drafts")
    flags = parser.parse_args()
    trial, *jobs = edit_jobs(flags.rounds + 1, flags.seed)
    for name in flags.models:
        file = random_gguf(name)
        setting, best = best_setting(file, flags.modes, trial)
        with tokentree.load(file, context=CONTEXT, device="cpu") as model, ExitStack() as stack:
            runners = {"tokentree": ours(model, drafts=True)}
            runners["tokentree"](trial)  # It learns what passes cost.
            if flags.plain:
                runners["tokentree, no drafts"] = ours(model, drafts=False)
            runners[setting] = stack.enter_context(steered_server(file, best))
            runners[f"{setting}, no repack"] = stack.enter_context(steered_server(file, f"{best} --no-repack"))
            report(f"Steered edits at the shape of {name}, Q4_K_M", runners, jobs)


if __name__ == "__main__":
    main()
