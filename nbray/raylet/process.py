"""A worker's process, and the reaper that kills every worker if the server itself is killed."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress

from nbray.wire.records import TICKET

_LOG_TAIL = 4000

# A shell costs a tenth of a Python's memory. The last line that it reads lists the process groups.
_REAPER = 'while read -r line; do groups=$line; done; for group in $groups; do kill -s KILL -- "-$group"; done'


class Reaper:
    def __init__(self) -> None:
        self._groups: set[int] = set()
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _REAPER, "nbray-reaper"],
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
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self.link, link = socket.socketpair()
        self.feed, feed = socket.socketpair()
        self._tickets, self._ticket_writer = os.pipe()
        os.set_blocking(self._tickets, False)
        self._issued = 0
        fds = [link.fileno(), feed.fileno(), self._tickets, arena]
        with link, feed:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", "nbray.worker", *map(str, fds)],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                env={name: value for name, value in os.environ.items() if name not in ("NBRAY_TOKEN", "NBRAY_ADDRESS")},
                pass_fds=fds,
                start_new_session=True,
            )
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

    def reap(self) -> str:
        """Cleans up after the exit, and returns its cause in words that follow "the worker"."""
        self._kill_group()
        self._reaper.watch(self.pid, alive=False)
        os.close(self._tickets)
        os.close(self._ticket_writer)
        with self._log as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_TAIL))
            tail = log.read().decode(errors="replace").strip()
        code = self._process.returncode
        if code >= 0:
            cause = f"(pid {self.pid}) exited with code {code}."
        else:
            name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
            hint = " The system does that when memory runs out." if name == "SIGKILL" else ""
            cause = f"(pid {self.pid}) was killed by {name} ({signal.strsignal(-code)}).{hint}"
        return f"{cause}\n\n{tail}" if tail else cause
