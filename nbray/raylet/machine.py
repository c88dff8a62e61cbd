"""What this machine, or this container, has to offer."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")


def _limits(controller: str, *names: str, root: Path, membership: Path) -> list[list[str]]:
    """The words of the named files, in this process's cgroup and in each above it, under cgroups v2 and v1."""
    found = []
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            files = [root / (controller if controllers else "") / group / name for name in names]
            if words := [word for file in files if file.exists() for word in file.read_text().split()]:
                found.append(words)
    return found


def cpu_count(root: Path = CGROUPS, membership: Path = MEMBERSHIP) -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    quotas = _limits("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us", root=root, membership=membership)
    return max(1, min([cores] + [int(quota) // int(period) for quota, period in quotas if quota.isdigit()]))


def memory(root: Path = CGROUPS, membership: Path = MEMBERSHIP) -> int:
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limits = _limits("memory", "memory.max", "memory.limit_in_bytes", root=root, membership=membership)
    return min([physical] + [int(limit) for (limit,) in limits if limit.isdigit()])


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
