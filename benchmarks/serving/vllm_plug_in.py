"""The plug-in against plain vLLM and vLLM's own n-gram speculation, on real edits in float32."""

import argparse
import json
import random
import re
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from typing import NamedTuple

import openai

import tokentree
from tools.assets import SMALL
from tools.servers import Running
from tools.vllm_env import install, vllm_server

from ..common import rounds, speed_up, table
from ..speed.jobs import edit_jobs, free_jobs, really_changing
from ..speed.peers import Job

OURS = "tokentree vllm"
CLIENTS = 8


class Answer(NamedTuple):
    tokens: list[int]
    decoding: float
    """Seconds from the first token to the last."""
    whole: float


def ask(url: str, job: Job, abort_after: int | None = None) -> Answer:
    """The same request for every server. A salt of its own keeps it from any cache of earlier ones."""
    extras = {"return_token_ids": True, "cache_salt": uuid.uuid4().hex}
    extras["vllm_xargs"] = {"prediction": job.prediction or ""}
    request = {"prompt": job.prompt, "max_tokens": job.max_tokens, "stop": job.stop, "temperature": 0}
    tokens: list[int] = []
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none", timeout=3600) as client:
        start = first = time.perf_counter()
        with client.completions.create(model=SMALL, stream=True, extra_body=extras, **request) as events:
            for event in events:
                first = first if tokens else time.perf_counter()
                tokens += event.choices[0].token_ids or []
                if abort_after and len(tokens) >= abort_after:
                    break
        end = time.perf_counter()
    return Answer(tokens, end - first, end - start)


def ngram(setting: str) -> tuple[str, str]:
    shortest, longest, draft = map(int, setting.split("/"))
    config = {"prompt_lookup_min": shortest, "prompt_lookup_max": longest, "num_speculative_tokens": draft}
    return "--speculative-config", json.dumps({"method": "ngram", **config})


@contextmanager
def servers(ngrams: Sequence[str]) -> Iterator[dict[str, Running]]:
    """Started side by side. An idle one takes no time from the others."""
    install()
    starts = {"plain": vllm_server(plug_in=False), OURS: vllm_server()}
    starts |= {f"n-gram {setting}": vllm_server(*ngram(setting), plug_in=False) for setting in ngrams}
    with ExitStack() as stack:
        with ThreadPoolExecutor() as pool:
            running = dict(zip(starts, pool.map(stack.enter_context, starts.values()), strict=True))
        yield running


def same_text(plain: str, ours: str, jobs: Sequence[Job]) -> int:
    """Every fifth request is aborted part-way, on both servers. Returns how many outputs differ."""

    def outputs(url: str) -> list[list[int]]:
        aborts = [12 if number % 5 == 4 else None for number in range(len(jobs))]
        with ThreadPoolExecutor(CLIENTS) as pool:
            answers = pool.map(ask, [url] * len(jobs), jobs, aborts)
            return [answer.tokens[:abort] for answer, abort in zip(answers, aborts, strict=True)]

    expected, found = outputs(plain), outputs(ours)
    differing = sum(one != other for one, other in zip(expected, found, strict=True))
    print(f"{len(jobs)} requests, {CLIENTS} at a time, {len(jobs) // 5} aborted, ", end="")
    print(f"{sum(map(len, expected))} tokens: {differing} outputs differ")
    return differing


def drafting_ms(server: Running, since: int) -> float:
    """The mean of what the plug-in has logged past that offset."""
    logged = re.findall(r"(\d+) drafts at ([\d.]+) ms", server.log.read_text()[since:])
    return sum(int(count) * float(ms) for count, ms in logged) / sum(int(count) for count, _ in logged)


def compare(title: str, running: dict[str, Running], batches: Sequence[Sequence[Job]]) -> None:
    """Each batch is a round, and its requests are sent together."""

    def seconds(url: str, batch: Sequence[Job]) -> tuple[float, float]:
        with ThreadPoolExecutor(len(batch)) as pool:
            answers = list(pool.map(ask, [url] * len(batch), batch))
        return sum(answer.decoding for answer in answers) / len(batch), max(answer.whole for answer in answers)

    since = len(running[OURS].log.read_text())
    results = rounds({name: partial(seconds, server.url) for name, server in running.items()}, batches)
    decoding, whole = ({name: [row[at] for row in rows] for name, rows in results.items()} for at in (0, 1))
    rows = [
        [
            name,
            sum(whole[name]) / len(batches),
            speed_up(decoding[OURS], decoding[name]),
            speed_up(whole[OURS], whole[name]),
        ]
        for name in running
    ]
    table(title, ["", "seconds a round", "the plug-in's speed-up, decoding", "whole request"], rows)
    print(f"\nDrafting took {drafting_ms(running[OURS], since):.3f} ms for each request and step.")


def speed(running: dict[str, Running], edits: Sequence[Job], count: int) -> None:
    """The last edit warms the servers up. Each round of several clients draws its edits anew."""
    *edits, warming = edits
    for server in running.values():
        ask(server.url, warming)
    compare("Edits, 1 client", running, [[job] for job in edits[:count]])
    pair = {name: running[name] for name in ("plain", OURS)}
    compare("Free writing, 1 client", pair, [[job] for job in free_jobs(count, 48)])
    draw = random.Random(0)
    compare(f"Edits, {CLIENTS} clients", running, [draw.sample(edits, CLIENTS) for _ in range(count)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--same-text", action="store_true", help="compare the outputs of 30 requests, not speeds")
    parser.add_argument("--max-tokens", type=int, default=128, help="the most for one edit")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--ngram", nargs="*", default=["2/6/15", "4/12/47"], help="shortest/longest match/draft")
    parser.add_argument("--candidates", type=int, default=24, help="edits that are tried for a real change")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    def cut(jobs: Iterator[Job], count: int) -> list[Job]:
        return [job._replace(max_tokens=min(job.max_tokens, arguments.max_tokens)) for job in islice(jobs, count)]

    if arguments.same_text:
        jobs = [job._replace(stop=None) for job in cut(edit_jobs(arguments.seed), 30)]
        with servers([]) as running:
            raise SystemExit(same_text(running["plain"].url, running[OURS].url, jobs) > 0)
    wanted = 1 + arguments.rounds + CLIENTS
    with tokentree.load(
        SMALL, dtype="int8"
    ) as model:  # A server that had written them could draft from its memory.
        candidates = list(islice(edit_jobs(arguments.seed), arguments.candidates))
        changing = list(islice(really_changing(model, iter(candidates)), wanted))
    print(f"In {len(changing)} of the {wanted} edits the model changes the code, yet keeps half of it.")
    edits = cut(iter([*changing, *(job for job in candidates if job not in changing)]), wanted)
    with servers(arguments.ngram) as running:
        speed(running, edits, arguments.rounds)


if __name__ == "__main__":
    main()
