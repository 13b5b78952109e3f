"""llama-server, made to write a given output. Linux only.

A grammar could steer it too, but would be charged for a check of the whole vocabulary at each token.
"""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import numpy as np

from tokentree.backends.threads import usable_cores
from tools.assets import llama_server
from tools.servers import running


class Steered(NamedTuple):
    client: httpx.Client
    script: Path

    def write(self, prompt: list[int], target: list[int], **fields: Any) -> tuple[float, float]:
        """The seconds of the whole request, and of those after the prompt."""
        self.script.write_bytes(np.array(prompt + target, np.int32).tobytes())
        body = {"prompt": prompt, "n_predict": len(target), "return_tokens": True, **fields}
        start = time.perf_counter()
        answer = self.client.post("/completion", json=body | {"temperature": 0, "samplers": ["top_k"], "top_k": 1})
        seconds = time.perf_counter() - start
        if answer.raise_for_status().json()["tokens"] != target:
            raise AssertionError("llama-server was not steered to its target")
        return seconds, answer.json()["timings"]["predicted_ms"] / 1000


@contextmanager
def steered_server(file: Path, flags: str) -> Iterator[Steered]:
    with tempfile.TemporaryDirectory() as folder:
        library, script = Path(folder, "steering.so"), Path(folder, "script")
        source = Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True)
        script.touch()
        command = f"-t {usable_cores()} --cache-ram 0 {flags}".split()
        settings = {"LD_PRELOAD": str(library), "STEERING_SCRIPT": str(script)}
        with (
            running(llama_server(), "-m", file, *command, settings=settings) as server,
            httpx.Client(base_url=server.url, timeout=3600) as client,
        ):
            steered = Steered(client, script)
            steered.write([1] * 8, [100, 101])  # The first request pages the weights in.
            yield steered
