"""What a session holds by name, and so keeps for its later clients: named objects and named actors."""

from nbray.server.actors import Actor, Actors
from nbray.server.objects import Objects
from nbray.server.sessions import Peer, Session
from nbray.wire.messages import CreateActor, FindObject, NameObject
from nbray.wire.records import Failure, ObjectId

_Name = str | tuple[str, str]
"""An object's name, or an actor's namespace and name."""


class Names:
    def __init__(self, objects: Objects, actors: Actors) -> None:
        self._objects, self._actors = objects, actors
        self._held: dict[Session, dict[_Name, ObjectId]] = {}

    def _hold(self, session: Session, name: _Name, id: ObjectId) -> None:
        names = self._held.setdefault(session, {})
        replaced = [names[name]] if name in names else []
        names[name] = id
        self._objects.retain((id,))
        self._objects.release(replaced)

    def name_object(self, peer: Peer, message: NameObject) -> None:
        self._hold(peer.session, message.name, message.id)

    def find_object(self, peer: Peer, request: FindObject) -> None:
        names = self._held.get(peer.session, {})
        if request.name in names:
            self._objects.hold(peer, names[request.name])
            peer.reply(request, names[request.name])
            return
        known = [repr(name) for name in names if isinstance(name, str)]
        listed = ", ".join(known[:10]) + (f" and {len(known) - 10:,} more" if len(known) > 10 else "")
        hint = f"It has {listed}." if known else "nbray.put(value, name=...) gives one a name."
        peer.reply(request, Failure("ValueError", f"This session has no object named {request.name!r}. {hint}"))

    def create_actor(self, peer: Peer, message: CreateActor) -> None:
        self._actors.create(peer, message)
        if peer.session.name and (actor := self._actors.table.get(message.spec.id)):
            self._keep(actor)

    def keep_actors(self, session: Session) -> None:
        for actor in self._actors.living():
            if actor.session is session:
                self._keep(actor)

    def _keep(self, actor: Actor) -> None:
        if actor.options.name and not actor.options.detached:
            self._hold(actor.session, (actor.options.namespace, actor.options.name), actor.id)

    def end_session(self, session: Session) -> None:
        self._objects.release(self._held.pop(session, {}).values())
