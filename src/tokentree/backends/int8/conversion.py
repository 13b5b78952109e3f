"""Converts a checkpoint once, and keeps the result in the user's cache under a digest of its content."""

import hashlib
import os
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from filelock import FileLock
from safetensors import SafetensorError

from ...errors import LoadError
from ..machine import cache_folder, short_digest
from .architecture import EMBEDDING, Architecture
from .checkpoint import Tensors

VERSION = 1
"""Of the converted files. It is part of their folder's name, so a release converts again rather than misread."""
EMBEDDINGS = "embeddings.npy"
_CLOCK_STEP = 2.0  # Seconds. No file system's timestamps are coarser.


def converted(files: list[Path], architecture: Architecture) -> Path:
    """The folder with the graph, its weights and the embeddings."""
    home = cache_folder() / "int8"
    lock = FileLock(home.with_suffix(".lock"))
    try:
        folder = home / _name(files, architecture)
        if folder.exists():
            with suppress(OSError), lock.acquire(blocking=False):  # The cache may be in use, or read-only.
                _remove_partial(home)
            return folder
        home.mkdir(parents=True, exist_ok=True)
        with lock:
            _remove_partial(home)
            if not folder.exists():  # Another process may have made it meanwhile.
                _convert(files, architecture, folder)
    except SafetensorError as error:
        raise LoadError(f"cannot read {files[0].parent}: {error} (check that its files are whole)") from error
    except OSError as error:
        raise LoadError(f"cannot convert into {home}: {error}; TOKENTREE_CACHE names another") from error
    return folder


def _remove_partial(home: Path) -> None:
    """Under the lock nobody is converting, so a partial folder was left by a process that was killed."""
    for folder in home.glob("partial-*"):
        shutil.rmtree(folder, ignore_errors=True)


def _convert(files: list[Path], architecture: Architecture, folder: Path) -> None:
    from .graph import write_graph  # Importing onnx also teaches numpy the bfloat16 of most checkpoints.

    tensors = Tensors(files, architecture)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix="partial-") as scratch:
        draft = Path(scratch, "model")
        draft.mkdir()
        np.save(draft / EMBEDDINGS, tensors[EMBEDDING].astype(np.float16))
        write_graph(draft, architecture, tensors)
        if _name(files, architecture) != folder.name:
            raise LoadError(f"the weights in {files[0].parent} changed while they were converted; load them again")
        draft.rename(folder)


def _name(files: list[Path], architecture: Architecture) -> str:
    return f"v{VERSION}-{short_digest((architecture, [_content_digest(file) for file in files]))}"


def _content_digest(file: Path) -> str:
    """Reading gigabytes takes seconds, so the digest is remembered until the file's change time moves.

    Unlike the modification time, no copying tool can set that back. Windows does not report it.
    """
    started, status = time.time(), file.stat()
    identity = str(file.resolve()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    note = cache_folder() / "digests" / f"v1-{short_digest(identity)}"
    with suppress(OSError, ValueError):
        if len(known := note.read_text()) == 64:
            return known
    with file.open("rb") as opened:
        digest = hashlib.file_digest(opened, "sha256").hexdigest()
    # A file that has only just changed could change again within the same timestamp.
    if os.name != "nt" and started - status.st_ctime > _CLOCK_STEP:
        with suppress(OSError):
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(digest)
    return digest
