"""Lets the kernel raise an error that happened elsewhere, with the traceback that it had there."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass
class _Adopted:
    error: BaseException
    lines: list[str] | None
    shown: bool
    debug: Callable[[], None] | None


class Tracebacks:
    """Stands in front of the shell's `showtraceback` and `debugger`.

    `_render_traceback_` is not enough: IPython ignores it on a SyntaxError, a SystemExit and an exception group, and it
    cannot say that a traceback is already on the page.
    """

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._last: _Adopted | None = None
        self._show_local, self._debug_local = shell.showtraceback, shell.debugger
        shell.showtraceback, shell.debugger = self._show, self._debug
        self.debug_remote: Callable[[], None] | None = None
        """Opens the debugger on the last remote error."""
        self.explain: Callable[[BaseException], None] = lambda error: None
        """May add a note to a local error before it is shown."""

    def adopt(
        self, error: BaseException, lines: list[str] | None, shown: bool, debug: Callable[[], None] | None
    ) -> BaseException:
        self._last = _Adopted(error, lines, shown, debug)
        self.debug_remote = debug
        return error

    def make_brief(self, error: BaseException) -> None:
        """Show only the message, unless the error has a traceback of its own. nbray's frames would tell nothing."""
        if self._last is None or self._last.error is not error:
            self._last = _Adopted(error, None, False, None)

    def last_local_error(self) -> BaseException | None:
        error: BaseException | None = getattr(sys, "last_value", None)
        return None if self._last and self._last.debug and self._last.error is error else error

    def _show(self, exc_tuple: Any = None, *args: Any, **options: Any) -> None:
        raised = (exc_tuple or sys.exc_info())[1]
        error = getattr(sys, "last_value", None) if raised is None else raised
        last = self._last
        if last is None or error is not last.error:
            if error is not None:
                self.explain(error)
            self._show_local(exc_tuple, *args, **options)
            return
        self._shell._get_exc_info(exc_tuple)  # sets sys.last_value
        if not last.shown:
            lines = last.lines or self._shell.InteractiveTB.get_exception_only(type(error), error)
            self._shell._showtraceback(type(error), error, lines)
        last.shown = False

    def _debug(self, force: bool = False) -> None:
        last = self._last
        if force and last and last.debug and last.error is getattr(sys, "last_value", None):
            last.debug()
        else:
            self._debug_local(force)
