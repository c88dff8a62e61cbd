"""The server's end of one node's agent."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from itertools import count
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nbray.cluster.agent import Agent
from nbray.cluster.events import READ_SIZE, SERVER_GREETING, Command, Event
from nbray.wire.framing import Deframer, frames

_OPTIONS: dict[str, Any] = {
    "num_cpus": 0,
    "max_concurrency": 1_000_000,  # a call that waits must never keep out the one that ends its wait
    "max_task_retries": -1,  # after a fault in the network
    "enable_task_events": False,
}

_RemoteAgent: Any = ray.remote(**_OPTIONS)(Agent)


class _Calls:
    """Reaches an agent on any node. The calls are numbered, since Ray may repeat one."""

    def __init__(self, agent: Any) -> None:
        self._agent, self._takes, self._posts = agent, count(1), count(1)

    async def take(self) -> bytes:
        data: bytes = await self._agent.take.remote(next(self._takes))
        return data

    async def post(self, data: bytes) -> None:
        await self._agent.post.remote(next(self._posts), data)

    def close(self) -> None:
        pass


class _Socket:
    """Reaches the agent on the server's own node, in a fraction of the time that Ray takes over a call."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer, self.close = reader, writer, writer.close
        writer.write(SERVER_GREETING)

    async def take(self) -> bytes:
        if data := await self._reader.read(READ_SIZE):
            return data
        raise ConnectionResetError("its process has died.")

    async def post(self, data: bytes) -> None:
        self._writer.write(data)
        await self._writer.drain()


class Relay:
    """Commands and events keep their order, and those that are ready together travel together."""

    def __init__(
        self,
        node: str,
        name: str,
        receive: Callable[["Relay", list[Event]], None],
        lost: Callable[["Relay", Exception], None],
    ) -> None:
        self.node, self.name, self._receive, self._lost = node, name, receive, lost
        pinned = NodeAffinitySchedulingStrategy(node, soft=False)
        self.agent = _RemoteAgent.options(name=name, scheduling_strategy=pinned).remote()
        self._carrier: _Calls | _Socket = _Calls(self.agent)
        self._commands: list[Command] = []
        self._stirred = asyncio.Event()
        self._pumps: list[asyncio.Task[None]] = []
        self._pump(self._take)

    def send(self, command: Command) -> None:
        self._commands.append(command)
        self._stirred.set()

    def answer(self, question: int, value: object) -> None:
        """By a call of its own, since only Ray can carry a ref."""
        self.agent.answer.remote(question, value)

    def close(self) -> None:
        for pump in self._pumps:
            pump.cancel()
        self._carrier.close()
        ray.kill(self.agent)

    def _pump(self, loop: Callable[[], Coroutine[None, None, None]]) -> None:
        async def guarded() -> None:
            try:
                await loop()
            except (RayError, ConnectionError) as error:
                self.close()
                self._lost(self, error)

        self._pumps.append(asyncio.create_task(guarded()))

    async def _take(self) -> None:
        if self.node == ray.get_runtime_context().get_node_id():
            path = f"{await self.agent.folder.remote()}/socket"
            with suppress(OSError):  # Ray runs as another user, or in another container
                self._carrier = _Socket(*await asyncio.open_unix_connection(path, limit=READ_SIZE))
        self._pump(self._post)
        loop, deframer = asyncio.get_running_loop(), Deframer[Event](Event)
        while True:
            batch = deframer.feed(await self._carrier.take())
            loop.call_soon(self._receive, self, batch)  # so that a fault in there does not end this loop
            await asyncio.sleep(0)

    async def _post(self) -> None:
        while True:
            await self._stirred.wait()
            self._stirred.clear()
            commands, self._commands = self._commands, []
            await self._carrier.post(b"".join(frames(commands)))
