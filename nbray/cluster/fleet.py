"""The agents, and the workers that have joined through them."""

import asyncio
import time
from collections.abc import Callable
from secrets import token_hex
from typing import Protocol

import ray
from ray.exceptions import RayError

from nbray.cluster import events
from nbray.cluster.blobs import Blobs
from nbray.cluster.relay import Relay
from nbray.cluster.station import Station
from nbray.engine import Host, Peer, pass_on
from nbray.engine.remains import Remains, describe_exit
from nbray.wire.framing import ProtocolError
from nbray.wire.messages import Bind, Done
from nbray.wire.records import ObjectId, SessionId

SESSION_GRACE = 2.0
AGENT_LINGER = 60.0
"""An agent without workers leaves after this long, so that an autoscaler can remove its node."""

_NEED_INTERVAL = 1.0
_REVIVAL_PAUSE = 0.5


def _new_name() -> str:
    return f"nbray-agent-{token_hex(8)}"


class Listener(Protocol):
    def began(self, station: Station) -> None: ...

    def reported(self, station: Station, done: Done) -> None: ...

    def is_busy(self, station: Station) -> bool: ...

    def gone(self, station: Station, cause: str) -> None: ...

    def cut_off(self, node: str, cause: str) -> None:
        """Nothing more will be heard from the workers that the node has now."""


class Fleet:
    def __init__(self, host: Host, blobs: Blobs, listener: Listener) -> None:
        self.hub = _new_name()
        """The name of the agent on the server's own node, which a new worker asks for that of its own."""
        self.sessions: set[SessionId] = set()
        self._host, self._blobs, self._listener = host, blobs, listener
        self._home = ray.get_runtime_context().get_node_id()
        self._relays: dict[str, Relay] = {}
        self._stations: dict[Relay, dict[int, Station]] = {}
        self._retirements: dict[Relay, asyncio.TimerHandle] = {}
        self._topics: dict[str, Callable[..., None]] = {
            "agent": self._find_agent,
            "adopt": self._adopt,
            "locate": self._locate,
            "lost": self._note_loss,
            "unneeded": self._answer_when_unneeded,
        }

    async def start(self) -> None:
        try:
            await self._relay(self._home).agent.folder.remote()
        except RayError as error:
            raise ConnectionError(f"Ray's workers must have this version of nbray installed: {error}") from None

    async def close(self) -> None:
        """The sessions have ended, so the workers are leaving."""
        deadline = time.monotonic() + SESSION_GRACE
        while any(self._stations.values()) and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        for relay in self._relays.values():
            relay.close()

    def serves(self, node: str) -> bool:
        return node in self._relays

    def of(self, session: SessionId) -> list[Station]:
        return [s for stations in self._stations.values() for s in stations.values() if s.session == session]

    def station_of(self, peer: Peer) -> Station | None:
        return next((s for stations in self._stations.values() for s in stations.values() if s.peer is peer), None)

    def end_session(self, session: SessionId) -> None:
        self.sessions.discard(session)
        for station in self.of(session):
            station.dismiss(SESSION_GRACE, "ended with its session.")
        for relay in self._relays.values():
            asyncio.get_running_loop().call_later(SESSION_GRACE, relay.send, events.Clear(session))

    # Agents.

    def _relay(self, node: str) -> Relay:
        if node not in self._relays:
            relay = Relay(node, self.hub if node == self._home else _new_name(), self._receive, self._lose)
            self._relays[node], self._stations[relay] = relay, {}
        self._postpone_retirement(self._relays[node])
        return self._relays[node]

    def _postpone_retirement(self, relay: Relay) -> None:
        if timer := self._retirements.pop(relay, None):
            timer.cancel()
        if relay.node != self._home:
            self._retirements[relay] = asyncio.get_running_loop().call_later(AGENT_LINGER, self._retire, relay)

    def _retire(self, relay: Relay) -> None:
        del self._retirements[relay]
        if relay in self._stations and not self._stations[relay]:
            relay.close()
            del self._relays[relay.node], self._stations[relay]

    def _lose(self, relay: Relay, error: Exception) -> None:
        if relay not in self._stations:
            return
        cause = f"was lost with its node, or with nbray's agent there: {error}"
        with self._host.turn:
            for station in list(self._stations[relay].values()):
                self._bury(station, Remains(station.pid, cause, "", ""))
            del self._relays[relay.node], self._stations[relay]
            self._listener.cut_off(relay.node, cause)
        if relay.node == self._home:
            asyncio.get_running_loop().call_later(_REVIVAL_PAUSE, self._revive_hub)

    def _revive_hub(self) -> None:
        try:
            self._relay(self._home)
        except ValueError:  # Ray has yet to free the dead one's name
            asyncio.get_running_loop().call_later(_REVIVAL_PAUSE, self._revive_hub)

    # Workers.

    def _receive(self, relay: Relay, batch: list[events.Event]) -> None:
        if (stations := self._stations.get(relay)) is None:
            return
        with self._host.turn:
            for event in batch:
                station = stations.get(event.pid)
                match event:
                    case events.Joined(pid, session):
                        stations[pid] = self._admit(Station(relay, pid, session, self._host.turn))
                    case events.Asked(_, _, topic, arguments):
                        self._topics[topic](relay, event, *arguments)
                    case events.Said(_, frames) if station:
                        self._hear(station, frames)
                    case events.Began(_, ticket) if station:
                        station.ticket = ticket
                        self._listener.began(station)
                    case events.Gone(_, remains) if station:
                        self._bury(station, remains)
                        self._postpone_retirement(relay)

    def _admit(self, station: Station) -> Station:
        if station.session in self.sessions:
            station.peer, welcome = self._host.attach_worker(station.session, station.send)
            station.feed(Bind(welcome, station.relay.node, {}))
        else:
            station.dismiss(0, "came after its session had ended.")
        return station

    def _hear(self, station: Station, frames: bytes) -> None:
        try:
            messages = station.deframer.feed(frames)
        except ProtocolError:  # the user's code has written to the socket
            station.kill("was stopped, because its code wrote to nbray's socket.")
            return
        for message in messages:
            if type(message) is Done:
                self._listener.reported(station, message)
            elif station.peer is not None:
                pass_on(self._host, station.peer, message)  # type: ignore[arg-type]

    def _bury(self, station: Station, remains: Remains) -> None:
        if station.reason:
            remains = remains._replace(cause=station.reason)
        elif remains.cause == describe_exit(0) and not self._listener.is_busy(station):
            remains = remains._replace(cause="was retired by Ray, since it was idle or had reached max_calls.")
        del self._stations[station.relay][station.pid]
        self._listener.gone(station, remains.story())
        if peer := station.peer:
            station.peer = None
            self._host.detach(peer, remains.cause if station.dismissed else remains.story(), remains.log)

    # Their questions.

    def _asker(self, relay: Relay, asked: events.Asked) -> Peer | None:
        station = self._stations.get(relay, {}).get(asked.pid)
        return station.peer if station else None

    def _find_agent(self, relay: Relay, asked: events.Asked, node: str) -> None:
        relay.answer(asked.number, self._relay(node).name)

    def _adopt(self, relay: Relay, asked: events.Asked, blob: ObjectId, checksum: int) -> None:
        if peer := self._asker(relay, asked):
            self._blobs.adopt(blob, relay.agent.claim.remote(blob, asked.number), checksum)
            self._host.add_blob(peer, blob)
        else:
            relay.answer(asked.number, None)

    def _locate(self, relay: Relay, asked: events.Asked, blob: ObjectId) -> None:
        relay.answer(asked.number, self._blobs.lend(blob))

    def _note_loss(self, relay: Relay, asked: events.Asked, blob: ObjectId, error: str) -> None:
        self._blobs.lose(blob, error)
        relay.answer(asked.number, None)

    def _answer_when_unneeded(self, relay: Relay, asked: events.Asked) -> None:
        """Ray retires no worker that has a call under way, so this keeps one whose actors would die with it."""

        def check() -> None:
            if (peer := self._asker(relay, asked)) and self._host.is_needed(peer):
                self._answer_when_unneeded(relay, asked)
            else:
                relay.answer(asked.number, None)

        asyncio.get_running_loop().call_later(_NEED_INTERVAL, check)
