"""What an engine can tell of a living worker."""

import asyncio
import re
import shutil
import subprocess
import time
from collections.abc import Callable
from functools import lru_cache

from nbray.wire.records import Record, TaskId

STACK_DELAY = 0.01
"""How long faulthandler takes to write a stack, unless the machine is busy."""

_STACK_PATIENCE = 3.0
_STACKS_END = re.compile(r'(in _run_module_as_main|default_worker\.py", line \d+ in <module>|\n *\.\.\.)\n\Z')
"""The main thread comes last: its outermost frame in our worker or in Ray's, or the mark for too many frames."""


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


async def await_stack(written: Callable[[], str | None], take: Callable[[], str]) -> Answer:
    """The worker has been signalled to write its stack.

    `written` returns the text so far, or None once the worker is dead. `take` empties it, and gives the user's frames.
    """
    deadline = time.monotonic() + _STACK_PATIENCE
    while (text := written()) is not None and not _STACKS_END.search(text) and time.monotonic() < deadline:
        await asyncio.sleep(STACK_DELAY)
    if text is None:
        return Answer("The worker has just died.")
    if not text:
        return Answer("The worker does not answer. It may be suspended, or stuck inside the operating system.")
    return Answer(take() or "The worker is idle.")
