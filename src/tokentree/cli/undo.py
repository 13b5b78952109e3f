"""What a file held before its last write, kept in the user's state folder."""

import base64
import hashlib
import json
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .. import InputError

_VERSION = 1
_KEPT_SECONDS = 30 * 24 * 3600


def folder() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".local/state"
    return Path(state, "tokentree", "undo")


@contextmanager
def remembering(path: Path, old: bytes, new: bytes) -> Iterator[None]:
    """Saves `old` before the block writes `new`. An earlier record is replaced only if the block succeeds."""
    record = {"version": _VERSION, "path": str(path.resolve()), "written": _digest(new)}
    try:
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        handle, name = tempfile.mkstemp(dir=folder(), suffix=".json")
        with os.fdopen(handle, "w") as file:
            json.dump(record | {"old": base64.b64encode(old).decode()}, file)
            file.flush()
            os.fsync(handle)
    except OSError as error:
        raise InputError(
            f"{path} was not written: no copy for --undo can be kept in {folder()} ({error.strerror}); "
            "set XDG_STATE_HOME to a folder that you can write to"
        ) from None
    try:
        yield
        os.replace(name, _record(path))
    finally:
        Path(name).unlink(missing_ok=True)
    _forget_old_records()


def recall(path: Path, now: bytes, *, force: bool) -> bytes:
    """What the file held before its last write. `now` is what it holds now."""
    try:
        record = json.loads(_record(path).read_bytes())
        if record["version"] != _VERSION:
            raise InputError(f"another version of tokentree wrote {path}; undo it with that version")
        old, written = base64.b64decode(record["old"], validate=True), record["written"]
    except FileNotFoundError:
        raise InputError(
            f"there is nothing to undo: tokentree has not written {path} in the last 30 days"
        ) from None
    except InputError:
        raise
    except (ValueError, KeyError, TypeError):
        raise InputError(f"the copy of {path} in {_record(path)} is damaged") from None
    if written != _digest(now) and not force:
        raise InputError(f"{path} has changed since it was written; add --force to undo those changes too")
    return old


def _record(path: Path) -> Path:
    return folder() / f"{_digest(os.fsencode(path.resolve()))}.json"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _forget_old_records() -> None:
    for record in folder().glob("*.json"):
        with suppress(OSError):
            if time.time() - record.stat().st_mtime > _KEPT_SECONDS:
                record.unlink()
