"""What an engine can tell of a living worker."""

import asyncio
import shutil
import subprocess
import time
from collections.abc import Callable
from functools import lru_cache

from nbray.wire.records import Record, TaskId

STACK_DELAY = 0.01
"""How long faulthandler is given to finish writing a stack."""

_STACK_PATIENCE = 3.0


class Vitals(Record):
    cpu_seconds: float
    memory: int
    gpu_memory: int | None
    task: TaskId = 0


class Answer(Record):
    text: str = ""
    vitals: Vitals | None = None


@lru_cache(maxsize=1)
def _gpu_memory(second: int) -> dict[int, int] | None:
    if not shutil.which("nvidia-smi"):
        return None
    command = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    used: dict[int, int] = {}
    for line in subprocess.run(command, capture_output=True, text=True).stdout.splitlines():
        pid, _, mebibytes = map(str.strip, line.partition(","))
        if pid.isdigit() and mebibytes.isdigit():
            used[int(pid)] = used.get(int(pid), 0) + (int(mebibytes) << 20)
    return used


def measure(pid: int, task: TaskId) -> Vitals | None:
    """It may block, to ask the GPU's driver. None if the process is gone."""
    import psutil

    try:
        process = psutil.Process(pid)
        times, memory = process.cpu_times(), process.memory_info()
    except psutil.Error:
        return None
    gpus = _gpu_memory(int(time.monotonic()))
    private = memory.rss - getattr(memory, "shared", 0)
    return Vitals(times.user + times.system, private, None if gpus is None else gpus.get(pid, 0), task)


async def await_stack(has_begun: Callable[[], bool], take: Callable[[], str]) -> Answer:
    """The worker has been signalled to write its stack. `take` returns the user's frames, and empties the file."""
    deadline = time.monotonic() + _STACK_PATIENCE
    while not has_begun():
        if time.monotonic() > deadline:
            return Answer("The worker does not answer. It may be suspended, or stuck inside the operating system.")
        await asyncio.sleep(STACK_DELAY)
    await asyncio.sleep(STACK_DELAY)
    return Answer(take() or "The worker is idle.")
