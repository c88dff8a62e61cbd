"""Placement groups: their names, states and lifetimes. The engine does the reserving."""

import time

from nbray.engine import Engine, Group
from nbray.server.actors import Actors
from nbray.server.objects import Objects
from nbray.server.sessions import Peer, Session
from nbray.server.tasks import Tasks, group_removed
from nbray.wire.messages import CreateGroup, ListGroups
from nbray.wire.records import Failure, GroupId, GroupRow


class Reservation:
    def __init__(self, session: Session, message: CreateGroup) -> None:
        self.session, self.created = session, time.time()
        self.detached, self.ready = message.detached, message.ready
        self.row = GroupRow(message.id, message.name, message.bundles, message.strategy, "PENDING")


class Groups:
    def __init__(self, objects: Objects, tasks: Tasks, actors: Actors, engine: Engine) -> None:
        self._objects, self._tasks, self._actors, self._engine = objects, tasks, actors, engine
        self._records: dict[GroupId, Reservation] = {}

    def rows(self, session: Session) -> list[GroupRow]:
        return [record.row for record in self._records.values() if record.session.namespace == session.namespace]

    def living(self) -> list[Reservation]:
        return [record for record in self._records.values() if record.row.state != "REMOVED"]

    def create(self, peer: Peer, message: CreateGroup) -> None:
        if message.name and any(r.name == message.name and r.state != "REMOVED" for r in self.rows(peer.session)):
            peer.reply(message, Failure("ValueError", f"A placement group named {message.name!r} already exists."))
            return
        try:
            self._engine.reserve(
                Group(id=message.id, session=peer.session.id, bundles=message.bundles, strategy=message.strategy)
            )
        except ValueError as error:
            peer.reply(message, Failure("ValueError", str(error)))
            return
        self._records[message.id] = Reservation(peer.session, message)
        self._objects.create(peer, message.id, message.id, "placement_group")
        self._objects.retain((message.id,))
        self._tasks.groups.add(message.id)
        peer.reply(message, None)

    def describe(self, peer: Peer, message: ListGroups) -> None:
        peer.reply(message, self.rows(peer.session))

    def ready(self, id: GroupId) -> None:
        if id in self._tasks.groups:
            self._records[id].row.state = "CREATED"
            self._tasks.resolve(id, self._records[id].ready)

    def remove(self, id: GroupId) -> None:
        if id not in self._tasks.groups:
            return
        self._tasks.groups.remove(id)
        self._records[id].row.state = "REMOVED"
        for actor in self._actors.living():
            if actor.creation.spec.options.needs.group == id:
                actor.die("was stopped because its placement group was removed.", expected=True)
        for task in list(self._tasks.live.values()):
            if task.route is None and task.spec.options.needs.group == id:
                self._tasks.abort(task, group_removed(task))
        self._engine.remove_group(id)
        self._tasks.resolve(
            id, Failure("TaskPlacementGroupRemoved", "The placement group was removed before it was ready.")
        )
        self._objects.release((id,))

    def end_session(self, session: Session) -> None:
        for id, record in tuple(self._records.items()):
            if record.session is session and not record.detached:
                self.remove(id)
            if record.session.ended and record.row.state == "REMOVED":
                self._records.pop(id, None)
