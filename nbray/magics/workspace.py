"""All that the notebook has on one server: its shells, the variables in them, its jobs and its widgets."""

import platform
import re
import time
from collections.abc import Iterable
from typing import Any

from IPython.core.error import UsageError

from nbray import api
from nbray.api.connection import ConnectionInfo
from nbray.cells import protocol
from nbray.cells.errors import pickles_of
from nbray.cells.protocol import Cell, Front, Request
from nbray.cells.settings import ShellSettings
from nbray.cells.variables import KernelVariables
from nbray.exceptions import ActorDiedError, OutOfMemoryError, RayError
from nbray.magics import runs
from nbray.magics.disk import KernelDisk
from nbray.magics.flags import Flags
from nbray.magics.jobs import Jobs
from nbray.magics.pacing import Allowance
from nbray.magics.screen import Screen
from nbray.magics.sessions import Succession
from nbray.magics.shells import Resources, Shell, Shells, describe
from nbray.magics.status import StatusLine, summary, worth_telling
from nbray.magics.syntax import as_python
from nbray.magics.tracebacks import Tracebacks
from nbray.magics.transport import ShellTransport
from nbray.magics.widgets import RemoteWidgets

_LAST_ERROR = re.compile(r"\b(?:last_(?:type|value|exc|traceback)|print_last)\b")
_BELOW_THE_CELL = re.compile(
    r'^(?:  File "[^"]*interactiveshell.py".*\n(?:  .*\n?)*|Extension modules: .*)', re.MULTILINE
)
"""The part of a crashed process's last words that is about IPython and nbray."""


class Workspace:
    def __init__(self, ipython: Any, tracebacks: Tracebacks, connection: ConnectionInfo) -> None:
        self.ipython = ipython
        self.tracebacks = tracebacks
        self.connection = connection
        self.private = connection.private
        self.disk = KernelDisk(ipython.starting_dir, self.private)
        self.front = Front(
            type(ipython).__name__, hasattr(ipython, "kernel"), self.private, platform.node(), self.disk.root
        )
        self.settings = ShellSettings(ipython, protocol.KERNEL_EXTENSIONS, self.private)
        self.shells = Shells(self.front)
        self.jobs = Jobs(self)
        self.widgets = RemoteWidgets(self._deliver)
        self.transport = ShellTransport(self)
        self.variables = KernelVariables(ipython, self.transport)
        tracebacks.explain = self.variables.explain
        self.succession = Succession(self)
        self._allowance = Allowance() if self.front.jupyter else None

    def connected(self) -> bool:
        return api.current_connection() is self.connection

    @property
    def unattended(self) -> bool:
        """Whether a program such as nbclient runs the notebook, and will end the session after the last cell."""
        request = self.ipython.kernel.get_parent().get("content", {}) if self.front.jupyter else {}
        return request.get("allow_stdin") is False and not self.connection.session_name

    def close(self) -> list[str]:
        """The session has ended. Returns the variables that went with it."""
        self.jobs.close()
        self.widgets.close()
        self.disk.stale.clear()
        return self.variables.lose()

    def screen(self) -> Screen:
        return Screen(self.ipython, self._allowance)

    def cell(self, source: str, **options: Any) -> Cell:
        python = as_python(self.ipython, source)
        number = self.ipython.displayhook.prompt_count
        if _LAST_ERROR.search(source) and (error := self.tracebacks.last_local_error()) is not None:
            options["last_error"] = pickles_of(error)
        return Cell(source, python, self.ipython.compile.cache(python, number, raw_code=source), number, **options)

    def record_as_plain(self, cell: Cell) -> None:
        """Make `In`, `_i` and `%history` show the running cell without its magic.

        The history's database keeps it as it was typed, for the up arrow and for later sessions.
        """
        self.variables.read_history()
        history = self.ipython.history_manager
        history.input_hist_parsed[-1] = cell.python.rstrip("\n")
        history.input_hist_raw[-1] = history._i00 = raw = cell.source.rstrip("\n")
        self.ipython.push({f"_i{cell.number}": raw}, interactive=False)

    def run(self, cell: Cell, flags: Flags) -> Any:
        return runs.run_cell(self, cell, flags)

    def start_job(self, cell: Cell, flags: Flags) -> None:
        runs.start_job(self, cell, flags)

    def request(
        self, shell: Shell | None, work: Cell | protocol.CommMessage, variables: Any, **options: Any
    ) -> Request:
        return Request(work, variables, None, self.disk.describe(shell), self.parent_id(), **options)

    def follow(self, shell: Shell, reply: protocol.Reply) -> None:
        """Take on the settings, the working directory and the files that a cell left."""
        if reply.settings is not None:
            self.settings.write(reply.settings)
            shell.settings = self.settings.read()
        if reply.move is not None:
            self.disk.follow(reply.move)
        if reply.files:
            self.disk.note_written(reply.files)

    def names_in(self, source: str, namespace: dict[str, Any] | None = None) -> list[str]:
        """Every variable that the text mentions, for code that runs later on a cell's behalf."""
        namespace, hidden = self.ipython.user_ns if namespace is None else namespace, self.ipython.user_ns_hidden
        return sorted(name for name in set(re.findall(r"\w+", source)) if name in namespace and name not in hidden)

    def before_local_cell(self, source: str) -> None:
        started, status = time.monotonic(), StatusLine(self.ipython)
        self.jobs.before_reading(source, (), status)
        outcome = self.variables.before_local_cell(source)
        if outcome.received:
            self.settings.hooks.adopt()
        if (outcome.received or outcome.notes) and worth_telling(outcome, seconds := time.monotonic() - started):
            status.show(summary("local", seconds, outcome) + status.waited, outcome.notes)

    def open_shell(self, name: str | None, resources: Resources) -> Shell:
        name, resources = self.shells.find(name, resources)
        if shell := self.shells.get(name):
            return shell
        if resources:
            self.make_room(resources)
        return self.shells.start(name, resources)

    def make_room(self, resources: Resources) -> None:
        """End the notebook's own idle shells that hold what is needed, or the cell would wait for them for ever."""
        blocking = self.shells.in_the_way(resources)
        for shell in blocking:
            if reason := self.worth_keeping(shell.name):
                raise UsageError(
                    f"The cell needs {describe(resources)}, but the shell {shell.name} holds "
                    f"{describe(shell.resources)} and {reason} Or run the cell there, with `--on {shell.name}`, "
                    f"or end that shell with `%nbray restart {shell.name} --discard`."
                )
        for shell in blocking:
            self.end_shell(shell)

    def worth_keeping(self, shell: str | None) -> str | None:
        """What would be lost with this shell, or with all, and how to save it. It completes a sentence about them."""
        self.jobs.collect()
        if jobs := [job.name for job in self.jobs.on(shell) if not job.call.cancelled]:
            return f"is still running {', '.join(jobs)}. Use `%nbray wait` or `%nbray cancel` first."
        if names := self.variables.only_copies(shell):
            staying = {row.name for row in self.variables.rows() if not row.travels}
            fetchable = ",".join(name for name in names if name not in staying)
            advice = (
                f"Fetch what you need with `%get {fetchable}` first" if fetchable else "That cannot leave its process"
            )
            return f"has the only copy of {', '.join(names)}. {advice}."
        return None

    def end_shell(self, shell: Shell) -> list[str]:
        """Returns the variables that were lost."""
        api.kill(shell.handle)
        return self._forget(shell)

    def death_of(self, shell: Shell, error: RayError) -> RayError:
        """Clear up after a shell that died, and return the error to raise."""
        lost, subject = self._forget(shell), f"The remote shell {shell.name}"
        loss = f"Lost with it: {', '.join(lost)}. The other variables still work" if lost else "No variable was lost"
        cause = _BELOW_THE_CELL.sub("", str(error)).rstrip().replace(f"The actor shell {shell.name}", subject)
        cause = cause if subject in cause else f"{subject} died. {cause}"
        kind = type(error) if isinstance(error, OutOfMemoryError) else ActorDiedError
        return kind(f"{cause}\n{loss}, and the next remote cell starts a new shell.")

    def _forget(self, shell: Shell) -> list[str]:
        if self.shells.get(shell.name) is not shell:
            return []
        self.shells.forget(shell.name)
        self.jobs.orphan(shell)
        self.widgets.close(shell.name)
        return self.variables.lose(shell.name)

    def _deliver(self, shell: str, message: dict[str, Any], names: Iterable[str]) -> None:
        if target := self.shells.get(shell):
            runs.deliver_to_widget(self, target, message, names)

    def parent_id(self) -> str:
        parent = self.ipython.kernel.get_parent() if self.front.jupyter else {}
        return str(parent.get("header", {}).get("msg_id", ""))
