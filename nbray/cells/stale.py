"""Keeps a cell from reading this machine's copy of a file that has since been rewritten on the other.

Python tells an audit hook of every file that it opens. A hook cannot be removed, so it is added only once there is
such a file. C libraries and child processes open files unseen, so a cell that names one is warned instead.
"""

import hashlib
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

import xxhash

from nbray.cells.files import Written

_ONLY_LOOKING = frozenset({"nbray.api.folders", "linecache", __name__})
"""Modules that open a file to compare it, to copy it, or to quote it in a traceback."""


class StaleFileError(RuntimeError):
    """Not an OSError, which code often takes to mean that there is no such file."""


def fingerprint(path: str, size: int) -> bytes | None:
    """Empty if the file has another size, and None if it cannot be read."""
    try:
        if os.path.getsize(path) != size:
            return b""
        with open(path, "rb") as file:
            return hashlib.file_digest(file, xxhash.xxh3_128).digest()
    except OSError:
        return None


class _Suspect(NamedTuple):
    newer: str
    """Its path on the other side."""
    size: int
    changed: int
    """Once this copy has changed again, it is no longer the older one."""


class StaleFiles:
    """`ask` gets the other side's `fingerprint`. `advice` completes a sentence about the file `{0}`."""

    def __init__(self, ask: Callable[[str, int], bytes | None], advice: str) -> None:
        self._ask, self._advice = ask, advice
        self._suspects: dict[str, _Suspect] = {}
        self._noted: dict[str, Written] = {}  # the copies of `--each` are told everything each time
        self._refused: set[str] = set()
        self._listening = False

    def note(self, written: dict[str, Written]) -> None:
        """The other side has written these."""
        for name, theirs in written.items():
            try:
                path, ours = os.path.realpath(name), os.stat(name)
            except OSError:
                continue
            shared_disk = (ours.st_size, ours.st_mtime_ns) == (theirs.size, theirs.modified)
            if not shared_disk and self._noted.get(path) != theirs:
                self._noted[path] = theirs
                self._suspects[path] = _Suspect(theirs.path, ours.st_size, ours.st_ctime_ns)
        if self._suspects and not self._listening:
            self._listening = True
            sys.addaudithook(self._hear)

    def after_cell(self, source: str) -> None:
        """A file is refused in one cell only, so that running that again reads this copy after all."""
        for path in list(self._suspects):
            if path in self._refused:
                del self._suspects[path]
            elif os.path.basename(path) in source and self._is_stale(path):
                print(f"This cell may have read an old copy: {self._describe(path)}", file=sys.stderr)
        self._refused.clear()

    def clear(self) -> None:
        self._suspects.clear()

    def _hear(self, event: str, args: tuple[Any, ...]) -> None:
        if not self._suspects or event not in ("open", "sqlite3.connect"):
            return
        if not isinstance(args[0], str | bytes | os.PathLike) or (event == "open" and args[2] & os.O_TRUNC):
            return
        try:
            path = os.path.realpath(os.fsdecode(args[0]))
        except (OSError, ValueError):  # opening it will say so
            return
        if path in self._suspects and not _only_looks(sys._getframe().f_back) and self._is_stale(path):
            self._refused.add(path)
            raise StaleFileError(f"{self._describe(path)} To use the old copy, run this cell again.")

    def _is_stale(self, path: str) -> bool:
        suspect = self._suspects.get(path)
        if suspect and os.path.exists(path) and os.stat(path).st_ctime_ns == suspect.changed:
            theirs = self._ask(suspect.newer, suspect.size)
            if theirs is not None and (not theirs or theirs != fingerprint(path, suspect.size)):
                return True
        self._suspects.pop(path, None)
        return False

    def _describe(self, path: str) -> str:
        return self._advice.format(os.path.relpath(path))


def _only_looks(opener: FrameType | None) -> bool:
    frames = (opener, opener.f_back) if opener else ()
    return any(frame and frame.f_globals.get("__name__") in _ONLY_LOOKING for frame in frames)
