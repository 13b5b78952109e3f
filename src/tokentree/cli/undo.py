"""What files held before their last change, kept in the user's state folder."""

import base64
import hashlib
import json
import os
import time
import uuid
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from .. import InputError
from .files import read_bytes, scratch_file

Swaps = dict[Path, tuple[bytes, bytes]]
"""Each file's bytes before and after a change."""

_VERSION = 2  # Version 1 has no "change" and no "files": it stands for its own file alone.
_KEPT_SECONDS = 30 * 24 * 3600


class _Record(NamedTuple):
    old: bytes
    written: str
    change: str
    files: list[Path]


def folder() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".local/state"
    return Path(state, "tokentree", "undo")


def remember(swaps: Swaps, *, force: bool) -> Callable[[], None]:
    """Saves the old bytes, and returns a function that brings the earlier records back."""
    shared = {"version": _VERSION, "change": uuid.uuid4().hex, "files": [str(path.resolve()) for path in swaps]}
    with ExitStack() as rollback:
        try:
            folder().mkdir(mode=0o700, parents=True, exist_ok=True)
            _forget_old_records()
            for path, (old, new) in swaps.items():
                own = {"path": str(path.resolve()), "written": _digest(new), "old": base64.b64encode(old).decode()}
                earlier = _record(path).read_bytes() if _record(path).exists() else None
                _save(_record(path), json.dumps(shared | own).encode())
                rollback.callback(_save, _record(path), earlier)
        except (OSError, RuntimeError) as error:  # The second means that the user has no home folder.
            cause = f"no copy can be kept for --undo ({error})"
            if not force:
                raise InputError(f"nothing was written, as {cause}; set XDG_STATE_HOME, or add --force") from None
            warnings.warn(cause, stacklevel=2)
        return rollback.pop_all().close


def recall(paths: Sequence[Path], *, force: bool) -> Swaps:
    """What takes back the last change to each of `paths`, in every file of that change."""
    swaps: Swaps = {}
    for asked in paths:
        last = _read(asked)
        for path in [asked, *(one for one in last.files if one != asked.resolve())]:
            if path.resolve() in map(Path.resolve, swaps) or (force and path != asked and not path.exists()):
                continue
            record, now = _read(path), read_bytes(path)
            if record.change == last.change and (force or now == record.old or _digest(now) == record.written):
                swaps[path] = now, record.old
            elif not force:
                then = "undo those changes too" if record.change == last.change else f"undo {asked} without it"
                raise InputError(f"{path} has changed since it was written; add --force to {then}")
    return swaps


def _read(path: Path) -> _Record:
    try:
        record = json.loads(_record(path).read_bytes())
        if record["version"] in (1, _VERSION):
            old, files = base64.b64decode(record["old"], validate=True), list(map(Path, record.get("files", [])))
            return _Record(old, record["written"], record.get("change", ""), files)
    except (FileNotFoundError, NotADirectoryError, RuntimeError):
        raise InputError(f"there is nothing to undo: no copy of {path} was kept in the last 30 days") from None
    except (ValueError, KeyError, TypeError):
        raise InputError(f"the copy of {path} in {_record(path)} is damaged") from None
    raise InputError(f"a later version of tokentree wrote {path}; undo it with that version")


def _save(record: Path, data: bytes | None) -> None:
    if data is None:
        record.unlink(missing_ok=True)
        return
    with scratch_file(folder(), data) as scratch:
        os.replace(scratch, record)


def _record(path: Path) -> Path:
    return folder() / f"{_digest(os.fsencode(path.resolve()))}.json"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _forget_old_records() -> None:
    for record in folder().iterdir():
        with suppress(OSError):
            if time.time() - record.stat().st_mtime > _KEPT_SECONDS:
                record.unlink()
