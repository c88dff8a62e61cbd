"""What is current: this process's client and, in a worker, the call that is running."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Literal, Protocol

from nbray.wire.messages import Run
from nbray.wire.records import BarState

if TYPE_CHECKING:
    from nbray.client.client import Client

OutputSink = Callable[[Literal["stdout", "stderr"], str], None]


class Call(Protocol):
    """A running task or method, which can talk with its caller. Any thread of the worker may use it."""

    run: Run
    cancelled: bool

    def send(self, value: object) -> None:
        """Adds a value to the call's stream."""

    def receive(self, timeout: float | None = None) -> object:
        """Waits for the next value that the caller sends. Raises GetTimeoutError."""

    def redirect_output(self, sink: OutputSink) -> AbstractContextManager[None]:
        """Gives what the call prints, also from C code and child processes, to `sink` in place of the client."""

    def redirect_bars(self, sink: Callable[[BarState], None]) -> AbstractContextManager[None]:
        """The same for tqdm bars."""

    def flush_output(self) -> None:
        """Passes on everything that has been printed so far."""

    def shielded(self) -> AbstractContextManager[None]:
        """Holds back a cancel until the block ends."""

    def interruptible(self) -> AbstractContextManager[None]:
        """Lets a cancel land again, inside `shielded`."""


class Worker(Protocol):
    node: str
    latest: Call | None
    """The call that began last, which stands for threads that the user's code started."""
    placement: Run | None
    """The function or the actor's creation for which this worker holds resources."""

    def interrupt(self, task: int) -> None: ...

    def checkpoint(self, after: int = 0) -> None: ...


client: "Client | None" = None
worker: Worker | None = None

running = ContextVar[Call | None]("nbray_call", default=None)

deadline = ContextVar[float | None]("nbray_deadline", default=None)
"""Of a `get`, by the monotonic clock. A download may outlast it, but a wait for the link may not."""


def current_call() -> Call | None:
    return None if worker is None else running.get() or worker.latest
