"""Shows what tasks print under the notebook cell that submitted them."""

import linecache
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from typing import NamedTuple, TextIO

from nbray.client.bars import Bars
from nbray.wire.messages import Bar, Output

_MOST_CELLS = 1000
_BARE_FRAME = re.compile(r'^  File "(.+)", line (\d+)(,? in .*)$(?!\n    )', re.MULTILINE)


class _Cell(NamedTuple):
    context: Context
    """ipykernel keeps the cell to which output belongs in context variables."""
    stdout: TextIO
    stderr: TextIO
    number: int | None


class Console:
    def __init__(self, enabled: bool) -> None:
        self.origin = 0
        """The number of the current cell. Outside IPython there is only one."""
        self.idle = False
        """Whether IPython is between two cells."""
        self.after_cell: Callable[[], None] = lambda: None
        self._enabled = enabled
        self._cells: dict[int, _Cell] = {}
        self._bars = Bars()
        self._shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        if self._shell is not None:
            self._shell.events.register("pre_run_cell", self._begin_cell)
            self._shell.events.register("post_run_cell", self._end_cell)
        self._begin_cell()

    def _begin_cell(self, _: object = None) -> None:
        number = self._shell and self._shell.displayhook.prompt_count
        self._cells[self.origin + 1] = _Cell(copy_context(), sys.stdout, sys.stderr, number)
        self.origin += 1
        self.idle = False
        self._cells.pop(self.origin - _MOST_CELLS, None)

    def _end_cell(self, _: object = None) -> None:
        self.idle = True
        self.after_cell()

    def follow(self, earlier_clients: int) -> None:
        """Numbers the cells apart from those of the session's earlier clients, whose tasks may still print."""
        origin = earlier_clients << 32 | self.origin
        self._cells, self.origin = {origin: self._cells[self.origin]}, origin

    def number_of(self, origin: int) -> int | None:
        """As in `In[7]`, for one of this client's latest cells."""
        return cell.number if (cell := self._cells.get(origin)) else None

    def origin_of(self, number: int) -> int:
        return next((origin for origin, cell in reversed(list(self._cells.items())) if cell.number == number), -1)

    def with_source(self, traceback: str) -> str:
        """Names the cells in a worker's traceback, and adds their lines, which only this side has."""

        def fill(frame: re.Match[str]) -> str:
            label = self._shell and self._shell.compile.format_code_name(frame[1])
            source = linecache.getline(frame[1], int(frame[2])).strip()
            return f"  {' '.join(label)}, line {frame[2]}{frame[3]}\n    {source}" if label else frame[0]

        return _BARE_FRAME.sub(fill, traceback)

    def notice(self, text: str) -> None:
        """A line of nbray's own, under the current cell."""
        self._show(Output(0, self.origin, "stderr", f"nbray: {text}\n"))

    def show(self, message: Output | Bar) -> None:
        if self._enabled:
            self._show(message)

    def _show(self, message: Output | Bar) -> None:
        origin = message.origin if message.origin in self._cells else self.origin
        cell = self._cells[origin]
        # The streams are the user's to close or replace, and the link's thread must outlive that.
        with suppress(Exception):
            if isinstance(message, Bar):
                cell.context.run(self._bars.update, message.state)
            else:
                stream = getattr(sys if origin == self.origin else cell, message.stream)
                cell.context.run(stream.write, self.with_source(message.text) if message.is_report else message.text)

    def close(self) -> None:
        if self._shell is not None:
            self._shell.events.unregister("pre_run_cell", self._begin_cell)
            self._shell.events.unregister("post_run_cell", self._end_cell)
            self._shell = None
