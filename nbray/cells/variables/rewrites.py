"""Keeps the second import of a module from emptying a log or a table that the first began, and cells have added to."""

import builtins
import contextlib
import io
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

same_files = False
"""Whether the first import ran on this machine."""

shared = set[str]()
"""The text files that an import has left open on both sides."""


class _Open:
    """Stands in for `open`. Like that, it does not become a method, and it may be kept after its time."""

    def __init__(self) -> None:
        self.original: Any = builtins.open
        self.thread: threading.Thread | None = threading.current_thread()
        self.diverted: list[tuple[str, IO[Any]]] = []

    def __call__(self, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        is_ours = threading.current_thread() is self.thread and "opener" not in kwargs and not isinstance(file, int)
        if not is_ours or not self._is_rewrite(path := os.path.abspath(file), mode):
            return self.original(file, mode, *args, **kwargs)
        with tempfile.TemporaryFile() as sink:
            opened = self.original(file, mode, *args, opener=partial(_duplicate, sink), **kwargs)
        self.diverted.append((path, opened))
        return opened

    def _is_rewrite(self, path: str, mode: str) -> bool:
        if mode in ("a", "at", "ab"):
            return any(path == earlier for earlier, _ in self.diverted)
        return mode in ("w", "wt", "wb") and os.path.isfile(path) and os.path.getsize(path) > 0


def _duplicate(file: IO[bytes], *_: object) -> int:
    return os.dup(file.fileno())


@contextlib.contextmanager
def skipped() -> Iterator[None]:
    """What this thread writes to such a file meanwhile is dropped. One that it leaves open is then appended to."""
    stand_in, io_open = _Open(), io.open
    if same_files:
        builtins.open = io.open = stand_in
    try:
        yield
    finally:
        builtins.open, io.open, stand_in.thread = stand_in.original, io_open, None
        while stand_in.diverted:
            path, file = stand_in.diverted.pop()
            if not file.closed:
                file.flush()
                with stand_in.original(path, "ab") as real:
                    os.dup2(real.fileno(), file.fileno(), inheritable=False)
                if isinstance(file, io.TextIOBase):
                    shared.add(os.path.realpath(path))


def share(path: str) -> None:
    """The other side's import has opened it too."""
    import psutil

    shared.add(path)
    for file in psutil.Process().open_files():
        if file.path == path:
            make_it_append(file.fd)


def make_it_append(descriptor: int) -> None:
    """The other side writes to the file too, and mode "w" would write over its lines."""
    if sys.platform != "win32":
        import fcntl

        fcntl.fcntl(descriptor, fcntl.F_SETFL, fcntl.fcntl(descriptor, fcntl.F_GETFL) | os.O_APPEND)
