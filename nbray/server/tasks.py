"""A task's life, from its submit to its outcome: dependencies, retries, streams and cancellation."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import Protocol

from nbray.engine import Engine, Task
from nbray.server.ledger import MOST_NAMES, entry_of
from nbray.server.objects import Objects
from nbray.server.sessions import Peer, Session
from nbray.wire.messages import Done, Item, Listen, Submit, Tell, Told, Yield
from nbray.wire.records import Failure, GroupId, ObjectId, Options, Outcome, Payload, TaskId
from nbray.wire.rows import FunctionRow

_CLOCK_STEP = 1e-4
"""Tasks that arrive together share one time, and so one float."""

_EXPECTED_FAILURES = ("TaskCancelledError", "TaskPlacementGroupRemoved")


class Route(Protocol):
    """An actor, through which its creation and its calls reach the engine."""

    def ready(self, task: "LiveTask") -> None: ...

    def ended(self, task: "LiveTask", failure: Failure | None, done: Done | None) -> None: ...


def inputs_of(spec: Submit) -> tuple[ObjectId, ...]:
    inputs, needs = (spec.target, *spec.deps, *spec.args.refs), spec.options.needs
    if needs.working_dir or needs.py_modules:
        return (*inputs, *filter(None, (needs.working_dir, needs.py_modules)))
    return inputs


class LiveTask(Task, eq=False, gc=False, kw_only=True):
    submitter: Peer
    totals: FunctionRow
    submitted: float
    route: Route | None = None
    missing: int = 0
    """How many of its deps have no outcome yet."""
    placed: bool = False
    """Whether the engine has it."""
    over: bool = False
    cancelled: bool = False
    cancel_children: bool = False
    children: set[TaskId] | None = None
    yielded: int = 0
    listener: Peer | None = None
    mail: list[Item] | None = None
    """What it was told before it listened."""

    on_end: tuple[Callable[[Failure | None], None], ...] = ()

    def inputs(self) -> tuple[ObjectId, ...]:
        return inputs_of(self.spec)

    def may_retry(self) -> bool:
        limit = self.spec.options.max_retries
        return not self.cancelled and (limit < 0 or self.tries < limit)


class Tasks:
    def __init__(self, objects: Objects, engine: Engine) -> None:
        self.live: dict[TaskId, LiveTask] = {}
        self.groups: set[GroupId] = set()
        """The placement groups that exist."""
        self.on_large_result: Callable[[LiveTask, list[Payload]], None] = lambda task, results: None
        self._objects = objects
        self._engine = engine
        self._frees = 0
        self._unblocked: deque[LiveTask] = deque()
        self._launching = False
        self._now = 0.0
        self._latest: dict[str, tuple[str, ObjectId, Options]] = {}

    def admit(self, peer: Peer, spec: Submit, route: Route | None = None) -> LiveTask:
        """Makes the task and its results. `begin` or `end` must follow."""
        # Tasks of one function share what is equal, which halves the memory of a long queue.
        like = self._latest.get(spec.name)
        if like is not None and like[1] == spec.target and like[2] == spec.options:
            spec.name, spec.target, spec.options = like
        else:
            if len(self._latest) >= MOST_NAMES:
                self._latest.clear()
            self._latest[spec.name] = spec.name, spec.target, spec.options
        spec.frees = self._frees
        self._objects.create(peer, spec.id, spec.id, spec.name)
        for id in spec.more_ids:
            self._objects.create(peer, id, spec.id, spec.name)
        if abs((now := time.time()) - self._now) > _CLOCK_STEP:
            self._now = now
        session = peer.session
        totals = session.ledger.open(spec.name)
        task = LiveTask(spec=spec, session=session.id, submitter=peer, totals=totals, submitted=self._now, route=route)
        if spec.parent and (parent := self.live.get(spec.parent)):
            task.depth = parent.depth + 1
            if parent.children is None:
                parent.children = set()
            parent.children.add(spec.id)
        self.live[spec.id] = task
        self._objects.retain(task.inputs())
        return task

    def revive(self, task: LiveTask) -> None:
        """Runs an actor's creation again."""
        task.over, task.totals = False, task.submitter.session.ledger.open(task.spec.name)
        self.live[task.spec.id] = task
        self._objects.retain(task.inputs())
        self.begin(task)

    def submit(self, peer: Peer, spec: Submit) -> None:
        self.begin(self.admit(peer, spec))

    def begin(self, task: LiveTask) -> None:
        table = self._objects.table
        if not task.spec.method and (function := table[task.spec.target]).on_free is None:
            function.on_free = self._engine.forget
        for id in task.spec.deps:
            dep = table[id]
            if dep.outcome is None:
                task.missing += 1
                if dep.dependents is None:
                    dep.dependents = []
                dep.dependents.append(task)
        if not task.missing:
            self._launch(task)

    def _launch(self, task: LiveTask) -> None:
        """Every dep has an outcome."""
        spec, table = task.spec, self._objects.table
        values = []
        for id in spec.deps if spec.method else (*spec.deps, spec.target):
            outcome = table[id].outcome
            if not isinstance(outcome, Payload):
                self._objects.mark_read(spec.deps)
                self.end(task, outcome or Failure("ValueError", "A task's target is not a function."))
                return
            values.append(outcome)
        if not spec.method:
            task.function = values.pop()
            if (group := spec.options.needs.group) and group not in self.groups:
                self.end(task, group_removed(task))
                return
        task.values = values or ()
        self._place(task)

    def _place(self, task: LiveTask) -> None:
        if task.route is None:
            task.placed = True
            self._engine.submit(task)
        else:
            task.route.ready(task)

    def _retry(self, task: LiveTask) -> None:
        task.tries += 1
        task.listener = None
        self._place(task)

    def done(self, done: Done) -> None:
        task = self.live.get(done.task)
        if task is None:
            return
        if done.retry and task.may_retry():
            self._retry(task)
            return
        for result in done.results:
            if result.blob is not None:
                self.on_large_result(task, done.results)
                break
        self.end(task, done.failure or done.results, done)

    def lost(self, id: TaskId, cause: str, memory: bool, blameless: bool) -> None:
        task = self.live.get(id)
        if task is None:
            return
        if task.cancelled:
            self.end(task, cancellation(task))
        elif task.may_retry():
            task.tries -= blameless
            self._retry(task)
        else:
            tries = f" on the last of {task.tries + 1} tries" if task.tries else ""
            message = f"{task.spec.name}() failed{tries}: its worker {cause}"
            self.end(
                task, out_of_memory("OutOfMemoryError", message) if memory else Failure("WorkerCrashedError", message)
            )

    def end(
        self,
        task: LiveTask,
        results: list[Payload] | Failure,
        done: Done | None = None,
        expected: bool = False,
    ) -> None:
        """`expected` marks a failure that the user caused on purpose, which is not reported if it goes unread."""
        spec, objects, session = task.spec, self._objects, task.submitter.session
        task.over = True
        del self.live[spec.id]
        ids = (spec.id, *spec.more_ids)
        if isinstance(results, Failure):
            failure = results
            for id in ids:
                self._unblock(objects.resolve(id, failure))
        else:
            failure = None
            for id, payload in zip(ids, results, strict=True):
                if dependents := objects.resolve(id, payload):
                    self._unblock(dependents)
        if failure and not expected and failure.kind not in _EXPECTED_FAILURES:
            objects.expect_reading(ids, partial(session.report_unread, spec, failure))
        session.ledger.close(task.totals, entry_of(spec, task.tries, task.submitted, done), failure)
        if spec.parent and (parent := self.live.get(spec.parent)) and parent.children:
            parent.children.discard(spec.id)
        if task.route is not None:
            task.route.ended(task, failure, done)
        for callback in task.on_end:
            callback(failure)
        if task.mail:
            objects.release([id for item in task.mail for id in item.payload.refs])
        objects.release(task.inputs())
        if failure and task.cancel_children:  # those that were submitted while the cancel was on its way
            for child in list(task.children or ()):
                self.cancel(child, force=False, recursive=True)
        if self._unblocked:
            self._launch_unblocked()

    def resolve(self, id: ObjectId, outcome: Outcome) -> None:
        """Gives an outcome to an object that no task makes."""
        self._unblock(self._objects.resolve(id, outcome))
        self._launch_unblocked()

    def free(self, id: ObjectId, peers: Iterable[Peer]) -> None:
        """Drops a value now, and tells every peer that holds it, since they may have a copy."""
        found = self._objects.table.get(id)
        if found is None or found.on_free is not None or id in self.groups:
            return
        self._frees += 1
        value, found.outcome, found.unread, found.watchers = found.outcome, None, None, tuple(peers)
        self.resolve(id, Failure("ObjectLostError", "The object was dropped by nbray.free. Make it anew."))
        self._objects.release(value.refs if value else ())

    def _unblock(self, dependents: list[LiveTask] | None) -> None:
        for task in dependents or ():
            task.missing -= 1
            if not task.missing:
                self._unblocked.append(task)

    def _launch_unblocked(self) -> None:
        """An error can flow down a long chain, so only the outermost call loops."""
        if self._launching:
            return
        self._launching = True
        try:
            while self._unblocked:
                if not (task := self._unblocked.popleft()).over:
                    self._launch(task)
        finally:
            self._launching = False

    def cancel(self, id: ObjectId, force: bool, recursive: bool) -> None:
        made = self._objects.table.get(id)
        pending = [made.task if made else id]
        while pending:
            task = self.live.get(pending.pop())
            if task is None or task.actor is not None:
                continue
            task.cancelled = True
            if recursive:
                task.cancel_children = True
                pending += task.children or ()
            if self._take_back(task, force):
                self.end(task, cancellation(task))

    def cancel_unwanted(self, ids: list[TaskId]) -> None:
        """Cancels those whose results no one holds. A task's dependents must come before it."""
        for id in ids:
            if (task := self.live.get(id)) and not any(
                made in self._objects.table for made in (id, *task.spec.more_ids)
            ):
                self.cancel(id, force=False, recursive=True)

    def abort(self, task: LiveTask, failure: Failure) -> None:
        """Ends a function or a call now, without waiting for it to stop."""
        if not task.over:
            self._take_back(task, force=True)
            self.end(task, failure, expected=True)

    def _take_back(self, task: LiveTask, force: bool) -> bool:
        """True if the task has not started and never will. Otherwise it is interrupted."""
        if not task.placed or (task.route is None and self._engine.withdraw(task)):
            return True
        self._engine.interrupt(task, force and task.route is None)
        return False

    def of(self, session: Session) -> list[LiveTask]:
        return [task for task in self.live.values() if task.submitter.session is session]

    def stream(self, _: Peer, message: Yield) -> None:
        task = self.live.get(message.task)
        if task is None or message.index < task.yielded:  # a retry repeats no item
            return
        task.yielded = message.index + 1
        if message.task in task.submitter.holds:
            self._deliver(task.submitter, Item(message.task, message.id, message.payload), task.spec.name, told=False)

    def tell(self, _: Peer, message: Tell) -> None:
        task = self.live.get(message.task)
        if task is None:
            return
        item = Item(message.task, message.id, message.payload)
        if task.listener is not None:
            self._deliver(task.listener, item, task.spec.name, told=True)
        else:
            self._objects.retain(item.payload.refs)
            task.mail = task.mail or []
            task.mail.append(item)

    def listen(self, peer: Peer, message: Listen) -> None:
        if task := self.live.get(message.task):
            mail, task.mail, task.listener = task.mail or [], None, peer
            for item in mail:
                self._deliver(peer, item, task.spec.name, told=True)
                self._objects.release(item.payload.refs)

    def _deliver(self, peer: Peer, item: Item, maker: str, told: bool) -> None:
        self._objects.store(peer, item.id, item.payload, maker)
        peer.send(Told(item) if told else item)


def cancellation(task: LiveTask) -> Failure:
    return Failure("TaskCancelledError", f"{task.spec.name}() was cancelled.")


def out_of_memory(kind: str, message: str) -> Failure:
    headline, _, details = message.partition("\n")
    advice = "Work on less at a time, ask for memory=... so that fewer copies run at once, or use a larger server."
    return Failure(kind, f"{headline}\n{advice}\n{details}".rstrip())


def group_removed(task: LiveTask) -> Failure:
    return Failure("TaskPlacementGroupRemoved", f"{task.spec.name}() cannot run: its placement group was removed.")
