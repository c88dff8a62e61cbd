"""The bundled raylet's worker: `python -m nbray.worker`, with the descriptors that `raylet.process` lists."""

import faulthandler
import gc
import os
import re
import signal
import socket
import sys
import threading
from contextlib import suppress
from functools import partial
from typing import ClassVar, NoReturn
from weakref import WeakSet

from nbray.client import context
from nbray.client.client import Client
from nbray.client.local import SocketLink
from nbray.client.shared_memory import SharedMemory
from nbray.wire.framing import encode
from nbray.wire.messages import Bind, Blocked, Define, Register, Run
from nbray.wire.records import TICKET
from nbray.worker.feed import die_with_server, read_feed, read_opening
from nbray.worker.runner import Runner

_READ_AT_START = ("PYTHON", "LD_", "DYLD_")
"""The interpreter and the loader read the variables that begin so only once."""


class Tickets:
    """A task that was sent ahead runs only if its ticket is still in the pipe. The raylet takes back the others."""

    def __init__(self, pipe: int) -> None:
        self._pipe = pipe
        self._held = 0

    def claim(self, ticket: int) -> bool:
        if self._held < ticket:
            try:
                (self._held,) = TICKET.unpack(os.read(self._pipe, TICKET.size))
            except BlockingIOError:
                return False
        return self._held == ticket


class Wait:
    """While anything here waits for other tasks, the raylet is told, so that they can have this worker's CPU."""

    _open: ClassVar[WeakSet["Wait"]] = WeakSet()
    _lock = threading.RLock()

    def __init__(self, client: Client) -> None:
        self._client = client
        placement = context.worker and context.worker.placement
        self._has_cpu = bool(placement) and "CPU" in dict(placement.spec.options.needs.resources)  # type: ignore[union-attr]

    def __enter__(self) -> None:
        if self._has_cpu:
            with self._lock:
                self._open.add(self)
                self._client.send_quietly(Blocked(True))

    def __exit__(self, *_: object) -> None:
        if self._has_cpu:
            with self._lock:
                self._open.discard(self)
                if not self._open:
                    self._client.send_quietly(Blocked(False))


def _expanded(value: str) -> str:
    """As in Ray, where `${LD_LIBRARY_PATH}:/more` adds to a path that may be unset."""
    return re.sub(r"\$\{[A-Z0-9_]+}", "", os.path.expandvars(value)) if "$" in value else value


def _start_again(fds: list[int], env: dict[str, str], opening: bytes) -> NoReturn:
    """The same process with these variables from its start. One more descriptor has what was read of the feed."""
    import tempfile

    with tempfile.TemporaryFile() as file:
        file.write(opening)
        file.seek(0)
        for fd in (*fds, file.fileno()):
            os.set_inheritable(fd, True)
        signal.signal(signal.SIGIO, signal.SIG_IGN)  # a request for the stack must not kill it meanwhile
        os.execve(sys.executable, [*sys.orig_argv, str(file.fileno())], os.environ | env)


def main() -> None:
    fds = list(map(int, sys.argv[1:]))
    del sys.argv[1:]
    for fd in fds:
        os.set_inheritable(fd, False)
    # The raylet can read these files after this process has died, or while it is stuck.
    faulthandler.enable(fds[4], all_threads=False)
    faulthandler.register(signal.SIGIO, fds[4])
    log = os.dup(2)
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")  # if Linux must kill something, a worker costs less than the kernel or the server
    link = SocketLink(socket.socket(fileno=fds[0]), die_with_server)
    feed = socket.socket(fileno=fds[1])
    tickets = Tickets(fds[2])
    gc.freeze()
    if started_again := fds[7:]:
        with open(started_again[0], "rb") as file:
            opening = file.read()
    else:
        link.send(encode(Register()))
        opening = read_opening(feed)
    messages = read_feed(feed, opening)
    bind = next(messages, None)
    if not isinstance(bind, Bind):
        return
    env = {} if started_again else {name: _expanded(value) for name, value in bind.env.items()}
    if any(name.startswith(_READ_AT_START) and os.environ.get(name) != value for name, value in env.items()):
        _start_again(fds, env, opening)
    os.environ.update(env)
    sys.path.insert(0, os.getcwd())
    client = Client(link, SharedMemory(fds[3]), bind.welcome)
    client.blocking = client.awaiting = partial(Wait, client)
    runner = Runner(client, bind.node, client.send_quietly, log, (fds[5], fds[6]))
    client.start()
    for message in messages:
        if type(message) is Run:
            if not message.ticket or tickets.claim(message.ticket):
                runner.run(message)
        elif type(message) is Define:
            runner.functions.define(message.id, message.payload)
    runner.close()


if __name__ == "__main__":
    main()
