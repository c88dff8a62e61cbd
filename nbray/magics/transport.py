"""The way by which the kernel's variables reach its shells outside a cell, as when a stand-in is used."""

import contextlib
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from nbray import api
from nbray.api.conversation import Conversation
from nbray.exceptions import TaskCancelledError
from nbray.magics.call import DEATHS, Call

if TYPE_CHECKING:
    from nbray.magics.workspace import Workspace


class ShellTransport:
    """Implements `nbray.cells.variables.Transport`."""

    def __init__(self, workspace: "Workspace") -> None:
        self.private = workspace.private
        self._workspace = workspace
        self._answering: dict[tuple[int, str], Call] = {}

    @contextlib.contextmanager
    def answering(self, shell: str, call: Call) -> Iterator[None]:
        """While a shell waits for this thread's answer it takes no new call, so questions for it use the open one."""
        key = (threading.get_ident(), shell)
        outermost = key not in self._answering
        self._answering.setdefault(key, call)
        try:
            yield
        finally:
            if outermost:
                del self._answering[key]

    def ask(self, shell: str, question: Any) -> Any:
        if open_call := self._answering.get((threading.get_ident(), shell)):
            return open_call.ask(question)
        workspace = self._workspace
        target, screen = workspace.open_shell(shell, {}), workspace.screen()
        call = Call(workspace, shell, Conversation(target.handle.serve, question, workspace.parent_id()), screen)
        screen.hurried = lambda: call.cancelled
        with call.button:
            if not call.attend(workspace.jobs.waiting_notice(shell)):
                workspace.jobs.detach(target, None, call)
                raise KeyboardInterrupt
        screen.close()
        try:
            return call.take_result()
        except TaskCancelledError:
            raise KeyboardInterrupt from None
        except DEATHS as error:
            raise workspace.death_of(target, error) from None

    def tell(self, shell: str, question: Any) -> None:
        if target := self._workspace.shells.get(shell):
            with contextlib.suppress(ConnectionError):
                target.handle.take_note.remote(question)

    def get(self, ref: Any) -> Any:
        return api.get(ref)
