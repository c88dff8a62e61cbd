"""Sets channels up, says who may read and write each, and breaks one whose reader or writer has died.

Values never pass through here: `wire.signals` describes how the two ends work a channel by themselves.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from nbray.engine import Engine
from nbray.server.objects import Objects
from nbray.server.sessions import Peer
from nbray.server.tasks import Tasks
from nbray.wire import signals
from nbray.wire.messages import ClaimChannel, CloseChannel, KeepForChannel, OpenChannel
from nbray.wire.records import Blob, Failure, ObjectId, Place, TaskId

Claim = tuple[Peer, TaskId]
"""A task's claim ends with it. An actor's or a client's, whose task is 0, lasts."""


class _Channel:
    def __init__(self, folder: Path, id: ObjectId, readers: int) -> None:
        self.paths = [folder / f"channel-{id:016x}-{role}" for role in range(readers + 1)]
        self.pipes: list[int] = []
        self.claims: list[Claim | None] = [None] * (readers + 1)
        self.turns = list(range(1, readers + 1))
        """The readers' roles, the one that was claimed longest ago first."""
        self.slot: Place = 0
        self.ending = ""
        self.kept: tuple[ObjectId, ...] = ()
        self.unread = 0

    def open(self) -> None:
        for path in self.paths:
            os.mkfifo(path, 0o600)
            self.pipes.append(os.open(path, os.O_RDWR | os.O_NONBLOCK))
        os.write(self.pipes[signals.WRITER], signals.encode(signals.TAKEN) * len(self.turns))

    def end(self, reason: str) -> None:
        if not self.ending:
            self.ending = reason
            for pipe in self.pipes:
                os.write(pipe, signals.encode(signals.ENDED))

    def remove(self) -> None:
        for path in self.paths:
            path.unlink(missing_ok=True)
        while self.pipes:
            os.close(self.pipes.pop())


class Channels:
    def __init__(self, objects: Objects, tasks: Tasks, engine: Engine, add_blob: Callable[[Peer, ObjectId], None]):
        self._objects, self._tasks, self._engine, self._add_blob = objects, tasks, engine, add_blob
        self._channels: dict[ObjectId, _Channel] = {}

    def open(self, peer: Peer, request: OpenChannel) -> None:
        """The channel's object is its slot: a blob that is never sealed, and so never moves."""
        folder = self._engine.scratch()
        if folder is None:
            advice = "Channel needs the bundled raylet, and this server runs on Ray. Use nbray.util.queue.Queue."
            peer.reply(request, Failure("NotImplementedError", advice))
            return
        channel = self._channels[request.id] = _Channel(folder, request.id, request.readers)
        self._add_blob(peer, request.id)
        self._objects.table[request.id].on_free = self._free

        def allocated(place: Place | Failure) -> None:
            try:
                if not isinstance(place, Failure):
                    channel.slot = place
                    channel.open()
            except OSError as error:
                place = Failure("OSError", f"The server cannot make another channel: {error.strerror}.")
            peer.reply(request, place if isinstance(place, Failure) else None)

        self._engine.allocate(Blob(request.id, (signals.SLOT_SIZE,)), allocated)

    def claim(self, peer: Peer, request: ClaimChannel) -> None:
        channel = self._channels.get(request.id)
        if channel is None:
            peer.reply(request, Failure("ChannelClosedError", "The channel ended with its session."))
            return
        mine, roles = (peer, request.task), [signals.WRITER] if request.writing else channel.turns
        role = next((role for role in roles if channel.claims[role] == mine), None)
        if role is None:
            role = next((role for role in roles if channel.claims[role] is None), None)
        if role is None:
            advice = "A channel has one writer" if request.writing else f"The channel was made for {len(roles)} readers"
            peer.reply(
                request, Failure("RuntimeError", f"{advice}, and another task, actor or client is in that place.")
            )
            return
        if channel.claims[role] is None and (task := self._tasks.live.get(request.task)):
            task.on_end = (*task.on_end, partial(self._task_ended, channel, role, task.spec.name))
        channel.claims[role] = mine
        roles.append(roles.pop(roles.index(role)))
        peer.reply(request, (role, channel.slot, list(map(str, channel.paths))))

    def _task_ended(self, channel: _Channel, role: int, name: str, failure: Failure | None) -> None:
        channel.claims[role] = None
        if failure is not None:
            channel.end(f"The channel is broken: {name}(), which was using it, did not finish.\n{failure.message}")

    def detach(self, peer: Peer) -> None:
        """A holder that dies while a place is still open may have been the one that was meant to take it."""
        for id, channel in self._channels.items():
            claimants = [claim and claim[0] for claim in channel.claims]
            if peer in claimants or (id in peer.holds and None in claimants):
                channel.end("The channel is broken: a process that was using it has died.")

    def keep(self, peer: Peer, request: KeepForChannel) -> None:
        if channel := self._channels.get(request.id):
            self._objects.retain(request.refs)
            channel.unread = len(channel.turns) if request.refs else channel.unread - 1
            if request.refs or not channel.unread:
                done, channel.kept = channel.kept, request.refs
                self._objects.release(done)
        peer.reply(request, None)

    def close(self, peer: Peer, request: CloseChannel) -> None:
        if channel := self._channels.get(request.id):
            channel.end("The channel is closed.")
        peer.reply(request, channel.ending if channel else "The channel ended with its session.")

    def _free(self, id: ObjectId) -> None:
        channel = self._channels.pop(id)
        with suppress(OSError):
            channel.remove()
        self._engine.drop_blob(id)
        self._objects.release(channel.kept)
