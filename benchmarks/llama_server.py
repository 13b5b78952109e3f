"""Unsteered edits and free writing against llama-server's speculative modes, built with the same kernels."""

import argparse
import ast
import difflib
import random
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import cycle, islice

import httpx

import tokentree
from tokentree.text.chat import encode_chat
from tools.assets import MEDIUM, gguf
from tools.assets import llama_server as program
from tools.servers import llama_server

from .common import interleaved, table, tokenizer
from .edits import BENCHMARK, HELD_OUT, edit_request, pairs
from .generation import TOPICS
from .peers import Job, Runner, Timing, ours

FENCE = "````"
MODES = {
    "plain": [],
    "ngram-mod": ["--spec-type", "ngram-mod"],
    "ngram-simple": ["--spec-type", "ngram-simple"],
    "ngram-map-k": ["--spec-type", "ngram-map-k"],
    # Its defaults suit a GPU. These shorter matches and drafts suit a CPU.
    "ngram-simple 4/7": [
        "--spec-type",
        "ngram-simple",
        "--spec-ngram-simple-size-n",
        "4",
        "--spec-ngram-simple-size-m",
        "7",
    ],
    "ngram-simple 6/15": [
        "--spec-type",
        "ngram-simple",
        "--spec-ngram-simple-size-n",
        "6",
        "--spec-ngram-simple-size-m",
        "15",
    ],
}


def edit_jobs(seed: int) -> Iterator[Job]:
    """Real functions, each with an everyday instruction."""
    words, draw = tokenizer(), random.Random(seed)
    sources = sorted({before for before, _ in pairs(BENCHMARK | HELD_OUT) if len(before) < 1000})
    for source in draw.sample(sources, len(sources)):
        names = Counter(node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name))
        name = next((name for name, _ in names.most_common() if name.islower() and name != "self"), "self")
        instruction = draw.choice(
            [
                f"Rename {name} to current_value everywhere.",
                "Add type hints.",
                "Add a comment above each statement.",
                "Handle the case where an argument is None.",
            ]
        )
        prompt = encode_chat(words, edit_request(source, instruction), {})
        yield Job(prompt, 3 * len(words.encode(source)) // 2, source + FENCE, stop=FENCE[1:])


def free_jobs(rounds: int, tokens: int) -> list[Job]:
    words = tokenizer()
    return [
        Job(encode_chat(words, [{"role": "user", "content": topic}], {}), tokens)
        for topic in islice(cycle(TOPICS), rounds)
    ]


def really_changing(model: tokentree.Model, jobs: Iterator[Job]) -> Iterator[Job]:
    """The edits in which the model changes the code, yet keeps half of it."""
    for job in jobs:
        result = model.generate(job.prompt, max_tokens=job.max_tokens, prediction=job.prediction, stop=job.stop)
        old, new = (text.removesuffix(FENCE).split() for text in (job.prediction, result.text))
        if (
            result.finish_reason == "stop"
            and 0.5 < difflib.SequenceMatcher(None, old, new, autojunk=False).ratio() < 1
        ):
            yield job


def peer(url: str) -> Runner:
    def run(job: Job) -> Timing:
        body = {
            "prompt": job.prompt,
            "n_predict": job.max_tokens,
            "temperature": 0,
            "samplers": ["top_k"],
            "top_k": 1,
        }
        start = time.perf_counter()
        answer = client.post(
            "/completion", json=body | {"stop": [job.stop] * bool(job.stop), "cache_prompt": False}
        )
        timings = answer.json()["timings"]
        return Timing(timings["predicted_n"], time.perf_counter() - start, timings["predicted_ms"] / 1000)

    client = httpx.Client(base_url=url, timeout=600)
    return run


def report(title: str, runners: dict[str, Runner], jobs: list[Job]) -> None:
    totals = interleaved(runners, jobs)
    rows = [[name, tokens, tokens / decode, tokens / whole] for name, (tokens, whole, decode) in totals.items()]
    table(f"{title}, {len(jobs)} requests: tokens per second", ["", "tokens", "decode only", "whole request"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MEDIUM)
    parser.add_argument("--edits", type=int, default=6)
    parser.add_argument("--free", type=int, default=24)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--flash", nargs="+", default=["off"], help="llama-server's flash attention")
    parser.add_argument("--modes", nargs="+", default=list(MODES), choices=list(MODES))
    arguments = parser.parse_args()
    file = gguf(arguments.model)
    with tokentree.load(file, device="cpu") as model, ExitStack() as servers:
        edits = list(islice(really_changing(model, edit_jobs(arguments.seed)), arguments.edits))
        runners = {"tokentree": ours(model, drafts=True)}
        for mode, flash in ((mode, flash) for mode in arguments.modes for flash in arguments.flash):
            flags = "-c", "1024", "-np", "1", "-fa", flash, "--cache-ram", "0", *MODES[mode]
            runners[f"{mode}, flash {flash}"] = peer(servers.enter_context(llama_server(program(), file, *flags)))
        interleaved(runners, free_jobs(1, 4))
        report("Unsteered edits", runners, edits)
        plain = {name: run for name, run in runners.items() if name.startswith(("tokentree", "plain"))}
        report("Free writing", plain, free_jobs(arguments.free, 24))


if __name__ == "__main__":
    main()
