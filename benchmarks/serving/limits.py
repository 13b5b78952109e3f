"""Each limit of the server, at the limit and at ten times it, with new contents each round, under a memory cap.

It needs Linux. Some requests that are taken would run for hours. So the first round of each has `--first-timeout`,
which is long enough to prepare it and reach its peak of memory, and the later rounds have `--timeout`.
Requests whose compiled form is cached always get the long one, so that every round fills the cache.
"""

import argparse
import json
import os
import random
import re
import resource
import string
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from tools.assets import GRANITE, SMALL, gguf
from tools.servers import Running, tokentree_server

from ..common import table, timed

MB = 1 << 20
ROOM = 2000  # What the rest of a request may add to the part that is at its limit.
GENERATE, CHAT = "/v1/completions", "/v1/chat/completions"
ASK = [{"role": "user", "content": "Hello"}]
QUOTE = {"type": "object", "properties": {"quote": {"type": "string", "format": "quote"}}, "required": ["quote"]}
QUEUE, INFILL = "queue, 128", "infill files, 1,000"
OPTIONS = "options, 20,000 and 16 MB"
"""Its first round gets six times as long, to tokenise them all."""
LOGPROBS = "all logprobs, 2,000,000"
"""A request for more is taken too, and fails only if it gets that far."""
OVER_THE_CONTEXT = "tools, 1,024", "tools, 4 MB", "messages, 16 MB"
CACHED = "regex, 1 MB", "Lark, 1 MB", "GBNF, 65,535 characters", "schema, 1 MB", "choices, 100,000 and 1 MB"
_LETTERS = bytes((string.ascii_lowercase * 10).encode()[:256])
_PROSE = bytes(((string.ascii_lowercase + " " * 6) * 8).encode())

draw = random.Random(0)


def letters(size: int, alphabet: bytes = _LETTERS) -> str:
    return draw.randbytes(size).translate(alphabet).decode()


def prose(size: int) -> str:
    return letters(size, _PROSE)


def several(number: int, size: int, make: Callable[[int], str] = prose) -> list[str]:
    whole = make(number * size)
    return [whole[at : at + size] for at in range(0, len(whole), size)]


def strings(number: int, size: int) -> str:
    return "|".join(f'"{one}"' for one in several(number, size, letters))


def code(size: int) -> str:
    return "".join(f"def f{name}(x):\n    return x + {len(name)}\n\n\n" for name in several(size // 40, 9, letters))


def tools(number: int, size: int) -> list[dict[str, object]]:
    names = several(number, 12, letters)
    return [{"type": "function", "function": {"name": name, "description": prose(size)}} for name in names]


def nested(depth: int) -> dict[str, object]:
    schema: dict[str, object] = {"const": letters(9)}
    for _ in range(min(depth, 900)):  # Python's own encoder stops not far above this.
        schema = {"items": schema, "type": "array"}
    return schema


# Each takes the multiple of its limit, and gives the route and the fields.
CASES: dict[str, Callable[[int], tuple[str, dict[str, object]]]] = {
    "body, 16 MB": lambda k: (GENERATE, {"user": letters(MB) * (16 * k - 1) + letters(MB - ROOM)}),
    "JSON values, 4,000,000": lambda k: (GENERATE, {"metadata": list(draw.randbytes(1000)) * (4000 * k - 2)}),
    "JSON arrays, 400,000": lambda k: (GENERATE, {"metadata": [[draw.randrange(10)]] * (k * 400_000 - ROOM)}),
    "prompt, the context": lambda k: (GENERATE, {"prompt": [draw.randrange(99, 40_000) for _ in range(k * 4000)]}),
    "prompts, 64, with n of 128": lambda k: (GENERATE, {"prompt": several(64 * k, 9), "n": 128}),
    "n, 128": lambda k: (GENERATE, {"n": 128 * k}),
    "beams, 64": lambda k: (GENERATE, {"beams": 64 * k}),
    "logprobs, 100": lambda k: (GENERATE, {"logprobs": 100 * k}),
    LOGPROBS: lambda k: (GENERATE, {"n": 128, "logprobs": 100, "max_tokens": 154 * k}),
    "stop, 1,000 of 1,000": lambda k: (GENERATE, {"stop": several(1000 * k, 1000)}),
    "banned, 1,000 of 1,000": lambda k: (GENERATE, {"banned": several(1000 * k, 1000)}),
    "banned_tokens, 1,000 of 1,000": lambda k: (
        GENERATE,
        {"banned_tokens": [[draw.randrange(9999), *[7] * 999] for _ in range(1000)] * k},
    ),
    "prediction, 4 MB": lambda k: (GENERATE, {"prediction": prose(4 * MB) * k}),
    "sources, 4 MB": lambda k: (GENERATE, {"sources": [prose(4 * MB) * k], "schema": QUOTE}),
    "regex, 1 MB": lambda k: (GENERATE, {"regex": "|".join(several(k * (MB - ROOM) // 11, 10, letters))}),
    "Lark, 1 MB": lambda k: (GENERATE, {"grammar": "start: " + strings(k * (MB - ROOM) // 103, 100)}),
    "GBNF, 65,535 characters": lambda k: (
        GENERATE,
        {"grammar": "root ::= " + strings(k * (65_535 - ROOM) // 102, 100)},
    ),
    "schema, 1 MB": lambda k: (GENERATE, {"schema": {"enum": several(k * (MB - ROOM) // 54, 50, letters)}}),
    "nesting, 100": lambda k: (GENERATE, {"schema": nested(98 * k)}),
    "choices, 100,000 and 1 MB": lambda k: (GENERATE, {"choices": several(100_000, 6, letters) * k}),
    OPTIONS: lambda k: ("/v1/choose", {"options": several(20_000, 835) * k}),
    "cache_salt, 1,024": lambda k: (GENERATE, {"cache_salt": letters(1024 * k)}),
    "tools, 1,024": lambda k: (CHAT, {"tools": tools(1024 * k, 1)}),
    "tools, 4 MB": lambda k: ("/v1/responses", {"tools": tools(4 * k, MB - ROOM)}),
    "messages, 16 MB": lambda k: ("/v1/messages", {"system": prose(MB - ROOM) * 16 * k}),
    INFILL: lambda k: (
        "/infill",
        {"input_extra": [{"text": one} for one in several(1000 * k, 1500)]},
    ),
    "edit, 1 MB": lambda k: ("/v1/edit", {"text": code(MB) * k, "scope": [1, 2], "filename": "a.py"}),
    "extract, 1 MB": lambda k: (
        "/v1/extract",
        {"text": prose(MB * k), "schema": {"items": QUOTE, "type": "array"}},
    ),
    "tokenize, 1 MB": lambda k: ("/tokenize", {"content": prose(MB * k), "with_pieces": True}),
}
REST: dict[str, Callable[[], dict[str, object]]] = {
    GENERATE: lambda: {"prompt": prose(9), "max_tokens": 2},
    CHAT: lambda: {"messages": ASK, "max_tokens": 2},
    "/v1/responses": lambda: {"input": "Hello", "max_output_tokens": 2},
    "/v1/messages": lambda: {"messages": ASK, "max_tokens": 2},
    "/v1/choose": lambda: {"prompt": prose(9)},
    "/v1/edit": lambda: {"instruction": "Add two."},
    "/infill": lambda: {"n_predict": 2},
}


def megabytes(server: Running, field: str) -> int:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) // 1024


def cpu_seconds(server: Running) -> float:
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def seconds_until_idle(server: Running) -> float:
    start = time.perf_counter()
    while True:
        checked, used = time.perf_counter(), cpu_seconds(server)
        time.sleep(0.1)
        if cpu_seconds(server) - used < 0.035:  # Answering `/health` takes a little.
            return checked - start


class Reply(NamedTuple):
    status: int
    text: str


def send(server: Running, route: str, body: bytes | None = None) -> Reply:
    """httpx takes seconds to write a body of 160 MB."""
    with closing(HTTPConnection(server.url.removeprefix("http://"), timeout=600)) as connection:
        connection.request("POST" if body else "GET", route, body)
        response = connection.getresponse()
        return Reply(response.status, response.read()[:1000].decode())


@contextmanager
def health_times(server: Running) -> Iterator[list[float]]:
    """How long `/health` takes meanwhile."""
    times: list[float] = []
    over = threading.Event()

    def watch() -> None:
        while not times or not over.wait(0.1):
            times.append(timed(lambda: send(server, "/health")))

    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(watch)
        try:
            yield times
        finally:
            over.set()
    watching.result()


class Attempt(NamedTuple):
    responses: list[Reply]
    seconds: float
    health: float
    """The seconds of the slowest `/health`."""
    overrun: float
    """The seconds for which the server went on working after a timeout."""


def attempt(server: Running, name: str, multiple: int, timeout: float) -> Attempt:
    route, fields = CASES[name](multiple) if name in CASES else (GENERATE, {})
    bodies = [
        REST.get(route, dict)() | fields | {"timeout": timeout} for _ in range(1 if fields else 128 * multiple)
    ]
    encoded = [json.dumps(body, separators=(",", ":")).encode() for body in bodies]
    with health_times(server) as healths, ThreadPoolExecutor(min(len(encoded), 512)) as pool:
        start = time.perf_counter()
        responses = list(pool.map(lambda body: send(server, route, body), encoded))
        seconds = time.perf_counter() - start
        timed_out = any(response.status == 408 for response in responses)
        overrun = seconds_until_idle(server) if timed_out else 0.0
    return Attempt(responses, seconds, max(healths), overrun)


def is_proper(name: str, multiple: int, response: Reply) -> bool:
    """A request at its limit is taken, and one over it is refused."""
    if name == QUEUE:
        return response.status in ((200, 408) if multiple == 1 else (200, 408, 429))
    if multiple > 1 and name != LOGPROBS:
        return response.status in (400, 413)
    if name in OVER_THE_CONTEXT:
        return response.status == 408 or "but the context holds" in response.text
    return response.status in (200, 408)


def statuses(attempts: list[Attempt]) -> str:
    counts = Counter(response.status for one in attempts for response in one.responses)
    return ", ".join(f"{status} x{number}" for status, number in sorted(counts.items()))


def measure(server: Running, name: str, timeouts: list[float]) -> tuple[list[object], bool]:
    """One limit's row of the table, and whether all its answers were proper."""
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # This resets the peak.
    row: list[object] = [name]
    start = time.perf_counter()
    attempts, improper = [], []
    for multiple, own in (1, timeouts), (10, timeouts[-1:] * len(timeouts)):
        some = [attempt(server, name, multiple, timeout) for timeout in own]
        improper += [one for each in some for one in each.responses if not is_proper(name, multiple, one)]
        row += [statuses(some), max(one.seconds for one in some)]
        attempts += some
    row += [max(one.health for one in attempts), max(one.overrun for one in attempts)]
    row += [megabytes(server, "VmHWM"), megabytes(server, "VmRSS"), megabytes(server, "VmPeak")]
    row += [round(time.perf_counter() - start)]
    print(*(f"{cell:.2f}" if isinstance(cell, float) else cell for cell in row), sep=" | ", file=sys.stderr)
    if improper:
        print(f"    wrong: {improper[0].status} {improper[0].text:.300}", file=sys.stderr)
    return row, not improper


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMALL)
    parser.add_argument("--infill-model", default=GRANITE, help="For the infill files. It needs infill tokens.")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--first-timeout", type=float, default=8.0, help="Seconds for the first round at a limit.")
    parser.add_argument("--timeout", type=float, default=0.5, help="Seconds for later rounds that would run on.")
    parser.add_argument("--cap-mb", type=int, default=3072, help="The server's address space.")
    parser.add_argument("--only", default="", help="A regex for the names of the limits to run.")
    arguments = parser.parse_args()
    names = [name for name in [*CASES, QUEUE] if re.search(arguments.only, name)]
    results = []
    for is_infill, group in groupby(sorted(names, key=INFILL.__eq__), INFILL.__eq__):
        model = gguf(arguments.infill_model if is_infill else arguments.model)
        with tokentree_server(model, "--context", "4096", "--cache-mb", "256") as server:
            resource.prlimit(server.process.pid, resource.RLIMIT_AS, (arguments.cap_mb * MB,) * 2)
            for name in group:
                later = arguments.first_timeout if name in CACHED else arguments.timeout
                first = arguments.first_timeout * (6 if name == OPTIONS else 1)
                try:
                    results.append(measure(server, name, [first] + [later] * (arguments.rounds - 1)))
                except OSError as error:
                    log = server.log.read_text(errors="replace")[-2000:]
                    sys.exit(f"the server did not answer at {name!r}: {error}\nIts log ends:\n{log}")
    header = ["limit", "at it", "slowest s", "at ten times", "slowest s", "slowest /health s"]
    header += ["s of work after a timeout", "peak MB", "MB after", "most address space so far, MB", "s in all"]
    title = f"{arguments.rounds} rounds of each, in one process but for the infill files"
    table(title, header, [row for row, _ in results])
    if not all(proper for _, proper in results):
        sys.exit("a request at its limit failed, or one over it was taken")


if __name__ == "__main__":
    main()
