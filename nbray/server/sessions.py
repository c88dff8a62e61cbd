"""Who is connected."""

import time
from collections import Counter
from collections.abc import Callable
from secrets import token_hex

from msgspec import Raw

from nbray.server.ledger import Ledger
from nbray.wire.framing import encode
from nbray.wire.messages import Bar, Output, Reply, Request, Submit, ToPeer
from nbray.wire.records import Failure, ObjectId, PeerId

_MOST_REPORTS = 5


class Session:
    """One client's work. A detached actor has a session of its own, with no client."""

    def __init__(self, address: str, namespace: str) -> None:
        self.id = token_hex(8)
        self.address = address
        self.namespace = namespace or f"session-{self.id}"
        self.client: Peer | None = None
        self.ledger = Ledger()
        self.started = time.time()
        self.ended = False
        self.name = ""
        self.absent_since: float | None = None
        """When its client's link was lost, by the monotonic clock."""
        self._reports = Counter[str]()
        self._reported_origin = 0

    def show(self, message: Output | Bar) -> None:
        if self.client is not None:
            self.client.send(message)

    def report_unread(self, spec: Submit, failure: Failure) -> None:
        """Shows an error that no one can read any more. A cell that drops thousands shows a few of each function."""
        if spec.origin != self._reported_origin:
            self._reported_origin = spec.origin
            self._reports.clear()
        self._reports[spec.name] += 1
        if self._reports[spec.name] <= _MOST_REPORTS:
            text = f"Unhandled error in {spec.name}(), whose result was dropped unread:\n{failure.message}\n"
            if self._reports[spec.name] == _MOST_REPORTS:
                text += f"Further unread errors of {spec.name}() are listed only by nbray.state.tasks().\n"
            self.show(Output(spec.id, spec.origin, "stderr", text, is_report=True))


class Peer:
    """A client or a worker."""

    __slots__ = ("__weakref__", "alone", "holds", "id", "send", "session")

    def __init__(self, id: PeerId, session: Session, send: Callable[[ToPeer], None]) -> None:
        self.id = id
        self.session = session
        self.send = send
        self.alone: tuple[Peer, ...] = (self,)
        """The watchers of most of its objects."""
        self.holds: dict[ObjectId, int] = {}

    def reply(self, request: Request, value: object) -> None:
        """Answers with a value, or with a Failure that the peer raises."""
        if isinstance(value, Failure):
            self.send(Reply(request.request, Raw(encode(None)), value))
        else:
            self.send(Reply(request.request, Raw(encode(value))))
