"""Shared memory without a name, so that nothing is left of it when the last process that has it is gone."""

import mmap
import os
import sys
import tempfile
from bisect import bisect

PAGE = mmap.ALLOCATIONGRANULARITY


class Arena:
    """A file that grows as needed. The lowest room that fits is used first: reused pages are several times faster."""

    def __init__(self) -> None:
        if sys.platform == "linux":
            self.fd = os.memfd_create("nbray-store")
        else:
            with tempfile.TemporaryFile() as file:
                self.fd = os.dup(file.fileno())
        self.size = 0
        self._holes: list[tuple[int, int]] = []
        """Sorted starts and ends, no two adjacent."""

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
        if start + size > self.size:
            self.size = start + size
            os.ftruncate(self.fd, self.size)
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
        """Gives the free pages back to the system."""
        if self._holes and self._holes[-1][1] == self.size:
            self.size = self._holes.pop()[0]
            os.ftruncate(self.fd, self.size)
        if sys.platform == "linux":
            for start, end in self._holes:
                with mmap.mmap(self.fd, end - start, offset=start) as hole:
                    hole.madvise(mmap.MADV_REMOVE)
