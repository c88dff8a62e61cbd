"""A worker's process, as its node's agent sees it."""

import asyncio
import os
import shutil
import signal
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import ray

from nbray.cluster.exits import Exit
from nbray.engine.remains import Remains, describe_exit, users_frames
from nbray.engine.vitals import Answer, await_stack, measure
from nbray.wire.messages import Question

_PIPE_SIZE = 1 << 20


class Process:
    """It has made a folder of its own in the agent's, whose files can be read while it is stuck or once it is dead."""

    def __init__(self, pid: int, folder: Path) -> None:
        self.pid, self.exit = pid, Exit(pid)
        self.lines: dict[str, tuple[asyncio.StreamReader, asyncio.StreamWriter]] = {}
        self.parked = defaultdict[int, asyncio.Event](asyncio.Event)
        self.deadline: asyncio.TimerHandle | None = None
        self._folder = folder / str(pid)
        self._errors = os.open(self._folder / "errors", os.O_RDONLY | os.O_NONBLOCK)

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)

    def _read(self, name: str) -> str:
        return (self._folder / name).read_text(errors="replace")

    def _stack(self) -> str:
        return users_frames(self._read("stack"), os.path.dirname(ray.__file__))

    async def peek(self, question: Question) -> Answer:
        try:
            if question == "vitals":
                return Answer(vitals=await asyncio.to_thread(measure, self.pid, 0))
            if question == "log":
                return Answer(self._read("log"))
            os.truncate(self._folder / "stack", 0)
            os.kill(self.pid, signal.SIGIO)
            return await await_stack(lambda: self._read("stack"), self._take_stack)
        except (FileNotFoundError, ProcessLookupError):
            return Answer("The worker has just died.")

    def _take_stack(self) -> str:
        stack = self._stack()
        os.truncate(self._folder / "stack", 0)  # or a later death would be blamed on these lines
        return stack

    def remains(self, code: int | None) -> Remains:
        """Cleans up after the exit."""
        log, stack = self._read("log"), self._stack()
        with suppress(OSError):  # what it wrote as it died, which its own thread had no time to read
            log += os.read(self._errors, _PIPE_SIZE).decode(errors="replace")
        os.close(self._errors)
        shutil.rmtree(self._folder)
        return Remains(self.pid, describe_exit(code), log, stack)
