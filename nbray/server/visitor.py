"""A session's place for a client. It outlasts each stream, and in a named session each client too. No I/O."""

import asyncio
import time
from collections import deque
from dataclasses import dataclass, field

from msgspec.msgpack import Decoder

from nbray.server.backlog import MOST_BEHIND, Backlog
from nbray.server.core import Server
from nbray.server.sessions import Peer
from nbray.server.transfers import Transfers
from nbray.wire import messages as m
from nbray.wire.framing import encode
from nbray.wire.records import TaskId
from nbray.wire.replay import Replay

WINDOW = 16 << 20
"""How much may be on its way to the client, unacknowledged. The rest waits in the backlog."""

_decode = Decoder(m.ToPeer).decode


@dataclass
class _Kept:
    label: bytes
    items: deque[m.Item] = field(default_factory=deque)
    """Those given to the client. It holds an item until it has read it."""
    left: Backlog | None = None
    """From its client's leaving until another resumes it."""


class Visitor:
    peer: Peer

    def __init__(self, server: Server) -> None:
        self._server = server
        self.key = ""
        """Of the current visit, if there is one."""
        self.visits = 0
        self.host = ""
        self.minter = 0
        """The peer id in the ids that the current client mints."""
        self.replay = Replay[m.ToDatapath](m.ToDatapath)
        self.transfers = Transfers(server)
        self.stream: asyncio.Future[None] | None = None
        """Cancelled to end the current stream."""
        self.stirred = asyncio.Event()
        self._backlog = Backlog(self._drop)
        self._kept: dict[TaskId, _Kept] = {}

    def send(self, message: m.ToPeer) -> None:
        is_output = False
        if self._kept:
            if type(message) is m.Item and (kept := self._kept.get(message.task)):
                if kept.left is not None:
                    kept.left.add(message, is_output=True)
                    return
                is_output = True
                kept.items.append(message)
                while kept.items and kept.items[0].id not in self.peer.holds:
                    kept.items.popleft()
            elif type(message) is m.Ready and (kept := self._kept.get(message.id)) and kept.left is not None:
                return
        if self.stream is None:
            self._backlog.add(message, is_output)
        elif self._backlog.messages or self.replay.backlog > WINDOW:
            self._backlog.add(message, is_output, MOST_BEHIND)
        else:
            self.replay.send(encode(message))
            self.stirred.set()

    def refill(self) -> None:
        """There is a new stream, or the client has acknowledged something."""
        while self._backlog.messages and self.replay.backlog <= WINDOW:
            self.replay.send(encode(self._backlog.pop()))
        if self.replay.has_packet:
            self.stirred.set()

    def _drop(self, item: m.Item) -> None:
        self._server.objects.let_go(self.peer, (item.id,))

    def open_stream(self) -> asyncio.Future[None]:
        """Ends any other, which the client has given up though it still looks open from here."""
        self.close_stream()
        self.stream = asyncio.get_running_loop().create_future()
        self.stirred = asyncio.Event()
        self.peer.session.absent_since = None
        self.replay.rewind()
        self.replay.acknowledge()  # even an empty packet tells the client that the link is up
        self.refill()
        return self.stream

    def close_stream(self) -> None:
        if self.stream is not None:
            self.stream.cancel()
            self.stream, self.peer.session.absent_since = None, time.monotonic()

    def part(self) -> None:
        """The client has left or been replaced. The output that it has not had is kept for the next."""
        self.close_stream()
        self.transfers.abandon()
        missed = [*map(_decode, self.replay.kept()), *self._backlog.drain()]
        self.replay = Replay(m.ToDatapath)
        for message in missed:
            if type(message) is m.Output:
                self._backlog.add(message)
        holds = self.peer.holds
        self._kept = {task: kept for task, kept in self._kept.items() if task in holds}
        inherited = set(self._kept)
        for kept in self._kept.values():
            kept.left = kept.left or Backlog(self._drop)
            while kept.items:
                if (item := kept.items.popleft()).id in holds:
                    kept.left.add(item, is_output=True)
            inherited |= {item.id for item in kept.left.messages.values() if isinstance(item, m.Item)}
        self._server.part(self.peer, inherited)

    def keep(self, message: m.Keep) -> None:
        if message.label:
            self._kept.setdefault(message.task, _Kept(b"")).label = message.label
        else:
            self._kept.pop(message.task, None)

    def list_kept(self, request: m.ListKept) -> None:
        self.peer.reply(request, [(task, kept.label) for task, kept in self._kept.items() if kept.left is not None])

    def resume(self, message: m.Resume) -> None:
        kept = self._kept.get(message.task)
        if kept is not None and kept.left is not None:
            missed, kept.left = kept.left.drain(), None
            for item in missed:
                self.send(item)
            self._server.objects.watch(self.peer, message.task)
