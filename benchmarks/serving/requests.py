"""`tokentree serve` through the official client: one client, eight, keystrokes and memory."""

import argparse
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import openai

import tokentree
from tools.assets import MEDIUM, SMALL, gguf, release
from tools.servers import Running, tokentree_server

from ..common import rounds, speed_up, table, timed
from ..labelling.tickets import ticket
from ..speed.libraries import TOPICS


def client_of(server: Running) -> openai.OpenAI:
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")


def speed(file: Path, repeats: int) -> None:
    numbers = count()

    def fresh(tokens: int) -> tuple[list[dict[str, str]], dict[str, object]]:
        """Without lookup, so that neither side can copy from its earlier answers."""
        chat = [{"role": "user", "content": f"{next(numbers):03}. {TOPICS[0]}"}]
        return chat, {"max_tokens": tokens, "temperature": 0, "banned_tokens": [0, 2], "lookup": False}

    with tokentree.load(file) as model, tokentree_server(file) as server, ThreadPoolExecutor(8) as pool:
        create = client_of(server).chat.completions.create

        def library(tokens: int) -> None:
            chat, options = fresh(tokens)
            model.generate(chat, **options)

        def client(tokens: int, *, stream: bool = True) -> None:
            chat, options = fresh(tokens)
            list(create(model="any", messages=chat, stream=stream, extra_body=options))

        alone = {
            "the library": lambda tokens: [timed(lambda: library(tokens))],
            "one client": lambda tokens: [timed(lambda: client(tokens, stream=False))],
            "one client, streaming": lambda tokens: [timed(lambda: client(tokens))],
        }
        crowd = {
            "one client, streaming": alone["one client, streaming"],
            "eight clients, streaming": lambda tokens: [timed(lambda: list(pool.map(client, [tokens] * 8))) / 8],
        }
        rounds(alone, [4])
        for contenders, work in (alone, [24] * 3 * repeats), (crowd, [64] * repeats):
            seconds = {name: [row[0] for row in rows] for name, rows in rounds(contenders, work).items()}
            first = next(iter(seconds.values()))
            rows = [[name, sum(work) / sum(own), speed_up(own, first)] for name, own in seconds.items()]
            table(f"Whole requests of {work[0]} tokens, 360M Q8_0", ["", "tokens per second", "ratio"], rows)


def keystrokes(file: Path) -> None:
    sources = [
        (release("click", "8.1.7") / f"click/{name}.py").read_text(encoding="utf-8") for name in ("core", "types")
    ]
    with tokentree.load(file) as model:
        ends = [len(model.tokenizer.vocabulary.spell(model.tokenize(text)[:2000]).decode()) for text in sources]
    with tokentree_server(file) as server:
        create, rows = client_of(server).completions.create, []
        for name, editors in ("one file", [0] * 30), ("two files in turn", [0, 1] * 16):
            counts, times = [], []
            for editor in editors:
                ends[editor] += 1
                start = time.perf_counter()
                usage = create(model="any", prompt=sources[editor][: ends[editor]], max_tokens=1).usage
                times.append(time.perf_counter() - start)
                counts.append(usage.prompt_tokens - usage.prompt_tokens_details.cached_tokens)
            rows.append([name, max(counts[2:]), round(1000 * sum(times[2:]) / len(times[2:]))])
    table("Keystrokes after 2,000 tokens, 135M Q8_0", ["", "most prompt tokens evaluated", "ms"], rows)


def memory(file: Path, total: int) -> None:
    kinds = [
        {},
        {"beams": 2},
        {"regex": "[a-z ]+"},
        {"n": 2, "logprobs": 2},
        {"prediction": " Thank you for your message"},
    ]
    with tokentree_server(file, "--cache-mb", "16") as server:
        client = client_of(server)

        def one(number: int) -> None:
            draw = random.Random(number)
            text, leaves = f"{number}: {ticket(draw)[: draw.randint(5, 25)]}", number % 5 == 0
            if not leaves and draw.random() < 0.2:
                client.post("/choose", body={"prompt": text, "options": ["yes", "no"]}, cast_to=object)
                return
            options = {"max_tokens": 200 if leaves else 3, "extra_body": draw.choice(kinds[:: 2 if leaves else 1])}
            with client.completions.create(model="any", prompt=text, stream=True, **options) as stream:
                next(stream) if leaves else list(stream)

        row = []
        with ThreadPoolExecutor(8) as pool:
            for start in range(0, total, total // 8):
                list(pool.map(one, range(start, start + total // 8)))
                status = Path(f"/proc/{server.process.pid}/status").read_text()
                row.append(int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) // 1024)
    table("Resident MB after this many mixed requests", [str(total // 8 * (at + 1)) for at in range(8)], [row])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--requests", type=int, default=2000)
    arguments = parser.parse_args()
    speed(gguf(MEDIUM), arguments.rounds)
    keystrokes(gguf(SMALL))
    memory(gguf(SMALL), arguments.requests)


if __name__ == "__main__":
    main()
