"""The socket that brings a worker its work, on both engines."""

import os
import signal
import socket
from collections.abc import Iterator

from nbray.wire.framing import Deframer
from nbray.wire.messages import ToWorker


def read_feed(feed: socket.socket) -> Iterator[ToWorker]:
    deframer = Deframer[ToWorker](ToWorker)
    buffer = memoryview(bytearray(256 << 10))
    while size := feed.recv_into(buffer):
        yield from deframer.feed(buffer[:size])


def die_with_server() -> str:
    os.killpg(0, signal.SIGKILL)
    return "The server is gone."
