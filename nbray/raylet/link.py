"""The raylet's end of a link to a process on this machine, which reads and writes the store by itself."""

import socket

from msgspec import Raw

from nbray.engine import Host, Peer, pass_on
from nbray.exceptions import ObjectLostError
from nbray.raylet.connection import Connection
from nbray.raylet.store import Entry, Store
from nbray.wire.framing import encode
from nbray.wire.messages import Pin, Reply, Seal, ToRaylet, Unpin
from nbray.wire.records import Failure


class LocalLink:
    def __init__(self, sock: socket.socket, host: Host, store: Store) -> None:
        self.connection = Connection(sock, host.turn)
        self.peer: Peer | None = None
        self._host = host
        self._store = store
        self._pins: dict[int, Entry] = {}

    def receive_all(self, messages: list[ToRaylet]) -> None:
        for message in messages:
            self.receive(message)

    def receive(self, message: ToRaylet) -> None:
        if type(message) is Pin:
            self._pin(message)
        elif type(message) is Unpin:
            if entry := self._pins.pop(message.pin, None):
                self._store.unpin(entry)
        elif type(message) is Seal:
            self._store.seal(message.blob)
        elif self.peer is not None:
            pass_on(self._host, self.peer, message)  # type: ignore[arg-type]

    def _pin(self, message: Pin) -> None:
        try:
            entry = self._pins[message.request] = self._store.find(message.blob)
        except ObjectLostError as error:
            self._refuse(message, error)
            return
        self._store.pin(entry)
        if self._store.is_at_hand(entry):
            self._grant(message, entry)
        else:
            self._store.pin(entry)  # the reader may give up its own meanwhile
            self._store.spawn(self._grant_when_fetched(message, entry))

    async def _grant_when_fetched(self, message: Pin, entry: Entry) -> None:
        try:
            await self._store.fetch(entry)
            self._grant(message, entry)
        except ObjectLostError as error:
            self._refuse(message, error)
        finally:
            self._store.unpin(entry)

    def _grant(self, message: Pin, entry: Entry) -> None:
        """A file is copied, never mapped: whatever then happened to it would show through the mapping."""
        entry.was_read = True
        may_map = entry.offset is not None and not self._store.is_crowded
        self.connection.send(Reply(message.request, Raw(encode((entry.place, may_map)))))

    def _refuse(self, message: Pin, error: ObjectLostError) -> None:
        self.connection.send(Reply(message.request, Raw(encode(None)), Failure("ObjectLostError", str(error))))

    def unpin_all(self) -> None:
        """Only once the process has exited: until then its mappings may still be read."""
        while self._pins:
            self._store.unpin(self._pins.popitem()[1])
