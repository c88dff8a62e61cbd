"""Who may come in, which session they get, and why a visit is over. No I/O."""

import logging
import re
import time
from collections.abc import Callable
from secrets import token_hex
from typing import Any

import psutil
from msgspec.structs import replace

from nbray.server.core import Server
from nbray.server.packages import installed_versions
from nbray.server.visitor import Visitor
from nbray.wire import messages as m
from nbray.wire.framing import ProtocolError
from nbray.wire.records import ID_BITS, Failure, SessionId, Visit

_SESSION_ID = re.compile("[0-9a-f]{16}")
_MOST_ENDINGS = 10_000

_ARRIVAL = 10.0
"""A client that was welcomed counts as present for this long, even if it opens no stream."""

_MINTED: dict[type, Callable[[Any], tuple[int, ...]]] = {
    m.Put: lambda put: (put.id,),
    m.Tell: lambda tell: (tell.id,),
    m.Allocate: lambda request: (request.blob.id,),
    m.BeginUpload: lambda begin: (begin.blob.id,),
    m.CreateActor: lambda create: (create.spec.id, *create.spec.more_ids),
    m.CreateGroup: lambda create: (create.id,),
    m.OpenChannel: lambda request: (request.id,),
    m.Submit: lambda spec: (spec.id, *spec.more_ids),
}
"""The new ids in a message. A client may use only its own, or it would overwrite another's objects."""

_log = logging.getLogger("nbray")


class Over(Exception):
    """The visit has ended. The text says why, after "lost: " if the session has gone too, or else "moved: "."""


class Visits:
    def __init__(self, server: Server, session_ttl: float, max_clients: int) -> None:
        self._server = server
        self.session_ttl, self.max_clients = session_ttl, max_clients
        self.visitors: dict[SessionId, Visitor] = {}
        self.ended = 0
        """How many sessions have, since their memory was last given back to the system."""
        self._by_key: dict[str, Visitor] = {}
        self._endings: dict[str, str] = {}
        self._idle_since: dict[SessionId, float] = {}
        self._instance = token_hex(8)
        self._process = psutil.Process()
        self._handlers: dict[type, Callable[[Visitor, Any], None]] = {
            m.Goodbye: self._leave,
            m.EndSession: lambda visitor, _: self.end(visitor, "its client ended the session"),
            m.BeginUpload: lambda visitor, begin: visitor.transfers.begin(visitor.peer, begin.blob),
            m.Keep: Visitor.keep,
            m.ListKept: Visitor.list_kept,
            m.Resume: Visitor.resume,
            **dict.fromkeys((m.Yield, m.Output, m.Bar, m.Listen, m.Checkpoint, m.Introduce), self._refuse),
        }

    def admit(self, hello: m.Hello) -> m.Welcome:
        """Raises ConnectionRefusedError."""
        self._server.check(hello)
        visitor = self._asked_for(hello.session)
        present = sum(
            other.peer.session.absent_since is None for other in self.visitors.values() if other is not visitor
        )
        if present >= self.max_clients:
            raise ConnectionRefusedError(
                f"it already has {present:,} client{'s' * (present > 1)}, the most that it takes. Try again when one "
                "has left, or raise --max-clients on `nbray serve`."
            )
        if visitor is None:
            visitor = Visitor(self._server)
            visitor.peer, welcome = self._server.greet(hello, visitor.send)
            self.visitors[welcome.info.session] = visitor
        else:
            if visitor.key:
                self._close(
                    visitor, f"moved: another client, on {hello.host or 'some host'}, has taken the session over"
                )
                with self._server.turn:
                    visitor.part()
            visitor.peer.session.absent_since = None
            welcome = self._server.greet_again(hello, visitor.peer)
        visitor.key, visitor.host, visitor.minter = f"{self._instance}-{token_hex(8)}", hello.host, welcome.peer
        self._by_key[visitor.key] = visitor
        self._idle_since[welcome.info.session] = time.monotonic()
        process = self._process.pid, self._process.create_time()
        welcome.visit = Visit(key=visitor.key, number=visitor.visits, process=process, packages=installed_versions())
        welcome.info = replace(welcome.info, resumed=visitor.visits > 0)
        visitor.visits += 1
        return welcome

    def _asked_for(self, session: str) -> Visitor | None:
        if _SESSION_ID.fullmatch(session):
            if session not in self.visitors:
                raise ConnectionRefusedError(
                    f"it has no session with the id {session}: that has ended or expired, or the server has restarted. "
                    "`nbray status` lists the sessions."
                )
            return self.visitors[session]
        return next((v for v in self.visitors.values() if v.peer.session.name == session), None) if session else None

    def find(self, key: str) -> Visitor:
        if visitor := self._by_key.get(key):
            return visitor
        if not key.startswith(self._instance):
            raise Over("lost: the server has restarted")
        raise Over(self._endings.get(key, "lost: the session has ended"))

    def receive(self, visitor: Visitor, packet: bytes) -> None:
        """A packet that cannot be read raises ProtocolError, and changes nothing."""
        messages = visitor.replay.receive(packet)
        key, peer, minter, handlers, server = visitor.key, visitor.peer, visitor.minter, self._handlers, self._server
        try:
            with server.turn:
                for message in messages:
                    kind = type(message)
                    if minted := _MINTED.get(kind):
                        for id in minted(message):
                            if id >> ID_BITS != minter or id in peer.holds:
                                raise ProtocolError(f"the id {id:x} is not the client's to use")
                    if handler := handlers.get(kind):
                        handler(visitor, message)
                        if visitor.key != key:
                            return
                    elif isinstance(message, m.Request):
                        self._answer(visitor, message)
                    else:
                        server.receive(peer, message)  # type: ignore[arg-type]
        except Exception as error:  # half of a message may have taken effect, which only the session's end undoes
            if not isinstance(error, ProtocolError):
                _log.exception("Session %s was ended by a message that could not be handled.", peer.session.id)
            self.end(visitor, f"the server could not handle one of its messages ({error!r})")
        else:
            visitor.refill()

    def _answer(self, visitor: Visitor, request: Any) -> None:
        try:
            self._server.receive(visitor.peer, request)
        except Exception as error:  # a question that cannot be answered has changed nothing, and costs no session
            if type(request) in _MINTED:
                raise
            _log.exception("A %s could not be answered.", type(request).__name__)
            visitor.peer.reply(request, Failure("RayError", f"The server could not answer: {error!r}"))

    def _refuse(self, _: Visitor, message: object) -> None:
        raise ProtocolError(f"only a worker may send {type(message).__name__}")

    def _leave(self, visitor: Visitor, _: m.Goodbye) -> None:
        if visitor.peer.session.name:
            self._close(visitor, "moved: its client has left")
            visitor.part()
        else:
            self.end(visitor, "its client ended the session")

    def _close(self, visitor: Visitor, ending: str) -> None:
        if self._by_key.pop(visitor.key, None):
            self._endings[visitor.key] = ending
            if len(self._endings) > _MOST_ENDINGS:
                del self._endings[next(iter(self._endings))]
        visitor.key = ""
        visitor.close_stream()

    def end(self, visitor: Visitor, reason: str) -> None:
        session = visitor.peer.session
        self._close(visitor, f"lost: {reason}")
        if self.visitors.pop(session.id, None):
            self.ended += 1
            del self._idle_since[session.id]
            self._server.end_session(session)

    def expire(self) -> None:
        """Ends the unnamed sessions that have had neither a client nor work for the time to live."""
        now = time.monotonic()
        for id, visitor in list(self.visitors.items()):
            session = visitor.peer.session
            if session.absent_since is None and not visitor.stream and now - self._idle_since[id] > _ARRIVAL:
                session.absent_since = now
        absent = [v for v in self.visitors.values() if v.peer.session.absent_since is not None]
        unnamed = [visitor for visitor in absent if not visitor.peer.session.name]
        busy = {task.submitter.session for task in self._server.tasks.live.values()} if unnamed else set()
        for visitor in unnamed:
            session = visitor.peer.session
            if session in busy:
                self._idle_since[session.id] = now
            elif now - max(self._idle_since[session.id], session.absent_since or 0) >= self.session_ttl:
                self.end(
                    visitor,
                    f"the session has expired, after {self.session_ttl:,g} s with no client and no running work "
                    "(a named session never does)",
                )
