"""Batches of messages as bytes, and frames on a byte stream.

A batch is a msgpack array of messages. A frame is the cookie, the batch's length, and the batch.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from msgspec import DecodeError
from msgspec.msgpack import Decoder, Encoder

from nbray.wire.version import PROTOCOL

COOKIE = b"nbr" + bytes([PROTOCOL])

MAX_BATCH = 256 << 20
"""Over gRPC. There a message is large only through its refs, and this is room for over 25 million."""

BATCH_TARGET = 1 << 20
"""Senders stop adding messages to a batch at this size."""

_HEADER = struct.Struct("<4sQ")
_ARRAY = struct.Struct(">BI")
_MSGPACK_ARRAY32 = 0xDD

M = TypeVar("M")

encode = Encoder().encode


class ProtocolError(ConnectionError):
    """The other end sent something that is not nbray's protocol."""


def batch(messages: Sequence[bytes]) -> bytes:
    """Joins encoded messages."""
    return _ARRAY.pack(_MSGPACK_ARRAY32, len(messages)) + b"".join(messages)


def frame(body: bytes) -> bytes:
    return _HEADER.pack(COOKIE, len(body)) + body


def fitting(messages: Sequence[bytes]) -> int:
    """How many of these messages go into the next batch: at least one, if there is one."""
    size = 0
    for count, message in enumerate(messages, start=1):
        size += len(message)
        if size >= BATCH_TARGET:
            return count
    return len(messages)


def frames(messages: Iterable[object]) -> Iterator[bytes]:
    encoded, size = [], 0
    for message in map(encode, messages):
        encoded.append(message)
        size += len(message)
        if size >= BATCH_TARGET:
            yield frame(batch(encoded))
            encoded, size = [], 0
    if encoded:
        yield frame(batch(encoded))


class Deframer(Generic[M]):
    """Turns a byte stream, cut anywhere, back into messages of the union type `kinds`."""

    def __init__(self, kinds: Any) -> None:
        self._decode = Decoder(list[kinds]).decode
        self._partial = bytearray()
        self._wanted = 0

    def feed(self, data: bytes | memoryview) -> list[M]:
        if self._partial:
            self._partial += data
            if len(self._partial) < self._wanted:
                return []
            data = memoryview(self._partial)
            self._partial = bytearray()
        messages: list[M] = []
        position, end = 0, len(data)
        while position < end:
            start = stop = position + _HEADER.size
            if start <= end:
                cookie, length = _HEADER.unpack_from(data, position)
                if cookie != COOKIE:
                    raise ProtocolError(f"a frame began with {cookie!r}, which is not nbray's protocol")
                stop += length
            if stop > end:
                self._partial += data[position:]
                self._wanted = stop - position
                break
            try:
                messages += self._decode(data[start:stop])
            except (DecodeError, UnicodeError, RecursionError) as error:
                raise ProtocolError(f"a message was malformed: {error}") from None
            position = stop
        return messages
