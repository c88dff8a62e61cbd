"""The link to a server on this machine: frames on a unix socket."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

from nbray.wire.framing import Deframer, batch, fitting, frame
from nbray.wire.messages import ToPeer

_MOST_MESSAGES = 1024


class SocketLink:
    """A message is written at once by the thread that sends it, so it never waits for a timer or for the GIL.

    A thread of the link's own finishes a write that Ctrl-C cut short, and writes for senders that found it busy.
    """

    def __init__(self, sock: socket.socket, explain_loss: Callable[[], str]) -> None:
        self._sock = sock
        self._explain_loss = explain_loss
        self._queue: list[bytes] = []
        self._flight: tuple[int, bytes, list[int]] | None = None
        """The frame being written: how many of the queue's messages it holds, its bytes, and the size of each write."""
        self._lock = threading.Lock()
        self._writer = 0
        """The thread that holds the lock."""
        self._nudges = SimpleQueue[bool]()

    def start(self, receive: Callable[[list[ToPeer]], None], lost: Callable[[str], None]) -> None:
        self._reader = threading.Thread(target=self._read, args=(receive, lost), name="nbray-reader", daemon=True)
        self._reader.start()
        threading.Thread(target=self._write_when_nudged, name="nbray-writer", daemon=True).start()

    def send(self, message: bytes) -> None:
        try:
            self._queue.append(message)
            if self._lock.locked():  # perhaps by this very thread, inside a finalizer
                self._nudges.put(True)
            else:
                self.flush()
        except BaseException:
            self._nudges.put(True)
            raise

    def flush(self) -> None:
        queue, write, thread = self._queue, self._sock.send, threading.get_ident()
        with self._lock:
            try:
                self._writer = thread  # with no call first, after which a signal's handler could run
                while queue:
                    if self._flight is None:
                        count = 1 if len(queue) == 1 else fitting(queue[:_MOST_MESSAGES])
                        self._flight = count, frame(batch(queue[:count])), []
                    count, data, sent = self._flight
                    while (done := sum(sent)) < len(data):
                        # One C call both writes and records the size, so no signal handler can run in between.
                        sent.extend(map(write, (memoryview(data)[done:] if done else data,)))
                    self._flight = None  # nor between these two lines, which call nothing
                    del queue[:count]
            except (BrokenPipeError, ConnectionResetError):  # the reader reports it
                self._flight = None
                queue.clear()
            finally:
                self._writer = 0

    def needs_this_thread(self) -> bool:
        return threading.get_ident() in (self._writer, self._reader.ident)

    def _write_when_nudged(self) -> None:
        while self._nudges.get():
            with suppress(OSError):
                self.flush()

    def _read(self, receive: Callable[[list[ToPeer]], None], lost: Callable[[str], None]) -> None:
        feed = Deframer[ToPeer](ToPeer).feed
        buffer = memoryview(bytearray(256 << 10))
        try:
            while size := self._sock.recv_into(buffer):
                receive(feed(buffer[:size]))
        except ConnectionResetError:
            pass
        finally:
            lost(self._explain_loss())

    def close(self) -> None:
        interrupted = self.needs_this_thread()  # by a signal handler or a finalizer, which is now closing it
        if not interrupted:
            self.flush()
        self._nudges.put(False)
        with suppress(OSError):
            self._sock.shutdown(socket.SHUT_RDWR)
        if not interrupted:
            self._reader.join()
            self._sock.close()

    def disown(self) -> None:
        self._sock.close()
