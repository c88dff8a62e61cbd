"""The Engine for one machine: it feeds events to the scheduler, and carries out its instructions."""

import asyncio
import math
import os
import resource
import shutil
import signal
import socket
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from secrets import token_hex
from typing import Literal

from nbray.engine import Group, Host, Loss, Peer, Task
from nbray.engine.vitals import Answer
from nbray.raylet import machine
from nbray.raylet.instructions import Assign, Recall, Reserved, Retire, Spawn
from nbray.raylet.leases import State, Worker
from nbray.raylet.link import LocalLink
from nbray.raylet.memory import Monitor
from nbray.raylet.process import Reaper
from nbray.raylet.resources import UNIT, Grant, Pool, demand
from nbray.raylet.scheduler import Scheduler
from nbray.raylet.station import EXIT_GRACE, Station
from nbray.raylet.store import Store
from nbray.wire.messages import Blocked, Done, Output, Question, Register, ToRaylet
from nbray.wire.records import ActorId, Blob, Failure, GroupId, Node, ObjectId, Place, ServerConfig, SessionId, TaskId
from nbray.wire.rows import StoreUsage

STORE_SHARE = 0.3
MOST_SPARES = 8
TICK = 0.05
IDLE_TICKS = 60
"""A worker beyond the CPU count is retired after this long without a task."""

SESSION_GRACE = 2.0
LONGEST_THROTTLE = 60.0


class Raylet:
    name = "raylet"

    def __init__(self, host: Host, config: ServerConfig) -> None:
        cpus = machine.cpu_count() if config.num_cpus is None else config.num_cpus
        gpus = machine.gpu_ids(config.num_gpus)
        memory = machine.memory()
        self._folder = Path(config.spill_dir or tempfile.gettempdir()) / f"nbray-{token_hex(8)}"
        self.store = Store(config.object_store_memory or int(memory * STORE_SHARE), self._folder, host.collect_garbage)
        if config.spill_dir and not os.access(config.spill_dir, os.W_OK):
            try:
                os.makedirs(config.spill_dir)
            except OSError as error:
                raise ValueError(f"The spill_dir {config.spill_dir} cannot be written: {error.strerror}.") from None
        usable = config.memory_limit or max(0, memory - self.store.capacity)
        totals = {"CPU": cpus, "GPU": len(gpus), "memory": usable, **config.resources}
        node = Pool(demand(tuple(item for item in totals.items() if item[1])), dict.fromkeys(gpus, UNIT))
        self._keep = max(1, math.ceil(cpus))
        self._scheduler = Scheduler(node, min(self._keep, MOST_SPARES))
        self._host = host
        self._node_id = token_hex(28)
        self._stations: dict[Worker, Station] = {}
        self._actors: dict[ActorId, Station] = {}
        self._monitor = Monitor(config.memory_limit, self._stations.values(), self._evict, self.store.arena.trim)
        self._client: LocalLink | None = None
        self._ticking = False
        self._closing: asyncio.Event | None = None
        self._replan = partial(host.turn.defer, self._plan)

    async def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        with suppress(ValueError):  # each worker takes seven descriptors; macOS refuses what it calls no limit
            resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        self._reaper = Reaper(self._folder)
        self._monitor.start()
        self._loop.add_signal_handler(signal.SIGCHLD, self._collect_exits)
        self._plan()

    async def close(self) -> None:
        self._closing = asyncio.Event()
        self._monitor.stop()
        for station in self._stations.values():
            self._dismiss(station, SESSION_GRACE if station.link.peer else 0, "ended with the server.")
        if self._stations:
            await self._closing.wait()
        self._reaper.close()

    def open_link(self, sock: socket.socket) -> LocalLink:
        """For a client on this machine."""
        self._client = LocalLink(sock, self._host, self.store)
        return self._client

    # From the scheduler.

    def _plan(self) -> None:
        if self._closing is not None:
            return
        for instruction in self._scheduler.plan():
            match instruction:
                case Assign():
                    self._assign(*instruction)
                case Recall(worker):
                    self._recall(worker)
                case Spawn(worker):
                    self._spawn(worker)
                case Retire(worker):
                    self._dismiss(self._stations[worker], EXIT_GRACE, "was retired after its max_calls.")
                case Reserved(group):
                    self._host.turn.defer(partial(self._host.group_ready, group))

    def _assign(self, worker: Worker, tasks: list[Task], ahead: bool) -> None:
        station = self._stations[worker]
        if ahead or station.link.peer is None:
            self._keep_ticking()
        if tasks[0].spec.options.needs.has_environment:
            self.scratch()
        station.assign(tasks, ahead)
        if worker.actor is not None:
            self._actors[worker.actor.spec.id] = station

    def _spawn(self, worker: Worker) -> None:
        try:
            station = self._stations[worker] = Station(
                worker, self._node_id, self._folder, self._host, self.store, self._reaper
            )
        except OSError as error:
            self._host.turn.defer(partial(self._bury, worker, f"could not be started: {error}"))
            return
        station.link.connection.listen(partial(self._receive, station))

    def _recall(self, worker: Worker) -> None:
        if unstarted := self._stations[worker].process.recall_tickets():
            self._scheduler.recalled(worker, unstarted)
            self._replan()

    def _dismiss(self, station: Station, grace: float, reason: str) -> None:
        self._scheduler.stop(station.worker)
        station.dismiss(grace, reason)
        self._replan()

    def _keep_ticking(self) -> None:
        if not self._ticking:
            self._ticking = True
            self._loop.call_later(TICK, self._tick)

    def _tick(self) -> None:
        """Runs only while tasks may need recalling or workers retiring, so that an idle server sleeps."""
        self._ticking = False
        self._scheduler.tick()
        for worker in self._scheduler.surplus(IDLE_TICKS, self._keep):
            peer = self._stations[worker].link.peer
            if peer is not None and self._host.is_needed(peer):
                worker.ticks = 0
            else:
                self._dismiss(self._stations[worker], EXIT_GRACE, "was retired, being idle.")
        self._replan()
        workers = [worker for worker in self._stations if worker.actor is None]
        if sum(w.profile is not None for w in workers) > self._keep or any(len(w.tasks) > 1 for w in workers):
            self._keep_ticking()

    # From the workers.

    def _receive(self, station: Station, messages: list[ToRaylet]) -> None:
        worker, scheduler = station.worker, self._scheduler
        for message in messages:
            if type(message) is Done:
                if worker.tasks:
                    scheduler.finished(worker, message.task, message.ended - message.started)
                    station.since = message.ended
                    self._replan()
                if not station.dismissed:
                    self._host.task_done(message)
            elif type(message) is Blocked:
                scheduler.block(worker, message.blocked)
                self._replan()
            elif type(message) is Register:
                scheduler.registered(worker)
                self._replan()
            else:
                station.link.receive(message)
                if type(message) is Output and self._client is not None:
                    self._client.connection.hold_back(station.link.connection)

    def _collect_exits(self) -> None:
        for station in [station for station in self._stations.values() if station.process.has_exited()]:
            worker = station.worker
            self._recall(worker)
            if worker.state is not State.STARTING:
                self._scheduler.stop(worker)
            station.drain()
            del self._stations[worker]
            remains = station.process.reap()
            remains = remains._replace(cause=station.reason or remains.cause)
            with self._host.turn:
                if station.dismissed:
                    self._scheduler.died(worker)
                    self._replan()
                else:
                    self._bury(worker, remains.story(), station.rivals)
                if station.link.peer is not None:
                    self._host.detach(
                        station.link.peer, remains.cause if station.dismissed else remains.story(), remains.log
                    )
        if self._closing is not None and not self._stations:
            self._closing.set()

    def _evict(self, station: Station, figures: str, others: list[Station]) -> None:
        self._recall(station.worker)
        self._scheduler.stop(station.worker)
        station.evict(figures, {other.worker.tasks[0].spec.id for other in others if other.worker.tasks})

    def _resume_after(self, rivals: set[TaskId], grant: Grant, deadline: float) -> None:
        """One task fewer runs until one of the rivals ends, or the next would only be stopped in its turn."""
        if rivals <= self.running().keys() and self._loop.time() < deadline:
            self._loop.call_later(TICK, self._resume_after, rivals, grant, deadline)
        else:
            grant.give_back()
            self._replan()

    def _bury(self, worker: Worker, cause: str, rivals: set[TaskId] | None = None) -> None:
        started = worker.state is not State.STARTING
        if rivals and (grant := self._scheduler.withhold(worker)):
            self._resume_after(rivals, grant, self._loop.time() + LONGEST_THROTTLE)
        lost = self._scheduler.died(worker)
        self._replan()
        if worker.actor is not None:
            del self._actors[worker.actor.spec.id]
            self._host.actor_lost(worker.actor.spec.id, cause, memory=rivals is not None)
            return
        for task in lost:
            if started:
                self._host.task_lost(task.spec.id, cause, memory=rivals is not None, blameless=bool(rivals))
            else:
                failure = Failure("WorkerCrashedError", f"No worker can start for {task.spec.name}(): the last {cause}")
                self._host.task_failed(task.spec.id, failure)

    # From the server.

    def submit(self, task: Task) -> None:
        needs = task.spec.options.needs
        if needs.node and needs.node != self._node_id and not needs.soft:
            failure = Failure(
                "TaskUnschedulableError", f"{task.spec.name}() asks for a node that nodes() does not list."
            )
            self._host.turn.defer(partial(self._host.task_failed, task.spec.id, failure))
            return
        self._scheduler.submit(task)
        self._replan()

    def call(self, task: Task) -> None:
        self._actors[task.spec.target].call(task)

    def withdraw(self, task: Task) -> bool:
        if worker := None if self._scheduler.withdraw(task) else self._scheduler.holder(task):
            self._recall(worker)
            return self._scheduler.withdraw(task)
        return True

    def interrupt(self, task: Task, force: bool) -> None:
        if task.spec.method:
            if station := self._actors.get(task.spec.target):
                station.interrupt(task)
        elif worker := self._scheduler.holder(task):
            if not force:
                self._stations[worker].interrupt(task)
            elif worker.tasks[-1] is task:  # otherwise a later task has started there, so this one is done
                self._kill(self._stations[worker], f"was killed to cancel {task.spec.name}().")

    def _kill(self, station: Station, reason: str) -> None:
        self._scheduler.stop(station.worker)
        station.reason = reason
        station.process.kill()

    async def peek(self, worker: Peer, question: Question) -> Answer:
        station = next((station for station in self._stations.values() if station.link.peer is worker), None)
        if station is not None and question != "restart":
            return await station.peek(question)
        if station is not None:
            self._kill(station, "was restarted on request.")
        return Answer()

    def stop_actor(self, actor: ActorId, graceful: bool) -> None:
        if station := self._actors.pop(actor, None):
            self._dismiss(
                station, EXIT_GRACE if graceful else 0, f"was {'retired' if graceful else 'killed'} with its actor."
            )
        else:
            self._scheduler.withdraw_actor(actor)

    def reserve(self, group: Group) -> None:
        self._scheduler.bundles.add(group)
        self._replan()

    def remove_group(self, group: GroupId) -> None:
        self._scheduler.bundles.remove(group)
        self._replan()

    def end_session(self, session: SessionId) -> None:
        for worker, station in self._stations.items():
            if worker.profile is not None and worker.profile.session == session:
                self._dismiss(station, SESSION_GRACE, "ended with its session.")
        remove = partial(shutil.rmtree, self._folder / session, ignore_errors=True)
        self._loop.call_later(SESSION_GRACE, lambda: self._loop.run_in_executor(None, remove))

    def set_resource(self, name: str, capacity: float) -> bool:
        self._scheduler.resize(name, round(capacity * UNIT))
        self._replan()
        return True

    def scratch(self) -> Path:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        return self._folder

    def forget(self, function: ObjectId) -> None:
        for station in self._stations.values():
            station.forget(function)

    def nodes(self) -> list[Node]:
        pool, store = self._scheduler.node, self.store
        total = {name: amount / UNIT for name, amount in pool.total.items()}
        free = {name: amount / UNIT for name, amount in pool.free.items() if amount > 0}
        total["object_store_memory"], free["object_store_memory"] = store.capacity, store.capacity - store.used
        return [Node(self._node_id, socket.gethostname(), "127.0.0.1", True, total, free)]

    def running(self) -> dict[TaskId, float]:
        return {worker.tasks[0].spec.id: station.since for worker, station in self._stations.items() if worker.tasks}

    def why_waiting(self, task: Task) -> str:
        return self._scheduler.bundles.why_waiting(task.spec.options.needs)

    def allocate(self, blob: Blob, done: Callable[[Place | Failure], None]) -> None:
        self.store.allocate(blob, done)

    def write(self, blob: ObjectId, offset: int, chunk: bytes | memoryview) -> None:
        self.store.write(blob, offset, chunk)

    async def seal(self, blob: ObjectId) -> None:
        self.store.seal(blob)

    async def read(self, blob: ObjectId, offset: int, size: int) -> bytes:
        return await self.store.read(blob, offset, size)

    def drop_blob(self, blob: ObjectId) -> None:
        self.store.drop(blob)

    def locate(self, blob: ObjectId) -> tuple[Literal["memory", "disk"], str | None]:
        entry = self.store.entries.get(blob)
        return "memory" if entry and entry.offset is not None else "disk", self._node_id

    def store_usage(self) -> StoreUsage:
        return StoreUsage(self.store.capacity, self.store.used, self.store.spilled)

    def loss_of(self, blob: ObjectId) -> Loss | None:
        return entry.loss if (entry := self.store.entries.get(blob)) else None

    async def checksum(self, blob: ObjectId) -> int | None:
        return await self.store.checksum(blob)
