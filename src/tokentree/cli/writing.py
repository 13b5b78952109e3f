"""Replacing several files as one change: all are written, or all are as they were."""

import os
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from .. import InputError
from . import display
from .files import scratch_file, write_through
from .testing import complaint
from .undo import Swaps, remember

_ENDING = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


def check_writable(path: Path) -> None:
    if not path.is_file() or not path.stat().st_mode & 0o222 or not os.access(path, os.W_OK):
        raise InputError(f"{path} was not written: it is read-only, or not a regular file")


def write_files(swaps: Swaps, *, force: bool, test: str | None = None) -> str | None:
    """If the command `test` then fails, the files are put back, and the result is what it said.

    With `force`, they are written even if no copy can be kept to undo that.
    """
    for path, (old, _) in swaps.items():
        check_writable(path)
        if path.read_bytes() != old:
            raise InputError(f"{path} changed while the model worked, so nothing was written; run again")
    with _on_signals(lambda number, _: sys.exit(128 + number)), ExitStack() as rollback:
        forget = remember(swaps, force=force)
        rollback.callback(_take_back, swaps, forget)
        for path, (old, new) in swaps.items():
            _replace(path, old, new)
        if test and (said := complaint(test)):
            return said
        rollback.pop_all()
    return None


def _take_back(swaps: Swaps, forget: Callable[[], None]) -> None:
    overwritten: Swaps = {}
    with _on_signals(signal.SIG_IGN):
        try:
            for path, (old, new) in swaps.items():
                if not path.exists():
                    path.write_bytes(old)
                elif (now := path.read_bytes()) != old:
                    _replace(path, now, old)
                    overwritten |= {path: (now, old)} if now != new else {}
            forget()  # Not before, since a file that cannot be put back needs its copy.
        finally:
            if overwritten:
                remember(overwritten, force=True)
                names = ", ".join(map(str, overwritten))
                display.note(
                    f"{names} changed during the test, and is now as before the edit; --undo brings that back"
                )


@contextmanager
def _on_signals(handler: Any) -> Iterator[None]:
    numbers = _ENDING if threading.current_thread() is threading.main_thread() else []
    before = {one: signal.signal(one, handler) for one in numbers if signal.getsignal(one) != signal.SIG_IGN}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def _replace(path: Path, old: bytes, new: bytes) -> None:
    """Swap `new` in for `old`, with the same mode, owner and links."""
    target = path.resolve()  # Write through a symbolic link, and keep the link.
    try:
        if not (os.access(target.parent, os.W_OK) and _rename_over(target, new)):
            try:
                write_through(target, new)
            except BaseException:
                write_through(target, old)
                raise
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _rename_over(target: Path, data: bytes) -> bool:
    """Replace `target` atomically, unless that would cost it its owner or its other names."""
    status = target.stat()
    with scratch_file(target.parent, data) as scratch:
        if sys.platform != "win32":
            with suppress(PermissionError):
                os.chown(scratch, status.st_uid, status.st_gid)
        shutil.copymode(target, scratch)
        made = scratch.stat()
        alike = (made.st_uid, made.st_gid, made.st_dev) == (status.st_uid, status.st_gid, status.st_dev)
        if not alike or status.st_nlink != 1:
            return False
        os.replace(scratch, target)
    return True
