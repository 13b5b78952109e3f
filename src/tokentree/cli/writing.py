"""Replacing several files as one change: all are written, or all are as they were."""

import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .. import InputError
from . import display
from .undo import Swaps, remembering

_ENDING = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


def check_writable(path: Path) -> None:
    if not path.is_file() or not path.stat().st_mode & 0o222 or not os.access(path, os.W_OK):
        raise InputError(f"{path} was not written: it is read-only, or not a regular file")


@contextmanager
def written(swaps: Swaps, *, force: bool) -> Iterator[None]:
    """Writes the files, and takes that back if the block fails. With `force`, also if no undo copy can be kept."""
    for path, (old, _) in swaps.items():
        check_writable(path)
        if path.read_bytes() != old:
            raise InputError(f"{path} changed while the model worked, so nothing was written; run again")
    overwritten: Swaps = {}
    try:
        with _on_signals(lambda number, _: sys.exit(128 + number)), remembering(swaps, force=force):
            try:
                for path, (old, new) in swaps.items():
                    _replace(path, old, new)
                yield
            except BaseException:
                with _on_signals(signal.SIG_IGN):
                    _restore(swaps, overwritten)
                raise
    finally:
        if overwritten:
            with remembering(overwritten, force=True):
                names = ", ".join(map(str, overwritten))
                display.note(
                    f"{names} changed during the test, and is now as before the edit; --undo brings that back"
                )


def _restore(swaps: Swaps, overwritten: Swaps) -> None:
    for path, (old, new) in swaps.items():
        if not path.exists():
            path.write_bytes(old)
        elif (now := path.read_bytes()) != old:
            _replace(path, now, old)
            overwritten |= {path: (now, old)} if now != new else {}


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
        with _stand_in(target, new) as stand_in:
            if stand_in:
                os.replace(stand_in, target)
            else:
                _overwrite(target, old, new)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def _stand_in(target: Path, data: bytes) -> Iterator[str | None]:
    """A new file to rename over `target`, unless that is not allowed or would cost it its owner or other names."""
    if not os.access(target.parent, os.W_OK):
        yield None
        return
    status = target.stat()
    handle, name = tempfile.mkstemp(dir=target.parent, prefix=".tokentree-")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(handle)
        if sys.platform != "win32":
            with suppress(PermissionError):
                os.chown(name, status.st_uid, status.st_gid)
        shutil.copymode(target, name)
        made = os.stat(name)
        alike = (made.st_uid, made.st_gid, made.st_dev) == (status.st_uid, status.st_gid, status.st_dev)
        yield name if alike and status.st_nlink == 1 else None
    finally:
        Path(name).unlink(missing_ok=True)


def _overwrite(target: Path, old: bytes, new: bytes) -> None:
    def write(data: bytes) -> None:
        with target.open("r+b") as file:
            file.write(data)
            file.truncate()
            file.flush()
            os.fsync(file.fileno())

    try:
        write(new)
    except BaseException:
        write(old)
        raise
