"""What a file held before its last write, kept in the user's state folder."""

import base64
import hashlib
import json
import os
import tempfile
import time
import warnings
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
    saved = _save(record | {"old": base64.b64encode(old).decode()})
    try:
        yield
        if saved:
            saved.replace(_record(path))
            _forget_old_records()
    finally:
        if saved:
            saved.unlink(missing_ok=True)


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


def _save(record: dict[str, object]) -> Path | None:
    try:
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=folder(), suffix=".json", delete=False) as file:
            json.dump(record, file)
            file.flush()
            os.fsync(file.fileno())
    except (OSError, RuntimeError) as error:  # The second means that the user has no home folder.
        warnings.warn(f"--undo will not work, as no copy can be kept ({error}); set XDG_STATE_HOME", stacklevel=2)
        return None
    return Path(file.name)


def _record(path: Path) -> Path:
    return folder() / f"{_digest(os.fsencode(path.resolve()))}.json"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _forget_old_records() -> None:
    for record in folder().glob("*.json"):
        with suppress(OSError):
            if time.time() - record.stat().st_mtime > _KEPT_SECONDS:
                record.unlink()
