"""The workers of every session, living and lately dead, and the ways to look into one."""

import asyncio
import time
from collections import deque

from nbray.engine import Engine
from nbray.server.sessions import Peer, Session
from nbray.wire.messages import Inspect, Introduce
from nbray.wire.records import Failure, TaskId
from nbray.wire.rows import WorkerRow, worker_id

MOST_DEAD = 100
_KEPT_LOG = 16 << 10
_SHORTEST_SAMPLE = 0.2


class Member:
    def __init__(self, peer: Peer, introduction: Introduce) -> None:
        self.peer = peer
        now = time.time()
        self.row = WorkerRow(
            id=worker_id(peer.id), pid=introduction.pid, state="idle", node=introduction.node, started=now
        )
        self.task: TaskId = 0
        self.log = ""
        """Once it is dead."""
        self.sample: tuple[float, float] | None = None
        """A time, and the CPU seconds that it had used by then."""


class Roster:
    def __init__(self, engine: Engine) -> None:
        self.living: dict[Peer, Member] = {}
        self.deaths = 0
        self._engine = engine
        self._dead: dict[Session, deque[Member]] = {}

    def introduce(self, peer: Peer, message: Introduce) -> None:
        member = self.living[peer] = Member(peer, message)
        member.sample = time.monotonic(), message.cpu_seconds

    def bury(self, peer: Peer, cause: str, log: str) -> None:
        if member := self.living.pop(peer, None):
            row = member.row
            row.state, row.ended, row.exit_cause = "dead", time.time(), cause or "exited."
            row.cpu_percent, row.memory, member.log = 0, 0, log[-_KEPT_LOG:]
            self.deaths += 1
            if not peer.session.ended:
                self._dead.setdefault(peer.session, deque(maxlen=MOST_DEAD)).append(member)

    def end_session(self, session: Session) -> None:
        self._dead.pop(session, None)

    def of(self, session: Session) -> list[Member]:
        living = [member for peer, member in self.living.items() if peer.session is session]
        return living + list(reversed(self._dead.get(session, ())))

    async def measure(self, session: Session) -> None:
        members = [member for member in self.of(session) if member.row.state != "dead"]
        answers = await asyncio.gather(*(self._engine.peek(member.peer, "vitals") for member in members))
        now = time.monotonic()
        for member, answer in zip(members, answers, strict=True):
            if (vitals := answer.vitals) and member.row.state != "dead":
                member.task, member.row.memory, member.row.gpu_memory = vitals.task, vitals.memory, vitals.gpu_memory
                if member.sample and now - member.sample[0] >= _SHORTEST_SAMPLE:
                    share = (vitals.cpu_seconds - member.sample[1]) / (now - member.sample[0])
                    member.row.cpu_percent, member.sample = round(100 * max(0, share), 1), (now, vitals.cpu_seconds)

    async def inspect(self, peer: Peer, request: Inspect) -> str | Failure:
        member = next((member for member in self.of(peer.session) if member.row.id == request.worker), None)
        if member is None:
            return Failure("ValueError", f"This session has no worker {request.worker!r}. See nbray.state.workers().")
        if member.row.state == "dead":
            return member.log if request.question == "log" else f"The worker {member.row.exit_cause}"
        return (await self._engine.peek(member.peer, request.question)).text
