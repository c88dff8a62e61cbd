"""Frames on a unix socket, on the event loop."""

import asyncio
import socket
from collections.abc import Callable

from nbray.engine import Outbox, Turn
from nbray.wire.framing import Deframer, ProtocolError
from nbray.wire.messages import ToRaylet

_FAR_BEHIND = 512 << 10

# One buffer serves every connection, since decoding copies what it keeps.
_buffer = memoryview(bytearray(256 << 10))


class Connection(Outbox):
    """A peer that has gone is noticed by reading, not by sending."""

    def __init__(self, sock: socket.socket, turn: Turn) -> None:
        super().__init__(turn)
        sock.setblocking(False)
        self._sock = sock
        self._loop = asyncio.get_running_loop()
        self._backlog = bytearray()
        self._held_back: set[Connection] = set()
        self._deframer = Deframer[ToRaylet](ToRaylet)
        self.closed: asyncio.Future[None] = self._loop.create_future()

    def listen(self, receive: Callable[[list[ToRaylet]], None]) -> None:
        self._receive = receive
        self._loop.add_reader(self._sock, self.read)

    def read(self) -> bool:
        """Handles what has arrived. False if there was nothing."""
        try:
            size = self._sock.recv_into(_buffer)
            messages = self._deframer.feed(_buffer[:size])
        except BlockingIOError:
            return False
        except (OSError, ProtocolError):
            size = 0
        if not size:
            self.close()
            return False
        with self._turn:
            self._receive(messages)
        return True

    def hold_back(self, source: "Connection") -> None:
        """While this one's peer is far behind, `source` is not read, so its peer blocks as on a full pipe."""
        if len(self._backlog) > _FAR_BEHIND and not source.closed.done():
            self._held_back.add(source)
            self._loop.remove_reader(source._sock)

    def _resume(self) -> None:
        while self._held_back:
            if not (source := self._held_back.pop()).closed.done():
                self._loop.add_reader(source._sock, source.read)

    def _deliver(self, frame: bytes) -> None:
        if self._backlog:
            self._backlog += frame
        elif (sent := self._write(frame)) < len(frame):
            self._backlog += memoryview(frame)[sent:]
            self._loop.add_writer(self._sock, self._drain)

    def _write(self, data: bytes | bytearray) -> int:
        try:
            return self._sock.send(data)
        except BlockingIOError:
            return 0
        except OSError:
            return len(data)

    def _drain(self) -> None:
        del self._backlog[: self._write(self._backlog)]
        if not self._backlog:
            self._loop.remove_writer(self._sock)
            self._resume()

    def close(self) -> None:
        if not self.closed.done():
            self._loop.remove_reader(self._sock)
            self._loop.remove_writer(self._sock)
            self._sock.close()
            self._receive = lambda _: None  # which frees its owner now, and not at some full collection
            self._backlog.clear()
            self._resume()
            self.closed.set_result(None)
