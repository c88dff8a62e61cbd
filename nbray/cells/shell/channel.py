"""A shell's way to the notebook: output goes out in order, and questions get answers."""

import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from nbray.api.conversation import caller
from nbray.cells.protocol import ANY_QUESTION, AboutVariables, Answer, CaughtUp, Question, Text
from nbray.cells.variables import Ask
from nbray.exceptions import GetTimeoutError
from nbray.wire.errors import unpack_exception

_BACKLOG = 1000
_PATIENCE = 10.0
_MOST_UNSHOWN = 1_000_000
_WEIGHT_OF_A_DISPLAY = 500


class Channel:
    """Open while the shell runs a call. What a thread displays between calls appears under the next cell.

    `serve` answers what the kernel asks about variables.
    """

    def __init__(self, serve: Callable[[Any, Ask], Any]) -> None:
        self._serve = serve
        self._line: Any = None
        self._pid = os.getpid()
        self._backlog: deque[object] = deque(maxlen=_BACKLOG)
        self._asking = threading.RLock()
        self._ids = itertools.count()
        self._unshown = 0
        self._alone = False

    @contextmanager
    def open(self) -> Iterator[None]:
        """Inside, the stop button reaches only code under `interruptible`, so a call always gets to report."""
        line = caller()
        line.shielded().__enter__()  # never left: leaving would raise a late interrupt, and lose the reply
        with line.redirect_output(self._print), line.redirect_bars(line.send):
            self._line, self._unshown, self._alone = line, 0, False
            while self._backlog:
                line.send(self._backlog.popleft())
            try:
                yield
            finally:
                line.flush_output()
                self._line = None

    def interruptible(self) -> AbstractContextManager[None]:
        context: AbstractContextManager[None] = self._line.interruptible()
        return context

    def show(self, event: object) -> None:
        line = self._line
        if line is None or os.getpid() != self._pid:  # a forked child must not write to its parent's socket
            self._backlog.append(event)
        else:
            line.flush_output()
            line.send(event)
            self._count(_WEIGHT_OF_A_DISPLAY)

    def ask(self, body: Any, timeout: float | None = None) -> Any:
        with self._asking:
            line = self._line
            if line is None or os.getpid() != self._pid:
                raise RuntimeError("The notebook can be reached only from the shell's own process, while a cell runs.")
            question = Question(next(self._ids), body)
            line.flush_output()
            line.send(question)
            while True:
                message = line.receive(timeout)
                self._alone = False
                if isinstance(message, Question):
                    assert isinstance(message.body, AboutVariables)
                    answer = Answer(message.id, self.serve(message.body.question))
                    line.flush_output()
                    line.send(answer)
                elif message.id in (question.id, ANY_QUESTION):  # any other was for an asker who gave up
                    break
        if message.error is not None:
            raise unpack_exception(message.error).with_traceback(None)
        return message.value

    def consult(self, body: Any) -> Any:
        """For what the cell can do without, since it must run on while the laptop is closed. None if no one answers."""
        try:
            return self.ask(body, 0 if self._alone else _PATIENCE)
        except (GetTimeoutError, EOFError):
            self._alone = True
            return None

    def ask_about_variables(self, question: Any) -> Any:
        return self.ask(AboutVariables(question))

    def serve(self, question: Any) -> Any:
        return self._serve(question, self.ask_about_variables)

    def _print(self, stream: Any, text: str) -> None:
        if line := self._line:
            line.send(Text(stream, text))
            self._count(len(text))
        else:
            self._backlog.append(Text(stream, text))

    def _count(self, size: int) -> None:
        """A cell that prints faster than the notebook can show waits, as it would for a slow terminal."""
        self._unshown += size
        # Not blocking: the thread that is asking may itself be waiting for this one to finish printing.
        if self._unshown > _MOST_UNSHOWN and self._asking.acquire(blocking=False):
            try:
                self._unshown = 0
                self.consult(CaughtUp())
            finally:
                self._asking.release()
