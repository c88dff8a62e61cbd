import os

import pytest

from nbray.raylet import machine
from nbray.raylet.memory import Cost, Usage, culprits

V2 = {
    "membership": "0::/pod/box\n",
    "pod/cpu.max": "150000 100000",
    "pod/memory.max": "1000000000",
    "pod/memory.current": "900000000",
    "pod/memory.stat": "anon 600000000\nactive_file 100000000\ninactive_file 200000000\n",
    "pod/box/cpu.max": "max 100000",
    "pod/box/memory.max": "max",
}
V1 = {
    "membership": "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n3:pids:/docker/abc\n",
    "cpu/cpu.cfs_quota_us": "100000",
    "cpu/cpu.cfs_period_us": "100000",
    "memory/memory.limit_in_bytes": "1000000000",
    "memory/memory.usage_in_bytes": "900000000",
    "memory/memory.stat": "inactive_file 1\ntotal_active_file 100000000\ntotal_inactive_file 200000000\n",
}


def cgroups(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root, root / "membership"


@pytest.mark.parametrize("files", [V2, V1], ids=["v2", "v1"])
def test_a_containers_limits_are_respected(tmp_path, files):
    place = cgroups(tmp_path, files)
    assert machine.cpu_count(*place) == 1
    assert machine.memory_state(*place) == (400_000_000, 1_000_000_000)


def test_without_limits_the_whole_machine_counts(tmp_path):
    unlimited = V1 | {"cpu/cpu.cfs_quota_us": "-1", "memory/memory.limit_in_bytes": str(2**63 - 4096)}
    place = cgroups(tmp_path, unlimited)
    assert machine.cpu_count(*place) == machine.cpu_count(tmp_path, tmp_path / "absent")
    assert machine.memory(*place) == os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def test_gpus_are_those_that_the_driver_lists_or_the_environment_allows(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 0; echo 1; echo 2\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert machine.gpu_ids(None) == ["0", "1", "2"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2, GPU-ab")
    assert machine.gpu_ids(None) == ["2", "GPU-ab"]
    assert machine.gpu_ids(1) == ["2"]
    with pytest.raises(ValueError, match="CUDA_VISIBLE_DEVICES"):
        machine.gpu_ids(3)


GB = 10**9


@pytest.mark.parametrize(
    "usages, first",
    [
        ([Usage(8 * GB, 8 * GB, Cost.ACTOR, 0), Usage(GB // 10, GB // 10, Cost.RETRIED_TASK, 1)], 0),
        ([Usage(10 * GB, 0, Cost.ACTOR, 0), Usage(GB, GB, Cost.TASK, 1)], 1),
        ([Usage(4 * GB, GB, Cost.RETRIED_TASK, 0), Usage(2 * GB, GB, Cost.RETRIED_TASK, 1)], 1),
        ([Usage(4 * GB, GB, Cost.RETRIED_TASK, 0), Usage(2 * GB, GB, Cost.TASK, 1)], 0),
        ([Usage(4 * GB, 4 * GB, Cost.RETRIED_TASK, 1), Usage(3 * GB, 0, Cost.IDLE, 0)], 1),
        ([Usage(9 * GB, 0, Cost.ACTOR, 0), Usage(GB // 50, 0, Cost.IDLE, 1)], 0),
    ],
)
def test_the_victim_is_the_cheapest_of_those_that_caused_the_pressure(usages, first):
    assert culprits(usages, excess=GB // 10)[0] == first
