"""Whole requests on one GGUF file, against llama-server on the same file at the setting that wins a trial."""

import argparse
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import tokentree
from tools import assets
from tools.servers import llama_server

from ..common import rounds, speed_up, table, timed
from ..decoding import tools
from ..labelling import records
from ..labelling.messages import messages
from .jobs import edit_jobs, free_jobs, long_jobs, our_labels, peer, peer_labels, ticket_batches
from .peers import Job, forget, ours
from .trial import MODES, best_flags

Runner = Callable[[Any], Sequence[float]]
"""From a round's input to how much was written, and the seconds that it took."""
Serve = Callable[[str], AbstractContextManager[str]]
"""Starts llama-server with these flags, and gives its URL."""
CLIENTS = 8


class Work(NamedTuple):
    inputs: list[Any]
    """One to warm up with, one for the trial, and then one for each round."""
    ours: Runner
    theirs: Callable[[str], Runner]
    """Takes the server's URL."""
    context: int = 1024
    slots: int = 1
    drafts: bool = False
    """Whether the trial includes llama-server's ways of drafting."""


def generation(model: tokentree.Model, jobs: list[Job], **more: Any) -> Work:
    return Work([*free_jobs(1, 8, model.tokenizer), *jobs], ours(model, drafts=True), peer, **more)


def edits(model: tokentree.Model, count: int) -> Work:
    return generation(model, list(islice(edit_jobs(0, model.tokenizer), count)), drafts=True)


def free_writing(model: tokentree.Model, count: int) -> Work:
    return generation(model, free_jobs(count, 64, model.tokenizer))


def prompts(size: int, model: tokentree.Model, count: int) -> Work:
    jobs = long_jobs(count, size, model.tokenizer, greedy=True)
    return generation(model, [job._replace(max_tokens=1) for job in jobs], context=size + 256)


def clients(model: tokentree.Model, count: int) -> Work:
    def together(run: Callable[[Job], float], jobs: list[Job]) -> tuple[float, float]:
        with ThreadPoolExecutor(CLIENTS) as pool:
            start = time.perf_counter()
            return sum(pool.map(run, jobs)), time.perf_counter() - start

    def our_clients(jobs: list[Job]) -> tuple[float, float]:
        forget(model)
        return together(lambda job: len(model.generate(job.prompt, max_tokens=job.max_tokens).tokens), jobs)

    def their_clients(url: str) -> Runner:
        run = peer(url)
        return partial(together, lambda job: run(job).tokens)

    # Bare prompts, since only our side would share the work on a chat template's preamble.
    jobs = [job._replace(max_tokens=32) for job in long_jobs(CLIENTS * count, 16, model.tokenizer, greedy=True)]
    batches = [jobs[at : at + CLIENTS] for at in range(0, len(jobs), CLIENTS)]
    return Work([free_jobs(1, 8, model.tokenizer), *batches], our_clients, their_clients, 256, CLIENTS)


def classification(model: tokentree.Model, count: int) -> Work:
    return Work(
        ticket_batches(count + 1, 0, model.tokenizer),
        lambda batch: (1, *our_labels(model, batch, prune=True)),
        lambda url: lambda batch: (1, *peer_labels(url, batch, slots=4)),
        256,
        4,
    )


def extraction(model: tokentree.Model, count: int, slots: int = 4) -> Work:
    def their_records(url: str) -> Runner:
        extract = records.peer_extractor(model, url, slots)
        return lambda batch: (1, timed(lambda: extract(batch)))

    texts = [text for text, _ in messages(slots * count, 0)]
    batches = [["Hello"], *(texts[at : at + slots] for at in range(0, len(texts), slots))]
    return Work(
        batches, lambda batch: (1, timed(lambda: records.extracted(model, batch))), their_records, 768, slots, True
    )


def tool_calls(model: tokentree.Model, count: int) -> Work:
    def whole(run: tools.Runner) -> Runner:
        return lambda request: run(request)[::3]

    names = list(tools.SCHEMAS)[:6]
    offered, requests = (
        [tools.tool(name) for name in names],
        [tools.REQUESTS[name][turn] for turn in range(2) for name in names],
    )
    return Work(
        ["What is the weather in Rome?", *requests[:count]],
        whole(tools.our_runner(model, offered)),
        lambda url: whole(tools.their_runner(url, offered)),
        2048,
        drafts=True,
    )


WORKS: dict[str, Callable[[tokentree.Model, int], Work]] = {
    "edits": edits,
    "extraction": extraction,
    "tools": tool_calls,
    "classification": classification,
    "prompt-700": partial(prompts, 700),
    "prompt-4000": partial(prompts, 4000),
    "free": free_writing,
    "clients": clients,
}


def serve(program: Path, file: Path, work: Work, setting: str) -> Any:
    flags = f"-c {work.context * work.slots} -np {work.slots} --cache-ram 0 --jinja --reasoning off {setting}"
    return llama_server(program, file, *flags.split())


def trial(start: Serve, work: Work, setting: str) -> float:
    with start(setting) as url:
        written, seconds = list(map(work.theirs(url), work.inputs[:2]))[1]
    return seconds / written


def contest(name: str, start: Serve, work: Work, setting: str) -> None:
    with start(setting) as url:
        runners = {"ours": work.ours, "theirs": work.theirs(url)}
        rounds(runners, work.inputs[:1])
        own, other = rounds(runners, work.inputs[2:]).values()
    # Outputs differ a little in length, so theirs is scaled to ours.
    our_seconds = [seconds for _, seconds in own]
    their_seconds = [seconds / written * row[0] for (written, seconds), row in zip(other, own, strict=True)]
    means = [sum(seconds) / len(seconds) for seconds in (their_seconds, our_seconds)]
    lengths = [sum(row[0] for row in rows) for rows in (other, own)]
    header = ["their seconds", "ours", "speed-up", "they wrote", "we wrote"]
    table(f"{name}, against {setting}", header, [[*means, speed_up(our_seconds, their_seconds), *lengths]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=assets.SMOLLM3)
    parser.add_argument("--kind", default="q4_k_m")
    parser.add_argument("--work", nargs="+", default=list(WORKS), choices=WORKS)
    parser.add_argument("--rounds", type=int, default=5, help="0 makes only the trial")
    parser.add_argument("--modes", nargs="+", default=list(MODES), choices=MODES, help="for the trial")
    parser.add_argument("--peer", help="llama-server's flags, in place of a trial")
    parser.add_argument("--dtype", help="run our side from safetensors in this type, such as int8 or bfloat16")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--program", type=Path, help="a llama-server to use, in place of one built for the CPU")
    flags = parser.parse_args()
    file = assets.gguf(flags.model, flags.kind)
    device = flags.device if flags.dtype or flags.device == "cpu" else None
    with tokentree.load(flags.model if flags.dtype else file, dtype=flags.dtype, device=device) as model:
        for name in flags.work:
            work = WORKS[name](model, flags.rounds + 1)
            start = partial(serve, flags.program or assets.llama_server(), file, work)
            setting = flags.peer or best_flags(
                partial(trial, start, work), flags.modes if work.drafts else ["plain"]
            )
            if flags.rounds:
                contest(name, start, work, setting)


if __name__ == "__main__":
    main()
