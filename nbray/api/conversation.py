"""A call that talks with its caller while it runs. A notebook cell is one."""

from typing import Any

from nbray.api.actors import ActorMethod
from nbray.api.functions import RemoteFunction
from nbray.api.generators import ObjectRefGenerator
from nbray.client import context
from nbray.client.context import Call
from nbray.client.refs import ObjectRef
from nbray.exceptions import GetTimeoutError
from nbray.wire.messages import Tell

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

    def __init__(self, target: ActorMethod | RemoteFunction[Any], /, *args: Any, **kwargs: Any) -> None:
        generator: ObjectRefGenerator[Any] = target._converse(args, kwargs)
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


def caller() -> Call:
    """The task's end."""
    if (call := context.current_call()) is None:
        raise RuntimeError("caller() can be used only inside a task or an actor's method.")
    return call
