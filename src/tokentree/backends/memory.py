"""How much memory the cache of earlier prompts may take."""

import os
from pathlib import Path

_LEAST = 64 << 20
_IDLE_TOKENS = 8192  # Enough for a few long chats that take turns.


def idle_cells(cache_bytes: int | None, cell_bytes: int, free: int | None = None) -> int:
    """The tokens to keep beyond those in use: what the caller allows, or up to an eighth of the free memory."""
    if cache_bytes is None:
        free = free_memory() if free is None else free
        cache_bytes = max(min(_IDLE_TOKENS * cell_bytes, free // 8), _LEAST)
    return cache_bytes // cell_bytes


def free_memory(system: Path = Path("/")) -> int:
    """The bytes that this process could still get, within its container's limit."""
    try:
        fields = dict(line.split(":") for line in (system / "proc/meminfo").read_text().splitlines())
        free = int(fields["MemAvailable"].split()[0]) << 10
    except (OSError, KeyError):  # Other systems tell only the total, if that.
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2 if hasattr(os, "sysconf") else 4 << 30
    for name in "memory.max", "memory/memory.limit_in_bytes":
        file = system / "sys/fs/cgroup" / name
        if file.exists() and (limit := file.read_text().strip()).isdigit():
            free = min(free, int(limit) // 2)
    return free
