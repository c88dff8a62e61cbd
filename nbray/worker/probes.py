"""A worker's answers about itself, for an engine that cannot look into it from outside."""

import os
import signal
import sys
import threading
import traceback

from nbray.wire.errors import is_ours, printable
from nbray.wire.messages import Answer, Probe
from nbray.wire.records import TaskId
from nbray.wire.vitals import measure


def answer(probe: Probe, log: int, task: TaskId) -> Answer:
    match probe.question:
        case "vitals":
            return Answer(probe.number, vitals=measure(os.getpid(), task))
        case "log":
            return Answer(probe.number, os.pread(log, os.fstat(log).st_size, 0).decode(errors="replace"))
        case "stack":
            return Answer(probe.number, printable(_stacks()) if task else "The worker is idle.")
        case "restart":
            os.kill(os.getpid(), signal.SIGKILL)
            return Answer(probe.number)


def _stacks() -> str:
    frames, parts = sys._current_frames(), []
    for thread in threading.enumerate():
        if thread.name.startswith("nbray-") and not thread.name.startswith("nbray-actor"):
            continue
        stack = traceback.walk_stack(frames[thread.ident]) if thread.ident in frames else ()
        theirs = [(frame, line) for frame, line in stack if not is_ours(frame.f_globals)]
        lines = [
            f'  File "{frame.f_code.co_filename}", line {line} in {frame.f_code.co_name}' for frame, line in theirs
        ]
        parts.append("\n".join([f"Thread {thread.name} (most recent call first):", *lines]))
    return "\n\n".join(parts)
