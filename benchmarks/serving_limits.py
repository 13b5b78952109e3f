"""Each limit of the server, at the limit and at ten times it, with new contents each round, under a memory cap.

It needs Linux. A request that is taken runs until `--timeout`, as some would take hours.
"""

import argparse
import json
import random
import re
import resource
import string
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from tools.assets import SMALL, gguf
from tools.servers import Running, tokentree_server

from .common import table

MB = 1 << 20
ROOM = 2000  # What the rest of a request may add to the part that is at its limit.
GENERATE, CHAT = "/v1/completions", "/v1/chat/completions"
ASK = [{"role": "user", "content": "Hello"}]
QUOTE = {"type": "object", "properties": {"quote": {"type": "string", "format": "quote"}}, "required": ["quote"]}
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
    "JSON values, 1,000,000": lambda k: (GENERATE, {"metadata": [draw.randrange(10)] * (k * 1_000_000 - ROOM)}),
    "prompt, the context": lambda k: (GENERATE, {"prompt": [draw.randrange(99, 40_000) for _ in range(k * 4000)]}),
    "prompts, 64": lambda k: (GENERATE, {"prompt": several(64 * k, 9)}),
    "samples, 1,024": lambda k: (GENERATE, {"prompt": several(8 * k, 9)[:64], "n": 128}),
    "n, 128": lambda k: (GENERATE, {"n": 128 * k}),
    "beams, 64": lambda k: (GENERATE, {"beams": 64 * k}),
    "logprobs, 100": lambda k: (GENERATE, {"logprobs": 100 * k}),
    "all logprobs, 500,000": lambda k: (GENERATE, {"n": 128, "logprobs": 100, "max_tokens": 38 * k}),
    "stop, 1,000 of 1,000": lambda k: (GENERATE, {"stop": several(1000 * k, 1000)}),
    "banned, 1,000 of 1,000": lambda k: (GENERATE, {"banned": several(1000 * k, 1000)}),
    "banned_tokens, 1,000 of 990": lambda k: (
        GENERATE,
        {"banned_tokens": [[draw.randrange(9999), *[7] * 989] for _ in range(1000 * k)]},
    ),
    "prediction, 4 MB": lambda k: (GENERATE, {"prediction": prose(4 * MB * k)}),
    "sources, 4 MB": lambda k: (GENERATE, {"sources": [prose(4 * MB * k)], "schema": QUOTE}),
    "regex, 1 MB": lambda k: (GENERATE, {"regex": "|".join(several(k * (MB - ROOM) // 11, 10, letters))}),
    "grammar, 1 MB": lambda k: (
        GENERATE,
        {"grammar": "root ::= " + "|".join(map(json.dumps, several(k * (MB - ROOM) // 103, 100, letters)))},
    ),
    "schema, 1 MB": lambda k: (GENERATE, {"schema": {"enum": several(k * (MB - ROOM) // 54, 50, letters)}}),
    "nesting, 100": lambda k: (GENERATE, {"schema": nested(98 * k)}),
    "choices, 20,000": lambda k: (GENERATE, {"choices": several(20_000 * k, 45)}),
    "options, 20,000 and 2 MB": lambda k: ("/v1/choose", {"options": several(20_000 * k, 104)}),
    "cache_salt, 1,024": lambda k: (GENERATE, {"cache_salt": letters(1024 * k)}),
    "tools, 1,024": lambda k: (CHAT, {"tools": tools(1024 * k, 1)}),
    "tools, 4 MB": lambda k: ("/v1/responses", {"tools": tools(4 * k, MB - ROOM)}),
    "messages, 16 MB": lambda k: ("/v1/messages", {"system": prose(MB - ROOM) * 16 * k}),
    "infill files, 1,000": lambda k: (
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
QUEUE = "queue, 128"


def megabytes(server: Running, field: str) -> int:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) // 1024


def attempt(http: httpx.Client, name: str, multiple: int, timeout: float) -> tuple[list[httpx.Response], float]:
    route, fields = CASES[name](multiple) if name in CASES else (GENERATE, {})
    bodies = [
        REST.get(route, dict)() | fields | {"timeout": timeout} for _ in range(1 if fields else 128 * multiple)
    ]
    encoded = [json.dumps(body, separators=(",", ":")).encode() for body in bodies]
    start = time.perf_counter()
    with ThreadPoolExecutor(min(len(encoded), 512)) as pool:
        responses = list(pool.map(lambda body: http.post(route, content=body), encoded))
    return responses, time.perf_counter() - start


def measure(server: Running, names: list[str], rounds: int, timeout: float) -> bool:
    """Whether the server gave only proper answers, and refused what is over a limit."""
    rows, sound = [], True
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    with httpx.Client(base_url=server.url, timeout=600, limits=limits) as http:
        for name in names:
            Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # This resets the peak.
            row: list[object] = [name]
            for multiple in 1, 10:
                attempts = [attempt(http, name, multiple, timeout) for _ in range(rounds)]
                responses = [response for some, _ in attempts for response in some]
                statuses = Counter(response.status_code for response in responses)
                row += [", ".join(f"{status} x{number}" for status, number in sorted(statuses.items()))]
                row += [max(seconds for _, seconds in attempts)]
                sound &= max(statuses) < 500 and (multiple == 1 or name == QUEUE or statuses.keys() <= {400, 413})
                print(name, f"x{multiple}", *row[-2:], responses[-1].text[:160], file=sys.stderr, flush=True)
            rows.append([*row, megabytes(server, "VmHWM"), megabytes(server, "VmRSS")])
            print(f"    peak and resident MB: {rows[-1][-2:]}", file=sys.stderr, flush=True)
    header = ["limit", "at it", "slowest s", "at ten times", "slowest s", "peak MB", "MB after"]
    table(f"{rounds} rounds of each, in one process", header, rows)
    return sound


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMALL, help="Only one with infill tokens takes the infill files.")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--timeout", type=float, default=2.0, help="Seconds for each request that is taken.")
    parser.add_argument("--cap-mb", type=int, default=3072, help="The server's address space.")
    parser.add_argument("--only", default="", help="A regex for the names of the limits to run.")
    arguments = parser.parse_args()
    names = [name for name in [*CASES, QUEUE] if re.search(arguments.only, name)]
    with tokentree_server(gguf(arguments.model), "--context", "4096", "--cache-mb", "256") as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_AS, (arguments.cap_mb * MB,) * 2)
        if not measure(server, names, arguments.rounds, arguments.timeout):
            sys.exit("a request failed, or one over its limit was taken")


if __name__ == "__main__":
    main()
