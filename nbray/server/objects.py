"""Every object, with its outcome and a count of what keeps it alive: peers, tasks and other objects."""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Struct

from nbray.server.sessions import Peer
from nbray.wire.messages import Ready
from nbray.wire.records import Failure, ObjectId, Outcome, Payload, TaskId

NO_VALUE = Payload(b"\x80\x05N.")
"""The pickle of None, for an object that only marks an event."""


class Unread(Struct):
    """An error that is reported if all the objects that carry it go before anyone has read one."""

    report: Callable[[], None] | None
    carriers: int = 0


class Object(Struct, gc=False):
    count: int
    creator: Peer | None = None
    maker: str = "put"
    """The name of the task whose result it is."""
    outcome: Outcome | None = None
    watchers: tuple[Peer, ...] = ()
    task: TaskId = 0
    dependents: list[Any] | None = None
    """Whatever waits for the outcome."""
    unread: Unread | None = None
    on_free: Callable[[ObjectId], None] | None = None


class BlobObject(Object, gc=False):
    source: Any = None
    """How to make it again."""


class Objects:
    def __init__(self) -> None:
        self.table: dict[ObjectId, Object] = {}
        self._releasing: list[ObjectId] = []

    def create(self, peer: Peer, id: ObjectId, task: TaskId = 0, maker: str = "put") -> Object:
        """An object without an outcome yet, which the peer holds. If a task makes it, the peer is sent the outcome."""
        peer.holds[id] = 1
        made = self.table[id] = Object(1, peer, maker, None, peer.alone if task else (), task)
        return made

    def create_blob(self, peer: Peer, id: ObjectId, on_free: Callable[[ObjectId], None]) -> None:
        peer.holds[id] = 1
        self.table[id] = BlobObject(1, peer, outcome=NO_VALUE, on_free=on_free)

    def blob(self, id: ObjectId) -> BlobObject | None:
        return found if isinstance(found := self.table.get(id), BlobObject) else None

    def store(self, peer: Peer, id: ObjectId, payload: Payload, maker: str = "put") -> None:
        self.retain(payload.refs)
        self.create(peer, id, 0, maker).outcome = payload

    def resolve(self, id: ObjectId, outcome: Outcome) -> list[Any] | None:
        """Gives an object its outcome, unless it is gone or has one. Returns its dependents."""
        found = self.table.get(id)
        if found is None or found.outcome is not None:
            return None
        if refs := outcome.refs:
            self.retain(refs)
        found.outcome = outcome
        for peer in found.watchers:
            if id in peer.holds:
                peer.send(Ready(id, outcome))
        dependents, found.dependents, found.watchers = found.dependents, None, ()
        return dependents

    def expect_reading(self, ids: Iterable[ObjectId], report: Callable[[], None]) -> None:
        unread = Unread(report)
        for id in ids:
            if found := self.table.get(id):
                found.unread = unread
                unread.carriers += 1
        if not unread.carriers:
            report()

    def mark_read(self, ids: Iterable[ObjectId]) -> None:
        for id in ids:
            if (found := self.table.get(id)) and found.unread:
                found.unread.report = None

    def watch(self, peer: Peer, id: ObjectId) -> None:
        found = self.table.get(id)
        outcome = found.outcome if found else _lost(id)
        if outcome is not None:
            peer.send(Ready(id, outcome))
        elif found and peer not in found.watchers:
            found.watchers += (peer,)

    def hold(self, peer: Peer, id: ObjectId) -> None:
        peer.holds[id] = peer.holds.get(id, 0) + 1
        self.retain((id,))

    def let_go(self, peer: Peer, ids: Iterable[ObjectId]) -> None:
        """An id that the peer does not hold is ignored: Ctrl-C can land between minting a ref and announcing it."""
        holds, held = peer.holds, []
        for id in ids:
            if count := holds.pop(id, 0):
                held.append(id)
                if count > 1:
                    holds[id] = count - 1
        self.release(held)

    def let_go_of_all(self, peer: Peer) -> None:
        self.let_go(peer, [id for id, count in peer.holds.items() for _ in range(count)])

    def retain(self, ids: Iterable[ObjectId]) -> None:
        table = self.table
        for id in ids:
            if found := table.get(id):
                found.count += 1
            else:
                table[id] = Object(1, outcome=_lost(id))

    def release(self, ids: Iterable[ObjectId]) -> None:
        table = self.table
        for id in ids:
            found = table.get(id)
            if found is not None:
                found.count -= 1
                if not found.count:
                    outcome = found.outcome
                    if found.on_free or found.unread or (outcome is not None and outcome.refs):
                        self._free(id)
                    else:
                        del table[id]

    def _free(self, id: ObjectId) -> None:
        """Freeing one object can free a long chain, so this loops where it would recurse."""
        self._releasing.append(id)
        if len(self._releasing) > 1:
            return
        try:
            for id in self._releasing:
                found = self.table.get(id)
                if found is None or found.count:
                    continue
                del self.table[id]
                if found.unread:
                    found.unread.carriers -= 1
                    if not found.unread.carriers and found.unread.report:
                        found.unread.report()
                if found.on_free:
                    found.on_free(id)
                if found.outcome is not None:
                    self.release(found.outcome.refs)
        finally:
            self._releasing.clear()


def _lost(id: ObjectId) -> Failure:
    return Failure(
        "ObjectLostError",
        f"This server has no object {id:016x}: its ref comes from a session that has ended. Make the object again.",
    )
