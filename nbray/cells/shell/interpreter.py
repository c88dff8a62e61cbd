"""An InteractiveShell that behaves as the notebook's own does, and shows everything there."""

import asyncio
import builtins
import contextlib
import getpass
import os
import pdb
import sys
import threading
import time
import warnings
from collections.abc import Callable, Coroutine, Iterator
from functools import partial
from typing import Any, NoReturn

from IPython.core import debugger, page
from IPython.core.async_helpers import get_asyncio_loop
from IPython.core.compilerop import CachingCompiler
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.error import UsageError
from IPython.core.interactiveshell import ExecutionResult, InteractiveShell
from traitlets.config import Config

from nbray.cells import protocol
from nbray.cells.protocol import Cell, Front
from nbray.cells.settings import INLINE
from nbray.cells.shell.channel import Channel
from nbray.cells.shell.comms import KernelFacade
from nbray.cells.shell.failures import as_timeout, hide_our_frames

_OUR_MAGICS = ("nbray", "put", "get", "remote")
_MOST_TURNS = 100

# As ipykernel sets them: colours from `!ls`, and no pager that waits for a key.
_JUPYTER_ENVIRONMENT = {
    "TERM": "xterm-color",
    "CLICOLOR": "1",
    "CLICOLOR_FORCE": "1",
    "FORCE_COLOR": "1",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
}


class _Compiler(CachingCompiler):
    """Names a cell as the kernel would have, since the name shows in warnings and tracebacks."""

    cell: Cell | None = None

    def get_code_name(self, raw_code: str, transformed_code: str, number: int) -> str:
        if self.cell is not None and raw_code is self.cell.source:
            return self.cell.filename
        return super().get_code_name(raw_code, transformed_code, number)


class _Publisher(DisplayPublisher):
    shell: Any

    def publish(  # type: ignore[override]
        self, data: Any, metadata: Any = None, *, transient: Any = None, update: bool = False, **_: Any
    ) -> None:
        DisplayPublisher._validate_data(self, data, metadata)
        self.shell.channel.show(protocol.Display(data, metadata, transient, update))

    def clear_output(self, wait: bool = False) -> None:
        self.shell.channel.show(protocol.Clear(wait))


class _ResultHook(DisplayHook):
    """Draws the last expression here, where the value is. `_` and `Out` are the kernel's."""

    shell: Any
    value: Any = None
    drawing = False

    def __call__(self, result: Any = None) -> None:
        cell = self.shell.cell
        if result is None or cell is None:
            return
        if not cell.show_result:
            self.value = result
        elif ";" not in cell.python or not DisplayHook.semicolon_at_end_of_expression(cell.python):
            self.drawing = True
            try:
                data, metadata = self.shell.display_formatter.format(result)
            finally:
                self.drawing = False
            self.value = result
            if data:
                self.shell.channel.show(protocol.Result(data, metadata))


class Interpreter(InteractiveShell):
    """Made by `start`, once in a process."""

    compile: Any
    displayhook: Any
    channel: Channel
    front: Front
    explain: Callable[[BaseException], None]
    """Adds notes to an error before it is drawn."""

    cell: Cell | None = None
    traceback: tuple[BaseException, list[str]] | None = None
    """The last one that the running cell drew."""

    @classmethod
    def start(cls, front: Front, channel: Channel) -> "Interpreter":
        config = Config({"HistoryManager": {"enabled": False}, "InteractiveShell": {"cache_size": 0}})
        os.environ["MPLBACKEND"] = INLINE
        if "matplotlib" in sys.modules:  # an earlier task of this worker imported it
            sys.modules["matplotlib"].use(INLINE)
        if front.jupyter:
            os.environ.update(_JUPYTER_ENVIRONMENT)
            config.IPKernelApp.name = "nbray"  # tqdm.auto looks for this section
        # rich and others recognise a notebook by the name of its shell's class.
        named: Any = type(front.class_name, (cls,), {"channel": channel, "front": front})
        shell: Interpreter = named.instance(
            config=config, compiler_class=_Compiler, display_pub_class=_Publisher, displayhook_class=_ResultHook
        )
        shell._connect()
        return shell

    def _connect(self) -> None:
        if self.front.jupyter:
            self.kernel = KernelFacade(self.channel)
            asyncio.set_event_loop(get_asyncio_loop())
            vars(pdb).update(Pdb=debugger.Pdb, set_trace=debugger.set_trace)  # as ipykernel does
            vars(sys.stdout)["encoding"] = vars(sys.stderr)["encoding"] = "UTF-8"  # as ipykernel spells it
        self.last_execution_result = ExecutionResult(None)  # `%xdel` expects that a cell has run
        if "" not in sys.path:
            sys.path.insert(0, "")
        builtins.input = lambda prompt="", /: self.channel.ask(protocol.Input(str(prompt), password=False))
        getpass.getpass = lambda prompt="Password: ", stream=None: self.channel.ask(protocol.Input(prompt, True))
        InteractiveShell.set_hook(self, "show_in_pager", page.as_hook(self._page), 99)
        for name in protocol.KERNEL_MAGICS:
            self.magics_manager.register_function(self._in_kernel(name), "line", name)
        for name in _OUR_MAGICS:
            self.magics_manager.register_function(partial(_refuse, name), "line_cell", name)

    def execute(self, cell: Cell, started: float) -> BaseException | None:
        """Run a cell and its events, as `run_cell` does, without history. Returns the error that ended it."""
        self.cell = self.compile.cell = cell
        self.execution_count = cell.number
        self.traceback = self.displayhook.value = None
        self._held: list[protocol.Traceback] = []
        self._timeout: TimeoutError | None = None
        self._started = started
        self._showwarning: Any = None
        result = error = None
        try:
            with self.channel.interruptible():
                result = self._run(cell)
                error = result.error_in_exec if result.error_before_exec is None else result.error_before_exec
        except BaseException as interrupt:  # between the cell's statements, where IPython does not catch it
            error = interrupt
            self.showtraceback(exception_only=True)
        if self._showwarning:
            warnings.showwarning = self._showwarning
        ending = self.traceback
        try:
            with self.channel.interruptible():
                self.events.trigger("post_execute")
                self.events.trigger("post_run_cell", result)
                if self.front.jupyter:
                    _run_what_is_ready()
        except KeyboardInterrupt as interrupt:
            error = error or interrupt
        if isinstance(error, KeyboardInterrupt) and self._timeout:
            error = self._timeout
        self.traceback = ending
        for held in self._held:
            if error is None or ending is None or held.lines is not ending[1]:
                self.channel.show(held)
        self.cell = None
        return error

    def _run(self, cell: Cell) -> Any:
        check = partial(self.should_run_async, cell.source, transformed_cell=cell.python)
        # ipykernel checks a cell twice before it runs it, and each check prints the cell's SyntaxWarnings.
        asynchronous = check() or (self.front.jupyter and check())
        coroutine = self.run_cell_async(cell.source, transformed_cell=cell.python)
        if asynchronous:
            return _run_on_loop(coroutine)
        inside_loop = self.front.jupyter and not hasattr(asyncio, "_nest_patched")
        with _as_if_on_loop() if inside_loop else contextlib.nullcontext():
            try:
                coroutine.send(None)
            except StopIteration as stop:
                return stop.value
        raise RuntimeError("The cell awaited something, and `%autoawait` is off.")

    def showtraceback(self, exc_tuple: Any = None, *args: Any, **options: Any) -> None:
        _, error, trace = exc_tuple or sys.exc_info()
        if error is not None and self.cell is not None:
            self.explain(error)
            hide_our_frames(error, trace)
            timeout = self.cell.timeout
            if isinstance(error, KeyboardInterrupt) and timeout and time.monotonic() - self._started >= timeout:
                self._timeout = as_timeout(timeout, trace)
                exc_tuple = (TimeoutError, self._timeout, trace)
            if isinstance(error, SystemExit) and options.get("exception_only"):
                # IPython goes on to warn "To exit: ...", and will again when the kernel raises the error.
                self._showwarning, warnings.showwarning = warnings.showwarning, lambda *_, **__: None
            self.compile._filename_map.update(self.channel.consult(protocol.CellNumbers()) or {})
        super().showtraceback(exc_tuple, *args, **options)

    def set_last_error(self, error: BaseException) -> None:
        InteractiveShell._get_exc_info(self, (type(error), error, error.__traceback__))  # sets sys.last_value

    def _showtraceback(self, etype: Any, evalue: Any, stb: list[str]) -> None:
        self.traceback = (evalue, stb)
        event = protocol.Traceback(etype.__name__, message_of(evalue), stb, self.displayhook.drawing)
        if self.cell is None or self.cell.show_error:
            self.channel.show(event)
        else:
            self._held.append(event)

    def run_line_magic(self, magic_name: str, line: str, _stack_depth: int = 1) -> Any:
        subject = line.strip()
        if magic_name in ("load_ext", "reload_ext", "unload_ext") and subject in protocol.KERNEL_EXTENSIONS:
            return self._in_kernel(magic_name)(line)
        about_a_magic = magic_name in ("pinfo", "pinfo2") and subject not in self.user_ns
        if about_a_magic and subject.lstrip("%") in (*protocol.KERNEL_MAGICS, *_OUR_MAGICS):
            return self._in_kernel(magic_name)(line)
        return super().run_line_magic(magic_name, line, _stack_depth + 1)

    def _in_kernel(self, name: str) -> Callable[[str], Any]:
        return lambda line: self.channel.ask(protocol.RunMagic(name, line))

    def _page(self, data: Any, start: int = 0, screen_lines: int = 0) -> None:
        self.channel.show(protocol.Page(data, start))

    def set_next_input(self, s: str, replace: bool = False) -> None:
        self.channel.show(protocol.NextInput(s, replace))

    def ask_exit(self) -> None:
        self.channel.show(protocol.Exit())

    def enable_gui(self, gui: str | None = None) -> None:
        if gui not in (None, "inline", "nbagg", "webagg", "notebook", "ipympl", "widget", "asyncio"):
            raise UsageError(f"A remote cell cannot open {gui} windows. Use `%matplotlib inline`, or a local cell.")

    def init_virtualenv(self) -> None:
        """The worker is already in its environment."""


def message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:  # the user's `__str__`
        return "<exception str() failed>"


def _refuse(name: str, *_: str) -> NoReturn:
    raise UsageError(f"This cell is already remote, and `%{name}` works only in a local one.")


@contextlib.contextmanager
def _as_if_on_loop() -> Iterator[None]:
    """A kernel's cells run inside its event loop: `create_task` works there, and `asyncio.run` does not."""
    loop: Any = get_asyncio_loop()
    try:
        loop._thread_id = threading.get_ident()
        asyncio._set_running_loop(loop)
        yield
    finally:
        asyncio._set_running_loop(None)
        loop._thread_id = None


def _run_what_is_ready() -> None:
    """A kernel's loop goes on after the cell, and so begins the tasks that the cell has made."""
    loop: Any = get_asyncio_loop()
    for _ in range(_MOST_TURNS):
        if not loop._ready:
            return
        loop.call_soon(loop.stop)
        loop.run_forever()


def _run_on_loop(coroutine: Coroutine[Any, Any, Any]) -> Any:
    loop = get_asyncio_loop()
    task = loop.create_task(coroutine)
    while True:
        try:
            return loop.run_until_complete(task)
        except KeyboardInterrupt:
            if task.done():
                raise
            task.cancel()  # as ipykernel does; left alone, it would resume under a later cell
