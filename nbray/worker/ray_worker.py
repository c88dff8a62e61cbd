"""A worker of the Ray engine. Ray has started the process, and calls `run_task` or `serve_actor` on its main thread."""

import faulthandler
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import ray
from msgspec.msgpack import Decoder
from ray.exceptions import RayActorError

from nbray.client.client import Client
from nbray.client.local import SocketLink
from nbray.wire.framing import encode
from nbray.wire.messages import Bind, CreateActor, Define, Done, Interrupt, Run, ToPeer
from nbray.wire.records import TICKET, ObjectId, Payload
from nbray.wire.version import VERSION
from nbray.worker.feed import die_with_server, read_feed
from nbray.worker.ray_ports import Agent, RayBlobs, Waits
from nbray.worker.runner import Runner

_decode_job = Decoder(tuple[Payload, Run, list[ObjectId]]).decode

_AGENT_PATIENCE = 30.0

_CREATE_ACTOR = encode(CreateActor.__struct_config__.tag)


class _Link(SocketLink):
    used = False
    made_actor = False

    def __init__(self, sock: socket.socket, on_interrupt: Callable[[], None]) -> None:
        super().__init__(sock, die_with_server)
        self._on_interrupt = on_interrupt

    def start(self, receive: Callable[[list[ToPeer]], None], lost: Callable[[str], None]) -> None:
        def receive_and_wake(messages: list[ToPeer]) -> None:
            receive(messages)
            if any(type(message) is Interrupt for message in messages):
                self._on_interrupt()

        super().start(receive_and_wake, lost)

    def send(self, message: bytes) -> None:
        self.used = True
        self.made_actor |= message[1:2] == _CREATE_ACTOR  # a message is a short array that begins with its tag
        super().send(message)


class _BetweenTasks:
    """Stands in for a standard stream while Ray has the main thread, and prints markers for its own log."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def write(self, text: str) -> Any:
        return len(text) if threading.current_thread() is threading.main_thread() else self.stream.write(text)

    def flush(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


class _Worker:
    def __init__(self) -> None:
        session = os.environ["NBRAY_SESSION"]
        self.node = ray.get_runtime_context().get_node_id()
        self._agent, folder = _find_agent(self.node)
        self._waits, self._blobs = Waits(self._agent), RayBlobs(self._agent)
        log, errors = _open_records(Path(folder, str(os.getpid())))
        with suppress(PermissionError):
            os.setpgid(0, 0)  # so that its children die with it
        self._link = _Link(_connect(folder, "link", session), self._waits.wake)
        self._feed = _connect(folder, "feed", session)
        os.register_at_fork(after_in_child=self._feed.close)
        self._messages = read_feed(self._feed)
        bind = next(self._messages, None)
        if not isinstance(bind, Bind):
            os._exit(0)  # the session has ended
        os.environ["NBRAY_SCRATCH"] = f"{folder}/{session}"
        with suppress(OSError):  # other nodes need not have the server's folder
            os.chdir(os.environ["NBRAY_FOLDER"])
        sys.path.insert(0, os.getcwd())
        self._client = client = Client(self._link, self._blobs, bind.welcome)
        client.blocking, client.new_queue = self._waits.blocking, self._waits.new_queue
        self._runner = Runner(client, self.node, self._report, log, errors)
        self._task = 0
        self._result: Done | None = None
        client.start()

    def _report(self, done: Done) -> None:
        """A Done that no message must precede, and none can overtake, returns as the Ray task's value."""
        outcomes = [done.failure] if done.failure else done.results
        returning = done.task == self._task and threading.current_thread() is threading.main_thread()
        if returning and not self._link.used and not any(outcome.refs for outcome in outcomes):
            self._result = done
        else:
            self._client.send_quietly(done)

    def _run(self, run: Run) -> None:
        if not run.spec.method and any(name == "GPU" for name, _ in run.spec.options.needs.resources):
            run.gpu_ids = tuple(map(str, ray.get_gpu_ids()))
        self._runner.run(run)

    def run_task(self, job: bytes, parts: Sequence[Any]) -> bytes | str:
        """The encoded Done, or else this node, through whose agent it comes."""
        function, run, blob_ids = _decode_job(job)
        if not self._waits.in_task:
            self._waits.in_task = True
            threading.Thread(target=self._follow_feed, name="nbray-feed", daemon=True).start()
        self._feed.sendall(TICKET.pack(run.ticket))
        for blob, part in zip(blob_ids, parts, strict=True):
            self._blobs.at_hand.setdefault(blob, []).append(part)
        self._runner.functions.define(run.spec.target, function)
        self._task, self._result, self._link.used = run.spec.id, None, False
        if isinstance(sys.stdout, _BetweenTasks) and isinstance(sys.stderr, _BetweenTasks):
            sys.stdout, sys.stderr = sys.stdout.stream, sys.stderr.stream
        try:
            self._run(run)
        finally:
            sys.stdout, sys.stderr = _BetweenTasks(sys.stdout), _BetweenTasks(sys.stderr)
            self._task, self._blobs.at_hand = 0, {}
        if self._link.made_actor:
            self._link.made_actor = False
            self._agent.start("ask", "unneeded")
        return self.node if self._result is None else encode(self._result)

    def _follow_feed(self) -> None:
        self.serve()
        die_with_server()

    def serve(self, ticket: int = 0) -> None:
        """Until the server closes the feed."""
        if ticket:
            self._feed.sendall(TICKET.pack(ticket))
        for message in self._messages:
            if type(message) is Run:
                self._run(message)
            elif type(message) is Define:
                self._runner.functions.define(message.id, message.payload)
        self._runner.close()


def _find_agent(node: str) -> tuple[Agent, str]:
    """With its folder. By name, because Ray never retires a worker that has been passed a handle."""
    deadline = time.monotonic() + _AGENT_PATIENCE
    while True:
        try:
            handle: Any = ray.get_actor(Agent(ray.get_actor(os.environ["NBRAY_HUB"])).ask("agent", node))
            return Agent(handle), handle.folder.remote().future().result()
        except (ValueError, RayActorError) as error:  # an agent has died, and the server is replacing it
            if getattr(error, "actor_init_failed", False) or time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def _open_records(folder: Path) -> tuple[int, tuple[int, int]]:
    """The log, and the pipe for descriptor 2. The agent reads them, and a crash's stack, once this process has died."""
    folder.mkdir()
    log, stack = (os.open(folder / name, os.O_CREAT | os.O_RDWR | os.O_APPEND) for name in ("log", "stack"))
    faulthandler.disable()
    for fatal in (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL):
        signal.signal(fatal, signal.SIG_DFL)  # Ray's own account would crowd out the task's last output
    faulthandler.enable(stack, all_threads=False)
    faulthandler.register(signal.SIGIO, stack)
    os.mkfifo(folder / "errors")
    return log, (os.open(folder / "errors", os.O_RDONLY | os.O_NONBLOCK), os.open(folder / "errors", os.O_WRONLY))


def _connect(folder: str, line: str, session: str) -> socket.socket:
    sock = socket.socket(socket.AF_UNIX)
    sock.connect(f"{folder}/socket")
    sock.sendall(f"{line} {os.getpid()} {session}\n".encode())
    return sock


@cache
def _worker() -> _Worker:
    if (wanted := os.environ["NBRAY_VERSION"]) != VERSION:
        raise ImportError(f"{socket.gethostname()} has nbray {VERSION}, and the server has {wanted}.")
    signal.signal(signal.SIGINT, lambda *_: None)  # Ray's cancel must not leave it half made
    return _Worker()


def run_task(job: bytes, parts: Sequence[Any]) -> bytes | str:
    return _worker().run_task(job, parts)


def serve_actor(ticket: int) -> str:
    worker = _worker()
    worker.serve(ticket)
    return worker.node
