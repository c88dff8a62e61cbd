"""Starts a private server, and connects to it."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack

import msgspec

from nbray.client.client import Client
from nbray.client.console import Console
from nbray.client.local import SocketLink
from nbray.client.shared_memory import SharedMemory
from nbray.wire.framing import Deframer
from nbray.wire.messages import Hello, Welcome
from nbray.wire.records import ServerConfig

_EXIT_WAIT = 10.0


class _PrivateLink(SocketLink):
    def __init__(self, sock: socket.socket, server: subprocess.Popen[bytes], memory: SharedMemory) -> None:
        super().__init__(sock, self._explain)
        self._server, self._memory = server, memory

    def _explain(self) -> str:
        return (
            f"The private nbray server (pid {self._server.pid}) has died, and its objects and actors with it. "
            "Call nbray.init(), or %nbray connect, to start a new one."
        )

    def close(self) -> None:
        super().close()
        self._memory.close()
        try:
            self._server.wait(_EXIT_WAIT)
        except subprocess.TimeoutExpired:
            self._server.kill()
            self._server.wait()

    def disown(self) -> None:
        super().disown()
        self._memory.close()


def connect(config: ServerConfig, hello: Hello, console: Console) -> Client:
    ours, theirs = socket.socketpair()
    settings = msgspec.json.encode((config, hello)).decode()
    with ExitStack() as undo:
        undo.enter_context(ours)
        with theirs:
            # In a session of its own, because Jupyter's stop button signals the kernel's whole process group.
            server = subprocess.Popen(
                [sys.executable, "-P", "-m", "nbray.server.private", str(theirs.fileno()), settings],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                env={name: value for name, value in os.environ.items() if name != "NBRAY_TOKEN"},
            )
        deframer = Deframer[Welcome | str](Welcome | str)
        data, fds, _, _ = socket.recv_fds(ours, 1 << 16, 1)
        while not (answers := deframer.feed(data)) and data:
            data = ours.recv(1)
        welcome = answers[0] if answers else "it exited, and wrote the cause to standard error."
        if isinstance(welcome, str):
            server.wait()
            raise ConnectionError(f"The private nbray server could not start: {welcome}")
        memory = SharedMemory(fds[0])
        client = Client(_PrivateLink(ours, server, memory), memory, welcome, console)
        undo.pop_all()
    return client
