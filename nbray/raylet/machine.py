"""What this machine, or this container, has to offer."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def _groups(controller: str, root: Path, membership: Path) -> Iterator[Path]:
    """This process's cgroup and each one above it, under cgroups v2 and v1."""
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (root / (controller if controllers else "") / group for group in (own, *own.parents))


def _words(group: Path, *names: str) -> list[str]:
    return [word for name in names if (group / name).exists() for word in (group / name).read_text().split()]


def cpu_count(root: Path = CGROUPS, membership: Path = MEMBERSHIP) -> int:
    counts = [len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1]
    for group in _groups("cpu", root, membership):
        match _words(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period] if quota.isdigit():
                counts.append(int(quota) // int(period))
    return max(1, min(counts))


@cache
def _memory_limit(root: Path, membership: Path) -> tuple[int, Path | None]:
    """The tightest limit, and the cgroup that sets it."""
    tightest: tuple[int, Path | None] = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), None
    for group in _groups("memory", root, membership):
        match _words(group, "memory.max", "memory.limit_in_bytes"):
            case [limit] if limit.isdigit() and int(limit) < tightest[0]:
                tightest = int(limit), group
    return tightest


def memory(root: Path = CGROUPS, membership: Path = MEMBERSHIP) -> int:
    return _memory_limit(root, membership)[0]


def memory_state(root: Path = CGROUPS, membership: Path = MEMBERSHIP) -> tuple[int, int]:
    """What can still be had, and the whole. Cached files count as free, since the system gives them up when asked."""
    import psutil

    limit, group = _memory_limit(root, membership)
    available = psutil.virtual_memory().available
    if group is not None:
        words = _words(group, "memory.stat")
        counters = dict(zip(words[::2], map(int, words[1::2]), strict=True))
        cached = sum(counters.get(f"total_{name}", counters.get(name, 0)) for name in ("active_file", "inactive_file"))
        available = min(available, limit - int(_words(group, "memory.current", "memory.usage_in_bytes")[0]) + cached)
    return available, limit


def gpu_ids(wanted: float | None) -> list[str]:
    """The ids to hand out through CUDA_VISIBLE_DEVICES. If that is set here, only its own are used."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        ids = [id for id in map(str.strip, visible.split(",")) if id not in ("", "-1", "NoDevFiles")]
        if wanted is not None and wanted > len(ids):
            raise ValueError(f"num_gpus is {wanted:g}, but CUDA_VISIBLE_DEVICES={visible!r} allows {len(ids)}.")
        return ids if wanted is None else ids[: int(wanted)]
    if wanted is not None:
        return [str(index) for index in range(int(wanted))]
    if not shutil.which("nvidia-smi"):
        return []
    query = subprocess.run(["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"], capture_output=True, text=True)
    return query.stdout.split() if query.returncode == 0 else []
