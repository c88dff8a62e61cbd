"""A TCP proxy on loopback that misbehaves on demand."""

import socket
import struct
import threading
import time
from contextlib import suppress
from queue import Queue

_READ = 256 << 10


class _Connection:
    def __init__(self, near, far):
        self.sockets = near, far
        self.silent = False

    def reset(self):
        for sock in filter(None, self.sockets):
            with suppress(OSError):
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                sock.shutdown(socket.SHUT_RDWR)


class Proxy:
    def __init__(self, port, delay=0.0, record=False):
        """`delay` is the round trip's."""
        self.upstream, self.delay = port, delay
        self.moved = 0
        self.cuts = 0
        self.recording = bytearray() if record else None
        self._gaps = iter(())
        self._next_cut = None
        self._then = None
        self._state = "up"
        self._connections = set()
        self._lock = threading.RLock()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"nbray://127.0.0.1:{self.port}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def cut(self):
        with self._lock:
            for connection in self._connections:
                connection.reset()
            self._connections.clear()

    def cut_after(self, gaps, then=None):
        """Cuts every connection exactly when each of these numbers of bytes has passed, and calls `then`."""
        with self._lock:
            self._gaps, self._then = iter(gaps), then
            self._plan()

    def _plan(self):
        gap = next(self._gaps, None)
        self._next_cut = None if gap is None else self.moved + gap

    def refuse(self):
        self._state = "refusing"
        self.cut()

    def go_silent(self):
        """As when a laptop loses its network: no one is told, and these connections never carry anything again."""
        with self._lock:
            self._state = "silent"
            for connection in self._connections:
                connection.silent = True

    def restore(self):
        self._state = "up"

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(near,), daemon=True).start()

    def _serve(self, near):
        with near, suppress(OSError):
            if self._state == "silent":
                while near.recv(_READ):
                    pass
            elif self._state == "up":
                with socket.create_connection(("127.0.0.1", self.upstream)) as far:
                    connection = _Connection(near, far)
                    with self._lock:
                        if self._state != "up":
                            return
                        self._connections.add(connection)
                    back = threading.Thread(target=self._pump, args=(connection, far, near), daemon=True)
                    back.start()
                    self._pump(connection, near, far)
                    back.join()
                    with self._lock:
                        self._connections.discard(connection)

    def _pump(self, connection, source, sink):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        under_way = Queue()

        def deliver_late():
            with suppress(OSError):
                while (item := under_way.get()) is not None:
                    time.sleep(max(0, item[0] - time.monotonic()))
                    self._pass_on(connection, sink, item[1])

        if self.delay:
            late = threading.Thread(target=deliver_late, daemon=True)
            late.start()
        with suppress(OSError):
            while data := source.recv(_READ):
                if self.delay:
                    under_way.put((time.monotonic() + self.delay / 2, data))
                else:
                    self._pass_on(connection, sink, data)
        if self.delay:
            under_way.put(None)
            late.join()
        if not connection.silent:
            connection.reset()

    def _pass_on(self, connection, sink, data):
        if connection.silent:
            return
        with self._lock:
            cutting = self._next_cut is not None and self.moved + len(data) >= self._next_cut
            if cutting:
                data = data[: self._next_cut - self.moved]
            self.moved += len(data)
            if self.recording is not None:
                self.recording += data
            if cutting:
                self._plan()
        try:
            sink.sendall(data)
        finally:
            if cutting:
                self.cuts += 1
                (self._then or self.cut)()
