"""A shell's side of the working directory, and of the files that either side writes."""

import contextlib
import os
import platform

from nbray.cells import protocol
from nbray.cells.files import FileWatch, Written
from nbray.cells.folders import folder_at, move_to, place_of
from nbray.cells.shell.channel import Channel
from nbray.cells.stale import StaleFiles
from nbray.client.process import working_directory

_ADVICE = "{0} was rewritten beside the notebook, and the server has an older copy. Send it with `%put --file {0}`."


class ShellDisk:
    def __init__(self, front: protocol.Front, channel: Channel) -> None:
        self._channel = channel
        self._root = working_directory() or os.sep
        self._shared = front.private or (front.host, front.root) == (platform.node(), self._root)
        self._watch = None if front.private else FileWatch(self._root)
        self._entered: str | None = None
        self.stale = StaleFiles(self._fingerprint, _ADVICE)

    def enter(self, disk: protocol.Disk) -> None:
        self._entered = disk.folder if self._shared else folder_at(disk.place, self._root)
        move_to(self._entered)
        if self._watch:
            self._entered = working_directory()
            self.stale.note(disk.written)
            self._watch.start()

    def moved(self) -> protocol.Move | None:
        folder = working_directory()
        if folder is None or self._entered in (folder, None):
            return None
        return protocol.Move(folder if self._shared else place_of(folder, self._root), self._shared)

    def written(self) -> dict[str, Written]:
        return self._watch.written() if self._watch else {}

    def _fingerprint(self, path: str, size: int) -> bytes | None:
        answer: bytes | None = None
        with contextlib.suppress(RuntimeError):  # between cells, or in a forked child
            answer = self._channel.consult(protocol.Fingerprint(path, size))
        return answer
