"""A shell's side: lays out the namespace for a cell, and reports what the cell did to it."""

from collections.abc import Callable
from typing import Any

from nbray.cells.variables.interface import Ask


class ShellVariables:
    """One for each remote InteractiveShell, whose display hook must leave `_` and `Out` alone.

    `put` and `get` are nbray's. Each cell's source must be in `linecache` under a file name of its own.
    """

    def __init__(self, ipython: Any, put: Callable[[Any], Any], get: Callable[[Any], Any]) -> None:
        raise NotImplementedError

    def begin(self, request: Any, ask: Ask) -> None:
        """Lay out the namespace. If this raises, that is the cell's error: skip the cell, and still call `finish`."""
        raise NotImplementedError

    def finish(self, result: Any = None) -> Any:
        """The report for `KernelVariables.receive`. Call it however the cell ended, with interrupts held back.

        `result` is the last expression if it was displayed.
        """
        raise NotImplementedError

    def explain(self, error: BaseException) -> None:
        """Add a note to the cell's error, before it is shown, if it is a `NameError` that `--in` would mend."""
        raise NotImplementedError

    def serve(self, question: Any, ask: Ask) -> Any:
        """Answer `Transport.ask` or `tell`. It may run user code, which prints and can be interrupted."""
        raise NotImplementedError

    def peek(self, key: Any) -> Any:
        """The value that `KernelVariables.locate` found, to be looked at and not changed."""
        raise NotImplementedError

    def begin_copy(self, snapshot: Any, index: int) -> None:
        """For `--each`, in any worker: lay out a fresh namespace for the value at `index`, with seeds of its own."""
        raise NotImplementedError

    def finish_copy(self, result: Any) -> Any:
        """Pack the copy's last expression for `KernelVariables.unpack`, and empty the namespace. Call it always."""
        raise NotImplementedError
