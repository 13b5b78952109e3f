"""Edits on a hybrid and on a mixture of experts, against llama-server at its best setting. Linux only.

The weights are random, so both sides are steered to write real edits.
"""

import argparse
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import tokentree
from tokentree.chat.messages import encode_chat
from tools.random_models import SHAPES, random_gguf

from ..common import tokenizer
from ..edits.releases import BENCHMARK, pairs, request
from .peers import Job, Runner, Timing, ours, report
from .steering import steered_server
from .trial import MODES, best_flags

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
def peer(file: Path, flags: str) -> Iterator[Runner]:
    with steered_server(file, f"-c {CONTEXT} -np 1 {flags}") as server:
        yield lambda job: Timing(job.max_tokens, server.write(job.prompt, job.target, cache_prompt=False)[0])


def seconds_with(file: Path, job: Job, flags: str) -> float:
    with peer(file, flags) as run:
        return run(job).seconds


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
        best = best_flags(partial(seconds_with, file, trial), flags.modes)
        with tokentree.load(file, context=CONTEXT, device="cpu") as model, ExitStack() as stack:
            runners = {"tokentree": ours(model, drafts=True)}
            runners["tokentree"](trial)  # It learns what passes cost.
            if flags.plain:
                runners["tokentree, no drafts"] = ours(model, drafts=False)
            runners[best] = stack.enter_context(peer(file, best))
            report(f"Steered edits at the shape of {name}, Q4_K_M", runners, jobs)


if __name__ == "__main__":
    main()
