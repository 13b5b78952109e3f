"""Long prompts' states in a folder, so that a restart need not read them again."""

import os
import tempfile
import time
import warnings
import zlib
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import LoadError
from ..machine import short_digest
from ..protocol import REPEATABLE

State = NDArray[np.uint8]
Tokens = NDArray[np.int32]
VERSION = 1
"""A file has three 64-bit integers (this, the count of tokens, a CRC-32 of the rest), the tokens and the state."""
LEAST_TOKENS = 1024
_HEADER = 24
_NEARLY_ALL = 0.95  # A prompt of which this much is stored is not written.
_ABANDONED_SECONDS = 3600


class Found(NamedTuple):
    state: State
    length: int
    shared: int
    """How many of its tokens begin the prompt that it was found for."""


def shared_length(first: Tokens, second: Tokens) -> int:
    size = min(len(first), len(second))
    return int(np.append(first[:size] == second[:size], False).argmin())


class Store:
    """The files of all models together take at most `limit` bytes. The least recently used go first."""

    def __init__(self, folder: Path, limit: int, model: str, *, cuts: bool) -> None:
        """`model` differs for any two models whose states do. With `cuts`, a state's start can be used alone."""
        self._folder, self._limit, self._cuts = folder / f"prompts-v{VERSION}", limit, cuts
        self._model = short_digest(model)
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            if hasattr(os, "getuid") and self._folder.stat().st_uid != os.getuid():
                raise LoadError(f"{self._folder} belongs to another user; name another cache_dir")
            self._folder.chmod(0o700)
        except OSError as error:
            raise LoadError(f"cannot keep prompts in {folder}: {error.strerror}") from None
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="tokentree-store")
        self._tokens: dict[Path, Tokens] = {}
        for file in self._folder.glob(f"{self._model}-*.prompt"):
            with suppress(OSError, ValueError):
                _, count, _ = np.fromfile(file, "<i8", 3)
                self._tokens[file] = np.fromfile(file, "<i4", min(count, file.stat().st_size), offset=_HEADER)

    def put(self, tokens: list[int], salt: int, save: Callable[[], State]) -> None:
        if REPEATABLE.get():
            return
        ids = np.array(tokens, "<i4")
        known = self._shared(ids, salt)
        if max(known.values(), default=0) >= _NEARLY_ALL * len(ids) or (state := save()).nbytes > self._limit:
            return
        outdated = [file for file in known if self._cuts and known[file] >= _NEARLY_ALL * len(self._tokens[file])]
        for old in outdated:
            del self._tokens[old]
        file = self._folder / f"{self._prefix(salt)}{short_digest(ids.tobytes())}.prompt"
        self._tokens[file] = ids
        self._writer.submit(self._write, file, ids, state, outdated)

    def find(self, tokens: list[int], salt: int, least: int) -> Found | None:
        """The state that covers the most of `tokens`, if that is at least `least`."""
        if REPEATABLE.get():
            return None
        for file, shared in self._shared(np.array(tokens, "<i4"), salt).most_common():
            ids = self._tokens[file]
            if shared >= max(least, len(ids) // 16):  # To use less of a file takes longer than to compute it.
                if (state := self._writer.submit(_read, file, ids).result()) is not None:
                    return Found(state, len(ids), shared)
                del self._tokens[file]
        return None

    def close(self) -> None:
        self._writer.shutdown()

    def _prefix(self, salt: int) -> str:
        return f"{self._model}-{short_digest(salt)}-"

    def _shared(self, ids: Tokens, salt: int) -> Counter[Path]:
        """How many tokens of `ids` each of this salt's files can serve."""
        prefix, served = self._prefix(salt), Counter[Path]()
        for file, own in self._tokens.items():
            shared = shared_length(own, ids) if file.name.startswith(prefix) else 0
            if shared and (self._cuts or shared == len(own)):
                served[file] = shared
        return served

    def _write(self, file: Path, ids: Tokens, state: State, outdated: list[Path]) -> None:
        try:
            for old in outdated:
                old.unlink(missing_ok=True)
            self._make_room(_HEADER + ids.nbytes + state.nbytes)
            with tempfile.NamedTemporaryFile(dir=self._folder, suffix=".partial", delete=False) as partial:
                partial.writelines([_header(ids, state), ids.data, state.data])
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


def _read(file: Path, ids: Tokens) -> State | None:
    """A file that is torn or damaged is deleted."""
    with suppress(OSError):
        data = np.fromfile(file, np.uint8)
        state = data[_HEADER + ids.nbytes :]
        if data[:_HEADER].tobytes() == _header(ids, state):
            file.touch()
            return state
        file.unlink()
    return None


def _header(ids: Tokens, state: State) -> bytes:
    return np.array([VERSION, len(ids), zlib.crc32(state.data, zlib.crc32(ids.data))], "<i8").tobytes()
