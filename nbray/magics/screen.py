"""Shows a remote cell's output under the running cell, through the same IPython calls that a local cell makes."""

import json
import sys
import time
from collections.abc import Callable
from threading import current_thread, main_thread
from typing import Any

from IPython.core import page

from nbray.cells import protocol
from nbray.cells.protocol import Output
from nbray.magics.pacing import Allowance
from nbray.wire.records import BarState
from nbray.wire.units import format_size

_PIECE = 50_000
_NAP = 0.05
_KEPT_AFTER_STOP = 2000


class Screen:
    """`hurried` says that the user has pressed stop, and will not sit through a backlog."""

    def __init__(self, shell: Any, allowance: Allowance | None) -> None:
        self.hurried: Callable[[], bool] = lambda: False
        self.clears = 0
        self.clear_pending = False
        """Whether the next output will wipe the cell."""
        self._shell = shell
        self._allowance = allowance
        self._bars: Any = None
        self._unflushed: str | None = None
        self._skipped = 0
        self._last_skipped: Output | None = None

    @property
    def behind(self) -> bool:
        return self._allowance is not None and not self._allowance.ample

    def show(self, event: Output) -> None:
        match event:
            case protocol.Text():
                self._write(event)
            case protocol.Display():
                if self._wait_for_room():
                    self._shell.display_pub.publish(
                        event.data, event.metadata, transient=event.transient, update=event.update
                    )
                    self.clear_pending = self.clear_pending and event.update
                else:
                    self._skipped += sum(len(value) for value in event.data.values() if isinstance(value, str | bytes))
                    self._last_skipped = event
            case protocol.Clear():
                if self._wait_for_room():
                    self._shell.display_pub.clear_output(wait=event.wait)
                    self.clears += 1
                    self.clear_pending = event.wait
            case protocol.Result():
                self._show_result(event)
            case protocol.Traceback():
                self._show_traceback(event)
            case protocol.Page():
                page.page(event.data, event.start)
            case protocol.NextInput():
                self._shell.set_next_input(event.text, event.replace)
            case protocol.Exit():
                self._shell.ask_exit()
            case BarState():
                self._show_bar(event)

    def rest(self) -> None:
        """No output is waiting, so what has been written need not wait for the kernel's own timer."""
        if self._unflushed and not self.behind and self._wait_for_room():
            self._flush()

    def close(self) -> None:
        """Say what was skipped after the stop button, and show the end of it."""
        if self._skipped:
            skipped, last, self._skipped = self._skipped, self._last_skipped, 0
            allowance, self._allowance = self._allowance, None
            print(f"\n[{format_size(skipped)} of output was still on its way, and is not shown]", file=sys.stderr)
            if last is not None:
                self.show(last)
            self._allowance = allowance

    def _write(self, event: protocol.Text) -> None:
        if self._unflushed not in (None, event.stream) and not self.behind:
            self._flush()  # the kernel buffers each stream by itself, which would put them out of order
        stream = getattr(sys, event.stream)
        for start in range(0, len(event.text), _PIECE):
            piece = event.text[start : start + _PIECE]
            if not self._wait_for_room(len(json.dumps(piece)) if len(piece) > 100 else 2 * len(piece)):
                self._skipped += len(event.text) - start
                self._last_skipped = protocol.Text(event.stream, event.text[start:][-_KEPT_AFTER_STOP:])
                break
            stream.write(piece)
        self._unflushed = event.stream
        self.clear_pending = False

    def _flush(self) -> None:
        if self._unflushed:
            getattr(sys, self._unflushed).flush()
        self._unflushed = None

    def _wait_for_room(self, size: int = 0) -> bool:
        while self._allowance is not None and (delay := self._allowance.spend(size)):
            if self.hurried():
                return False
            time.sleep(min(delay, _NAP))
        return True

    def _show_result(self, event: protocol.Result) -> None:
        hook = self._shell.displayhook
        self.clear_pending = False
        if sys.displayhook != hook or current_thread() is not main_thread():  # `%%capture`, or a terminal's job
            self._shell.display_pub.publish(event.data, event.metadata)
            return
        hook.start_displayhook()
        hook.write_output_prompt()
        hook.write_format_data(event.data, event.metadata)
        hook.log_output(event.data)
        hook.finish_displayhook()

    def _show_traceback(self, event: protocol.Traceback) -> None:
        self.close()
        self.clear_pending = False
        if event.in_result:
            self._shell.displayhook.start_displayhook()
        self._shell._showtraceback(type(event.name, (Exception,), {}), event.message, event.lines)
        if event.in_result:
            self._shell.displayhook.finish_displayhook()

    def _show_bar(self, state: BarState) -> None:
        if self._bars is None:
            from nbray.client.bars import Bars

            self._bars = Bars()
        if self._wait_for_room() or state.closed:
            self._bars.update(state)
