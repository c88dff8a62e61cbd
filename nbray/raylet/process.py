"""A worker's process, and the reaper that kills every worker if the server itself is killed."""

import fcntl
import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

from nbray.engine.remains import Remains, describe_exit, users_frames
from nbray.wire.records import TICKET

STACK_SIGNAL = signal.SIGIO

# A shell costs a tenth of a Python's memory. The last line that it reads lists the process groups.
_REAPER = """
while read -r line; do groups=$line; done
for group in $groups; do kill -s KILL -- "-$group"; done
rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }
"""


def families() -> dict[int, list[int]]:
    """Every process, by its session. Each worker leads one, and its descendants stay in it."""
    import psutil

    found: dict[int, list[int]] = {}
    for pid in psutil.pids():
        with suppress(OSError):
            found.setdefault(os.getsid(pid), []).append(pid)
    return found


class Reaper:
    """Also removes the server's folder."""

    def __init__(self, folder: Path) -> None:
        self._groups: set[int] = set()
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _REAPER, "nbray-reaper", folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def watch(self, group: int, alive: bool) -> None:
        (self._groups.add if alive else self._groups.discard)(group)
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            self._process.stdin.write(" ".join(map(str, self._groups)).encode() + b"\n")

    def close(self) -> None:
        self._process.communicate()


class WorkerProcess:
    """Started by exec (gRPC is not fork-safe), in a process group of its own, so that its children die with it.

    `link` carries its use of the API and its results. `feed` carries its tasks, straight to its main thread. A task
    that is sent ahead has a ticket in a pipe that both sides read without blocking: whoever reads the ticket owns the
    task, so a recall needs nothing from a worker that is stuck in C code.
    """

    def __init__(self, arena: int, reaper: Reaper) -> None:
        self._reaper = reaper
        self._issued = 0
        with ExitStack() as resources, ExitStack() as theirs:
            self._log, self._stack = (resources.enter_context(tempfile.TemporaryFile("a+b", 0)) for _ in range(2))
            for file in (self._log, self._stack):
                fcntl.fcntl(file, fcntl.F_SETFL, os.O_APPEND)
            self.link, link = socket.socketpair()
            self.feed, feed = socket.socketpair()
            self._tickets, self._ticket_writer = os.pipe()
            self._errors, error_writer = os.pipe()
            for fd in (self._tickets, self._ticket_writer, self._errors):
                resources.callback(os.close, fd)
            os.set_blocking(self._tickets, False)
            os.set_blocking(self._errors, False)
            theirs.callback(os.close, error_writer)
            sockets = [theirs.enter_context(sock).fileno() for sock in (link, feed)]
            fds = [*sockets, self._tickets, arena, self._stack.fileno(), self._errors, error_writer]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", "nbray.worker", *map(str, fds)],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                env={name: value for name, value in os.environ.items() if name not in ("NBRAY_TOKEN", "NBRAY_ADDRESS")},
                pass_fds=fds,
                start_new_session=True,
            )
            self._resources = resources.pop_all()
        self.pid = self._process.pid
        reaper.watch(self.pid, alive=True)

    def issue_tickets(self, count: int) -> range:
        tickets = range(self._issued + 1, self._issued + count + 1)
        self._issued += count
        os.write(self._ticket_writer, b"".join(map(TICKET.pack, tickets)))
        return tickets

    def recall_tickets(self) -> int:
        try:
            return len(os.read(self._tickets, 1 << 16)) // TICKET.size
        except BlockingIOError:
            return 0

    def nudge(self) -> None:
        """Makes C code that holds the GIL but checks for signals (a regex, say) let the worker's other threads run."""
        self._process.send_signal(signal.SIGURG)

    def kill(self) -> None:
        if self._process.returncode is None:
            self._kill_group()

    def _kill_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)

    def has_exited(self) -> bool:
        return self._process.poll() is not None

    def log(self) -> str:
        return _contents(self._log)

    def ask_for_stack(self) -> None:
        """faulthandler writes it from the signal's handler, so this works while C code holds the GIL."""
        self._stack.truncate(0)
        self._process.send_signal(STACK_SIGNAL)

    def written_stack(self) -> str | None:
        return None if self.has_exited() else _contents(self._stack)

    def stack(self, consume: bool = False) -> str:
        """The user's frames, of the last crash or request."""
        text = _contents(self._stack)
        if consume:  # or a later death would be blamed on these lines
            self._stack.truncate(0)
        return users_frames(text)

    def reap(self) -> Remains:
        """Cleans up after the exit."""
        self._kill_group()
        for pid in families().get(self.pid, ()):  # children that made process groups of their own
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        self._reaper.watch(self.pid, alive=False)
        with suppress(OSError):  # what it wrote as it died, which its own thread had no time to read
            self._log.write(os.read(self._errors, 1 << 20))
        remains = Remains(self.pid, describe_exit(self._process.returncode), self.log(), self.stack())
        self._resources.close()
        return remains


def _contents(file: BinaryIO) -> str:
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0).decode(errors="replace")
