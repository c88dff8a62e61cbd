"""`--each`: copies of a cell, one for each value, run in parallel as tasks."""

import ast
import contextlib
import reprlib
import time
import warnings
from collections.abc import Iterator
from typing import Any

from IPython.core.error import UsageError
from tqdm.auto import tqdm

from nbray import api
from nbray.api.conversation import Conversation
from nbray.api.submit import apart
from nbray.cells.errors import rebuild
from nbray.cells.protocol import Cell, Output, Reply
from nbray.cells.shell import run_copy
from nbray.cells.variables import Outcome, VariableError
from nbray.exceptions import RayError
from nbray.magics.call import Call
from nbray.magics.flags import Flags
from nbray.magics.panels import cancel_button
from nbray.magics.screen import Screen
from nbray.magics.shells import as_options, hash_seed, held_by
from nbray.magics.status import StatusLine, summary, worth_telling
from nbray.magics.stop import StopButton
from nbray.magics.workspace import Workspace

# Tasks with different environments never share a worker, which keeps the copies' shells away from other tasks.
_OWN_WORKERS = {"NBRAY_CELL_COPIES": "1"}
_POLL = 0.01
_GRACE = 1.0


class _Copy:
    """Holds its output until the copies before it have shown theirs, so that the page reads as a loop's would."""

    def __init__(self, workspace: Workspace, talk: Conversation, timeout: float | None) -> None:
        self.call = Call(workspace, "", talk, self, timeout)
        self.call.attended = False
        self.reply: Reply | None = None
        self._screen: Screen | None = None
        self._held: list[Output] = []

    @property
    def behind(self) -> bool:
        return self._screen is not None and self._screen.behind

    def show(self, event: Output) -> None:
        if self._screen:
            self._screen.show(event)
        else:
            self._held.append(event)

    def rest(self) -> None:
        if self._screen:
            self._screen.rest()

    def take(self, screen: Screen) -> None:
        held, self._held, self._screen = self._held, [], screen
        for event in held:
            screen.show(event)


def run_each(workspace: Workspace, cell: Cell, flags: Flags) -> None:
    assert flags.each is not None
    (name, expression), ipython = flags.each, workspace.ipython
    started, status = time.monotonic(), StatusLine(ipython)
    _check_ending(cell, flags)
    values = _values(workspace, expression)
    workspace.jobs.before_reading(cell.source, flags.also, status)
    workspace.make_room(held_by(flags.resources))
    request = workspace.request(None, cell, None, announce=True)
    request.settings = workspace.settings.read()
    also = [*flags.also, *workspace.settings.hooks.offer()]
    snapshot = api.put(workspace.variables.snapshot(cell.source, name, values, also=also, env=flags.env))
    task = apart(api.remote(run_copy)).options(
        **as_options(flags.resources),
        max_retries=0,
        runtime_env={"env_vars": _OWN_WORKERS | hash_seed()},
        name=f"%%remote --each {name}",
    )
    talks = (Conversation(task, workspace.front, request, snapshot, index) for index in range(len(values)))
    sweep = _Sweep(workspace, talks, [f"{name}={reprlib.repr(value)}" for value in values], flags.timeout)
    with tqdm(total=len(values), desc=name, unit="cell") as bar:
        try:
            replies = sweep.run(bar)
        except BaseException:
            _keep_finished(workspace, sweep.finished(), f"{flags.into}_partial")
            raise
    ipython.user_ns[flags.into] = [workspace.variables.unpack(reply.variables) for reply in replies]
    seconds, files = time.monotonic() - started, {name: file for reply in replies for name, file in reply.files.items()}
    workspace.disk.note_written(files)
    if replies and (files or worth_telling(Outcome(), seconds)) and not sweep.screen.clear_pending:
        hosts = ", ".join(sorted({reply.host for reply in replies}))
        status.show(
            summary(
                f"{len(replies)} {'copies' if replies[1:] else 'copy'} on {hosts}", seconds, Outcome(), sorted(files)
            )
        )


def _keep_finished(workspace: Workspace, replies: dict[int, Reply], name: str) -> None:
    results = {}
    for index, reply in replies.items():
        with contextlib.suppress(VariableError):  # the error that ended the sweep matters more
            results[index] = workspace.variables.unpack(reply.variables)
    if results:
        workspace.ipython.user_ns[name] = results
        note = (
            f"`{name}` has the results of the copies that finished ({len(results)}), by the position of their values."
        )
        StatusLine(workspace.ipython).show("", [note])


def _check_ending(cell: Cell, flags: Flags) -> None:
    with contextlib.suppress(SyntaxError), warnings.catch_warnings(action="ignore"):
        match ast.parse(cell.python).body:
            case [*_, ast.Assign(targets=[ast.Name(id=name)])]:
                raise UsageError(
                    f"`{flags.into}` gets each copy's last expression, and this cell ends in an assignment. "
                    f"Add a last line with just `{name}`."
                )


def _values(workspace: Workspace, expression: str) -> list[Any]:
    workspace.before_local_cell(expression)
    values = workspace.ipython.ev(expression)
    try:
        iterator = iter(values)
    except TypeError:
        raise UsageError(f"--each needs several values, such as a list, and {expression} is {values!r}.") from None
    return list(iterator)


class _Sweep:
    """The first copy to fail stops the rest, as it would end a loop."""

    def __init__(self, workspace: Workspace, talks: Iterator[Conversation], labels: list[str], timeout: float | None):
        self.screen = workspace.screen()
        self._workspace, self._talks, self._labels, self._timeout = workspace, talks, labels, timeout
        self._window = max(8, 4 * int(api.cluster_resources().get("CPU", 1)))
        self._copies: list[_Copy] = []
        self._running: dict[int, _Copy] = {}

    def run(self, bar: Any) -> list[Reply]:
        shown = 0
        with StopButton() as button, cancel_button("workers"):
            self.screen.hurried = lambda: button.presses > 0
            try:
                while shown < len(self._labels):
                    self._submit()
                    self._copies[shown].take(self.screen)
                    for index, copy in list(self._running.items()):
                        copy.call.step(_POLL if index == shown else 0)
                        if copy.call.ended or copy.call.overdue:
                            self._finish(index, copy)
                            bar.update()
                    if button.presses:
                        raise KeyboardInterrupt("The copies were stopped.")
                    while shown < len(self._copies) and self._copies[shown].reply:
                        self._copies[shown].take(self.screen)
                        shown += 1
            finally:
                self.screen.close()
                self._stop_the_rest()
        return [copy.reply for copy in self._copies if copy.reply]

    def finished(self) -> dict[int, Reply]:
        return {index: copy.reply for index, copy in enumerate(self._copies) if copy.reply and not copy.reply.failed}

    def _submit(self) -> None:
        while len(self._running) < self._window and (talk := next(self._talks, None)):
            self._running[len(self._copies)] = copy = _Copy(self._workspace, talk, self._timeout)
            self._copies.append(copy)

    def _finish(self, index: int, copy: _Copy) -> None:
        note = f"This was the copy with {self._labels[index]}. Those still running were stopped."
        if not copy.call.ended:
            raise TimeoutError(f"The cell ran past --timeout. {note}")
        del self._running[index]
        try:
            copy.reply = reply = copy.call.take_result()
        except RayError as error:
            copy.take(self.screen)
            error.add_note(note)
            raise
        if failed := reply.failed:
            for finished in self._copies[: index + 1]:
                finished.take(self.screen)
            lines = failed.traceback and [*failed.traceback, note]
            raise self._workspace.tracebacks.adopt(rebuild(failed), lines, failed.shown, None)

    def _stop_the_rest(self) -> None:
        calls = [copy.call for copy in self._running.values()]
        with contextlib.suppress(ConnectionError):
            for call in calls:
                call.viewer = _Copy(self._workspace, call.talk, None)  # never shown
                call.cancel()
            deadline = time.monotonic() + _GRACE
            while (calls := [call for call in calls if not call.ended]) and time.monotonic() < deadline:
                for call in calls:
                    call.step(_POLL / len(calls))
            for call in calls:
                api.cancel(call.talk.result, force=True)
            for call in calls:
                with contextlib.suppress(RayError):
                    api.get(call.talk.result)
