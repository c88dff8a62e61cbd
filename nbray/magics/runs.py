"""Runs a cell in a shell, from its variables going out to its error being raised here."""

import time
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from nbray import api
from nbray.api.conversation import Conversation
from nbray.cells.errors import rebuild
from nbray.cells.protocol import Cell, CommMessage, Reply
from nbray.cells.variables import Outcome, Ticket
from nbray.exceptions import TaskCancelledError
from nbray.magics.call import DEATHS, Call, Viewer
from nbray.magics.claims import Claims
from nbray.magics.flags import Flags, did_you_mean
from nbray.magics.panels import cancel_button
from nbray.magics.screen import Screen
from nbray.magics.shells import Shell, describe, held_by
from nbray.magics.status import StatusLine, summary, worth_telling

if TYPE_CHECKING:
    from nbray.magics.workspace import Workspace

_PATIENCE = 3.0


def run_cell(workspace: "Workspace", cell: Cell, flags: Flags) -> Any:
    """Returns the last expression, or a placeholder for it."""
    started, status, screen = time.monotonic(), StatusLine(workspace.ipython), workspace.screen()
    shell = _shell_when_free(workspace, cell.source, flags, status)
    ticket, call = _submit(workspace, shell, cell, flags, screen)
    # Worth a word: a mistyped name starts a shell too, and tasks cannot use what a shell holds.
    new = bool(flags.on or shell.resources) and not shell.answered

    def say_if_waiting() -> None:
        if not shell.answered and call.started is None and not status.drawn and time.monotonic() - started > _PATIENCE:
            needs = f", with {describe(shell.resources)}" if shell.resources else ""
            status.show(f"Waiting for the shell {shell.name} to start{needs}…")

    with cancel_button(shell.name):
        reply, outcome = _attend(workspace, shell, ticket, call, screen, say_if_waiting)
    seconds = time.monotonic() - started
    if cell.show_result and outcome.result is not None:
        workspace.variables.remember(outcome.result)
    for name in () if reply.failed else (*flags.also, *flags.fetch, *flags.keep):
        if name != "_" and name not in (namespace := workspace.ipython.user_ns):
            outcome.notes.append(
                f"A flag names `{name}`, and there is no such variable.{did_you_mean(name, namespace)}"
            )
    # After `clear_output(wait=True)`, one more output would wipe the last frame of an animation.
    if outcome.notes or ((new or reply.files or worth_telling(outcome, seconds)) and not screen.clear_pending):
        line = (
            summary(f"{'new shell ' * new}{shell.name} on {reply.host}", seconds, outcome, reply.files) + status.waited
        )
        if new and shell.resources:
            line += f" · holds {describe(held_by(shell.resources))} until `%nbray restart {shell.name}`"
        (StatusLine(workspace.ipython) if screen.clears else status).show(line, outcome.notes)
    if reply.failed:
        error = rebuild(reply.failed)
        debug = partial(_debug, workspace, shell, cell.source)
        raise workspace.tracebacks.adopt(error, reply.failed.traceback, reply.failed.shown, debug)
    if call.press_unanswered:
        raise KeyboardInterrupt("The cell had just ended, and its variables have arrived.")
    return outcome.result


def start_job(workspace: "Workspace", cell: Cell, flags: Flags) -> None:
    jobs = workspace.jobs
    name = jobs.free_name(flags.job)
    shell_name, _ = workspace.shells.find(flags.on, flags.resources)
    jobs.before_reading(cell.source, flags.also, StatusLine(workspace.ipython), queued_on=shell_name)
    shell = workspace.open_shell(flags.on, flags.resources)
    ticket, call = _submit(workspace, shell, cell, flags, workspace.screen(), job=name)
    job = jobs.start(name, shell, ticket, call, partial(_debug, workspace, shell, cell.source))
    job.may_change = Claims(workspace.ipython, cell.source).may_change
    api.cluster_resources()  # messages keep their order, so the server has the job once it answers this


def deliver_to_widget(workspace: "Workspace", shell: Shell, message: dict[str, Any], names: Iterable[str]) -> None:
    """A browser's message runs the user's callbacks, which read and change variables as a cell does."""
    flags, screen = Flags(on=shell.name, also=list(names)), workspace.screen()
    shell = _shell_when_free(workspace, "", flags, StatusLine(workspace.ipython))
    ticket, call = _submit(workspace, shell, CommMessage(message), flags, screen)
    _attend(workspace, shell, ticket, call, screen)


def _shell_when_free(workspace: "Workspace", source: str, flags: Flags, status: StatusLine) -> Shell:
    jobs = workspace.jobs
    if jobs.pending:
        name, _ = workspace.shells.find(flags.on, flags.resources)
        jobs.wait(jobs.on(name), status)
    jobs.before_reading(source, flags.also, status)
    return workspace.open_shell(flags.on, flags.resources)


def _submit(
    workspace: "Workspace", shell: Shell, work: Cell | CommMessage, flags: Flags, viewer: Viewer, job: str | None = None
) -> tuple[Ticket, Call]:
    source = work.source if isinstance(work, Cell) else ""
    settings = workspace.settings.read()
    also = [*flags.also, *workspace.settings.hooks.offer()]
    variables = workspace.variables
    ticket = variables.send(shell.name, source, also=also, fetch=flags.fetch, keep=flags.keep, env=flags.env, job=job)
    try:
        announce = bool(job or flags.timeout) or not shell.answered
        request = workspace.request(shell, work, ticket.request, job=bool(job), announce=announce)
        if job or settings != shell.settings:
            request.settings = settings
        talk = Conversation(shell.run, request)
    except BaseException:
        variables.abandon(ticket)
        raise
    shell.settings = None if job else settings  # a job may be cancelled before it starts
    if isinstance(work, Cell):
        workspace.succession.keep(shell, ticket, talk)
    call = Call(workspace, shell.name, talk, viewer, flags.timeout)
    call.widget_names = lambda: workspace.names_in(" ".join([source, *flags.also]))
    return ticket, call


def _attend(
    workspace: "Workspace", shell: Shell, ticket: Ticket, call: Call, screen: Screen, on_tick: Any = None
) -> tuple[Reply, Outcome]:
    screen.hurried = lambda: call.cancelled
    with call.button:
        try:
            reply: Reply | None = call.take_result() if call.attend(on_tick) else None
        except TaskCancelledError:
            shell.settings = None
            workspace.variables.abandon(ticket)
            raise KeyboardInterrupt("The cell was stopped before it began.") from None
        except DEATHS as error:
            raise workspace.death_of(shell, error) from None
        except KeyboardInterrupt:
            reply = None
        except Exception:
            if call.ended or not api.is_initialized():
                shell.settings = None
                workspace.variables.abandon(ticket)
            else:  # the fault is in showing its output, and the cell runs on
                workspace.jobs.detach(shell, ticket, call)
            raise
        finally:
            screen.close()
        if reply is None:
            job = workspace.jobs.detach(shell, ticket, call)
            kind, why = (TimeoutError, "ran past --timeout and ") if call.timed_out else (KeyboardInterrupt, "")
            raise kind(
                f"The cell {why}is still stopping, as the job {job.name}. "
                f"`%nbray wait` waits for it, and `%nbray restart {shell.name}` ends its shell."
            )
        shell.answered = True
        workspace.follow(shell, reply)
        outcome = workspace.variables.receive(ticket, reply.variables)
        workspace.settings.hooks.adopt()
    return reply, outcome


def _debug(workspace: "Workspace", shell: Shell, source: str) -> None:
    if not workspace.connected() or workspace.shells.get(shell.name) is not shell:
        raise RuntimeError(f"The shell {shell.name}, where that error happened, has ended since.")
    run_cell(workspace, workspace.cell("%debug"), Flags(on=shell.name, also=workspace.names_in(source)))
