"""Real servers on loopback, for tests and benchmarks."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from tokentree.backends.threads import usable_cores

FLOAT32_ATTENTION = "-ctk", "f32", "-ctv", "f32", "-fa", "off"
"""Without these flags llama-server rounds to half precision, even for a float32 file."""


class Running(NamedTuple):
    url: str
    process: subprocess.Popen[bytes]
    log: Path


@contextmanager
def running(*command: str | Path, settings: Mapping[str, str] | None = None) -> Iterator[Running]:
    """Start a server that takes --host and --port, and wait until it is healthy. `settings` are variables."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.NamedTemporaryFile("ab") as log:
        process = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port)],
            stdout=log,
            stderr=log,
            env=os.environ | dict(settings or {}),
            process_group=0,
        )
        try:
            while not _healthy(url := f"http://127.0.0.1:{port}"):
                if process.poll() is not None:
                    said = Path(log.name).read_text(errors="replace")
                    raise RuntimeError(f"{command[0]} did not start:\n{said[-20_000:]}")
                time.sleep(0.1)
            yield Running(url, process, Path(log.name))
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(30)
            with suppress(ProcessLookupError):  # Its own group holds only the processes that it started.
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@contextmanager
def llama_server(program: str | Path, model: Path, *flags: str) -> Iterator[str]:
    with running(program, "-m", model, "-t", str(usable_cores()), *flags) as server:
        yield server.url


def tokentree_server(model: Path, *flags: str) -> AbstractContextManager[Running]:
    return running(sys.executable, "-m", "tokentree", "serve", "-m", model, *flags)


def _healthy(url: str) -> bool:
    with suppress(OSError), urllib.request.urlopen(f"{url}/health", timeout=5):
        return True
    return False
