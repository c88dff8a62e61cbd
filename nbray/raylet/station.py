"""Everything that the raylet has for one worker: its process, its connections, and what it has been sent."""

import asyncio
import time
from functools import cached_property
from pathlib import Path

from nbray.engine import Host, Task
from nbray.engine.vitals import STACK_DELAY, Answer, await_stack, measure
from nbray.raylet.connection import Connection
from nbray.raylet.leases import Worker
from nbray.raylet.link import LocalLink
from nbray.raylet.memory import Cost, Gauge
from nbray.raylet.process import Reaper, WorkerProcess
from nbray.raylet.store import Store
from nbray.wire.messages import Bind, Define, Interrupt, Question, Run
from nbray.wire.records import ObjectId, TaskId

EXIT_GRACE = 30.0
"""How long a worker that was asked to leave may take over `__del__` and `atexit`."""

_NUDGE_DELAY = 0.1


class Station:
    def __init__(self, worker: Worker, node: str, folder: Path, host: Host, store: Store, reaper: Reaper) -> None:
        self.worker = worker
        self.process = WorkerProcess(store.arena.fd, reaper)
        self.link = LocalLink(self.process.link, host, store)
        self.since = 0.0
        """When its current task began."""
        self.dismissed = False
        """Whether the server has already accounted for its end."""
        self.reason = ""
        """Why the raylet has ended it, if it has, in words that follow "the worker"."""
        self.rivals: set[TaskId] | None = None
        """Set if the memory monitor has stopped it: the other tasks that were filling the memory."""
        self._node, self._folder, self._host = node, folder, host
        self._feed = Connection(self.process.feed, host.turn)
        self._functions: set[ObjectId] = set()

    @cached_property
    def gauge(self) -> Gauge:
        return Gauge()

    def cost(self) -> Cost:
        actor, peer = self.worker.actor, self.link.peer
        if actor is not None and actor.actor is not None:
            return Cost.ACTOR if 0 <= actor.actor.max_restarts <= actor.tries else Cost.RESTARTED_ACTOR
        if peer is not None and self._host.is_needed(peer):
            return Cost.ACTOR
        if not self.worker.tasks:
            return Cost.IDLE
        return Cost.RETRIED_TASK if self.worker.tasks[0].spec.options.max_retries else Cost.TASK

    def evict(self, figures: str, rivals: set[TaskId]) -> None:
        self.reason, self.rivals = f"was stopped: {figures}.", rivals
        self.process.ask_for_stack()
        asyncio.get_running_loop().call_later(STACK_DELAY, self.process.kill)

    def assign(self, tasks: list[Task], ahead: bool) -> None:
        profile, send = self.worker.profile, self._feed.send
        assert profile is not None
        if self.link.peer is None:
            self.link.peer, welcome = self._host.attach_worker(profile.session, self.link.connection.send)
            gpus = {"CUDA_VISIBLE_DEVICES": ",".join(profile.gpu_ids)} if profile.gpu_ids else {}
            send(
                Bind(
                    welcome,
                    self._node,
                    dict(profile.env) | gpus | {"NBRAY_SCRATCH": str(self._folder / profile.session)},
                )
            )
        if not ahead:
            self.since = time.time()
        for task, ticket in zip(tasks, self.process.issue_tickets(len(tasks)) if ahead else (0,), strict=True):
            spec = task.spec
            if spec.target not in self._functions:
                self._functions.add(spec.target)
                send(Define(spec.target, task.function))
            send(Run(spec, task.values, ticket, profile.gpu_ids, task.actor, task.tries))

    def call(self, task: Task) -> None:
        self._feed.send(Run(task.spec, task.values))

    def forget(self, function: ObjectId) -> None:
        if function in self._functions:
            self._functions.remove(function)
            self._feed.send(Define(function, None))

    def interrupt(self, task: Task) -> None:
        self.link.connection.send(Interrupt(task.spec.id))
        asyncio.get_running_loop().call_later(_NUDGE_DELAY, self._nudge, task)

    def _nudge(self, task: Task) -> None:
        if self._host.is_live(task.spec.id):
            self.process.nudge()

    def dismiss(self, grace: float, reason: str) -> None:
        """Ends the process: it leaves by itself once it has no more tasks to read, or is killed after `grace`."""
        self.dismissed, self.reason = True, self.reason or reason
        self._feed.close()
        if grace:
            asyncio.get_running_loop().call_later(grace, self.process.kill)
        else:
            self.process.kill()

    async def peek(self, question: Question) -> Answer:
        process, tasks = self.process, self.worker.tasks
        if question == "vitals":
            return Answer(vitals=await asyncio.to_thread(measure, process.pid, tasks[0].spec.id if tasks else 0))
        if question == "log":
            return Answer(process.log())
        process.ask_for_stack()
        return await await_stack(process.written_stack, lambda: process.stack(consume=True))

    def drain(self) -> None:
        """After the exit: handles what the worker had already sent."""
        while not self.link.connection.closed.done() and self.link.connection.read():
            pass
        self.link.connection.close()
        self._feed.close()
        self.link.unpin_all()
