"""Sequence numbers: one end of a link on which each message takes effect once, and in order. No I/O.

A packet is the number of its first message, the count of messages received so far, and a batch. A message is kept
until the other end's count covers it, so that `rewind` can send it again on a new stream.
"""

import struct
from collections import deque
from itertools import islice
from typing import Any, Generic, TypeVar

from msgspec import DecodeError
from msgspec.msgpack import Decoder

from nbray.wire.framing import BATCH_TARGET, ProtocolError, batch, fitting

_HEADER = struct.Struct("<QQ")
_MOST_MESSAGES = 2048

M = TypeVar("M")


class Replay(Generic[M]):
    """`send` may be called from any thread; the other methods must not overlap each other."""

    def __init__(self, kinds: Any) -> None:
        self._decode = Decoder(list[kinds]).decode
        self._unsent: deque[bytes] = deque()
        self._unacknowledged: deque[bytes] = deque()
        self._acknowledged = 0
        self._received = 0
        self._owed = 0
        self.backlog = 0
        """The size of the messages that are kept."""

    def send(self, message: bytes) -> None:
        size = len(message)
        self.backlog += size  # neither a signal nor another thread can run between this line and the append
        self._unsent.append(message)

    def kept(self) -> list[bytes]:
        """The messages that the other end is not known to have."""
        return [*self._unacknowledged, *self._unsent]

    def acknowledge(self) -> None:
        """Makes a packet due, so that the other end soon learns what has been received."""
        self._owed = BATCH_TARGET

    @property
    def has_packet(self) -> bool:
        """Acknowledgements ride on other messages, and go alone only when the other end is keeping a lot."""
        return bool(self._unsent) or self._owed >= BATCH_TARGET

    def next_packet(self) -> bytes:
        messages = [self._unsent.popleft() for _ in range(min(len(self._unsent), _MOST_MESSAGES))]
        count = fitting(messages)
        self._unsent.extendleft(reversed(messages[count:]))
        first = self._acknowledged + len(self._unacknowledged)
        self._unacknowledged.extend(islice(messages, count))
        self._owed = 0
        return _HEADER.pack(first, self._received) + batch(messages[:count])

    def receive(self, packet: bytes) -> list[M]:
        """The packet's messages that have not been seen before."""
        try:
            first, acknowledged = _HEADER.unpack_from(packet)
            messages: list[M] = self._decode(memoryview(packet)[_HEADER.size :])
        except (struct.error, DecodeError, UnicodeError, RecursionError) as error:
            raise ProtocolError(f"a message was malformed: {error}") from None
        newly = acknowledged - self._acknowledged
        if first > self._received or newly > len(self._unacknowledged) + len(self._unsent):
            raise ProtocolError("a packet's sequence numbers are out of order")
        if newly > 0:
            # After a rewind, the other end may already have what waits to be sent again.
            freed = sum([len((self._unacknowledged or self._unsent).popleft()) for _ in range(newly)])
            self._acknowledged += newly
            self.backlog -= freed
        unseen = messages[self._received - first :]
        self._received += len(unseen)
        self._owed += len(packet) if messages else 0
        return unseen

    def rewind(self) -> None:
        """The stream broke: whatever was not acknowledged goes again."""
        self._unsent.extendleft(reversed(self._unacknowledged))
        self._unacknowledged.clear()
