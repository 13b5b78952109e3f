"""How much one request may ask for. The library's own limits apply too."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..extend import MAX_PREDICTION, Options
from .wire import Rejection

MAX_BODY = 16 << 20
MAX_VALUES = 1_000_000
"""In one body. Parsing them stops every other thread, and each takes far more memory than its text."""
SMALL_BODY = 256 << 10
MAX_BODIES = 64 << 20
"""The bodies above `SMALL_BODY` together."""
MAX_RUNNING = 4 << 20
"""Those of them that run at once. A grammar or an index takes hundreds of times the memory of its text."""
SILENCE_SECONDS = 120
"""How long a client may send nothing of its body, or read nothing of its answer."""

MAX_PROMPTS = 64
MAX_SAMPLES = 1024
"""Over all the prompts of a request."""
MAX_COUNTS = {"n": 128, "beams": 64, "logprobs": 100}
MAX_LOGPROBS = 500_000
"""In one answer, the alternatives included."""
MAX_LIST = 1000
"""Entries in `stop`, `banned` or `banned_tokens`, and the length of each."""
MAX_OPTIONS = 20_000
MAX_OPTIONS_SIZE = 2 << 20
MAX_TEXT = 1 << 20
"""The text to edit, to extract from or to tokenise."""


def count_values(body: bytearray) -> int:
    """Nearly the number of values in JSON text: the commas and opening brackets outside its strings."""
    data = np.frombuffer(body.replace(b"\\\\", b"").replace(b'\\"', b""), np.uint8)
    outside = data[~np.logical_xor.accumulate(data == ord('"'))]
    return sum(int(np.count_nonzero(outside == mark)) for mark in b",[{")


def size(text: str) -> int:
    """In bytes. Text that is not valid Unicode is left for the library to refuse."""
    return len(text.encode(errors="surrogatepass"))


def check_text(text: str, name: str) -> None:
    if size(text) > MAX_TEXT:
        raise Rejection(400, f"{name} is over this server's limit of {MAX_TEXT >> 20} MB", name)


def check_options(options: Iterable[object], name: str) -> None:
    sizes = [size(str(option)) for option in options]
    if len(sizes) > MAX_OPTIONS or sum(sizes) > MAX_OPTIONS_SIZE:
        limit = f"{MAX_OPTIONS:,} entries and {MAX_OPTIONS_SIZE >> 20} MB"
        raise Rejection(400, f"{name} is over this server's limit of {limit}", name)


def within_limits(keywords: Mapping[str, Any], prompts: int = 1) -> Options:
    options = Options.parse(keywords)
    for name, limit in MAX_COUNTS.items():
        if (getattr(options, name) or 0) > limit:
            raise Rejection(400, f"{name} is over this server's limit of {limit}", name)
    if prompts * options.n > MAX_SAMPLES:
        raise Rejection(400, f"n, once for each prompt, is over this server's limit of {MAX_SAMPLES:,}", "n")
    for name, texts in ("prediction", [options.prediction or ""]), ("sources", options.sources):
        if prompts * sum(map(size, texts)) > MAX_PREDICTION:
            raise Rejection(
                400, f"{name}, once for each prompt, is over the limit of {MAX_PREDICTION >> 20} MB", name
            )
    for name in "stop", "banned", "banned_tokens":
        lengths = [size(entry) if isinstance(entry, str) else len(entry) for entry in getattr(options, name)]
        if max([len(lengths), *lengths]) > MAX_LIST:
            raise Rejection(400, f"{name} may have up to {MAX_LIST:,} entries, each of as many bytes or ids", name)
    check_options(options.choices or (), "choices")
    return options


def output_room(options: Options, prompts: int, context: int | None) -> int | None:
    """The most tokens that each sample may write, where the size of its log-probabilities decides that."""
    if options.logprobs is None and not options.trace:
        return None
    per_token = prompts * max(options.n, options.beams or 1) * (1 + (options.logprobs or 0))
    room = MAX_LOGPROBS // per_token
    return room if room < min(options.max_tokens, context or options.max_tokens) else None
