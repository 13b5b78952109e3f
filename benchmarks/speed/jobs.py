"""Requests of each kind, and llama-server's way of running them."""

import ast
import difflib
import random
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pydoc_data.topics import topics

import httpx

import tokentree
from tokentree.chat.messages import encode_chat
from tokentree.tokenizer.tokenizer import Tokenizer

from ..common import timed, tokenizer
from ..edits.releases import BENCHMARK, HELD_OUT, edit_request, pairs
from ..labelling.tickets import SUBJECTS, ticket
from .libraries import TOPICS
from .peers import Job, Runner, Timing

FENCE = "````"
SAMPLED = {"temperature": 0.8, "top_k": 0, "top_p": 0.95, "min_p": 0, "seed": 1}
NO_THINKING = {"enable_thinking": False}


def edit_jobs(seed: int, words: Tokenizer | None = None) -> Iterator[Job]:
    """Real functions, each with an everyday instruction."""
    words, draw = words or tokenizer(), random.Random(seed)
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
        prompt = encode_chat(words, edit_request(source, instruction), NO_THINKING)
        yield Job(prompt, 3 * len(words.encode(source)) // 2, source + FENCE, stop=FENCE[1:])


def free_jobs(rounds: int, tokens: int, words: Tokenizer | None = None) -> list[Job]:
    words = words or tokenizer()
    return [
        Job(encode_chat(words, [{"role": "user", "content": topic}], NO_THINKING), tokens)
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


def long_jobs(rounds: int, size: int, words: Tokenizer, *, greedy: bool) -> list[Job]:
    """Stretches of Python's documentation, to go on from."""
    text = "".join(topics.values())
    starts = range(0, rounds * 8 * size, 8 * size)
    return [
        Job(words.encode(text[at : at + 8 * size])[:size], 100, sampling={} if greedy else SAMPLED) for at in starts
    ]


def peer(url: str) -> Runner:
    def run(job: Job) -> Timing:
        sampling = job.sampling or {"temperature": 0, "samplers": ["top_k"], "top_k": 1}
        body = {
            "prompt": job.prompt,
            "n_predict": job.max_tokens,
            "stop": [job.stop] if job.stop else [],
            **sampling,
        }
        start = time.perf_counter()
        answer = client.post("/completion", json=body | {"cache_prompt": False})
        return Timing(answer.json()["timings"]["predicted_n"], time.perf_counter() - start)

    client = httpx.Client(base_url=url, timeout=600)
    return run


def ticket_batches(rounds: int, seed: int, words: Tokenizer) -> list[list[list[int]]]:
    """The same instruction before each ticket, as in a file of rows."""
    draw = random.Random(seed)
    system = {"role": "system", "content": f"Say what the ticket is about: {', '.join(SUBJECTS)}."}
    messages = ([system, {"role": "user", "content": f"{ticket(draw)} {ticket(draw)}"}] for _ in range(rounds * 8))
    prompts = [encode_chat(words, one, NO_THINKING) for one in messages]
    return [prompts[at : at + 8] for at in range(0, len(prompts), 8)]


def our_labels(model: tokentree.Model, prompts: list[list[int]], *, prune: bool) -> list[float]:
    return [timed(lambda: list(model.choose_many(prompts, SUBJECTS, prune=prune)))]


def peer_labels(url: str, prompts: list[list[int]], *, slots: int) -> list[float]:
    """It writes the label greedily under a grammar, which is less work than scoring whole options."""
    body = {"grammar": "root ::= " + " | ".join(f'"{label}"' for label in SUBJECTS), "temperature": 0}

    def ask(prompt: list[int]) -> None:
        client.post("/completion", json=body | {"prompt": prompt}).raise_for_status()

    with httpx.Client(base_url=url, timeout=600) as client, ThreadPoolExecutor(slots) as pool:
        return [timed(lambda: list(pool.map(ask, prompts)))]
