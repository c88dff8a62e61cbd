"""The socket that brings a worker its work, on both engines."""

import os
import signal
import socket
from collections.abc import Iterator

from nbray.wire.framing import Deframer
from nbray.wire.messages import ToWorker


def read_opening(feed: socket.socket) -> bytes:
    """Enough bytes to hold the first message, unless the feed ends before it."""
    deframer, pieces = Deframer[ToWorker](ToWorker), []
    while piece := feed.recv(256 << 10):
        pieces.append(piece)
        if deframer.feed(piece):
            break
    return b"".join(pieces)


def read_feed(feed: socket.socket, opening: bytes = b"") -> Iterator[ToWorker]:
    deframer = Deframer[ToWorker](ToWorker)
    yield from deframer.feed(opening)
    buffer = memoryview(bytearray(256 << 10))
    while size := feed.recv_into(buffer):
        yield from deframer.feed(buffer[:size])


def die_with_server() -> str:
    os.killpg(0, signal.SIGKILL)
    return "The server is gone."
