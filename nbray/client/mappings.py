"""Copy-on-write mappings of the arena, and how long each lives.

A page of such a mapping that the reader has not written follows the arena. So its blob stays pinned until the last
array on it is gone, here and in every child that was forked with it. Faulting a new mapping in costs more than a copy
would, so one that was never written is kept, and serves the next blob that lies in the same place.
"""

import mmap
import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from nbray.client.holds import Holds

MOST_IN_USE = 128
"""Each mapping keeps a descriptor open."""

_MOST_SPARE = 16
_FILE_PAGE, _PRESENT, _SWAPPED = 0x20, 0x80, 0x40
"""In the top byte of an entry of Linux's /proc/PID/pagemap."""

_in_use: WeakValueDictionary[int, Any] = WeakValueDictionary()


class Mappings:
    def __init__(self, arena: int) -> None:
        self._arena = arena
        self._spare: deque[tuple[int, mmap.mmap]] = deque(maxlen=_MOST_SPARE)

    @property
    def has_room(self) -> bool:
        return len(_in_use) < MOST_IN_USE

    def open(self, holds: Holds, start: int, size: int, on_release: Callable[[], None]) -> memoryview:
        import ctypes

        mapping = self._reuse(start, size) or mmap.mmap(self._arena, size, access=mmap.ACCESS_COPY, offset=start)
        owner = (ctypes.c_char * len(mapping)).from_buffer(mapping)  # what every array on the mapping keeps alive
        address = ctypes.addressof(owner)

        def release() -> None:
            on_release()
            if _is_unwritten(address, len(mapping)):
                self._spare.append((start, mapping))

        _in_use[id(owner)] = owner
        holds.after(owner, release)
        return memoryview(owner).cast("B")[:size]

    def _reuse(self, start: int, size: int) -> mmap.mmap | None:
        for spare in list(self._spare):
            if spare[0] == start and size <= len(spare[1]) <= 2 * size:
                with suppress(ValueError):  # another thread has taken it
                    self._spare.remove(spare)
                    return spare[1]
        return None

    def close(self) -> None:
        self._spare = deque(maxlen=0)


def _is_unwritten(address: int, size: int) -> bool:
    """False wherever that cannot be shown."""
    pages = -(-size // mmap.PAGESIZE)
    try:
        with open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
            entries = os.pread(pagemap.fileno(), 8 * pages, 8 * (address // mmap.PAGESIZE))
    except OSError:
        return False
    kinds = {flags & (_FILE_PAGE | _PRESENT | _SWAPPED) for flags in set(entries[7::8])}
    return len(entries) == 8 * pages and kinds - {0} == {_FILE_PAGE | _PRESENT}


class _Fork(threading.local):
    """Keeps the parent's mappings until a forked child, which has one end of a pipe, has exited or called exec."""

    pipe: tuple[int, int] | None = None

    def before(self) -> None:
        self.kept = list(_in_use.values())
        self.pipe = os.pipe() if self.kept else None

    def in_parent(self) -> None:
        kept, self.kept = self.kept, []
        if self.pipe is not None:
            os.close(self.pipe[1])
            threading.Thread(target=_keep_until_closed, args=(self.pipe[0], kept), daemon=True).start()


def _keep_until_closed(pipe: int, kept: list[Any]) -> None:
    os.read(pipe, 1)
    os.close(pipe)
    kept.clear()


_fork = _Fork()
os.register_at_fork(before=_fork.before, after_in_parent=_fork.in_parent)
