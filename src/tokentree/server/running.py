"""Runs the app on uvicorn until a signal stops it."""

import ctypes
import logging
import os
import platform
import signal
import socket
import sys
import warnings
from types import FrameType

import uvicorn
from starlette.types import ASGIApp

from .metrics import log

_GRACE_SECONDS = 600
_M_ARENA_MAX = -8  # From glibc's malloc.h.


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if self.should_exit and sig == signal.SIGINT:
            # The signal's default ends the process even inside a forward pass, and there is nothing to save.
            signal.signal(sig, signal.SIG_DFL)
            signal.raise_signal(sig)
        super().handle_exit(sig, frame)
        if self.server_state.tasks:  # `print` is not safe in a signal handler.
            os.write(2, b"Finishing the running requests. Ctrl-C stops at once.\n")


def _share_heaps() -> None:
    """glibc gives threads up to eight heaps for each core. Each reserves 64 MB, and keeps what was freed in it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 2)


def run(app: ASGIApp, listener: socket.socket, *, quiet: bool) -> None:
    _share_heaps()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # uvicorn passes it on once the requests are done.
    warnings.simplefilter("always", UserWarning)  # Otherwise Python remembers each client's, for ever.
    config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=_GRACE_SECONDS)
    if not quiet:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        log.propagate = False
    _Server(config).run([listener])
