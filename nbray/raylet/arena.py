"""Shared memory without a name, so that nothing is left of it when the last process that has it is gone."""

import mmap
import os
import shutil
import sys
import tempfile
from bisect import bisect
from contextlib import suppress

PAGE = mmap.ALLOCATIONGRANULARITY


def _fits(folder: str, size: int) -> bool:
    return os.access(folder, os.W_OK) and shutil.disk_usage(folder).free >= size


class Arena:
    """A sparse file. The lowest room that fits is used first: reused pages are several times faster."""

    def __init__(self, capacity: int) -> None:
        if hasattr(os, "memfd_create"):  # macOS lacks it, and so do some builds of Python for Linux
            self.fd = os.memfd_create("nbray-store")
        else:
            with tempfile.TemporaryFile(dir="/dev/shm" if _fits("/dev/shm", capacity) else None) as file:
                self.fd = os.dup(file.fileno())
        self.size = 0
        """The end of the last page that is, or was, in use."""
        self._extend(capacity)
        self._holes: list[tuple[int, int]] = []
        """Sorted starts and ends, no two adjacent."""

    def _extend(self, length: int) -> None:
        """The file never gets shorter, since other processes have it mapped."""
        os.ftruncate(self.fd, self.rounded(length))
        self._mapping = mmap.mmap(self.fd, 0)
        self.memory = memoryview(self._mapping)

    @staticmethod
    def rounded(size: int) -> int:
        return size + -size % PAGE

    def allocate(self, size: int) -> int:
        size = self.rounded(size)
        for index, (start, end) in enumerate(self._holes):
            if end - start >= size or end == self.size:
                self._holes[index : index + 1] = [(start + size, end)] if end - start > size else []
                break
        else:
            start = self.size
        self.size = max(self.size, start + size)
        if self.size > len(self.memory):  # through holes that are too small to use
            self._extend(2 * self.size)
        return start

    def free(self, start: int, size: int) -> None:
        end = start + self.rounded(size)
        first = last = bisect(self._holes, (start, end))
        if first and self._holes[first - 1][1] == start:
            first -= 1
            start = self._holes[first][0]
        if last < len(self._holes) and self._holes[last][0] == end:
            end = self._holes[last][1]
            last += 1
        self._holes[first:last] = [(start, end)]

    def trim(self) -> None:
        """Gives the free pages back to the system. Elsewhere than on Linux they are a file's, which it can page out."""
        if sys.platform == "linux":
            with suppress(OSError):  # the file system cannot make holes
                for start, end in self._holes:
                    self._mapping.madvise(mmap.MADV_REMOVE, start, end - start)
        if self._holes and self._holes[-1][1] == self.size:
            self.size = self._holes.pop()[0]
