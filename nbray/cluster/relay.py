"""The server's end of one node's agent."""

import asyncio
from collections.abc import Callable
from itertools import count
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
        name: str,
        receive: Callable[["Relay", list[Event]], None],
        lost: Callable[["Relay", RayError], None],
    ) -> None:
        self.node, self.name = node, name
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
            self.close()
            lost(self, error)

    async def _take(self, receive: Callable[["Relay", list[Event]], None]) -> None:
        loop = asyncio.get_running_loop()
        take = self.agent.take.options(max_task_retries=-1).remote
        for number in count(1):
            loop.call_soon(receive, self, await take(number))  # so that a fault in there does not end this loop
            await asyncio.sleep(0)

    async def _post(self) -> None:
        post = self.agent.post.options(max_task_retries=-1).remote
        for number in count(1):
            await self._stirred.wait()
            self._stirred.clear()
            commands, self._commands = self._commands, []
            await post(number, commands)
