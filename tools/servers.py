"""Real servers on loopback, for tests and benchmarks."""

import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from tokentree.backends.threads import usable_cores


class Running(NamedTuple):
    url: str
    process: subprocess.Popen[bytes]


@contextmanager
def running(*command: str | Path) -> Iterator[Running]:
    """Start a server that takes --host and --port, and wait until it is healthy."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port)], stdout=log, stderr=log)
        try:
            while not _healthy(url := f"http://127.0.0.1:{port}"):
                if process.poll() is not None:
                    log.seek(0)
                    raise RuntimeError(
                        f"{command[0]} did not start:\n{log.read()[-2000:].decode(errors='replace')}"
                    )
                time.sleep(0.1)
            yield Running(url, process)
        finally:
            process.terminate()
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
