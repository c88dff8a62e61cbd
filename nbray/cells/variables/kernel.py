"""The kernel's side: decides what travels, and takes in what comes back."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from nbray.cells.variables.interface import Outcome, Row, Transport


@dataclass(eq=False)
class Ticket:
    """A cell that is on its way, running, or not yet received."""

    shell: str
    request: Any
    """For `ShellVariables.begin`. It points into live arrays: submit it at once."""
    job: str | None


class KernelVariables:
    """One for each connection. `ipython` is the kernel's InteractiveShell. Sources are raw, without the magic's line."""

    def __init__(self, ipython: Any, transport: Transport) -> None:
        raise NotImplementedError

    def awaited(self, source: str, also: Iterable[str] = ()) -> list[Ticket]:
        """The jobs that bind a name which this cell, local or remote, reads. Wait for them and `receive` them first."""
        raise NotImplementedError

    def before_local_cell(self, source: str) -> Outcome:
        """Fetch the remote values that a local cell reads. Not for a `%%remote` cell."""
        raise NotImplementedError

    def after_local_cell(self) -> None:
        """Let go of what the notebook has dropped. Call it after every cell, of any kind."""
        raise NotImplementedError

    def send(
        self,
        shell: str,
        source: str,
        *,
        also: Iterable[str] = (),
        fetch: Iterable[str] = (),
        keep: Iterable[str] = (),
        env: Iterable[str] = (),
        job: str | None = None,
    ) -> Ticket:
        """Prepare a cell. The keywords are `--in`, `--out`, `--keep`, `--env`, and the name of a `--bg` job.

        Before a cell that is not a job, wait for that shell's jobs and `receive` them. May raise `VariableError`.
        """
        raise NotImplementedError

    def serve(self, shell: str, question: Any) -> Any:
        """Answer a running cell's question, on the main thread. An error in user code is part of the answer."""
        raise NotImplementedError

    def detach(self, ticket: Ticket, job: str) -> None:
        """The kernel stops waiting for this cell, which becomes a job."""
        raise NotImplementedError

    def receive(self, ticket: Ticket, report: Any) -> Outcome:
        """Apply what `ShellVariables.finish` returned, also for a cell that failed. For a job, call it between cells."""
        raise NotImplementedError

    def abandon(self, ticket: Ticket) -> None:
        """No report will come, though the shell lives: the submit failed, or the job was cancelled in the queue."""
        raise NotImplementedError

    def remember(self, result: Any) -> None:
        """Make `Outcome.result` the running cell's `_` and `Out[n]`, without displaying or fetching it."""
        raise NotImplementedError

    def put(self, shell: str, names: Iterable[str]) -> Outcome:
        """`%put`."""
        raise NotImplementedError

    def get(self, names: Iterable[str]) -> Outcome:
        """`%get`. For `%remote EXPRESSION`, pass `fetch=["_"]` to `send` and the result is the real value."""
        raise NotImplementedError

    def snapshot(
        self, source: str, name: str, values: list[Any], *, also: Iterable[str] = (), env: Iterable[str] = ()
    ) -> Any:
        """For `--each name=values`: all that the copies read. `nbray.put` it once, for `ShellVariables.begin_copy`."""
        raise NotImplementedError

    def unpack(self, packed: Any) -> Any:
        """For `--each`: the value that `ShellVariables.finish_copy` packed, as an instance of the notebook's classes."""
        raise NotImplementedError

    def locate(self, name: str) -> tuple[str, Any] | None:
        """For completion and `?`: if the value is only remote, its shell and a key for `ShellVariables.peek`."""
        raise NotImplementedError

    def rows(self) -> list[Row]:
        """`%nbray vars`: the variables that a shell has."""
        raise NotImplementedError

    def only_copies(self, shell: str | None = None) -> list[str]:
        """The variables that would be lost with this shell, or with all of them."""
        raise NotImplementedError

    def lose(self, shell: str | None = None) -> list[str]:
        """This shell, or every shell, has died or been ended. Ends its tickets, and unbinds and returns the lost names."""
        raise NotImplementedError
