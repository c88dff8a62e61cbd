"""The server's end of one node's agent."""

import asyncio
from collections.abc import Callable
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nbray.cluster.agent import Agent
from nbray.cluster.events import Command, Event

_OPTIONS: dict[str, Any] = {"num_cpus": 0, "max_concurrency": 10_000, "enable_task_events": False}

_RemoteAgent: Any = ray.remote(**_OPTIONS)(Agent)


class Relay:
    """Commands and events keep their order, and those that are ready together travel in one call."""

    def __init__(
        self,
        node: str,
        name: str | None,
        receive: Callable[["Relay", list[Event]], None],
        lost: Callable[["Relay", RayError], None],
    ) -> None:
        self.node = node
        pinned = NodeAffinitySchedulingStrategy(node, soft=False)
        self.agent = _RemoteAgent.options(name=name, scheduling_strategy=pinned).remote()
        self._commands: list[Command] = []
        self._stirred = asyncio.Event()
        self._pumps = [asyncio.create_task(self._guard(pump, lost)) for pump in (self._take(receive), self._post())]

    def send(self, command: Command) -> None:
        self._commands.append(command)
        self._stirred.set()

    def close(self) -> None:
        for pump in self._pumps:
            pump.cancel()
        ray.kill(self.agent)

    async def _guard(self, pump: Any, lost: Callable[["Relay", RayError], None]) -> None:
        try:
            await pump
        except RayError as error:
            self.close()  # even if it is only out of reach for now, something may have been missed
            lost(self, error)

    async def _take(self, receive: Callable[["Relay", list[Event]], None]) -> None:
        loop = asyncio.get_running_loop()
        while True:
            loop.call_soon(receive, self, await self.agent.take.remote())
            await asyncio.sleep(0)

    async def _post(self) -> None:
        while True:
            await self._stirred.wait()
            self._stirred.clear()
            commands, self._commands = self._commands, []
            await self.agent.post.remote(commands)
