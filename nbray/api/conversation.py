"""A call that talks with its caller while it runs. A notebook cell is one."""

from typing import Any, Self

from nbray.api.actors import ActorMethod
from nbray.api.connection import connected
from nbray.api.functions import RemoteFunction
from nbray.api.generators import ObjectRefGenerator
from nbray.client import context
from nbray.client.context import Call
from nbray.client.refs import ObjectRef, Stream
from nbray.exceptions import GetTimeoutError
from nbray.wire.messages import Keep, ListKept, Resume, Tell

__all__ = ["Call", "Conversation", "caller"]


class Conversation:
    """The caller's end. Making one submits the call.

    talk = Conversation(shell.run, source)
    while True:
        try: request = talk.receive()
        except EOFError: break
        talk.send(answer(request))
    value = nbray.get(talk.result)
    """

    def __init__(self, target: ActorMethod | RemoteFunction[..., Any], /, *args: Any, **kwargs: Any) -> None:
        generator: ObjectRefGenerator[Any] = target._submit(args, kwargs, conversing=True)
        self._stream = generator.stream
        self.result: ObjectRef[Any] = generator.completed()

    def receive(self, timeout: float | None = None) -> Any:
        """The next value that the task has sent. Raises EOFError once the call has ended and all are read."""
        stream, client = self._stream, self.result.client
        client.wait([stream], 0, timeout)
        ended = stream.ended  # read first, since the last items arrive before it
        if not stream.items:
            raise EOFError if ended is not None else GetTimeoutError(f"The task sent nothing for {timeout} s.")
        try:
            value = client.value_of(stream.items[0])
        except Exception:
            stream.items.popleft()  # but after Ctrl-C it is read again
            raise
        stream.items.popleft()
        return value

    def send(self, value: object) -> None:
        client = self.result.client
        payload, _kept = client.pack(value)
        client.send(Tell(self.result.id, client.holds.mint(), payload))

    @property
    def ended(self) -> bool:
        """Whether the call has, though not all that it sent may have been read."""
        return self._stream.ended is not None

    def keep(self, label: bytes) -> None:
        """Until `keep(b"")`, the session's next client inherits this call and what has not been read of it.

        Of that, the newest 16 MiB are kept while no client is connected.
        """
        if not self.result.client.info.private:
            self.result.client.send_quietly(Keep(self.result.id, label))

    @classmethod
    def inherited(cls) -> list[tuple[bytes, Self]]:
        """The calls that earlier clients kept, oldest first, with their labels. Each is given out once."""
        client, found = connected(), []
        left: list[tuple[int, bytes]] = client.ask(ListKept(), list[tuple[int, bytes]]) if client.info.resumed else []
        for task, label in left:
            talk = cls.__new__(cls)
            talk.result = client.holds.new_ref(task)
            talk._stream = talk.result.slot.stream = Stream()
            client.send(Resume(task))
            found.append((label, talk))
        return found


def caller() -> Call:
    """The task's end."""
    if (call := context.current_call()) is None:
        raise RuntimeError("caller() can be used only inside a task or an actor's method.")
    return call
