"""Cells that run on while the kernel does other things: those with `--bg`, and those that would not stop."""

import atexit
import contextlib
import itertools
import sys
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

from IPython.core.error import UsageError

from nbray import api
from nbray.cells.errors import rebuild
from nbray.cells.protocol import Reply
from nbray.cells.variables import Outcome, Ticket
from nbray.exceptions import RayError, TaskCancelledError
from nbray.magics.call import DEATHS, TICK, Call
from nbray.magics.claims import Claims
from nbray.magics.flags import did_you_mean
from nbray.magics.shells import Shell
from nbray.magics.status import StatusLine, format_seconds, summary
from nbray.magics.stop import StopButton
from nbray.magics.transcript import Transcript

if TYPE_CHECKING:
    from nbray.magics.workspace import Workspace

_STEP = 0.2
_PATIENCE = 0.5
_REMEMBERED = 100
_BAD = ("failed", "disconnected")


class Job:
    """A thread of its own shows its output. Its variables are the main thread's to take in."""

    def __init__(self, workspace: "Workspace", name: str, shell: Shell, ticket: Ticket | None, call: Call) -> None:
        self.name, self.shell, self.ticket, self.call = name, shell, ticket, call
        self.debug: Callable[[], None] | None = None
        self.take_in: Callable[[], Outcome] | None = None
        """For an earlier kernel's job, whose own report means nothing to this one."""
        self.left_in = ""
        """The named session in which it runs on, once the kernel has left that."""
        self.done = threading.Event()
        self.reply: Reply | None = None
        self.error: BaseException | None = None
        self.reported = False
        """Whether its error has been raised."""
        self.may_change: set[str] = set()
        """The variables that it looks as if it changes in place."""
        self.unmet: dict[str, int] = {}
        """If it failed: the variables that it was to set and did not, with the ids of their stale values."""
        self.status = StatusLine(workspace.ipython)
        self._jobs = workspace.jobs
        self._ended: float | None = None
        self._told = ""
        self._warning = " · ends with the kernel unless a later cell has `%nbray wait`" * workspace.unattended
        self._tell()
        self.transcript = Transcript(workspace.ipython) if workspace.front.jupyter else None
        call.viewer = self.transcript or workspace.screen()
        call.attended = False

    @property
    def state(self) -> str:
        failed = self.reply.failed if self.reply else None
        if self._ended is None:
            return "still stopping" if self.call.cancelled else "running" if self.call.started else "queued"
        if self.error is None and failed is None:
            return "finished"
        if isinstance(self.error, ConnectionError):
            return f"left in the session {self.left_in}" if self.left_in else "disconnected"
        if failed and self.call.timed_out:
            return "timed out"
        return "cancelled" if self.call.cancelled or isinstance(self.error, TaskCancelledError) else "failed"

    @property
    def seconds(self) -> float:
        if self.reply:  # which may have waited for the link, or for a kernel
            return self.reply.seconds
        return (self._ended or time.monotonic()) - self.call.started if self.call.started else 0

    @property
    def heading(self) -> str:
        return f"job {self.name} · {self.shell.name} · {self.state}"

    def __repr__(self) -> str:
        return f"<{self.heading} · {format_seconds(self.seconds)}>"

    def run(self) -> None:
        try:
            while not self.call.ended:
                self.call.step(_STEP)
                self._tell()
            result = self.call.talk.result
            self.reply = result.client.value_of(result)  # not `get`, which would connect anew after a disconnect
        except Exception as error:  # the shell or the connection has gone; `%nbray wait` raises it
            self.error = error
        self._ended = time.monotonic()
        try:
            if self.transcript:
                self.transcript.close()
            if not self._jobs.exiting:
                self.tell_end(Outcome())
        finally:
            self.done.set()

    def tell_end(self, outcome: Outcome) -> None:
        notes = [f"{type(self.error).__name__}: {self.error}"] if self.error and self.state in _BAD else []
        files = self.reply.files if self.reply else ()
        self.status.show(summary(self.heading, self.seconds, outcome, files), notes + outcome.notes)

    def _tell(self) -> None:
        line = self.heading
        if self.state == "queued":
            ahead = [
                job.name for job in itertools.takewhile(lambda job: job is not self, self._jobs.on(self.shell.name))
            ]
            line += f" behind {', '.join(ahead)}" if ahead else ""
        line += self._warning
        if line != self._told:
            self._told = line
            self.status.show(line)


class Jobs:
    def __init__(self, workspace: "Workspace") -> None:
        self.pending: list[Job] = []
        """Those whose variables have not been taken in, oldest first."""
        self.all: dict[str, Job] = {}
        self.exiting = False
        """Whether IPython is being taken apart, and can show nothing more."""
        self._failed: list[Job] = []
        self._workspace = workspace
        self._numbers = itertools.count(1)
        atexit.register(self.before_exit)

    def close(self) -> None:
        atexit.unregister(self.before_exit)
        self.orphan()

    def free_name(self, name: str | None) -> str:
        while not name:
            name = candidate if (candidate := f"job{next(self._numbers)}") not in self.all else None
        if name in self.all and not self.all[name].done.is_set():
            raise UsageError(f"The job {name} is {self.all[name].state}. Use another name, or `%nbray cancel {name}`.")
        return name

    def named(self, name: str) -> Job:
        if name not in self.all:
            raise UsageError(f"There is no job named {name}.{did_you_mean(name, self.all)} `%nbray jobs` lists them.")
        return self.all[name]

    def on(self, shell: str | None) -> list[Job]:
        return [job for job in self.pending if shell in (None, job.shell.name)]

    def before_reading(
        self, source: str, also: Iterable[str], status: StatusLine, *, queued_on: str | None = None
    ) -> None:
        """Wait for the jobs that set what this cell reads. If one of them failed to, raise its error, once.

        A job that is `queued_on` a shell follows that shell's other jobs without waiting here.
        """
        if not self.pending and not self._failed:
            return
        workspace, also = self._workspace, list(also)
        claims, tickets = Claims(workspace.ipython, source), workspace.variables.awaited(source, also)
        reads = claims.reads | set(also)
        # A cell that changes the same object goes ahead, and the job's end names the conflict.
        looked_at = reads - claims.changes
        needed = [
            job
            for job in self.pending
            if job.ticket in tickets
            or job.may_change & looked_at
            or (job.ticket and workspace.variables.reaches(looked_at, job.ticket, job.may_change))
        ]
        self.wait([job for job in needed if job.shell.name != queued_on], status)
        self._failed = [job for job in self._failed if not job.reported]
        for job in self._failed:
            if any(job.unmet.get(name) == id(workspace.ipython.user_ns.get(name)) for name in reads):
                self.raise_failure(job)

    def start(
        self, name: str, shell: Shell, ticket: Ticket | None, call: Call, debug: Callable[[], None] | None = None
    ) -> Job:
        job = Job(self._workspace, name, shell, ticket, call)
        job.debug = debug
        self.pending.append(job)
        self.all.pop(name, None)
        self.all[name] = job
        for old in [each for each in self.all.values() if each not in self.pending][:-_REMEMBERED]:
            del self.all[old.name]
        threading.Thread(target=job.run, name=f"nbray-job-{name}", daemon=True).start()
        return job

    def detach(self, shell: Shell, ticket: Ticket | None, call: Call) -> Job:
        """Leave a call that the kernel was waiting for to run on as a job."""
        name = self.free_name(None)
        if ticket is not None:
            self._workspace.variables.detach(ticket, name)
        call.started = call.started or call.submitted
        shell.settings = None
        return self.start(name, shell, ticket, call)

    def orphan(self, shell: Shell | None = None) -> None:
        """This shell, or every one, is gone, and nothing more will come of its jobs."""
        self.pending = [job for job in self.pending if shell not in (None, job.shell)]

    def wait(self, jobs: Iterable[Job], status: StatusLine, quietly: bool = False) -> None:
        """Wait for these jobs and those ahead of them, and take in their variables. Stop leaves them running."""
        started, wanted = time.monotonic(), list(dict.fromkeys(jobs))
        for job in list(wanted):
            ahead = self.on(job.shell.name)
            wanted += [each for each in ahead[: ahead.index(job)] if each not in wanted] if job in ahead else []
        if quietly:
            for job in wanted:
                job.done.wait()
        if running := [job for job in wanted if not job.done.is_set()]:
            what = _the(running)
            status.show(f"Waiting for {what}…")
            try:
                for job in running:
                    while not job.done.wait(TICK):
                        pass
            except KeyboardInterrupt:
                status.show(f"Stopped waiting for {what}.")
                raise KeyboardInterrupt(f"Stopped waiting for {what}. `%nbray cancel` stops a job.") from None
            status.waited = f" · waited {format_seconds(time.monotonic() - started)} for {what}"
            status.show(f"Waited {format_seconds(time.monotonic() - started)} for {what}.")
        self.collect()

    def before_exit(self) -> None:
        """Waits, as Python does for threads. A Jupyter kernel is killed if it lingers, so there it only tells."""
        running = [job for job in self.pending if not job.done.is_set() and not job.call.cancelled]
        if running and api.is_initialized() and not self.exiting:
            self._see_off(running)
        self.exiting = True

    def _see_off(self, running: list[Job]) -> None:
        workspace = self._workspace
        # By now a kernel's own streams lead nowhere.
        say, what = partial(print, file=sys.__stderr__, flush=True), _the(running)
        if session := workspace.connection.session_name:
            say(f"nbray: leaving {what} running in the session {session}.")
        elif workspace.front.jupyter:
            say(f"nbray: the kernel is shutting down, which ends {what}. A last cell with `%nbray wait` prevents this.")
        else:
            say(f"nbray: waiting for {what} before exiting. Ctrl-C stops that.")
            with contextlib.suppress(KeyboardInterrupt):
                for job in running:
                    job.done.wait()

    def waiting_notice(self, shell: str) -> Callable[[], None] | None:
        """For a call that queues behind jobs: says so once it has waited a moment."""
        if not self.on(shell):
            return None
        started, status = time.monotonic(), StatusLine(self._workspace.ipython)

        def notice() -> None:
            ahead = [job.name for job in self.on(shell) if not job.done.is_set()]
            if ahead and not status.drawn and time.monotonic() - started > _PATIENCE:
                status.show(f"The shell {shell} answers when it has run {', '.join(ahead)}.")

        return notice

    def collect(self) -> None:
        """Take in the variables of the jobs that have ended, each shell's in order."""
        busy: set[Shell] = set()
        for job in list(self.pending):
            if job.shell in busy or not job.done.is_set():
                busy.add(job.shell)
            elif job in self.pending:
                with StopButton():
                    self.pending.remove(job)
                    self._take_in(job)

    def raise_failure(self, job: Job) -> None:
        job.reported = True
        if job.state in ("finished", "cancelled"):
            return
        if job.reply and job.reply.failed:
            failed = job.reply.failed
            raise self._workspace.tracebacks.adopt(rebuild(failed), failed.traceback, False, job.debug)
        assert job.error is not None
        raise job.error

    def _take_in(self, job: Job) -> None:
        workspace, notes = self._workspace, []
        namespace = workspace.ipython.user_ns
        promised = job.may_change | (job.ticket.names.writes if job.ticket else set())
        before = {name: namespace.get(name) for name in promised}
        if job.take_in and not isinstance(job.error, ConnectionError):
            outcome = job.take_in()
            job.tell_end(outcome)
            notes = list(outcome.notes)
        elif isinstance(job.error, DEATHS) and not job.call.inherited:
            assert isinstance(job.error, RayError)
            job.error = workspace.death_of(job.shell, job.error)
            job.tell_end(Outcome())
        elif job.ticket is not None and job.reply is None:
            workspace.variables.abandon(job.ticket)
        elif job.ticket is not None and job.reply is not None:
            outcome = workspace.variables.receive(job.ticket, job.reply.variables)
            job.shell.answered = True
            job.reply.variables = None
            job.tell_end(outcome)
            notes = list(outcome.notes)
        job.ticket = None
        job.call.let_go()
        if job.reply:
            workspace.disk.note_written(job.reply.files)
        if job.state in ("failed", "timed out"):
            failed = job.reply.failed if job.reply else None
            cause = f"{failed.name}: {failed.message}" if failed else str(job.error)
            notes.append(f"The job {job.name} {job.state}. {cause}")
            job.unmet = {name: id(value) for name, value in before.items() if namespace.get(name) is value}
            self._failed = [*self._failed[-_REMEMBERED:], job]
            workspace.tracebacks.debug_remote = job.debug if failed else None
        if notes:  # here as well, since the job's own cell may be far up the page
            StatusLine(workspace.ipython).show("", notes)


def _the(jobs: list[Job]) -> str:
    return f"the job{'s' * (len(jobs) > 1)} {', '.join(job.name for job in jobs)}"
