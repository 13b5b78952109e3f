"""How long a 4-token request and `/health` wait behind other clients' heavy requests."""

import argparse
import asyncio
import random
import re
import statistics
import time
from collections.abc import Callable
from itertools import count

import httpx

from tools.assets import SMALL, gguf
from tools.servers import tokentree_server

from ..common import table
from ..labelling.tickets import ticket

Load = list[Callable[[], tuple[str, dict[str, object]]]]
"""For each client, what makes its next route and body."""

draw, numbers = random.Random(0), count()


def text(tickets: int) -> str:
    """It starts unlike any other, so that nothing of it is cached."""
    return f"{next(numbers):04}. " + " ".join(ticket(draw) for _ in range(tickets))


def writing(tokens: int, **more: object) -> tuple[str, dict[str, object]]:
    body = {"prompt": f"{next(numbers):04}. Once upon a time", "max_tokens": tokens, "ignore_eos": True}
    return "/v1/completions", body | {"temperature": 0, "lookup": False} | more


def choosing(options: int, size: int) -> tuple[str, dict[str, object]]:
    return "/v1/choose", {"prompt": text(1), "options": [text(1)[:size] for _ in range(options)]}


LOADS: dict[str, Load] = {
    "beams=32": [lambda: writing(100, beams=32)],
    "n=64": [lambda: writing(50, n=64, temperature=1)],
    "a running deterministic call": [lambda: writing(1000, deterministic=True)],
    "a long call, and a deterministic one waiting": [
        lambda: writing(1000),
        lambda: writing(500, deterministic=True),
    ],
    "four long prompts": [lambda: writing(1, prompt=text(100)[:6000])] * 4,
    "2,000 options": [lambda: choosing(2000, 40)],
    "20,000 options of 100 bytes": [lambda: choosing(20_000, 100)],
}


async def seconds_for(http: httpx.AsyncClient, route: str, body: object = None) -> float:
    start = time.perf_counter()
    response = await (http.post(route, json=body) if body else http.get(route))
    if response.is_error:
        raise RuntimeError(f"{route} answered {response.text}")
    return time.perf_counter() - start


async def cpu_seconds(http: httpx.AsyncClient) -> float:
    return float(re.findall(r"^process_cpu_seconds_total (\S+)", (await http.get("/metrics")).text, re.M)[0])


async def seconds_until_idle(http: httpx.AsyncClient) -> float:
    start = last_busy = time.perf_counter()
    used = await cpu_seconds(http)
    while time.perf_counter() - last_busy < 0.3:
        await asyncio.sleep(0.1)
        before, used = used, await cpu_seconds(http)
        if used - before > 0.025:
            last_busy = time.perf_counter()
    return last_busy - start


async def behind(http: httpx.AsyncClient, load: Load, rounds: int) -> tuple[list[float], float, float]:
    """The short requests' times, the slowest `/health`, and how long the work outlasts its clients."""
    healths = [0.0]

    async def repeat(request: Callable[[], tuple[str, dict[str, object]]]) -> None:
        while True:
            await seconds_for(http, *await asyncio.to_thread(request))

    async def watch() -> None:
        while True:
            healths.append(await seconds_for(http, "/health"))
            await asyncio.sleep(0.1)

    times = []
    async with asyncio.TaskGroup() as group:
        clients = [group.create_task(watch())]
        for request in load:
            clients.append(group.create_task(repeat(request)))
            await asyncio.sleep(0.2)
        for _ in range(rounds):
            await asyncio.sleep(draw.uniform(0.3, 0.7))
            times.append(await seconds_for(http, *writing(4)))
        for client in clients:
            client.cancel()
    return times, max(healths), await seconds_until_idle(http)


async def measure(url: str, rounds: int, only: str) -> None:
    async with httpx.AsyncClient(base_url=url, timeout=120) as http:
        await seconds_for(http, *writing(16))
        alone = statistics.median((await behind(http, [], rounds))[0])
        rows = []
        for name in filter(re.compile(only).search, LOADS):
            times, health, lag = await behind(http, LOADS[name], rounds)
            ratios = statistics.median(times) / alone, max(times) / alone
            rows.append([name, statistics.median(times), *ratios, health, lag])
    header = [
        "behind",
        "median s",
        "times alone",
        "worst, times alone",
        "slowest /health s",
        "s to stop on leaving",
    ]
    table(f"A 4-token request, which takes {alone:.3f} s alone", header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMALL)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--only", default="", help="A regex for the names of the loads to run.")
    arguments = parser.parse_args()
    with tokentree_server(gguf(arguments.model)) as server:
        asyncio.run(measure(server.url, arguments.rounds, arguments.only))


if __name__ == "__main__":
    main()
