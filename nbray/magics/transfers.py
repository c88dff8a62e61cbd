"""`%put` and `%get`."""

import re
import time

from IPython.core.error import UsageError

from nbray.cells.variables import Outcome
from nbray.magics.extension import Extension
from nbray.magics.flags import did_you_mean, parse_names
from nbray.magics.status import StatusLine, summary

_SHELL_FLAG = re.compile(r"(?<!\S)--on(?:=|\s+)(\S+)")


def put(extension: Extension, line: str) -> None:
    shell_flag = _SHELL_FLAG.search(line)
    started, status = time.monotonic(), StatusLine(extension.shell)
    names = _names(extension, "%put", _SHELL_FLAG.sub("", line), status)
    workspace = extension.workspace()
    shell_name, _ = workspace.shells.find(shell_flag[1] if shell_flag else None, {})
    workspace.jobs.wait(workspace.jobs.on(shell_name), status)
    shell = workspace.open_shell(shell_name, {})
    outcome = workspace.variables.put(shell.name, names)
    line = summary(shell.name, time.monotonic() - started, outcome)
    status.show(line if outcome.sent else f"{shell.name} already has {', '.join(names)}", outcome.notes)


def get(extension: Extension, line: str) -> None:
    started, status = time.monotonic(), StatusLine(extension.shell)
    names = _names(extension, "%get", line, status)
    workspace = extension.current_workspace()
    outcome = workspace.variables.get(names) if workspace else Outcome()
    line = summary("local", time.monotonic() - started, outcome)
    status.show(line if outcome.received else f"The kernel already has {', '.join(names)}", outcome.notes)


def _names(extension: Extension, magic: str, line: str, status: StatusLine) -> list[str]:
    try:
        names = parse_names(line.partition("#")[0])
    except ValueError as error:
        raise UsageError(f"{magic}: {error}") from None
    if not names:
        raise UsageError(f"{magic} needs the names of variables, as in `{magic} X, y`.")
    if (workspace := extension.current_workspace()) and workspace.jobs.pending:
        workspace.jobs.wait(workspace.jobs.holding(workspace.variables.awaited("", names)), status)
    namespace = extension.shell.user_ns
    for name in names:
        if name not in namespace:
            raise NameError(f"name {name!r} is not defined.{did_you_mean(name, namespace)}")
    return names
