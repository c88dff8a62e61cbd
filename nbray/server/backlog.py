"""Messages for a client that cannot take them now. No I/O.

Work goes on while a client is away, so what it causes must not pile up. An outcome or a generator's item only points to
an object that the server has anyway. Of a bar or a followed report the newest is enough. That leaves output, of which
the oldest is dropped past a bound.
"""

from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from itertools import count

from nbray.wire.messages import Bar, Item, Output, Reply, ToPeer
from nbray.wire.units import format_size

MOST_OUTPUT = 16 << 20
MOST_BEHIND = 512 << 20
"""The bound while the client is connected, and only slow."""

_OVERHEAD = 200
"""About what a queued message costs beside its content."""


def _size(message: Output | Bar | Item) -> int:
    if not isinstance(message, Item):
        return len(message.text if isinstance(message, Output) else message.state.description)
    payload = message.payload
    return sum(payload.blob.sizes) if payload.blob else len(payload.data) + sum(map(len, payload.buffers))


class Backlog:
    def __init__(self, drop: Callable[[Item], None]) -> None:
        self._drop = drop
        self.messages = OrderedDict[Hashable, ToPeer]()
        self._numbers = count()
        self._output = deque[tuple[int, int]]()
        """The key and cost of each message that may be dropped."""
        self._cost = 0
        self._dropped = 0

    def add(self, message: ToPeer, is_output: bool = False, bound: int = MOST_OUTPUT) -> None:
        """`is_output` marks an item that carries output."""
        if isinstance(message, Reply | Bar):
            key = (Reply, message.request) if isinstance(message, Reply) else (Bar, message.state.id)
            self.messages.pop(key, None)
            if isinstance(message, Reply) or not message.state.closed:
                self.messages[key] = message
                return
        number = next(self._numbers)
        self.messages[number] = message
        if isinstance(message, Output | Bar) or (is_output and isinstance(message, Item)):
            self._output.append((number, _size(message) + _OVERHEAD))
            self._cost += self._output[-1][1]
            while self._cost > bound and len(self._output) > 1:
                oldest, cost = self._output.popleft()
                self._cost -= cost
                self._dropped += cost - _OVERHEAD
                if isinstance(dropped := self.messages.pop(oldest), Item):
                    self._drop(dropped)

    def pop(self) -> ToPeer:
        if self._dropped:
            size, self._dropped = format_size(self._dropped), 0
            return Output(
                0, 0, "stderr", f"nbray: {size} of earlier output was dropped, as the link was down or slow.\n"
            )
        key, message = self.messages.popitem(last=False)
        if self._output and self._output[0][0] == key:
            self._cost -= self._output.popleft()[1]
        return message

    def drain(self) -> list[ToPeer]:
        return [self.pop() for _ in range(len(self.messages) + bool(self._dropped))]
