"""Throughput with 16 requests in flight, against the bare `openai` client sending the same requests."""

import argparse
import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from statistics import mean

import openai

import tokentree
from tools.assets import SMALL, gguf
from tools.assets import llama_server as program
from tools.servers import llama_server

from ..common import rounds, speed_up, table, timed
from ..labelling.tickets import ticket


def compare(url: str, work: Callable[[tokentree.Model], object], repeats: int) -> list[object]:
    model, bare, sent = (
        tokentree.connect(url, api_key="none"),
        openai.OpenAI(base_url=f"{url}/v1", api_key="none"),
        [],
    )
    client = model._engine._client
    work(model)
    post = client.post
    client.post = lambda route, body, task=None: sent.append((route, body)) or post(route, body, task)
    work(model)
    del client.post

    def replay() -> None:
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(lambda request: bare.post(request[0], body=request[1], cast_to=object), sent))

    contenders = {"ours": lambda _: [timed(lambda: work(model))], "bare": lambda _: [timed(replay)]}
    own, theirs = ([row[0] for row in rows] for rows in rounds(contenders, range(repeats)).values())
    return [len(sent), mean(own), mean(theirs), speed_up(own, theirs)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", help="a running engine, without /v1; by default llama-server is started")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    draw = random.Random(0)
    chats = [[{"role": "user", "content": ticket(draw)}] for _ in range(48)]
    texts = [f"{chat[0]['content']}\nIs this about a card? Answer:" for chat in chats]
    works = {
        "generate_many": lambda model: list(model.generate_many(chats, max_tokens=12)),
        "choose_many": lambda model: list(model.choose_many(texts[:32], ["yes", "no"])),
    }
    with (
        nullcontext(arguments.url)
        if arguments.url
        else llama_server(program(), gguf(SMALL), "-c", "8192", "-np", "16") as url
    ):
        rows = [[name, *compare(url, work, arguments.rounds)] for name, work in works.items()]
    table("16 in flight", ["", "requests", "our seconds", "bare seconds", "throughput ratio"], rows)


if __name__ == "__main__":
    main()
