"""Keeps the second import of a module from emptying a log or a table that the first began, and cells have added to."""

import builtins
import contextlib
import io
import os
import threading
from collections.abc import Iterator
from typing import IO, Any

same_files = False
"""Whether the first import ran on this machine."""


@contextlib.contextmanager
def skipped() -> Iterator[None]:
    """What this thread writes to such a file meanwhile is dropped. One that it leaves open is then appended to."""
    originals, opened = (builtins.open, io.open), list[tuple[str, IO[Any]]]()
    thread = threading.current_thread() if same_files else None

    def open_(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        is_ours = threading.current_thread() is thread and "opener" not in kwargs and not isinstance(file, int)
        if is_ours and mode in ("w", "wt", "wb") and os.path.isfile(file) and os.path.getsize(file):
            kwargs["opener"] = lambda _, flags: os.open(os.devnull, flags)
            opened.append((os.path.abspath(file), originals[0](file, mode, *args, **kwargs)))
            return opened[-1][1]
        return originals[0](file, mode, *args, **kwargs)

    builtins.open = io.open = open_
    try:
        yield
    finally:
        (builtins.open, io.open), thread = originals, None
        for path, file in opened:
            if not file.closed:
                file.flush()
                with originals[0](path, "ab") as real:
                    os.dup2(real.fileno(), file.fileno(), inheritable=False)
        opened.clear()
