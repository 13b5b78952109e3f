"""Our kernels against llama.cpp's: passes of each width with their share of the limit, memory, and loading."""

import argparse
import ctypes
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from itertools import accumulate
from pathlib import Path
from statistics import median
from typing import Any

import httpx
import llama_cpp
import numpy as np

from tokentree.backends import llamacpp, protocol
from tokentree.backends.llamacpp import kernels
from tokentree.backends.registry import LoadSettings
from tokentree.backends.threads import usable_cores
from tools import assets
from tools.servers import Running, running, tokentree_server

from ..common import rounds, table, timed

WIDTHS = 1, 2, 4, 8, 16, 64, 256
_BYTES, _PAIRS = 1 << 30, 1 << 35


def limits(threads: int) -> tuple[float, float]:
    """The most bytes that the threads read in a second, and the most bytes that they multiply and add."""
    with tempfile.TemporaryDirectory() as folder:
        source = Path(__file__).with_name("limits.cpp")
        flags = ["-O2", "-mavx2", "-mf16c", *kernels.best_flags(), f"-I{Path(kernels.__file__).parent}"]
        subprocess.run(["c++", *flags, "-shared", "-fPIC", source, "-o", f"{folder}/a.so"], check=True)
        library = ctypes.CDLL(f"{folder}/a.so")
    arrays = [np.ones(_BYTES + 64, np.uint8) for _ in range(threads)]

    def rate(work: Callable[[Any], object], size: int) -> float:
        with ThreadPoolExecutor(threads) as pool:
            return threads * size / min(timed(lambda: list(pool.map(work, arrays))) for _ in range(5))

    def read(array: Any) -> None:
        library.read_memory(ctypes.c_void_p(-(-array.ctypes.data // 64) * 64), ctypes.c_int64(_BYTES))

    return rate(read, _BYTES), rate(lambda _: library.multiply(ctypes.c_int64(_PAIRS)), _PAIRS)


def passes(file: Path, count: int) -> None:
    """Each pass starts on an empty cache, and gives the logits of its last token, as llama-bench's does."""

    def seconds(backend: Any, width: int) -> list[float]:
        backend.clear()
        *_, path = accumulate(range(100, 100 + width), protocol.Path, initial=protocol.Path())
        return [timed(lambda: backend.evaluate([path]))]

    backends = {}
    for name, switch in ("llama.cpp", "0"), ("tokentree", "1"):
        os.environ["TOKENTREE_KERNELS"] = switch
        backends[name], _ = llamacpp.load(
            file, LoadSettings(threads=usable_cores(), context=512, device="cpu", cache_bytes=0)
        )
    contenders = {name: partial(seconds, backend) for name, backend in backends.items()}
    rounds(contenders, [1])
    results = [rounds(contenders, [width] * count) for width in WIDTHS]
    times = {name: [median(row[0] for row in own[name]) for own in results] for name in backends}
    model = backends["tokentree"].runtime.weights.model
    head = llama_cpp.llama_model_n_embd(model) * llama_cpp.llama_vocab_n_tokens(
        llama_cpp.llama_model_get_vocab(model)
    )
    layers = llama_cpp.llama_model_n_params(model) - head  # The embeddings are taken to be tied to the head.
    reading, multiplying = limits(usable_cores())
    least = [max(llama_cpp.llama_model_size(model) / reading, (k * layers + head) / multiplying) for k in WIDTHS]
    rows = [[name, *(f"{k / one:.1f}" for k, one in zip(WIDTHS, own, strict=True))] for name, own in times.items()]
    rows.append(["of the limit", *(f"{a / b:.0%}" for a, b in zip(least, times["tokentree"], strict=True))])
    title = (
        f"Tokens a second. The limits are {reading / 1e9:.0f} GB and {multiplying / 1e9:.0f} G multiplies a second."
    )
    table(title, ["", *map(str, WIDTHS)], rows)


def footprint(start: Callable[[], AbstractContextManager[Running]]) -> tuple[float, float]:
    """The seconds until a new server has written its first token, and its peak megabytes by then."""
    begun = time.perf_counter()
    with start() as server:
        httpx.post(
            f"{server.url}/completion", json={"prompt": "A b c", "n_predict": 1}, timeout=60
        ).raise_for_status()
        seconds, status = time.perf_counter() - begun, Path(f"/proc/{server.process.pid}/status").read_text()
    return seconds, int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=assets.SMOLLM3)
    parser.add_argument("--kind", default="q4_k_m")
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    file = assets.gguf(flags.model, flags.kind)
    peer = partial(running, assets.llama_server(), "-m", file, "-t", str(usable_cores()), "-c", "8192", "-np", "1")
    servers = {"tokentree serve": partial(tokentree_server, file), "llama-server": peer}
    servers["llama-server --no-repack"] = partial(peer, "--no-repack")
    results = rounds(
        {name: lambda _, one=one: footprint(one) for name, one in servers.items()}, range(flags.rounds)
    )
    rows = [[name, *map(median, zip(*own, strict=True))] for name, own in results.items()]
    table(f"{file.stem}, with a context of 8,192", ["", "seconds to the first token", "peak MB"], rows)
    passes(file, flags.rounds)


if __name__ == "__main__":
    main()
