"""What the kernel calls: the shell as an actor, and one copy of an `--each` cell as a task."""

import contextlib
import platform
import time
from functools import cache
from typing import Any

from IPython.core.completer import IPCompleter

from nbray import api
from nbray.api.connection import connected
from nbray.cells import protocol
from nbray.cells.errors import pickles_of, unpickle
from nbray.cells.protocol import Cell, Failed, Front, Reply, Request
from nbray.cells.settings import Settings, ShellSettings
from nbray.cells.shell.channel import Channel
from nbray.cells.shell.disk import ShellDisk
from nbray.cells.shell.failures import add_advice
from nbray.cells.shell.interpreter import Interpreter, message_of
from nbray.cells.variables import ShellVariables


class RemoteShell:
    """Runs the notebook's cells one at a time, on its process's main thread, and keeps their variables."""

    def __init__(self, front: Front) -> None:
        connected().acts_for_its_caller = True
        self._channel = Channel(lambda question, ask: self._variables.serve(question, ask))
        self._ipython = Interpreter.start(front, self._channel)
        self._ipython.explain = self._explain
        self._variables = ShellVariables(self._ipython, api.put, api.get)
        self._settings = ShellSettings(self._ipython, protocol.KERNEL_EXTENSIONS, front.private)
        self._agreed: Settings | None = None
        self._disk = ShellDisk(front, self._channel)
        self._host = platform.node()

    def run(self, request: Request) -> Reply:
        with self._channel.open():
            error = self._prepare(request, self._variables.begin, request.variables, self._channel.ask_about_variables)
            before = self._agreed = self._agreed or self._settings.read()
            error = error or self._work(request)
            after = self._settings.read()
            if request.job and after != before:  # a job returns no settings, so it must not keep any
                self._settings.write(before)
                after = before
            self._agreed = after
            self._settings.hooks.offer()
            report = self._variables.finish(self._take_result())
            return self._reply(request, report, error, None if after == before else after)

    def run_copy(self, request: Request, snapshot: Any, index: int) -> Reply:
        with self._channel.open():
            error = self._prepare(request, self._variables.begin_copy, snapshot, index) or self._work(request)
            return self._reply(request, self._variables.finish_copy(self._take_result()), error, None)

    @api.method(name="%%remote: variables")
    def serve(self, question: Any, parent_id: str = "") -> Any:
        """Answer the kernel about variables, outside a cell."""
        with self._channel.open(), self._ipython.builtin_trap:
            self._set_parent(parent_id)
            with self._channel.interruptible():
                return self._channel.serve(question)

    @api.method(name="%%remote: variables")
    def take_note(self, question: Any) -> None:
        """Like `serve`, with nobody waiting."""
        self._channel.serve(question)

    @api.method(name="%%remote: help")
    def complete(self, name: str, key: Any, line: str) -> tuple[str, list[str]]:
        """The end of `line` that is being completed, and what can replace it."""
        completer = IPCompleter(shell=self._ipython, namespace={name: self._variables.peek(key)}, use_jedi=False)
        completer.evaluation = "limited"
        text, matches = completer.complete(line_buffer=line, cursor_pos=len(line))
        return text, list(matches)

    @api.method(name="%%remote: help")
    def describe(self, name: str, key: Any, path: str, detail_level: int, omit_sections: Any) -> protocol.Bundle | None:
        """What `path?` shows, where `path` is `name` or an attribute of it."""
        found = self._ipython._ofind(path, [("Interactive", {name: self._variables.peek(key)})])
        if not found.found:
            return None
        bundle: protocol.Bundle = self._ipython.inspector._get_info(
            found.obj, path, info=found, detail_level=detail_level, omit_sections=omit_sections
        )
        return bundle

    def _prepare(self, request: Request, lay_out: Any, *args: Any) -> BaseException | None:
        self._began = time.monotonic()
        self._set_parent(request.parent_id)
        self._disk.enter(request.disk)
        self._ipython.traceback = None
        if request.settings:
            self._settings.write(request.settings)
            self._agreed = None
        try:
            with self._ipython.builtin_trap:
                lay_out(*args)
            self._settings.hooks.adopt()
        except BaseException as error:  # unpickling runs the user's code
            self._explain(error)
            self._ipython.traceback = (error, self._ipython.InteractiveTB.get_exception_only(type(error), error))
            if isinstance(request.work, Cell):
                request.work.show_error = False
            return error
        return None

    def _work(self, request: Request) -> BaseException | None:
        started = time.monotonic()  # before the kernel's clock for --timeout starts, so that it never runs behind
        if request.announce:
            self._channel.show(protocol.Started())
        if isinstance(request.work, Cell):
            if request.work.last_error and (last := unpickle(request.work.last_error)):
                self._ipython.set_last_error(last)
            error = self._ipython.execute(request.work, started)
            self._disk.stale.after_cell(request.work.source)
            return error
        with contextlib.suppress(KeyboardInterrupt), self._channel.interruptible():
            self._ipython.kernel.deliver(request.work.message)
        return None

    def _take_result(self) -> Any:
        value, self._ipython.displayhook.value = self._ipython.displayhook.value, None
        return value

    def _reply(self, request: Request, report: Any, error: BaseException | None, settings: Settings | None) -> Reply:
        failed = None
        if error is not None:
            drawn, self._ipython.traceback = self._ipython.traceback, None
            lines = drawn[1] if drawn and drawn[0] is error else None
            shown = lines is None or (isinstance(request.work, Cell) and request.work.show_error)
            failed = Failed(type(error).__name__, message_of(error), pickles_of(error), lines, shown)
        moved, files = self._disk.moved(), self._disk.written()
        return Reply(report, failed, settings, moved, files, self._host, time.monotonic() - self._began)

    def _set_parent(self, parent_id: str) -> None:
        if self._ipython.front.jupyter:
            self._ipython.kernel.parent_id = parent_id

    def _explain(self, error: BaseException) -> None:
        self._variables.explain(error)
        separate = not self._ipython.front.private
        add_advice(error, lambda path: separate and self._channel.consult(protocol.Exists(path)))


@cache
def _shell_of_this_worker(front: Front) -> RemoteShell:
    return RemoteShell(front)


def run_copy(front: Front, request: Request, snapshot: Any, index: int) -> Reply:
    """A shell takes over its process, so these tasks must have workers of their own."""
    return _shell_of_this_worker(front).run_copy(request, snapshot, index)
