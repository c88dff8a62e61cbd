"""What a notebook leaves in its session for the next kernel, and how that kernel takes it up.

On a separate server, a named object lists the shells and the variables that they have, and each cell that is away is a
kept call. Neither costs a round trip.
"""

import pickle
import secrets
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from nbray import api
from nbray.api.conversation import Conversation
from nbray.cells.protocol import ANY_QUESTION, Answer
from nbray.cells.variables import Heirloom, Outcome, Ticket
from nbray.exceptions import RayError
from nbray.magics.call import DEATHS, Call
from nbray.magics.jobs import Job
from nbray.magics.shells import Shell
from nbray.magics.status import StatusLine
from nbray.wire.errors import pack_exception
from nbray.wire.serialization import INLINE_LIMIT

if TYPE_CHECKING:
    from nbray.magics.workspace import Workspace

_NAME = "%%remote"

_KERNEL = secrets.token_hex(8)

_PIECE = INLINE_LIMIT - 1000
"""A larger value would be uploaded, which waits for the link."""


class _Label(NamedTuple):
    shell: str
    job: str | None
    serial: int
    writes: frozenset[str]
    reads: frozenset[str]
    """The variables that it may change in place."""


@dataclass
class _Due:
    """What a shell has yet to report to a kernel."""

    heirlooms: dict[str, Heirloom] = field(default_factory=dict)
    serials: list[int] = field(default_factory=list)
    writes: set[str] = field(default_factory=set)


class _Will(NamedTuple):
    kernel: str
    resources: dict[str, dict[str, float]]
    due: dict[str, _Due]


def _shown(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if name.isidentifier() and not name.startswith("_"))


class Succession:
    def __init__(self, workspace: "Workspace") -> None:
        self._workspace = workspace
        self._shells: list[Shell] = []
        self._written: _Will | None = None
        self._kept: list[Conversation] = []
        self._awaited: dict[Shell, _Due] = {}

    def keep(self, shell: Shell, ticket: Ticket, talk: Conversation) -> None:
        """A cell has left."""
        if not self._workspace.private:
            label = _Label(shell.name, ticket.job, ticket.serial, ticket.names.writes, frozenset(ticket.roots))
            talk.keep(pickle.dumps(label))
            if shell not in self._shells or self._workspace.variables.bequest.has_grown:
                self._write()
            self._kept.append(talk)

    def update(self) -> None:
        """After each cell. The list goes first, so that a variable is always either in it or in a kept call."""
        if self._workspace.private or not api.is_initialized():
            return
        self._write()
        away = {job.call.talk for job in self._workspace.jobs.pending}
        for talk in self._kept:
            if talk not in away:
                talk.keep(b"")
        self._kept = [talk for talk in self._kept if talk in away]

    def _write(self) -> None:
        shells = list(self._workspace.shells)
        due = {shell.name: _Due() for shell in shells}
        for shell in self._awaited.keys() & shells:
            awaited = self._awaited[shell]
            heirlooms = {name: each for name, each in awaited.heirlooms.items() if name not in self._namespace}
            due[shell.name] = _Due(heirlooms, awaited.serials, awaited.writes)
        for heirloom in self._workspace.variables.bequest.heirlooms(several_shells=len(shells) > 1):
            if heirloom.shell in due:
                due[heirloom.shell].heirlooms[heirloom.name] = heirloom
        will = _Will(_KERNEL, {shell.name: shell.resources for shell in shells}, due)
        if (will, shells) != (self._written, self._shells):
            data = zlib.compress(pickle.dumps(will), 1)
            pieces = [api.put(data[start : start + _PIECE]) for start in range(0, len(data), _PIECE)]
            api.put((pieces, {shell.name: shell.handle for shell in shells}), name=_NAME)
            self._written, self._shells = will, shells

    @property
    def _namespace(self) -> dict[str, Any]:
        namespace: dict[str, Any] = self._workspace.ipython.user_ns
        return namespace

    def inherit(self) -> None:
        """Take up what the session's last kernel left, and say what that is."""
        workspace = self._workspace
        try:
            pieces, handles = api.get(api.get_object(_NAME))
        except ValueError:  # no notebook has used it
            return
        will: _Will = pickle.loads(zlib.decompress(b"".join(api.get(pieces))))
        calls = [(pickle.loads(label), talk) for label, talk in Conversation.inherited()]
        api.cluster_resources()  # once this is answered, so is whether each call has ended
        before, notes, jobs = set(self._namespace), list[str](), list[Job]()
        in_play = set[str]().union(*(label.reads for label, _ in calls))
        for due in will.due.values():  # before any shell's variables have imported a module
            due.heirlooms = self._make_room(due.heirlooms, in_play, will.kernel == _KERNEL, notes)
        for name, due in will.due.items():
            shell = workspace.shells.adopt(name, will.resources[name], handles[name])
            jobs += self._take_up(shell, due, [call for call in calls if call[0].shell == name], notes)
        for label, talk in calls:
            if label.shell not in will.due:
                talk.keep(b"")
        workspace.jobs.wait([job for job in jobs if job.call.talk.ended], StatusLine(workspace.ipython), quietly=True)
        self.update()
        self._report(sorted(self._namespace.keys() - before), jobs, notes)

    def _make_room(
        self, heirlooms: dict[str, Heirloom], in_play: set[str], same_kernel: bool, notes: list[str]
    ) -> dict[str, Heirloom]:
        """A name that this kernel has bound keeps its value, and data that the session has under it gets another."""
        placed = {}
        for name, heirloom in heirlooms.items():
            if heirloom.is_attachment:
                if not same_kernel and heirloom.suits_a_new_kernel():
                    placed[name] = heirloom
            elif name not in self._namespace:
                placed[name] = heirloom
            elif (heirloom.precious and not same_kernel) or (heirloom.is_data and name in in_play):
                other = f"{name}_restored"
                while other in self._namespace or other in heirlooms:
                    other += "_"
                placed[other] = heirloom
                notes.append(f"`{name}` keeps the value that this kernel gave it. The session's is `{other}`.")
            elif (
                heirloom.uid is None
                and not same_kernel
                and not callable(own := self._namespace[name])
                and not isinstance(own, ModuleType)
            ):
                notes.append(f"`{name}` keeps the value that this kernel gave it.")
        return placed

    def _take_up(
        self, shell: Shell, due: _Due, calls: list[tuple[_Label, Conversation]], notes: list[str]
    ) -> list[Job]:
        """The shell's cells become jobs. Its variables come with the last of them, or now if there is none."""
        workspace, jobs = self._workspace, list[Job]()
        for label, talk in calls:
            due.serials.append(label.serial)
            due.writes |= label.writes
            talk.send(Answer(ANY_QUESTION, error=pack_exception(EOFError("The kernel that ran this cell has gone."))))
            call = Call(workspace, shell.name, talk, workspace.screen())
            call.inherited, call.started = True, None if jobs else call.submitted
            name = label.job if label.job and label.job not in workspace.jobs.all else workspace.jobs.free_name(None)
            jobs.append(workspace.jobs.start(name, shell, None, call))
            self._kept.append(talk)
        ticket = workspace.variables.inherit(
            shell.name, due.heirlooms, due.serials, due.writes, jobs[-1].name if jobs else "the session"
        )
        due.serials = [*due.serials, ticket.serial]
        self._awaited[shell] = due
        take_in = partial(self._take_in, shell, ticket, shell.handle.serve.remote(ticket.request))
        if jobs:
            jobs[-1].ticket, jobs[-1].take_in = ticket, take_in
        else:
            notes += take_in().notes
        return jobs

    def _take_in(self, shell: Shell, ticket: Ticket, report: Any) -> Outcome:
        workspace = self._workspace
        try:
            outcome = workspace.variables.receive(ticket, api.get(report))
        except DEATHS as error:
            assert isinstance(error, RayError)
            outcome = Outcome(notes=[str(workspace.death_of(shell, error)).rpartition("\n")[0]])
        due = self._awaited.pop(shell)
        if lost := _shown(due.heirlooms.keys() - self._namespace.keys() - due.writes):
            outcome.notes.append(f"These could not be brought back: {', '.join(lost)}.")
        if used := sorted(name for name, each in due.heirlooms.items() if each.used and name in self._namespace):
            outcome.notes.append(
                f"Local cells had used {', '.join(used)}. Any change that they made in place was lost with that kernel."
            )
        return outcome

    def _report(self, names: list[str], jobs: list[Job], notes: list[str]) -> None:
        info = self._workspace.connection
        print(f"Back in the session {info.session_name or info.session}.")
        if names := _shown(names):
            print(f"Variables: {', '.join(names)}")
        for shell, due in self._awaited.items():
            if awaited := _shown(due.heirlooms.keys() | due.writes):
                print(f"When the shell {shell.name} has run its jobs: {', '.join(awaited)}")
        if jobs:
            print(f"Jobs: {', '.join(f'{job.name} ({job.state})' for job in jobs)}")
        if notes:
            StatusLine(self._workspace.ipython).show("", notes)
