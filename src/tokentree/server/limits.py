"""How much one request may ask for. The library's own limits apply too."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..options import MAX_PREDICTION, Options
from .wire import Rejection

MAX_BODY = 16 << 20
MAX_VALUES = 4_000_000
"""In one body. Parsing them stops every other thread. A full body of token ids has fewer."""
MAX_CONTAINERS = 400_000
"""The arrays and objects among them. Each takes far more time and memory than its text."""
SMALL_BODY = 256 << 10
MAX_BODIES = 64 << 20
"""The bodies above `SMALL_BODY` together."""
MAX_RUNNING = 4 << 20
"""Those of them that run at once. A grammar or an index takes hundreds of times the memory of its text."""
SILENCE_SECONDS = 120
"""How long a client may send nothing of its body, or read nothing of its answer."""

MAX_PROMPTS = 64
MAX_COUNTS = {"n": 128, "beams": 64, "logprobs": 100}
MAX_LOGPROBS = 2_000_000
"""In one answer, the alternatives included."""
MAX_LIST = 1000
"""Entries in `stop`, `banned` or `banned_tokens`, and the length of each."""
MAX_OPTIONS = 20_000
MAX_EXAMPLES = 1000
MAX_TEXT = 1 << 20
"""The text to edit, to extract from or to tokenise."""


def count_values(body: bytearray) -> tuple[int, int]:
    """Nearly the number of values in JSON text, and of its arrays and objects, by the marks outside its strings."""
    data = np.frombuffer(body.replace(b"\\\\", b"").replace(b'\\"', b""), np.uint8)
    outside = data[~np.logical_xor.accumulate(data == ord('"'))]
    commas, arrays, objects = (int(np.count_nonzero(outside == mark)) for mark in b",[{")
    return commas + arrays + objects, arrays + objects


def weight(body: bytearray) -> int:
    """A body's size, or more if it is dense with values. Too many are refused before they are parsed."""
    values, containers = count_values(body)
    share = max(values / MAX_VALUES, containers / MAX_CONTAINERS)
    if share > 1:
        limit = f"{MAX_VALUES:,} JSON values, or {MAX_CONTAINERS:,} arrays and objects"
        raise Rejection(413, f"the body is over the limit of {limit}")
    return max(len(body), int(share * MAX_BODY))


def size(text: str) -> int:
    """In bytes. Text that is not valid Unicode is left for the library to refuse."""
    return len(text.encode(errors="surrogatepass"))


def check_text(text: str, name: str) -> None:
    if size(text) > MAX_TEXT:
        raise Rejection(400, f"{name} is over this server's limit of {MAX_TEXT >> 20} MB", name)


def within_limits(keywords: Mapping[str, Any], prompts: int = 1) -> Options:
    options = Options.parse(keywords)
    for name, limit in MAX_COUNTS.items():
        if (getattr(options, name) or 0) > limit:
            raise Rejection(400, f"{name} is over this server's limit of {limit}", name)
    for name, texts in ("prediction", [options.prediction or ""]), ("sources", options.sources):
        if prompts * sum(map(size, texts)) > MAX_PREDICTION:
            reason = f"{name}, once for each prompt, is over the limit of {MAX_PREDICTION >> 20} MB"
            raise Rejection(400, reason, name)
    for name in "stop", "banned", "banned_tokens":
        entries = getattr(options, name)
        if max([len(entries), *map(len, entries)]) > MAX_LIST:
            raise Rejection(400, f"{name} may have up to {MAX_LIST:,} entries, each up to that long", name)
    return options


def output_room(options: Options, prompts: int, context: int | None) -> int | None:
    """The most tokens that each sample may write, where the size of its log-probabilities decides that."""
    if options.logprobs is None and not options.trace:
        return None
    per_token = prompts * max(options.n, options.beams or 1) * (1 + (options.logprobs or 0))
    room = MAX_LOGPROBS // per_token
    return room if room < min(options.max_tokens, context or options.max_tokens) else None
