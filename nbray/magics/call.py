"""The kernel's end of one call to a shell: takes its output, answers its questions, and passes on the stop button."""

import getpass
import itertools
import math
import os
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from nbray import api
from nbray.api.conversation import Conversation
from nbray.cells import protocol
from nbray.cells.protocol import AboutVariables, Answer, Question
from nbray.cells.stale import fingerprint
from nbray.exceptions import GetTimeoutError, OutOfMemoryError, RayActorError
from nbray.magics.pacing import coalesce
from nbray.magics.stop import StopButton
from nbray.wire.errors import pack_exception

if TYPE_CHECKING:
    from nbray.magics.workspace import Workspace

TICK = 0.05
"""How long a wait lasts before it looks at the stop button and the clock."""

DEATHS = (RayActorError, OutOfMemoryError)
"""What a call raises when its shell is gone."""

_BATCH = 5000
_SECOND_PRESS_GRACE = 0.4
_TIMEOUT_GRACE = 3.0


class Viewer(Protocol):
    @property
    def behind(self) -> bool:
        """Whether output comes faster than it can be shown."""

    def show(self, event: protocol.Output) -> None: ...

    def rest(self) -> None:
        """Nothing has come for a while."""


class Call:
    """Used by one thread at a time: the kernel's main thread, or a job's own."""

    def __init__(
        self, workspace: "Workspace", shell: str, talk: Conversation, viewer: Viewer, timeout: float | None = None
    ) -> None:
        self.talk = talk
        self.viewer = viewer
        self.button = StopButton()
        self.attended = True
        """False for a job, which has no keyboard."""
        self.inherited = False
        """Whether an earlier kernel made it, whose objects it may still ask for."""
        self.widget_names: Callable[[], list[str]] = list
        """The variables that the callbacks of a widget made in this call may read."""
        self.submitted = time.monotonic()
        self.started: float | None = None
        self.ended = False
        self.cancelled = False
        self.timed_out = False
        self._workspace = workspace
        self.shell = shell
        self._timeout = timeout
        self._events: deque[object] = deque()
        self._answers: dict[int, Answer] = {}
        self._ids = itertools.count()
        self._presses = 0
        self._give_up = math.inf
        self._drained = False

    def attend(self, on_tick: Callable[[], None] | None = None) -> bool:
        """Run until the call ends. False if it will not stop, and the kernel should leave it."""
        while not self.ended:
            if not self.step() and on_tick:
                on_tick()
            if self.overdue:
                return False
        return True

    @property
    def overdue(self) -> bool:
        """Whether it has had its time to stop, and has not."""
        return not self.ended and time.monotonic() > self._give_up

    @property
    def press_unanswered(self) -> bool:
        """Whether stop was pressed too late to reach the cell."""
        return self.button.presses > self._presses

    def step(self, wait: float = TICK) -> bool:
        """Handle what has come, waiting a moment if nothing has. Returns whether anything had."""
        self._watch()
        if not self._events:
            self._receive(wait)
        if not self._events:
            self.ended = self._drained
            if not self.ended:
                self.viewer.rest()
            return False
        while self._events:
            self._handle(self._events.popleft())
            self._watch()
        return True

    def take_result(self) -> Any:
        value = api.get(self.talk.result)
        self.let_go()
        return value

    def let_go(self) -> None:
        """Once it has ended. The server can then free the reply, however long this object is kept."""
        del self.talk

    def cancel(self) -> None:
        self.cancelled = True
        api.cancel(self.talk.result)

    def ask(self, question: Any) -> Any:
        """Ask the shell about variables while it waits for the answer to a question of its own."""
        asked = Question(next(self._ids), AboutVariables(question))
        self.talk.send(asked)
        try:
            while asked.id not in self._answers and not self.ended:
                self.step()
        except KeyboardInterrupt:
            self.cancel()
            raise
        if asked.id not in self._answers:
            api.get(self.talk.result)  # raises if the shell has died
            raise KeyboardInterrupt
        return self._answers.pop(asked.id).value

    def _receive(self, wait: float) -> None:
        events = []
        try:
            events.append(self.talk.receive(wait))
            while self.viewer.behind and len(events) < _BATCH:
                events.append(self.talk.receive(0))
        except GetTimeoutError:
            pass
        except EOFError:
            self._drained = True
        finally:
            self._events.extend(coalesce(events) if len(events) > 1 else events)

    def _watch(self) -> None:
        if self.button.presses > self._presses and not self._drained:
            self._presses = self.button.presses
            self.cancel()
            if self._presses > 1 or self.talk.result.client.is_cut_off():
                self._give_up = time.monotonic() + _SECOND_PRESS_GRACE
        if self._timeout and self.started and not self.timed_out and time.monotonic() - self.started > self._timeout:
            self.timed_out = True
            self.cancel()
            self._give_up = min(self._give_up, time.monotonic() + _TIMEOUT_GRACE)

    def _handle(self, event: Any) -> None:
        match event:
            case protocol.Started():
                self.started = time.monotonic()
            case Question():
                self._answer(event)
            case Answer():
                self._answers[event.id] = event
            case protocol.Comm():
                self._workspace.widgets.relay(self.shell, event, self.widget_names)
            case _:
                self.viewer.show(event)

    def _answer(self, question: Question) -> None:
        """Always answers, since the shell may be waiting where no interrupt reaches it."""
        try:
            with self._workspace.transport.answering(self.shell, self):
                answer = Answer(question.id, self._reply_to(question.body))
            self.talk.send(answer)
        except BaseException as error:  # from the user's code, or from the keyboard
            if isinstance(error, KeyboardInterrupt):  # it stops the cell by being raised there
                self.button.presses += 1
                self._presses += 1
                self.cancelled = True
                if self._presses > 1:
                    self._give_up = time.monotonic() + _SECOND_PRESS_GRACE
            self.talk.send(Answer(question.id, error=pack_exception(error)))

    def _reply_to(self, body: Any) -> Any:
        ipython = self._workspace.ipython
        match body:
            case protocol.CellNumbers():
                return dict(ipython.compile._filename_map)
            case protocol.Exists():
                return os.path.exists(body.path)
            case protocol.Fingerprint():
                return fingerprint(body.path, body.size)
            case protocol.CaughtUp():
                return None
            case AboutVariables() if self.inherited:
                return None
            case AboutVariables():
                with self.button.raising():
                    return self._workspace.variables.serve(self.shell, body.question)
        if not self.attended:
            what = "input()" if isinstance(body, protocol.Input) else f"%{body.name}"
            raise EOFError(f"{what} needs the notebook's attention, which a job or a copy of --each does not have.")
        with self.button.raising():
            if isinstance(body, protocol.RunMagic):
                value = ipython.run_line_magic(body.name, body.line)
                return None if value is None else protocol.Drawn(*ipython.display_formatter.format(value))
            return getpass.getpass(body.prompt) if body.password else input(body.prompt)
