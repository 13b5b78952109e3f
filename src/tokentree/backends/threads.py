"""How many threads this process can really run."""

import os
from pathlib import Path


def usable_cores(system: Path = Path("/")) -> int:
    """The physical cores that the process may use, capped by its container's CPU quota."""
    cpus = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    topology = system / "sys/devices/system/cpu"
    cores = {_read(topology / f"cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in cpus}
    return max(1, min([len(cores), *_quotas(system)]))


def _quotas(system: Path) -> list[int]:
    """The whole cores allowed by this process's control groups and their parents, version 1 or 2."""
    top = system / "sys/fs/cgroup"
    groups = [Path(line.split(":", 2)[-1]) for line in _read(system / "proc/self/cgroup").splitlines()]
    quotas = []
    for group in {str(folder).lstrip("/") for own in groups for folder in (own, *own.parents)} | {""}:
        old = top / "cpu" / group
        limit = _read(top / group / "cpu.max").split()
        quota, period = limit or (_read(old / "cpu.cfs_quota_us"), _read(old / "cpu.cfs_period_us"))
        if quota.isdigit() and period.isdigit():
            quotas.append(int(quota) // int(period))
    return quotas


def _read(file: Path) -> str:
    try:
        return file.read_text().strip()
    except OSError:
        return ""
