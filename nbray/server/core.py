"""The server without its sockets: it greets peers, routes their messages, and is the engine's Host."""

import socket
from collections import Counter
from collections.abc import Callable
from functools import partial
from heapq import nlargest
from itertools import count
from secrets import randbelow
from typing import Any
from weakref import WeakSet

from nbray import engine
from nbray.engine import Engine, Host, Turn
from nbray.server.actors import Actors
from nbray.server.channels import Channels
from nbray.server.groups import Groups
from nbray.server.lineage import Lineage
from nbray.server.names import Names
from nbray.server.objects import Objects
from nbray.server.reports import Reports
from nbray.server.roster import Roster
from nbray.server.sessions import Peer, Session
from nbray.server.stalls import Stalls
from nbray.server.tables import Tables
from nbray.server.tasks import Tasks
from nbray.wire import messages as m
from nbray.wire.records import (
    ID_BITS,
    ActorId,
    Blob,
    ConnectionInfo,
    Failure,
    GroupId,
    ObjectId,
    Place,
    SessionId,
    TaskId,
)
from nbray.wire.units import format_size
from nbray.wire.version import PROTOCOL, PYTHON, VERSION

_PEER_IDS = (1 << (64 - ID_BITS)) - 1


class Server:
    def __init__(self, make_engine: Callable[[Host], Engine], *, private: bool) -> None:
        self.turn = Turn()
        self.sessions: dict[SessionId, Session] = {}
        self.engine = make_engine(self)
        self.objects = objects = Objects()
        self.tasks = tasks = Tasks(objects, self.engine)
        self.actors = actors = Actors(objects, tasks, self.engine, self._open_session, self.end_session)
        self._groups = groups = Groups(objects, tasks, actors, self.engine)
        self._names = names = Names(objects, actors)
        self._lineage = lineage = Lineage(objects, tasks, self.engine, self.turn, self._new_peer)
        self._channels = channels = Channels(objects, tasks, self.engine, self.add_blob)
        self.roster = roster = Roster(self.engine)
        stalls = Stalls(tasks, actors, groups, self.engine)
        self.tables = Tables(self.sessions, objects, tasks, actors, groups, stalls, roster, self.engine)
        self._reports = reports = Reports(self.tables, roster, self.engine)
        self.past_tasks = dict.fromkeys(("finished", "failed", "cancelled"), 0)
        """Those of the sessions that have ended."""
        tasks.on_large_result = lineage.record
        self._peers: WeakSet[Peer] = WeakSet()
        self._private = private
        # A random start, so that a ref saved from another server names nothing here.
        self._peer_numbers = count(randbelow(_PEER_IDS))
        self._handlers: dict[type, Callable[[Peer, Any], None]] = {
            m.Submit: self._submit,
            m.Put: lambda peer, put: objects.store(peer, put.id, put.payload),
            m.Hold: lambda peer, hold: objects.hold(peer, hold.id),
            m.Release: lambda peer, release: objects.let_go(peer, release.ids),
            m.Watch: self._watch,
            m.Seen: lambda _, seen: objects.mark_read(seen.ids),
            m.Cancel: self._cancel,
            m.Kill: actors.kill,
            m.Tell: tasks.tell,
            m.Listen: tasks.listen,
            m.Yield: tasks.stream,
            m.Output: self._show,
            m.Bar: self._show,
            m.Allocate: lambda peer, request: self.allocate(peer, request.blob, partial(peer.reply, request)),
            m.NameObject: names.name_object,
            m.FindObject: names.find_object,
            m.CreateActor: names.create_actor,
            m.Free: self._free,
            m.Recover: lineage.recover,
            m.SetResource: self._set_resource,
            m.OpenChannel: channels.open,
            m.ClaimChannel: channels.claim,
            m.KeepForChannel: channels.keep,
            m.CloseChannel: channels.close,
            m.Checkpoint: actors.checkpoint,
            m.FindActor: actors.find,
            m.ListActors: actors.list_names,
            m.CreateGroup: groups.create,
            m.RemoveGroup: lambda _, remove: groups.remove(remove.id),
            m.ListGroups: groups.describe,
            m.ListNodes: lambda peer, request: peer.reply(request, self.engine.nodes()),
            m.Query: reports.query,
            m.Follow: reports.follow,
            m.Inspect: reports.inspect,
            m.Span: reports.record_span,
            m.Introduce: roster.introduce,
            m.Unsubscribe: reports.unsubscribe,
            m.Goodbye: lambda peer, _: self.end_session(peer.session),
        }

    def greet(self, hello: m.Hello, send: Callable[[m.ToPeer], None]) -> tuple[Peer, m.Welcome]:
        """Opens a session for a client."""
        self.check(hello)
        session = self._open_session(hello.address, hello.namespace)
        session.name = hello.session
        peer = session.client = self._new_peer(session, send)
        return peer, self._welcome(peer)

    def greet_again(self, hello: m.Hello, peer: Peer) -> m.Welcome:
        """A new client takes an earlier one's place. It mints ids of its own."""
        session = peer.session
        session.address, session.namespace = hello.address, hello.namespace or session.namespace
        return self._welcome(self._new_peer(session, peer.send))

    def part(self, peer: Peer, inherited: set[ObjectId]) -> None:
        """A client has gone, and its session stays. What it held is released, but for what the next one inherits."""
        self._names.keep_actors(peer.session)
        self._reports.detach(peer)
        self._channels.detach(peer)
        self.objects.let_go(peer, [id for id, count in peer.holds.items() for _ in range(count - (id in inherited))])

    def check(self, hello: m.Hello) -> None:
        """Raises ConnectionRefusedError if the client and the server cannot work together."""
        if hello.protocol != PROTOCOL:
            raise ConnectionRefusedError(
                f"it runs nbray {VERSION} (protocol {PROTOCOL}), and this is nbray {hello.version} "
                f"(protocol {hello.protocol}). Install the same version on both sides."
            )
        if hello.python != PYTHON:
            raise ConnectionRefusedError(
                f"it runs Python {PYTHON}, and this is Python {hello.python}. Pickled functions do not cross "
                "minor versions: use the same one on both sides."
            )

    def _open_session(self, address: str, namespace: str) -> Session:
        session = Session(address, namespace)
        self.sessions[session.id] = session
        return session

    def _new_peer(self, session: Session, send: Callable[[m.ToPeer], None]) -> Peer:
        peer = Peer(next(self._peer_numbers) % _PEER_IDS + 1, session, send)
        self._peers.add(peer)
        return peer

    def _welcome(self, peer: Peer) -> m.Welcome:
        resources = Counter[str]()
        for node in self.engine.nodes():
            resources.update(node.total if node.alive else {})
        info = ConnectionInfo(
            address=peer.session.address,
            private=self._private,
            session=peer.session.id,
            namespace=peer.session.namespace,
            version=VERSION,
            python=PYTHON,
            host=socket.gethostname(),
            engine=self.engine.name,
            clients=sum(s.client is not None and s.absent_since is None for s in self.sessions.values()),
            session_name=peer.session.name,
            resources=dict(resources),
        )
        return m.Welcome(peer=peer.id, info=info)

    def end_session(self, session: Session) -> None:
        if session.ended:
            return
        client, session.client, session.ended = session.client, None, True
        for actor in self.actors.living():
            if actor.session is session:
                actor.die("ended with its session.", expected=True, graceful=not actor.sent)
        for task in self.tasks.of(session):
            if task.actor is None:
                self.tasks.abort(task, Failure("TaskCancelledError", f"{task.spec.name}() ended with its session."))
        self._groups.end_session(session)
        self._names.end_session(session)
        self.engine.end_session(session.id)
        if client is not None:
            self.detach(client)
        self.roster.end_session(session)
        for state in self.past_tasks:
            self.past_tasks[state] += session.ledger.count(state)
        del self.sessions[session.id]

    def problem(self) -> str:
        """Why the server is not well, if it is not."""
        return "" if any(node.alive for node in self.engine.nodes()) else "No node is alive, so no task can run."

    def receive(self, peer: Any, message: m.ToServer) -> None:
        if not peer.session.ended:
            self._handlers[type(message)](peer, message)
        elif isinstance(message, m.Request):
            peer.reply(message, Failure("ConnectionError", "The session has ended."))

    def _submit(self, peer: Peer, spec: m.Submit) -> None:
        if spec.method:
            self.actors.call(peer, spec)
        else:
            self.tasks.submit(peer, spec)

    def _cancel(self, _: Peer, message: m.Cancel) -> None:
        if (actor := self.actors.table.get(message.id)) and not actor.creation.over:
            actor.die("was cancelled before it had started.", expected=True)
        else:
            self.tasks.cancel(message.id, message.force, message.recursive)

    def _watch(self, peer: Peer, message: m.Watch) -> None:
        for id in message.ids:
            self.objects.watch(peer, id)

    def _show(self, peer: Peer, message: m.Output | m.Bar) -> None:
        """A call of a detached actor prints for its caller."""
        task = self.tasks.live.get(message.task)
        (task.submitter if task else peer).session.show(message)

    def allocate(self, peer: Peer, blob: Blob, done: Callable[[Place | Failure], None]) -> None:
        def allocated(place: Place | Failure) -> None:
            if isinstance(place, Failure):
                largest = nlargest(5, self.tables.values(peer.session))
                place.message += "".join(
                    f"\n  {format_size(row.size)} {row.type}, ObjectRef({row.id}), from {row.maker}(), "
                    f"is held by {' and '.join(row.held_by)}"
                    for row in self.tables.objects(peer.session, [id for _, id in largest])
                )
            done(place)

        self.add_blob(peer, blob.id)
        self.engine.allocate(blob, allocated)

    def _free(self, asker: Peer, message: m.Free) -> None:
        for id in message.ids:
            self.tasks.free(id, [peer for peer in self._peers if id in peer.holds])
        asker.reply(message, None)

    def _set_resource(self, peer: Peer, message: m.SetResource) -> None:
        advice = "set_resource needs the bundled raylet, and this server runs on Ray. Start a node with the resource."
        done = self.engine.set_resource(message.name, message.capacity)
        peer.reply(message, None if done else Failure("NotImplementedError", advice))

    # The rest is the Host protocol.

    def attach_worker(self, session: SessionId, send: Callable[[m.ToPeer], None]) -> tuple[engine.Peer, m.Welcome]:
        peer = self._new_peer(self.sessions[session], send)
        return peer, self._welcome(peer)

    def report_fault(self, peer: Any, message: object, traceback: str) -> None:
        failure = Failure("RayError", f"nbray's server could not handle a {type(message).__name__}:\n{traceback}")
        if isinstance(message, m.Request) and message.request:
            peer.reply(message, failure)
        elif isinstance(message, m.Submit):
            peer.send(m.Ready(message.id, failure))
        else:
            peer.session.show(m.Output(0, 0, "stderr", failure.message))

    def detach(self, peer: Any, cause: str = "", log: str = "") -> None:
        self.roster.bury(peer, cause, log)
        for actor in self.actors.created_by(peer):
            actor.die("died with the worker that created it. Give it lifetime='detached' to outlive that.", False)
        self._reports.detach(peer)
        self._channels.detach(peer)
        self._peers.discard(peer)
        peer.alone = ()
        self.objects.let_go_of_all(peer)

    def is_needed(self, peer: Any) -> bool:
        return bool(self.actors.created_by(peer))

    def is_live(self, task: TaskId) -> bool:
        return task in self.tasks.live

    def add_blob(self, peer: Any, blob: ObjectId) -> None:
        self.objects.create_blob(peer, blob, self.engine.drop_blob)

    def task_done(self, done: m.Done) -> None:
        if done.exit:
            self.actors.exit(done)
        else:
            self.tasks.done(done)

    def task_lost(self, task: TaskId, cause: str, *, memory: bool = False, blameless: bool = False) -> None:
        if (lost := self.tasks.live.get(task)) and lost.children:  # once the dead worker's holds are gone
            self.turn.defer(partial(self.tasks.cancel_unwanted, sorted(lost.children, reverse=True)))
        self.tasks.lost(task, cause, memory, blameless)

    def collect_garbage(self) -> None:
        for peer in self._peers:
            if peer.holds:
                peer.send(m.Collect())

    def task_failed(self, task: TaskId, failure: Failure) -> None:
        if live := self.tasks.live.get(task):
            self.tasks.end(live, failure)

    def actor_lost(self, actor: ActorId, cause: str, *, memory: bool = False) -> None:
        self.actors.lost(actor, cause, memory)

    def group_ready(self, group: GroupId) -> None:
        self._groups.ready(group)
