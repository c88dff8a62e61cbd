"""Everything that a worker prints, from Python, C and child processes, in order and coalesced."""

import codecs
import fcntl
import io
import os
import select
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Literal, Protocol

from nbray.wire.errors import printable

Name = Literal["stdout", "stderr"]

INTERVAL = 0.05
BURST = 20
"""This many lines leave at once. After that, text gathers for INTERVAL."""

LOG_KEPT = 128 << 10

_MOST_PENDING = 48 << 10
_PIPE_SIZE = 1 << 20


class Reader(Protocol):
    def show(self, name: Name, text: str) -> None: ...


class _Descriptor(io.FileIO):
    def close(self) -> None:
        """A wrapper that the user's code has put around it closes it when it is collected."""


class _Stream(io.TextIOBase):
    encoding = "utf-8"
    errors = "backslashreplace"

    def __init__(self, capture: "Capture", name: Name, fd: int) -> None:
        self._capture, self._name, self._fd = capture, name, fd
        self.name = f"<{name}>"
        self.buffer = _Descriptor(fd, "wb", closefd=False)
        self._pid = os.getpid()

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        if os.getpid() == self._pid:
            self._capture.write(self._name, text)
        else:  # a forked child, whose parent reads the pipe
            self.buffer.write(text.encode(errors="backslashreplace"))
        return len(text)

    def flush(self) -> None:
        if os.getpid() == self._pid:
            self._capture.write(self._name, "", urgent=True)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._fd

    def reconfigure(self, **_: object) -> None:
        """Text stays text all the way, so there is no encoding or buffering to set."""

    def close(self) -> None:
        """The stream serves later tasks too."""


class Capture:
    """Takes over sys.stdout, sys.stderr and descriptors 1 and 2. `whose` says to whom text belongs as it is written."""

    def __init__(self, whose: Callable[[], Reader | None], log: int, errors: tuple[int, int] | None) -> None:
        """`log` is a file in append mode. `errors` is a pipe for descriptor 2, if another process may need its rest."""
        self._log, self._logged = log, 0
        self._whose = whose
        self._lock = threading.RLock()
        self._pending: list[tuple[Reader | None, Name, list[str]]] = []
        self._size = 0
        self._flushing = False
        self._allowance, self._allowed_at = float(BURST), 0.0
        self._pipes: dict[int, tuple[Name, codecs.IncrementalDecoder]] = {}
        self._poll = select.poll()
        self._wakeups, self._wake = os.pipe()
        self._woken = False
        streams: list[tuple[Name, int]] = [("stdout", 1), ("stderr", 2)]
        for name, fd in streams:
            reader, writer = errors if errors and fd == 2 else os.pipe()
            if sys.platform == "linux":
                # C code that fills the pipe while it holds the GIL would wait for ever, so make that unlikely.
                with suppress(PermissionError):
                    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
            os.dup2(writer, fd)  # `writer` stays open, so that the pipe outlasts a task that closes its descriptor
            self._pipes[reader] = name, codecs.getincrementaldecoder("utf-8")("replace")
            self._poll.register(reader, select.POLLIN)
            setattr(sys, name, _Stream(self, name, fd))
        threading.Thread(target=self._pump, name="nbray-output", daemon=True).start()

    def write(self, name: Name, text: str, urgent: bool = False) -> None:
        with self._lock:
            self._drain_pipes()
            if text:
                self._append(name, printable(text))
            if not self._pending:
                return
            if self._size >= _MOST_PENDING or ((urgent or "\n" in text) and self._may_hurry()):
                self._deliver()
            elif not self._woken:
                os.write(self._wake, b".")
                self._woken = True

    def flush_replacements(self) -> None:
        """Of streams that the user's code has put in place of ours, and that may buffer."""
        if type(sys.stdout) is not _Stream or type(sys.stderr) is not _Stream:
            for stream in (sys.stdout, sys.stderr):
                with suppress(Exception):
                    stream.flush()

    def flush(self) -> None:
        with self._lock:
            self._drain_pipes()
            if self._pending:
                self._deliver()

    def _may_hurry(self) -> bool:
        now = time.monotonic()
        self._allowance = min(BURST, self._allowance + (now - self._allowed_at) / INTERVAL)
        self._allowed_at = now
        if self._allowance < 1:
            return False
        self._allowance -= 1
        return True

    def _append(self, name: Name, text: str) -> None:
        reader, pending = self._whose(), self._pending
        if pending and pending[-1][0] is reader and pending[-1][1] == name:
            pending[-1][2].append(text)
        else:
            pending.append((reader, name, [text]))
        self._size += len(text)
        with suppress(OSError):  # a full disk must not break print
            self._logged += os.write(self._log, text[-LOG_KEPT:].encode())
            if self._logged > 2 * LOG_KEPT:
                kept = os.pread(self._log, LOG_KEPT, max(0, os.fstat(self._log).st_size - LOG_KEPT))
                os.ftruncate(self._log, 0)
                self._logged = os.write(self._log, kept)

    def _drain_pipes(self) -> None:
        for fd, _ in self._poll.poll(0):
            name, decoder = self._pipes[fd]
            if text := decoder.decode(os.read(fd, _PIPE_SIZE)):
                self._append(name, text)

    def _deliver(self) -> None:
        if self._flushing:  # a reader has printed
            return
        try:
            self._flushing, self._size = True, 0
            while self._pending:
                reader, name, parts = self._pending.pop(0)
                text = "".join(parts)
                for start in range(0, len(text), _PIPE_SIZE) if reader else ():
                    reader.show(name, text[start : start + _PIPE_SIZE])  # type: ignore[union-attr]
        finally:
            self._flushing = False

    def _pump(self) -> None:
        poll = select.poll()
        for fd in (*self._pipes, self._wakeups):
            poll.register(fd, select.POLLIN)
        while True:
            woken = any(fd == self._wakeups for fd, _ in poll.poll())
            if woken:
                time.sleep(INTERVAL)
            with self._lock, suppress(ConnectionError):
                if woken:
                    os.read(self._wakeups, 64)
                    self._woken = False
                    self.flush()
                else:
                    self.write("stdout", "", urgent=True)
