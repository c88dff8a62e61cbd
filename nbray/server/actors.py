"""An actor's life, the order of its calls, and the names of actors."""

from collections import deque
from collections.abc import Callable
from enum import Enum, auto

from nbray.engine import Engine
from nbray.server.objects import Objects
from nbray.server.sessions import Peer, Session
from nbray.server.tasks import LiveTask, Tasks, cancellation, out_of_memory
from nbray.wire.messages import Checkpoint, CreateActor, Done, FindActor, Kill, ListActors, Submit
from nbray.wire.records import ActorId, ActorOptions, Failure, Payload, PeerId, TaskId

MOST_AHEAD = 256
"""How many calls wait in the actor's worker. Each has a copy of its small arguments."""


class State(Enum):
    STARTING = auto()
    ALIVE = auto()
    DEAD = auto()


class Actor:
    """Calls wait in a queue for each caller until the actor is alive and the first in the queue has its arguments."""

    def __init__(self, actors: "Actors", creator: Peer, message: CreateActor, session: Session) -> None:
        self.id = message.spec.id
        self.options: ActorOptions = message.options
        self.creator = creator
        self.session = session
        self.state = State.STARTING
        self.sent: dict[TaskId, LiveTask] = {}
        self.last_ended = 0.0
        self.worker: PeerId = 0
        self._actors, self._tasks, self._engine = actors, actors.tasks, actors.engine
        self._queues: dict[PeerId | TaskId, deque[LiveTask]] = {}
        self._due: deque[LiveTask] = deque()
        """Calls whose order is settled, and for which the actor's worker has no room yet."""
        self.death = Failure("ActorDiedError", "")
        self._expected = False
        self._proposed: Checkpoint | None = None
        self.creation = self._tasks.admit(creator, message.spec, self)
        self.creation.actor, self.creation.session = self.options, session.id
        self._kept = self.creation.inputs() if self.options.max_restarts else ()
        actors.objects.retain(self._kept)

    def _queue_key(self, task: LiveTask) -> PeerId | TaskId:
        """The calls of a concurrent actor do not wait for each other."""
        return task.submitter.id if self.options.max_concurrency == 1 else task.spec.id

    def call(self, peer: Peer, spec: Submit) -> None:
        task = self._tasks.admit(peer, spec, self)
        if spec.deps or self._queues or self.state is not State.ALIVE:
            self._queues.setdefault(self._queue_key(task), deque()).append(task)
        self._tasks.begin(task)
        if self.state is State.DEAD:
            self._fail_queued()

    def ready(self, task: LiveTask) -> None:
        if task is self.creation:
            task.placed = True
            self._engine.submit(task)
        elif task.placed:  # another try, after one of its retry_exceptions
            self._engine.call(task)
        elif self._queues:
            self._advance(self._queue_key(task))
        else:
            self._due.append(task)
            self._send_due()

    def _send_due(self) -> None:
        due, sent, window = self._due, self.sent, self.options.max_concurrency + MOST_AHEAD
        while due and len(sent) < window and self.state is State.ALIVE:
            if not (task := due.popleft()).over:
                task.placed = True
                sent[task.spec.id] = task
                self._engine.call(task)

    def _advance(self, key: PeerId | TaskId) -> None:
        queue = self._queues.get(key)
        if queue is None or self.state is not State.ALIVE:
            return
        while queue and (queue[0].over or len(queue[0].values) == len(queue[0].spec.deps)):
            self._due.append(queue.popleft())
        if not queue:
            del self._queues[key]
        self._send_due()

    def ended(self, task: LiveTask, failure: Failure | None, done: Done | None) -> None:
        if done is not None and done.worker:
            self.last_ended, self.worker = done.ended, done.worker
        if self._proposed is not None and self._proposed.after == task.spec.id:
            self._save(self._proposed.payload)
            self._propose(None)
        if task is not self.creation:
            if self.sent.pop(task.spec.id, None) is None:
                self._advance(self._queue_key(task))
            elif self._due:
                self._send_due()
        elif failure is not None and failure.kind == "RuntimeEnvSetupError":
            self.die(failure, expected=False)
        elif failure is not None:
            self.die(f"could not be created:\n{failure.message}", expected=failure.kind == "TaskPlacementGroupRemoved")
        else:
            self.state = State.ALIVE
            self._send_due()
            for key in list(self._queues):
                self._advance(key)

    def checkpoint(self, message: Checkpoint) -> None:
        if message.after in self.sent:
            self._propose(message)
        elif self.state is not State.DEAD:
            self._save(message.payload)

    def _propose(self, message: Checkpoint | None) -> None:
        old, self._proposed = self._proposed, message
        self._swap(old.payload if old else None, message.payload if message else None)

    def _save(self, payload: Payload | None) -> None:
        old, self.options.checkpoint = self.options.checkpoint, payload
        self._swap(old, payload)

    def _swap(self, old: Payload | None, new: Payload | None) -> None:
        self._actors.objects.retain(new.refs if new else ())
        self._actors.objects.release(old.refs if old else ())

    def crash(self, cause: str, expected: bool = False, memory: bool = False) -> None:
        """The process is gone. `cause` follows "the actor"."""
        creation, limit = self.creation, self.options.max_restarts
        if 0 <= limit <= creation.tries:
            message = f"The actor {creation.spec.name} {cause}"
            self.die(out_of_memory("ActorOutOfMemoryError", message) if memory else cause, expected)
            return
        self.state = State.STARTING
        self._propose(None)
        interrupted = list(self.sent.values())
        self.sent.clear()
        for task in reversed(interrupted):
            if task.may_retry():
                task.tries, task.placed, task.listener = task.tries + 1, False, None
                self._due.appendleft(task)
        creation.tries += 1
        if creation.over:
            self._tasks.revive(creation)
        else:
            self._engine.submit(creation)
        restarting = f"The actor {creation.spec.name} is restarting, and this call may not have run: it {cause}"
        for task in interrupted:
            if task.placed and not task.over:
                failure = cancellation(task) if task.cancelled else Failure("ActorUnavailableError", restarting)
                self._tasks.end(task, failure, expected=expected)

    def die(self, cause: str | Failure, expected: bool, graceful: bool = False) -> None:
        if self.state is State.DEAD:
            return
        self.state = State.DEAD
        name = self.creation.spec.name
        self.death = cause if isinstance(cause, Failure) else Failure("ActorDiedError", f"The actor {name} {cause}")
        self._expected = expected
        if self.creation.placed:
            self._engine.stop_actor(self.id, graceful)
        for task in (self.creation, *self.sent.values()):
            if not task.over:
                self._tasks.end(task, self.death, expected=expected)
        self._fail_queued()
        self._actors.objects.release(self._kept)
        self._save(None)
        self._propose(None)
        self._actors.bury(self)
        self.creation.route = None  # the collector does not see tasks, so this cycle would stay for ever

    def _fail_queued(self) -> None:
        queues, self._due, self._queues = [self._due, *self._queues.values()], deque(), {}
        for queue in filter(None, queues):
            self._actors.objects.mark_read([self.id])
            for task in queue:
                if not task.over:
                    self._tasks.end(task, self.death, expected=self._expected)

    def backlog(self) -> int:
        queued = sum(not task.over for queue in (self._due, *self._queues.values()) for task in queue)
        return queued + max(0, len(self.sent) - self.options.max_concurrency)

    def why_waiting(self) -> str:
        if self.state is State.STARTING:
            return f"waiting for the actor {self.creation.spec.name} to start"
        return "waiting for the actor's earlier calls"


class Actors:
    def __init__(
        self,
        objects: Objects,
        tasks: Tasks,
        engine: Engine,
        open_session: Callable[[str, str], Session],
        end_session: Callable[[Session], None],
    ) -> None:
        self.objects, self.tasks, self.engine = objects, tasks, engine
        self.table: dict[ActorId, Actor] = {}
        """A dead actor stays here while it has handles, so that their calls learn the cause."""
        self._names: dict[tuple[str, str], Actor] = {}
        self._open_session, self._end_session = open_session, end_session

    def create(self, peer: Peer, message: CreateActor) -> None:
        options, id = message.options, message.spec.id
        key = (options.namespace, options.name)
        if existing := self._names.get(key):
            if options.get_if_exists:
                self._hand_out(peer, message, existing)
            else:
                advice = "Use nbray.get_actor, or get_if_exists=True, to get that one."
                taken = f"The name {options.name!r} is already taken in the namespace {options.namespace!r}. {advice}"
                peer.reply(message, Failure("ActorAlreadyExistsError", taken))
            return
        session = self._open_session(peer.session.address, options.namespace) if options.detached else peer.session
        actor = self.table[id] = Actor(self, peer, message, session)
        self.objects.table[id].on_free = self._out_of_scope
        if options.detached:
            self.objects.retain((id,))
        if options.name:
            self._names[key] = actor
            peer.reply(message, None)
        self.tasks.begin(actor.creation)

    def find(self, peer: Peer, message: FindActor) -> None:
        if actor := self._names.get((message.namespace, message.name)):
            self._hand_out(peer, message, actor)
        else:
            missing = (
                f"Failed to look up actor with name {message.name!r} in the namespace {message.namespace!r}: it was "
                "never created there, or it has died. An actor that is not detached dies with its last handle."
            )
            peer.reply(message, Failure("ValueError", missing))

    def _hand_out(self, peer: Peer, message: FindActor | CreateActor, actor: Actor) -> None:
        self.objects.hold(peer, actor.id)
        peer.reply(message, (actor.id, actor.options.interface))

    def list_names(self, peer: Peer, message: ListActors) -> None:
        peer.reply(message, list(self._names))

    def call(self, peer: Peer, spec: Submit) -> None:
        if actor := self.table.get(spec.target):
            actor.call(peer, spec)
        else:
            task = self.tasks.admit(peer, spec)
            self.tasks.end(task, Failure("ActorDiedError", f"The actor of {spec.name}() ended with its session."))

    def kill(self, _: Peer, message: Kill) -> None:
        actor = self.table.get(message.actor)
        if actor is None or actor.state is State.DEAD:
            return
        cause = "was killed by nbray.kill."
        if message.no_restart:
            actor.die(cause, expected=True)
        elif actor.creation.placed:
            self.engine.stop_actor(actor.id, graceful=False)
            actor.crash(cause, expected=True)

    def exit(self, done: Done) -> None:
        if (task := self.tasks.live.get(done.task)) and isinstance(task.route, Actor):
            task.route.die("has ended itself with exit_actor.", expected=True, graceful=True)

    def lost(self, id: ActorId, cause: str, memory: bool) -> None:
        if (actor := self.table.get(id)) and actor.state is not State.DEAD:
            actor.crash(f"died: its worker {cause}", memory=memory)

    def checkpoint(self, _: Peer, message: Checkpoint) -> None:
        if actor := self.table.get(message.actor):
            actor.checkpoint(message)

    def living(self) -> list[Actor]:
        return [actor for actor in self.table.values() if actor.state is not State.DEAD]

    def created_by(self, peer: Peer) -> list[Actor]:
        """Those that die with it."""
        made = [actor for actor in self.living() if actor.creator is peer]
        return [actor for actor in made if not (actor.options.detached or actor.options.outlives_creator)]

    def bury(self, actor: Actor) -> None:
        options = actor.options
        if options.name:
            del self._names[options.namespace, options.name]
        if options.detached:
            self._end_session(actor.session)
            self.objects.release((actor.id,))

    def _out_of_scope(self, id: ActorId) -> None:
        self.table.pop(id).die("has lost its last handle.", expected=True, graceful=True)
