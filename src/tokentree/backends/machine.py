"""What this machine offers: its processor, its memory and a folder for what is made once."""

import hashlib
import os
from pathlib import Path

import numpy as np
import psutil

_CONTAINER_LIMITS = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")
_LEAST = 64 << 20
_IDLE_TOKENS = 8192  # Enough for a few long chats that take turns.


def cpu_has(*features: str) -> bool:
    found: dict[str, bool] = getattr(np._core._multiarray_umath, "__cpu_features__", {})  # type: ignore[attr-defined]
    return all(map(found.get, features))


def idle_cells(cache_bytes: int | None, cell_bytes: int, free: int | None = None) -> int:
    """The tokens to keep beyond those in use: what the caller allows, or up to an eighth of the free memory."""
    if cache_bytes is None:
        free = free_memory() if free is None else free
        cache_bytes = max(min(_IDLE_TOKENS * cell_bytes, free // 8), _LEAST)
    return cache_bytes // cell_bytes


def free_memory() -> int:
    """The bytes that this process could still get. psutil sees the host, and not a container's limit."""
    limits = (file.read_text().strip() for file in _CONTAINER_LIMITS if file.exists())
    return min([psutil.virtual_memory().available, *(int(limit) // 2 for limit in limits if limit.isdigit())])


def cache_folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("TOKENTREE_CACHE") or home / "tokentree")


def short_digest(value: object) -> str:
    """A name for the file that is made from `value`."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:24]
