"""`%put` and `%get`."""

import re
import time
from pathlib import Path

from IPython.core.error import UsageError

from nbray import api
from nbray.api.files import same_place
from nbray.cells.variables import Outcome
from nbray.magics.extension import Extension
from nbray.magics.flags import did_you_mean, parse_names
from nbray.magics.status import StatusLine, summary

_FILE_FLAG = re.compile(r"\s*--file(?:=|\s+|$)")
_SHELL_FLAG = re.compile(r"(?<!\S)--on(?:=|\s+)(\S+)")


def put(extension: Extension, line: str) -> None:
    if path := _path(line, "%put"):
        there = extension.workspace().disk.place_on_server() / same_place(Path(path).expanduser())
        print(f"Copied {path} to {api.put_file(path, there)} on the server.")
        return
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
    if path := _path(line, "%get"):
        there = Path(extension.workspace().disk.place_on_server(), path)
        print(f"Copied {path} from the server to {api.get_file(there, same_place(Path(path)))}.")
        return
    started, status = time.monotonic(), StatusLine(extension.shell)
    names = _names(extension, "%get", line, status)
    workspace = extension.current_workspace()
    outcome = workspace.variables.get(names) if workspace else Outcome()
    line = summary("local", time.monotonic() - started, outcome)
    status.show(line if outcome.received else f"The kernel already has {', '.join(names)}", outcome.notes)


def _path(line: str, magic: str) -> str | None:
    """None if the line does not ask for files."""
    if not (flag := _FILE_FLAG.match(line)):
        return None
    path = line[flag.end() :].strip()
    if not path:
        raise UsageError(f"--file needs a path, as in `{magic} --file data/train.csv`.")
    return path[1:-1] if path[0] == path[-1] and path[0] in "'\"" else path


def _names(extension: Extension, magic: str, line: str, status: StatusLine) -> list[str]:
    if flag := re.search(r"(?<!\S)-\S+", line.partition("#")[0]):
        flags = ["--file", "--on"] if magic == "%put" else ["--file"]
        raise UsageError(f"{magic} takes names, or --file and a path, not {flag[0]}.{did_you_mean(flag[0], flags)}")
    try:
        names = parse_names(line.partition("#")[0])
    except ValueError as error:
        raise UsageError(f"{magic}: {error}") from None
    if not names:
        raise UsageError(f"{magic} needs the names of variables, as in `{magic} X, y`.")
    if workspace := extension.current_workspace():
        workspace.jobs.before_reading("", names, status)
    namespace = extension.shell.user_ns
    for name in names:
        if name not in namespace:
            raise NameError(f"name {name!r} is not defined.{did_you_mean(name, namespace)}")
    return names
