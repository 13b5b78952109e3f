"""Long prompts' states in a folder, so that a restart need not read them again."""

import hashlib
import os
import tempfile
import time
import warnings
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import LoadError
from ..protocol import REPEATABLE

State = NDArray[np.uint8]
VERSION = 1
"""A file has three 64-bit integers (this, the count of tokens, a CRC-32 of the rest), the tokens and the state."""
LEAST_TOKENS = 1024
_HEADER = 24
_NEW_SHARE = 0.05  # A prompt is written only if this much of it is not stored yet.
_ABANDONED_SECONDS = 3600


class Stored(NamedTuple):
    tokens: NDArray[np.int32]
    state: State
    shared: int
    """How many of its tokens begin the prompt that it was found for."""


class Store:
    """The files of all models together take at most `limit` bytes. The least recently used go first."""

    def __init__(self, folder: Path, limit: int, model: str) -> None:
        """`model` differs for any two models whose states do."""
        self._folder, self._limit, self._model = folder / f"prompts-v{VERSION}", limit, model
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            if hasattr(os, "getuid") and self._folder.stat().st_uid != os.getuid():
                raise LoadError(f"{self._folder} belongs to another user; name another cache_dir")
            self._folder.chmod(0o700)
        except OSError as error:
            raise LoadError(f"cannot keep prompts in {folder}: {error.strerror}") from None
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="tokentree-store")
        self._tokens: dict[Path, NDArray[np.int32]] = {}
        for file in self._folder.glob(f"{_digest(model)}-*.prompt"):
            with suppress(OSError, ValueError):
                _, count, _ = np.fromfile(file, "<i8", 3)
                self._tokens[file] = np.fromfile(file, "<i4", min(count, file.stat().st_size), offset=_HEADER)

    def put(self, tokens: list[int], salt: int, save: Callable[[], State], *, cuts: bool) -> None:
        """`cuts` says whether a state also serves the prompts that share only its start."""
        if len(tokens) < LEAST_TOKENS or REPEATABLE.get():
            return
        ids = np.array(tokens, "<i4")
        known = dict(self._shared(ids, salt, cuts))
        if max(known.values(), default=0) < (1 - _NEW_SHARE) * len(ids) and (state := save()).nbytes <= self._limit:
            outdated = [
                file
                for file, shared in known.items()
                if cuts and shared >= (1 - _NEW_SHARE) * len(self._tokens[file])
            ]
            file = self._folder / f"{self._prefix(salt)}{_digest(ids.tobytes())}.prompt"
            for old in outdated:
                del self._tokens[old]
            self._tokens[file] = ids
            self._writer.submit(self._write, file, ids, state, outdated)

    def find(self, tokens: list[int], salt: int, least: int, *, cuts: bool) -> Stored | None:
        """The state that covers the most of `tokens`, if that is at least `least`."""
        if REPEATABLE.get():
            return None
        ranked = sorted(self._shared(np.array(tokens, "<i4"), salt, cuts), key=lambda one: -one[1])
        for file, shared in ranked:
            ids = self._tokens[file]
            if shared >= max(least, len(ids) // 16):  # To use less of a file takes longer than to compute it.
                if (state := self._writer.submit(_read, file, ids).result()) is not None:
                    return Stored(ids, state, shared)
                del self._tokens[file]
        return None

    def close(self) -> None:
        self._writer.shutdown()

    def _prefix(self, salt: int) -> str:
        return f"{_digest(self._model)}-{_digest(salt)}-"

    def _shared(self, ids: NDArray[np.int32], salt: int, cuts: bool) -> Iterator[tuple[Path, int]]:
        prefix = self._prefix(salt)
        for file, own in self._tokens.items():
            size = min(len(own), len(ids)) if file.name.startswith(prefix) else 0
            shared = int(np.append(own[:size] == ids[:size], False).argmin())
            if shared and (cuts or shared == len(own)):
                yield file, shared

    def _write(self, file: Path, ids: NDArray[np.int32], state: State, outdated: list[Path]) -> None:
        try:
            for old in outdated:
                old.unlink(missing_ok=True)
            self._make_room(_HEADER + ids.nbytes + state.nbytes)
            with tempfile.NamedTemporaryFile(dir=self._folder, suffix=".partial", delete=False) as partial:
                for part in np.array([VERSION, len(ids), _checksum(ids, state)], "<i8"), ids, state:
                    partial.write(part.data)
            os.replace(partial.name, file)
        except OSError as error:
            warnings.warn(f"a prompt could not be kept in {self._folder}: {error.strerror}", stacklevel=1)

    def _make_room(self, size: int) -> None:
        files = [(file.stat(), file) for file in self._folder.iterdir() if file.suffix in (".prompt", ".partial")]
        used = sum(status.st_size for status, _ in files)
        for status, file in sorted(files, key=lambda one: one[0].st_mtime_ns):
            is_abandoned = file.suffix == ".partial" and time.time() - status.st_mtime > _ABANDONED_SECONDS
            if used + size > self._limit or is_abandoned:
                file.unlink(missing_ok=True)
                used -= status.st_size


def _read(file: Path, ids: NDArray[np.int32]) -> State | None:
    """A file that is torn or damaged is deleted."""
    with suppress(OSError):
        data = np.fromfile(file, np.uint8)
        state = data[_HEADER + ids.nbytes :]
        if data[:_HEADER].tobytes() == np.array([VERSION, len(ids), _checksum(ids, state)], "<i8").tobytes():
            file.touch()
            return state
        file.unlink()
    return None


def _checksum(ids: NDArray[np.int32], state: State) -> int:
    return zlib.crc32(state.data, zlib.crc32(ids.data))


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:24]
