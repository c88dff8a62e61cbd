"""The kernel's side of the working directory, and of the files that either side writes."""

import contextlib
import os
import time
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import psutil

from nbray import api
from nbray.cells import files, protocol
from nbray.cells.files import Written
from nbray.cells.folders import ROOT, folder_at, move_to, nearest, place_of
from nbray.cells.stale import StaleFiles, fingerprint
from nbray.client.process import working_directory
from nbray.exceptions import RayError
from nbray.magics.shells import Shell

_ADVICE = "{0} was rewritten on the server, and the notebook has an older copy. Fetch it with `%get --file {0}`."
_QUICKEST_EDIT = 0.5
"""Seconds. Remote cells that follow one another faster than this share one search for written files."""


class KernelDisk:
    """`start` is the folder in which the kernel began."""

    def __init__(self, start: str, private: bool) -> None:
        start = os.path.realpath(start)
        here = working_directory() or start
        self.root = here if os.path.isabs(place_of(here, start)) else start
        self.stale = StaleFiles(_fingerprint_on_server, _ADVICE)
        self._private = private
        self._folder: str | None = self.root
        self._place = ROOT
        self._searched = psutil.Process().create_time()
        self._cell_ran = True
        self._written: dict[str, Written] = {}
        self._untold: WeakKeyDictionary[Shell, dict[str, Written]] = WeakKeyDictionary()

    def describe(self, shell: Shell | None) -> protocol.Disk:
        """For a request to this shell, or to new ones."""
        if self._private:
            return protocol.Disk(working_directory(), ROOT, {})
        self._notice_move()
        self._search()
        news = self._untold.get(shell, self._written) if shell else self._written
        if shell:
            self._untold[shell] = {}
        return protocol.Disk(self._folder, self._place, files.by_name(list(news.values())))

    def follow(self, move: protocol.Move) -> None:
        if move.shared:
            move_to(move.folder)
            return
        self._notice_move()
        self._place = move.folder
        if self._folder and not os.path.isabs(move.folder) and not os.path.isabs(place_of(self._folder, self.root)):
            move_to(folder_at(move.folder, self.root))
            self._folder = working_directory()

    def note_written(self, written: dict[str, Written]) -> None:
        """A remote cell has written these."""
        self.stale.note(written)
        for name in written:
            for table in (self._written, *self._untold.values()):
                table.pop(os.path.abspath(name), None)

    def after_cell(self, local_source: str | None) -> None:
        self._cell_ran |= local_source is not None
        self.stale.after_cell(local_source or "")

    def place_on_server(self) -> str:
        """Where remote cells work, or the server's root if they have left that."""
        self._notice_move()
        if self._private or self._place == ROOT or os.path.isabs(self._place):
            return ROOT
        return str(_on_server(nearest, self._place))

    def _notice_move(self) -> None:
        if (folder := working_directory()) and folder != self._folder:
            self._folder, place = folder, place_of(folder, self.root)
            if not os.path.isabs(place) and not os.path.isabs(self._place):
                self._place = place

    def _search(self) -> None:
        now = time.time()
        if self._cell_ran or now - self._searched > _QUICKEST_EDIT:
            for file in files.search(self.root, self._searched, files.LEAST_BUDGET):
                if self._written.get(file.path) != file:
                    for table in (self._written, *self._untold.values()):
                        table[file.path] = file
            self._searched, self._cell_ran = now, False


def _on_server(function: Callable[..., Any], *args: Any) -> Any:
    """As a task, since the shells may be busy."""
    return api.get(api.remote(function).options(num_cpus=0, name="%%remote: files").remote(*args))


def _fingerprint_on_server(path: str, size: int) -> bytes | None:
    answer: bytes | None = b""  # with no way to compare them, the copy here is still the older one
    if api.is_initialized():
        with contextlib.suppress(ConnectionError, RayError):
            answer = _on_server(fingerprint, path, size)
    return answer
