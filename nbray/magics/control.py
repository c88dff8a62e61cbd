"""The subcommands of `%nbray`."""

import os
import shlex
from collections.abc import Callable
from typing import Any, NamedTuple

from IPython.core.error import UsageError

from nbray import api
from nbray.magics import panels
from nbray.magics.extension import Extension
from nbray.magics.flags import did_you_mean
from nbray.magics.jobs import Job
from nbray.magics.shells import MAIN, describe
from nbray.magics.status import StatusLine, format_seconds
from nbray.magics.table import Table
from nbray.magics.workspace import Workspace
from nbray.wire.units import format_size

_CANCEL_PATIENCE = 2.0


def connect(
    extension: Extension, address: str | None = None, *, session: str | None = None, discard: bool = False
) -> Any:
    last = api.current_connection()
    if last is not None and address is None and (api.is_initialized() or not last.private):
        address = None if last.private and session else last.address
        session = session or last.session_name or None
    if (
        last is not None
        and api.is_initialized()
        and address is not None
        and _canonical(address) == _canonical(last.address)
        and session in (None, last.session_name, last.session)
    ):
        return last
    _end_session(extension, discard)
    info = api.init(address, session=session)
    if info.resumed:
        extension.workspace()
    return info


def disconnect(extension: Extension, *, discard: bool = False, end: bool = False) -> None:
    current, alive = api.current_connection(), api.is_initialized()
    _end_session(extension, discard, end)
    if current is None:
        print("Not connected.")
    elif current.session_name and alive and not end:
        back = shlex.join(["%nbray", "connect", current.address, "--session", current.session_name])
        print(f"Left the session {current.session_name}, which goes on. `{back}` returns to it.")
    else:
        print("The private server has stopped." if current.private else f"Disconnected from {current.address}.")


def status(extension: Extension) -> Any:
    if not api.is_initialized():
        address = os.environ.get("NBRAY_ADDRESS", "").strip()
        if lost := api.current_connection():
            print(f"The connection to {lost.address} has been lost. `%nbray connect {lost.address}` makes a new one.")
        else:
            print(
                f"Not connected. A remote cell will {f'connect to {address}' if address else 'start a private server'}."
            )
        return None
    workspace = extension.workspace()
    rows = list(workspace.connection.rows().items())
    variables = workspace.variables.rows()
    for shell in workspace.shells:
        jobs = [f"{job.name} {job.state}" for job in workspace.jobs.on(shell.name)]
        held = [row for row in variables if shell.name in row.where]
        contents = f"{len(held)} variable{'s' * (len(held) != 1)} ({format_size(sum(row.size for row in held))})"
        parts = [", ".join(jobs) or "idle", describe(shell.resources), contents]
        rows.append((f"Shell {shell.name}", " · ".join(filter(None, parts))))
    if extension.auto:
        rows.append(("Auto", "on: every cell is remote"))
    return Table(None, rows)


def variables(extension: Extension) -> Table:
    workspace = extension.current_workspace()
    rows = [
        (row.name, row.type, format_size(row.size) if row.travels else "stays there", ", ".join(row.where))
        for row in (workspace.variables.rows() if workspace else ())
    ]
    return Table(("Name", "Type", "Size", "Where"), rows, empty="No shell has any variables.")


def jobs(extension: Extension) -> Table:
    workspace = extension.current_workspace()
    rows = [
        (job.name, job.shell.name, job.state, format_seconds(job.seconds) if job.seconds else "")
        for job in (workspace.jobs.all.values() if workspace else ())
    ]
    return Table(("Job", "Shell", "State", "Time"), rows, empty="No jobs. `%%remote --bg` starts one.")


def wait(extension: Extension, name: str | None = None) -> None:
    workspace, chosen = _chosen(extension, name)
    if workspace:
        workspace.jobs.wait(chosen, StatusLine(extension.shell))
        for job in chosen:
            if job.transcript:
                job.transcript.show_what_is_left()
        for job in chosen:
            if name or not job.reported:
                workspace.jobs.raise_failure(job)


def cancel(extension: Extension, name: str | None = None) -> None:
    workspace, chosen = _chosen(extension, name)
    running = [job for job in chosen if not job.done.is_set()]
    if workspace is None or not running:
        print(f"The job {name} is not running: it {chosen[0].state}." if name else "No job is running.")
        return
    for job in reversed(running):  # the last first, or each would begin as the one ahead of it stops
        job.call.cancel()
    for job in running:
        job.done.wait(_CANCEL_PATIENCE / len(running))
        way_out = "" if job.done.is_set() else f" `%nbray restart {job.shell.name}` ends its shell."
        print(f"{job.name}: {job.state}.{way_out}")
    workspace.jobs.collect()


def restart(extension: Extension, name: str = MAIN, *, discard: bool = False) -> None:
    workspace = extension.current_workspace()
    if workspace is None or (name == MAIN and workspace.shells.get(MAIN) is None):
        print(f"The shell {name} is not running. The next remote cell starts it.")
        return
    shell = workspace.shells.named(name)
    if not discard and (reason := workspace.worth_keeping(name)):
        raise UsageError(f"The shell {name} {reason} To restart it all the same, add --discard.")
    for job in workspace.jobs.on(name):
        job.call.cancelled = True
    _say_discarded(workspace.end_shell(shell))
    print(f"The next cell for {name} starts in a fresh process.")


def auto(extension: Extension, switch: str | None = None) -> None:
    if switch is not None:
        if switch.lower() not in ("on", "off"):
            raise UsageError("Write `%nbray auto on` or `%nbray auto off`.")
        extension.auto = switch.lower() == "on"
    print(
        "Every cell is remote, until `%nbray auto off`." if extension.auto else "Only cells with %%remote are remote."
    )


def debug(extension: Extension) -> None:
    if extension.tracebacks.debug_remote is None:
        raise UsageError("No remote cell has failed, so there is nothing to debug.")
    extension.tracebacks.debug_remote()


class _Command(NamedTuple):
    run: Callable[..., Any]
    argument: str = ""
    flags: tuple[str, ...] = ()


_COMMANDS = {
    "connect": _Command(connect, "ADDRESS", ("--session NAME", "--discard")),
    "disconnect": _Command(disconnect, "", ("--discard", "--end")),
    "status": _Command(status),
    "vars": _Command(variables),
    "jobs": _Command(jobs),
    "wait": _Command(wait, "JOB"),
    "cancel": _Command(cancel, "JOB"),
    "restart": _Command(restart, "NAME", ("--discard",)),
    "auto": _Command(auto, "on|off"),
    "debug": _Command(debug),
    "panel": _Command(panels.panel),
    "logs": _Command(panels.logs, "WORKER"),
    "timeline": _Command(panels.timeline, "FILE"),
}


def dispatch(extension: Extension, line: str) -> Any:
    try:
        name, *words = shlex.split(line, comments=True) or ["status"]
    except ValueError as error:
        raise UsageError(f"%nbray: {error}.") from None
    if name not in _COMMANDS:
        raise UsageError(f"%nbray has no command {name!r}.{did_you_mean(name, _COMMANDS)} `%nbray?` lists them.")
    command = _COMMANDS[name]
    values = _take_values(words, [flag.split()[0] for flag in command.flags if " " in flag])
    flags = [word for word in words if word.startswith("-")]
    arguments = [word for word in words if not word.startswith("-")]
    usage = " ".join([f"%nbray {name}", *(f"[{word}]" for word in (command.argument, *command.flags) if word)])
    for flag in flags:
        if flag.startswith("--token"):
            raise UsageError(
                "A token would be saved with the notebook. Use `nbray login`, or the environment variable NBRAY_TOKEN."
            )
        if flag not in command.flags:
            hint = did_you_mean(flag, [each.split()[0] for each in command.flags])
            raise UsageError(f"There is no flag {flag}.{hint} The form is `{usage}`.")
    if len(arguments) > bool(command.argument):
        raise UsageError(f"Too many words. The form is `{usage}`.")
    return command.run(extension, *arguments, **values, **{flag[2:]: True for flag in flags})


def _take_values(words: list[str], flags: list[str]) -> dict[str, str]:
    """Removes these flags, with their values, from the words."""
    values = {}
    for flag in flags:
        for at in reversed([at for at, word in enumerate(words) if word.partition("=")[0] == flag]):
            _, given, value = words.pop(at).partition("=")
            if not given and at < len(words) and not words[at].startswith("--"):
                value = words.pop(at)
            if not value:
                raise UsageError(f"{flag} needs a name, as in `{flag} thesis`.")
            values[flag[2:]] = value
    return values


def _canonical(address: str) -> str:
    from nbray.client import profiles
    from nbray.client.address import SshAddress, parse

    if address == "local":
        return address
    url = parse(profiles.load(address).address if profiles.NAME.fullmatch(address) else address)
    return url.url if isinstance(url, SshAddress) else str(url)


def _end_session(extension: Extension, discard: bool, end_if_named: bool = False) -> None:
    workspace = extension.current_workspace()
    goes_on = workspace is not None and bool(workspace.connection.session_name) and not end_if_named
    if workspace and goes_on:
        workspace.succession.update()
        for job in workspace.jobs.pending:
            job.left_in = workspace.connection.session_name
    elif workspace and not discard and api.is_initialized() and (reason := workspace.worth_keeping(None)):
        raise UsageError(f"This would end the session, which {reason} To end it all the same, add --discard.")
    lost = extension.close_workspace()
    api.shutdown(end_session=end_if_named)
    if not goes_on:
        _say_discarded(lost)


def _say_discarded(names: list[str]) -> None:
    if names:
        print(f"Discarded {', '.join(names)}.")


def _chosen(extension: Extension, name: str | None) -> tuple[Workspace | None, list[Job]]:
    workspace = extension.current_workspace()
    if workspace is None:
        if name:
            raise UsageError(f"There is no job named {name}: none has been started.")
        return None, []
    return workspace, [workspace.jobs.named(name)] if name else list(workspace.jobs.all.values())
