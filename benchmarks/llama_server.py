"""Whole requests against llama-server at its best setting. With --device cuda it gives the same table for a GPU."""

import argparse
import ast
import difflib
import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import cycle, islice, product
from pydoc_data.topics import topics

import httpx

import tokentree
from tokentree.chat.messages import encode_chat
from tokentree.tokenizer.tokenizer import Tokenizer
from tools.assets import MEDIUM, gguf
from tools.assets import llama_server as program
from tools.servers import llama_server

from .common import rounds, timed, tokenizer
from .edits import BENCHMARK, HELD_OUT, edit_request, pairs
from .generation import TOPICS
from .peers import Job, Runner, Timing, ours, report, report_seconds
from .tickets import SUBJECTS, ticket

FENCE = "````"
_SIMPLE = "--spec-type ngram-simple --spec-ngram-simple-size-n {} --spec-ngram-simple-size-m {}"
MODES = {
    "plain": "",
    "ngram-mod": "--spec-type ngram-mod",
    "ngram-simple": "--spec-type ngram-simple",
    "ngram-map-k": "--spec-type ngram-map-k",
    # Its defaults suit a GPU. These shorter matches and drafts suit a CPU.
    "ngram-simple 4/7": _SIMPLE.format(4, 7),
    "ngram-simple 6/15": _SIMPLE.format(6, 15),
}
SAMPLED = {"temperature": 0.8, "top_k": 0, "top_p": 0.95, "min_p": 0, "seed": 1}
SLOTS = 4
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


class Contest:
    def __init__(self, flags: argparse.Namespace) -> None:
        self._flags = flags
        on_cpu = flags.device == "cpu"
        self._files = {kind.upper(): gguf(flags.model, kind) for kind in flags.kinds}
        self.models = {}
        if not flags.gguf_only:
            name = "tokentree, int8" if on_cpu else "tokentree on transformers"
            self.models[name] = tokentree.load(flags.model, dtype="int8" if on_cpu else None, device=flags.device)
        self.models["tokentree, Q8_0"] = tokentree.load(self._files["Q8_0"], device="cpu" if on_cpu else None)

    @contextmanager
    def servers(self, modes: Sequence[str], context: int, slots: int = 1) -> Iterator[dict[str, str]]:
        """A server for each file, mode and kind of attention."""
        with ExitStack() as stack:
            urls = {}
            for (kind, file), mode, flash in product(self._files.items(), modes, self._flags.flash):
                flags = f"-c {context * slots} -np {slots} -fa {flash} --cache-ram 0 {MODES[mode]}".split()
                server = llama_server(self._flags.program or program(), file, *flags)
                urls[f"{kind}, {mode}, flash {flash}"] = stack.enter_context(server)
            yield urls

    def generation(self, title: str, jobs: list[Job], modes: Sequence[str], context: int) -> None:
        with self.servers(modes, context) as urls:
            runners = {name: ours(model, drafts=True) for name, model in self.models.items()}
            runners |= {name: peer(url) for name, url in urls.items()}
            rounds(runners, free_jobs(1, 4))
            report(title, runners, jobs)

    def classification(self) -> None:
        with self.servers(["plain"], 256, SLOTS) as urls:
            runners = {name: partial(our_labels, model, prune=True) for name, model in self.models.items()}
            runners["tokentree, every option scored"] = partial(
                our_labels, next(iter(self.models.values())), prune=False
            )
            runners |= {name: partial(peer_labels, url, slots=SLOTS) for name, url in urls.items()}
            warm_up, *batches = ticket_batches(self._flags.rounds + 1, self._flags.seed, tokenizer())
            rounds(runners, [warm_up[:SLOTS]])
            seconds = {name: [row[0] for row in rows] for name, rows in rounds(runners, batches).items()}
            report_seconds(f"Classification, 8 tickets a round and {len(SUBJECTS)} labels", seconds)


def main() -> None:
    works = ["edits", "labels", "free", "long"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MEDIUM, help="of the SmolLM2 family")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--program", help="a llama-server to use, in place of one built for the CPU")
    parser.add_argument("--work", nargs="+", default=works, choices=works)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--long", nargs="+", type=int, default=[100, 1000, 3000, 6000], help="tokens of prompt")
    parser.add_argument("--greedy", action="store_true", help="after those prompts, in place of sampling")
    parser.add_argument("--gguf-only", action="store_true", help="leave out int8, or transformers on a GPU")
    parser.add_argument("--kinds", nargs="+", default=["q8_0", "q4_0"])
    parser.add_argument("--flash", nargs="+", default=["off", "on"], help="llama-server's flash attention")
    parser.add_argument("--modes", nargs="+", default=list(MODES), choices=list(MODES), help="for edits")
    flags = parser.parse_args()
    contest = Contest(flags)
    if "edits" in flags.work:
        edits = really_changing(next(iter(contest.models.values())), edit_jobs(flags.seed))
        contest.generation("Whole-file edits, unsteered", list(islice(edits, flags.rounds)), flags.modes, 1024)
    if "labels" in flags.work:
        contest.classification()
    if "free" in flags.work:
        contest.generation("Free writing, 48 tokens", free_jobs(flags.rounds, 48), ["plain"], 1024)
    for size in flags.long if "long" in flags.work else ():
        title = f"A prompt of {size:,} tokens and 100 {'greedy' if flags.greedy else 'sampled'} ones"
        contest.generation(
            title, long_jobs(flags.rounds, size, tokenizer(), greedy=flags.greedy), ["plain"], size + 256
        )


if __name__ == "__main__":
    main()
