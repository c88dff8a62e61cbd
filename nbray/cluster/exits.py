"""How a worker ended. Its parent is Ray, which does not say, so this asks Linux."""

import asyncio
import fcntl
import os
import struct
import sys
from contextlib import suppress
from pathlib import Path

_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 1 << 3
_PIDFD_INFO = struct.Struct("Q52xi")
_TRIES, _PAUSE = 40, 0.005


class Exit:
    """Made while the process lives."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._pidfd: int | None = None
        if sys.platform == "linux":
            with suppress(OSError):
                self._pidfd = os.pidfd_open(pid)

    async def code(self) -> int | None:
        """As subprocess has it: negative for a signal. None if the system has not kept it. Call it once."""
        if self._pidfd is None:
            return None
        try:
            for _ in range(_TRIES):
                with suppress(OSError):
                    if (status := self._kept(self._pidfd)) is not None:
                        return os.waitstatus_to_exitcode(status)
                with suppress(OSError):
                    fields = Path(f"/proc/{self._pid}/stat").read_text().rpartition(")")[2].split()
                    if fields[0] == "Z":
                        return os.waitstatus_to_exitcode(int(fields[-1]))
                await asyncio.sleep(_PAUSE)
            return None
        finally:
            os.close(self._pidfd)

    def _kept(self, pidfd: int) -> int | None:
        """Since Linux 6.15, the status outlasts the process."""
        known, status = _PIDFD_INFO.unpack(fcntl.ioctl(pidfd, _PIDFD_GET_INFO, _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0)))
        return status if known & _PIDFD_INFO_EXIT else None
