"""The Engine for a Ray cluster: it follows each try of a task from Ray's queue to its end."""

import asyncio
import signal
import sys
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import ray
from msgspec.msgpack import Decoder
from ray import exceptions as ray_errors

from nbray.cluster.blobs import Blobs
from nbray.cluster.fleet import Fleet
from nbray.cluster.launcher import Launcher
from nbray.cluster.nodes import Nodes
from nbray.cluster.station import Station
from nbray.engine import Group, Host, Peer, Task
from nbray.engine.vitals import Answer
from nbray.wire.framing import encode
from nbray.wire.messages import Define, Done, Interrupt, Question, Run
from nbray.wire.records import ActorId, Failure, GroupId, Node, ObjectId, SessionId, TaskId
from nbray.wire.rows import StoreUsage
from nbray.wire.units import format_amounts

EXIT_GRACE = 30.0

_BURST = 32
"""Ray takes about 0.1 ms over each submit, so a flood goes to it in parts, with other work in between."""

_NUDGE_DELAY = 0.1
_LAST_WORDS = 1.0
"""How long the agent's account of a death may lag behind Ray's. It has the cause, and the last output."""

_UNSCHEDULABLE = (ray_errors.TaskUnschedulableError, ray_errors.ActorUnschedulableError)

_decode_done = Decoder(Done).decode


@dataclass(eq=False, slots=True)
class Try:
    """One Ray task, or one life of an actor."""

    task: Task
    ticket: int
    handle: Any = None
    """The Ray task's ref, or the Ray actor."""
    prefetches: bool = False
    station: Station | None = None
    since: float | None = None
    """When its function or creation began, while that runs."""
    force: bool | None = None
    """Set if it is to be interrupted once its worker is known."""
    reporting_from: str | None = None
    """The node through whose agent its Done is on the way."""
    error: BaseException | None = None
    """Ray's account of its worker's death."""
    cause: str | None = None
    """The agent's."""


class Cluster:
    name = "ray"

    def __init__(self, host: Host, env: dict[str, str], connection: ExitStack) -> None:
        self._host, self._connection = host, connection
        self._blobs = blobs = Blobs()
        self.allocate, self.write, self.seal, self.read = blobs.allocate, blobs.write, blobs.seal, blobs.read
        self.drop_blob, self.loss_of, self.locate = blobs.drop, blobs.loss_of, blobs.locate
        self._fleet = Fleet(host, blobs, self)
        self._launcher = Launcher(self._fleet.hub, env)
        self._nodes = Nodes()
        self._tickets = count(1)
        self._queue: OrderedDict[TaskId, Task] = OrderedDict()
        self._tries: dict[TaskId, Try] = {}
        self._by_ticket: dict[int, Try] = {}
        self._running: set[Try] = set()
        self._users: dict[ObjectId, set[SessionId]] = {}
        """The sessions whose workers may have each function."""
        self._settled: deque[Callable[[], None]] = deque()
        self._woken = False

    async def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        try:
            await self._fleet.start()
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        """Ray kills a driver's workers when it leaves, so first let the actors clean up."""
        await self._fleet.close()
        self._connection.close()

    def _when_settled(self, ref: Any, then: Callable[[Future[Any]], None]) -> None:
        def on_rays_thread(future: Future[Any]) -> None:
            self._settled.append(partial(then, future))
            if not self._woken and not self._loop.is_closed():
                self._woken = True
                self._loop.call_soon_threadsafe(self._handle_settled)

        ref.future().add_done_callback(on_rays_thread)

    def _handle_settled(self) -> None:
        self._woken = False
        with self._host.turn:
            for _ in range(len(self._settled)):
                self._settled.popleft()()

    # Starting.

    def submit(self, task: Task) -> None:
        if not self._fleet.sessions and sys.stdout is not sys.stderr:
            # Ray prints its warnings to standard output, which is for the server's URL alone.
            self._connection.enter_context(redirect_stdout(sys.stderr))
        self._fleet.sessions.add(task.session)
        if not self._queue:
            self._host.turn.defer(self._launch_some)
        self._queue[task.spec.id] = task

    def _launch_some(self) -> None:
        for _ in range(_BURST):
            if not self._queue:
                return
            self._launch(self._queue.popitem(last=False)[1], prefetch=True)
        self._loop.call_soon(self._launch_some)

    def _launch(self, task: Task, prefetch: bool) -> None:
        spec, attempt = task.spec, Try(task, next(self._tickets))
        try:
            if task.actor is not None:
                attempt.handle, ref = self._launcher.actor(task, attempt.ticket)
            else:
                self._users.setdefault(spec.target, set()).add(task.session)
                ids = [value.blob.id for value in (spec.args, *task.values) if value.blob] if prefetch else []
                blobs = {part: id for id in ids for part in self._blobs.lend(id)}
                job = encode((task.function, Run(spec, task.values, attempt.ticket), list(blobs.values())))
                attempt.prefetches = bool(blobs)
                ref = attempt.handle = self._launcher.task(task, job, list(blobs))
        except (ValueError, TypeError, ray_errors.RayError) as error:
            self._host.task_failed(spec.id, Failure("TaskUnschedulableError", f"Ray refuses {spec.name}(): {error}"))
            return
        self._tries[spec.id] = self._by_ticket[attempt.ticket] = attempt
        self._when_settled(ref, partial(self._returned, attempt))

    def began(self, station: Station) -> None:
        if (attempt := self._by_ticket.get(station.ticket)) is None:
            return
        task = attempt.task
        attempt.station, attempt.since = station, time.time()
        self._running.add(attempt)
        if task.actor is not None:
            station.feed(Define(task.spec.target, task.function))
            station.feed(Run(task.spec, task.values, actor=task.actor, restarts=task.tries))
        elif attempt.force is not None:
            self.interrupt(task, attempt.force)

    def call(self, task: Task) -> None:
        station = self._tries[task.spec.target].station
        assert station is not None
        station.feed(Run(task.spec, task.values))

    # Ending. Ray and the agent each report a try, in either order.

    def _close(self, attempt: Try) -> bool:
        """False if it had ended already."""
        if self._by_ticket.pop(attempt.ticket, None) is None:
            return False
        del self._tries[attempt.task.spec.id]
        self._running.discard(attempt)
        return True

    def reported(self, station: Station, done: Done) -> None:
        attempt = self._tries.get(done.task)
        if attempt is not None and attempt.task.actor is None:
            self._close(attempt)
        elif station.dismissed:  # an actor whose end the server has already accounted for
            return
        elif attempt is not None:
            self._running.discard(attempt)
        self._host.task_done(done)

    def _returned(self, attempt: Try, future: Future[Any]) -> None:
        if attempt.ticket not in self._by_ticket:
            return
        if error := future.exception():
            self._failed(attempt, error)
        elif isinstance(result := future.result(), bytes):
            self._close(attempt)
            self._host.task_done(_decode_done(result))
        elif attempt.cause is not None or not self._fleet.serves(result):
            self._lose(attempt)
        else:
            attempt.reporting_from = result

    def _failed(self, attempt: Try, error: BaseException) -> None:
        task = attempt.task
        cause = error.cause if isinstance(error, ray_errors.RayTaskError) else error
        if attempt.prefetches and attempt.station is None and _is_about_an_object(cause):
            self._close(attempt)  # the worker finds out which input is lost, and has it made again
            self._relaunch(attempt)
        elif isinstance(error, ray_errors.TaskCancelledError):
            self._lose(attempt)
        elif failure := _hopeless(task, cause):
            self._close(attempt)
            self._host.task_failed(task.spec.id, failure)
        else:
            attempt.error = error
            if attempt.cause is not None:
                self._lose(attempt)
            elif attempt.station is None or not isinstance(error, ray_errors.ActorUnavailableError):
                # But an actor that is only out of Ray's reach may be well. If it is not, its agent will say.
                self._loop.call_later(_LAST_WORDS, self._lose, attempt)

    def _relaunch(self, attempt: Try) -> None:
        if attempt.force is None:
            self._launch(attempt.task, prefetch=False)
        else:
            self._host.task_lost(attempt.task.spec.id, "was stopped.")

    def is_busy(self, station: Station) -> bool:
        return station.ticket in self._by_ticket

    def gone(self, station: Station, cause: str) -> None:
        if attempt := self._by_ticket.get(station.ticket):
            attempt.cause = cause
            if attempt.error is not None or attempt.reporting_from is not None:
                self._lose(attempt)

    def cut_off(self, node: str, cause: str) -> None:
        for attempt in list(self._tries.values()):
            if attempt.reporting_from == node or (attempt.station and attempt.station.relay.node == node):
                attempt.cause = attempt.cause or cause
                self._lose(attempt)

    def _lose(self, attempt: Try) -> None:
        if not self._close(attempt):
            return
        task, station = attempt.task, attempt.station
        memory = isinstance(attempt.error, ray_errors.OutOfMemoryError) or "low on memory" in str(attempt.error)
        cause = f"died, says Ray: {attempt.error}" if memory or attempt.cause is None else attempt.cause
        if task.actor is not None:
            ray.kill(attempt.handle)
            if station is not None:
                station.dismiss(0, "was given up by Ray.")
            self._host.actor_lost(task.spec.id, cause, memory=memory)
        else:
            bystander = station is not None and station.killed_for not in (0, attempt.ticket)
            self._host.task_lost(task.spec.id, cause, memory=memory, blameless=bystander)

    # Stopping.

    def withdraw(self, task: Task) -> bool:
        return self._queue.pop(task.spec.id, None) is not None

    def interrupt(self, task: Task, force: bool) -> None:
        attempt = self._tries.get(task.spec.target if task.spec.method else task.spec.id)
        if attempt is None:
            return
        if (station := attempt.station) is None:
            attempt.force = force or bool(attempt.force)
            ray.cancel(attempt.handle, recursive=False)  # if it has just begun, the worker ignores this
        elif not force:
            station.send(Interrupt(task.spec.id))
            self._loop.call_later(_NUDGE_DELAY, self._nudge, task, station)
        elif station.ticket == attempt.ticket:
            station.killed_for = attempt.ticket
            station.kill("was killed by nbray.cancel(force=True).")

    def _nudge(self, task: Task, station: Station) -> None:
        """Makes C code that holds the GIL but checks for signals let the worker read its Interrupt."""
        if self._host.is_live(task.spec.id):
            station.signal(signal.SIGURG)

    def stop_actor(self, actor: ActorId, graceful: bool) -> None:
        self._queue.pop(actor, None)
        if (attempt := self._tries.get(actor)) is None:
            return
        self._close(attempt)
        if attempt.station is not None:
            attempt.station.dismiss(
                EXIT_GRACE if graceful else 0, f"was {'retired' if graceful else 'killed'} with its actor."
            )
        # Otherwise Ray ends it, once its one call has returned, since this was the last handle.
        if attempt.station is None or not graceful:
            ray.kill(attempt.handle)
        attempt.handle = None

    def end_session(self, session: SessionId) -> None:
        self._fleet.end_session(session)

    def forget(self, function: ObjectId) -> None:
        for session in self._users.pop(function, ()):
            for station in self._fleet.of(session):
                station.feed(Define(function, None))

    # The rest.

    def reserve(self, group: Group) -> None:
        def ready(future: Future[Any]) -> None:
            if future.exception() is None:
                self._host.group_ready(group.id)

        self._when_settled(self._launcher.reserve(group), ready)

    def remove_group(self, group: GroupId) -> None:
        self._launcher.remove_group(group)

    def nodes(self) -> list[Node]:
        return self._nodes()

    def running(self) -> dict[TaskId, float]:
        return {attempt.task.spec.id: attempt.since for attempt in self._running if attempt.since is not None}

    def why_waiting(self, task: Task) -> str:
        resources = task.spec.options.needs.resources
        return f"waiting for Ray to find {format_amounts(resources) if resources else 'a worker'}"

    async def checksum(self, blob: ObjectId) -> int | None:
        return self._blobs.checksum(blob)

    def store_usage(self) -> StoreUsage:
        nodes = [node for node in self.nodes() if node.alive]
        capacity = int(sum(node.total.get("object_store_memory", 0) for node in nodes))
        free = int(sum(node.available.get("object_store_memory", 0) for node in nodes))
        return StoreUsage(capacity, capacity - free, self._blobs.spilled())

    async def peek(self, worker: Peer, question: Question) -> Answer:
        if (station := self._fleet.station_of(worker)) is None:
            return Answer()
        if question == "restart":
            station.kill("was restarted on request.")
            return Answer()
        try:
            answer: Answer = await station.relay.agent.peek.remote(station.pid, question)
        except ray_errors.RayError:
            return Answer("The worker's node is out of reach.")
        if answer.vitals and (attempt := self._by_ticket.get(station.ticket)) and attempt in self._running:
            answer.vitals.task = attempt.task.spec.id
        return answer

    def set_resource(self, name: str, capacity: float) -> bool:
        return False

    def scratch(self) -> Path | None:
        return None


def _is_about_an_object(error: object) -> bool:
    return isinstance(error, ray_errors.ObjectLostError | ray_errors.RayActorError)


def _hopeless(task: Task, error: object) -> Failure | None:
    name = task.spec.name
    if isinstance(error, _UNSCHEDULABLE):
        return Failure("TaskUnschedulableError", f"Ray cannot place {name}(): {error}")
    if isinstance(error, ImportError | ray_errors.RuntimeEnvSetupError):
        advice = "Every node needs the server's versions of Python and nbray."
        return Failure("RuntimeEnvSetupError", f"A node cannot run {name}(): {error}\n{advice}")
    return None
