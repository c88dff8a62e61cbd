"""What an engine offers the server, and what the server offers it."""

import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Literal, Protocol

from nbray.engine.turn import Turn
from nbray.engine.vitals import Answer
from nbray.engine.work import Group, Loss, Task
from nbray.wire.messages import Done, Question, ToPeer, ToServer, Welcome
from nbray.wire.records import ActorId, Blob, Failure, GroupId, Node, ObjectId, PeerId, Place, SessionId, TaskId
from nbray.wire.rows import StoreUsage


class Peer(Protocol):
    """The server's record of a client or a worker."""

    id: PeerId


class Host(Protocol):
    """The server, as an engine sees it. An engine never calls it from inside one of the server's own calls."""

    turn: Turn

    def attach_worker(self, session: SessionId, send: Callable[[ToPeer], None]) -> tuple[Peer, Welcome]:
        """Makes a worker a peer of a living session, so that its tasks can use the API."""

    def receive(self, peer: Peer, message: ToServer) -> None:
        """A peer's messages must be passed in order, and before the Done that followed them."""

    def report_fault(self, peer: Peer, message: object, traceback: str) -> None:
        """`receive` has raised. Whoever waits for the message's effect is told."""

    def detach(self, peer: Peer, cause: str = "", log: str = "") -> None:
        """The worker is gone: what it held is released, and the actors that it created die."""

    def is_needed(self, peer: Peer) -> bool:
        """Whether anything would die with this worker, so that it must not be retired."""

    def is_live(self, task: TaskId) -> bool:
        """Whether the task has yet to end."""

    def add_blob(self, peer: Peer, blob: ObjectId) -> None:
        """A worker has made a blob without Allocate. The worker holds it until it releases the id."""

    def task_done(self, done: Done) -> None:
        """A task, a creation or a call has run. A Done for a task that has already ended is ignored."""

    def task_lost(self, task: TaskId, cause: str, *, memory: bool = False, blameless: bool = False) -> None:
        """A function's worker died under it, perhaps for lack of `memory`. `cause` follows "its worker".

        The server submits it again if it may. A `blameless` task made way for others, and does not lose a try.
        """

    def collect_garbage(self) -> None:
        """Asks every client and worker to drop the refs that only garbage holds."""

    def task_failed(self, task: TaskId, failure: Failure) -> None:
        """A function or a creation cannot run, and another try would not help."""

    def actor_lost(self, actor: ActorId, cause: str, *, memory: bool = False) -> None:
        """An actor's process died, during its creation or later. Calls that were under way get no other report."""

    def group_ready(self, group: GroupId) -> None: ...


def pass_on(host: Host, peer: Peer, message: ToServer) -> None:
    try:
        host.receive(peer, message)
    except Exception:  # a fault of nbray's own, which must neither pass unseen nor cost the messages behind it
        host.report_fault(peer, message, traceback.format_exc())


class Engine(Protocol):
    name: str

    async def start(self) -> None: ...

    async def close(self) -> None:
        """Stops every worker."""

    def submit(self, task: Task) -> None:
        """Runs a function, or creates an actor, whose process then stays until `stop_actor`."""

    def call(self, task: Task) -> None:
        """Passes a method call to its actor, whose creation is done. Calls start in the order of passing."""

    def withdraw(self, task: Task) -> bool:
        """Takes back a function that has not started. If this returns True, nothing more is reported about it."""

    def interrupt(self, task: Task, force: bool) -> None:
        """Interrupts a function or a call; `force` kills a function's worker. Its end is reported as usual."""

    def stop_actor(self, actor: ActorId, graceful: bool) -> None:
        """Ends an actor's process, or its wait for one, without a report. The actor may be submitted anew."""

    def reserve(self, group: Group) -> None:
        """Reserves all the bundles or none, as soon as they fit. Raises ValueError if it refuses them."""

    def remove_group(self, group: GroupId) -> None:
        """The server has already withdrawn or killed whatever used the group."""

    def end_session(self, session: SessionId) -> None:
        """Stops the session's workers. The server has already ended its tasks, actors and groups."""

    def forget(self, function: ObjectId) -> None:
        """No task will use this function or class again."""

    def nodes(self) -> list[Node]: ...

    def running(self) -> dict[TaskId, float]:
        """The functions and creations that run now, with the time at which each began."""

    def why_waiting(self, task: Task) -> str:
        """In words, for a submitted task that is not running."""

    def allocate(self, blob: Blob, done: Callable[[Place | Failure], None]) -> None:
        """Makes room for a blob, and calls `done` with its place, or with 0 if clients cannot reach it."""

    def write(self, blob: ObjectId, offset: int, chunk: bytes | memoryview) -> None:
        """Fills a part of an allocated blob, once, and may keep the chunk, which must never change.

        Raises ObjectLostError if the blob has been dropped, as the next two do.
        """

    async def seal(self, blob: ObjectId) -> None:
        """All of the blob has been written. Raises ObjectStoreFullError if it could not be kept."""

    async def read(self, blob: ObjectId, offset: int, size: int) -> bytes:
        """Part of a blob; less than `size` at its end."""

    def drop_blob(self, blob: ObjectId) -> None: ...

    def loss_of(self, blob: ObjectId) -> Loss | None:
        """For a blob that the server may make again from its lineage. An engine that does so itself returns None."""

    async def checksum(self, blob: ObjectId) -> int | None:
        """Comparable with a Loss's."""

    def locate(self, blob: ObjectId) -> tuple[Literal["memory", "disk"], str | None]:
        """With the id of its node, or None for that of the worker that made it."""

    def store_usage(self) -> StoreUsage: ...

    async def peek(self, worker: Peer, question: Question) -> Answer:
        """Looks into a worker, or restarts it, without its help: it may be stuck in C code."""

    def set_resource(self, name: str, capacity: float) -> bool:
        """False if the engine cannot."""

    def scratch(self) -> Path | None:
        """A private folder that every worker can reach, and that goes with the server, if there can be one."""
