"""The raylet's end of a link to a process on this machine, which reads and writes the arena by itself."""

import socket

from msgspec import Raw

from nbray.engine import Host, Peer
from nbray.exceptions import ObjectLostError
from nbray.raylet.channel import Channel
from nbray.raylet.store import Extent, Store
from nbray.wire.framing import encode
from nbray.wire.messages import Pin, Reply, ToRaylet, Unpin
from nbray.wire.records import Failure


class LocalLink:
    def __init__(self, sock: socket.socket, host: Host, store: Store) -> None:
        self.channel = Channel(sock, host.turn)
        self.peer: Peer | None = None
        self._host = host
        self._store = store
        self._pins: dict[int, Extent] = {}

    def receive_all(self, messages: list[ToRaylet]) -> None:
        for message in messages:
            self.receive(message)

    def receive(self, message: ToRaylet) -> None:
        if type(message) is Pin:
            self._pin(message)
        elif type(message) is Unpin:
            if extent := self._pins.pop(message.pin, None):
                self._store.unpin(extent)
        elif self.peer is not None:
            self._host.receive(self.peer, message)  # type: ignore[arg-type]

    def _pin(self, message: Pin) -> None:
        try:
            extent, may_map = self._store.pin(message.blob)
        except ObjectLostError as error:
            self.channel.send(Reply(message.request, Raw(encode(None)), Failure("ObjectLostError", str(error))))
        else:
            self._pins[message.request] = extent
            self.channel.send(Reply(message.request, Raw(encode((extent.offset, may_map)))))

    def unpin_all(self) -> None:
        """Only once the process has exited: until then its mappings may still be read."""
        while self._pins:
            self._store.unpin(self._pins.popitem()[1])
