"""The two places where a client forks: how messages travel, and how large values do."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from nbray.wire.chunks import Piece
from nbray.wire.messages import ToPeer
from nbray.wire.records import Blob

if TYPE_CHECKING:
    from nbray.client.client import Client


class Link(Protocol):
    def start(self, receive: Callable[[list[ToPeer]], None], lost: Callable[[str], None]) -> None:
        """Both callbacks are called on one thread of the link's own. `lost` is final, and is given the reason."""

    def send(self, message: bytes) -> None:
        """From any thread. An interrupt leaves the message either wholly sent or not at all."""

    def needs_this_thread(self) -> bool:
        """Whether a finalizer or a signal handler has broken into the link's own work, which cannot go on under it."""

    def close(self) -> None:
        """Delivers what has been sent, as far as it can within a few seconds, and lets go of the server."""

    def disown(self) -> None:
        """In a forked child: lets go of the link without disturbing the parent's use of it."""


class Blobs(Protocol):
    def write(self, client: "Client", blob: Blob, pieces: list[Piece]) -> None:
        """Makes the blob, held by this client. Returns once the pieces may be changed."""

    def read(self, client: "Client", blob: Blob) -> list[memoryview]:
        """The blob's frames, writable and private to the caller."""
