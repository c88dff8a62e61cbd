"""Questions about the cluster, and about where this code is running."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from nbray.api import options
from nbray.api.actors import ActorHandle
from nbray.api.connection import connected
from nbray.client import context
from nbray.wire.messages import ListNodes, Run, SetResource
from nbray.wire.records import Node


def _nodes() -> list[Node]:
    return connected().ask(ListNodes(), list[Node])


def nodes() -> list[dict[str, Any]]:
    """The machines that are, or have been, in the cluster, under Ray's keys."""
    return [
        {
            "NodeID": node.id,
            "Alive": node.alive,
            "alive": node.alive,
            "NodeManagerAddress": node.address,
            "NodeManagerHostname": node.host,
            "NodeName": node.address,
            "Resources": node.total,
        }
        for node in _nodes()
    ]


def _sum(part: Callable[[Node], dict[str, float]]) -> dict[str, float]:
    total = Counter[str]()
    for node in _nodes():
        total.update(part(node) if node.alive else {})
    return {name: float(amount) for name, amount in total.items()}


def cluster_resources() -> dict[str, float]:
    """All that the server shares out: `{"CPU": 8.0, "memory": ...}`."""
    return _sum(lambda node: node.total)


def available_resources() -> dict[str, float]:
    """What no task or actor holds just now. A resource that is used up is left out."""
    return _sum(lambda node: node.available)


def set_resource(name: str, capacity: float) -> None:
    """Adds or resizes a custom resource, or with 0 removes it. Tasks that already hold it go on."""
    ((name, capacity),) = options.custom_resources({name: capacity}).items()
    connected().ask(SetResource(name, capacity), None)


def placement() -> Run | None:
    return context.worker.placement if context.worker else None


def get_gpu_ids() -> list[int | str]:
    """The GPUs that this task or actor was given."""
    run = placement()
    return [int(id) if id.isdecimal() else id for id in run.gpu_ids] if run else []


class RuntimeContext:
    """What `get_runtime_context` returns. Ids are hex strings, or None where they do not apply."""

    @property
    def _actor(self) -> Run | None:
        run = placement()
        return run if run and run.actor else None

    def get_job_id(self) -> str:
        return connected().info.session

    def get_node_id(self) -> str:
        return context.worker.node if context.worker else next(node.id for node in _nodes() if node.alive)

    def get_worker_id(self) -> str:
        return f"{connected().peer:06x}"

    def get_task_id(self) -> str | None:
        return f"{call.run.spec.id:016x}" if (call := context.current_call()) else None

    def get_task_name(self) -> str | None:
        return call.run.spec.name if (call := context.current_call()) else None

    def get_actor_id(self) -> str | None:
        return f"{run.spec.id:016x}" if (run := self._actor) else None

    def get_actor_name(self) -> str | None:
        return run.actor.name if (run := self._actor) and run.actor else None

    def get_placement_group_id(self) -> str | None:
        return f"{group:016x}" if (run := placement()) and (group := run.spec.options.needs.group) else None

    def get_assigned_resources(self) -> dict[str, float]:
        return dict(run.spec.options.needs.resources) if (run := placement()) else {}

    def get_accelerator_ids(self) -> dict[str, list[str]]:
        return {"GPU": list(map(str, get_gpu_ids()))}

    def is_canceled(self) -> bool:
        return bool((call := context.current_call()) and call.cancelled)

    @property
    def namespace(self) -> str:
        return connected().info.namespace

    @property
    def runtime_env(self) -> dict[str, Any]:
        ambient = connected().ambient
        parts = {"env_vars": dict(ambient.env_vars), "pip": list(ambient.pip)} if ambient else {}
        return {key: value for key, value in parts.items() if value}

    @property
    def was_current_actor_reconstructed(self) -> bool:
        return bool((run := self._actor) and run.restarts)

    @property
    def current_actor(self) -> ActorHandle[Any]:
        if not (run := self._actor) or run.actor is None:
            raise RuntimeError("current_actor is available only inside an actor.")
        return ActorHandle(connected().adopt(run.spec.id), run.actor.interface)


def get_runtime_context() -> RuntimeContext:
    """Where this code is running: `nbray.get_runtime_context().get_node_id()`."""
    return RuntimeContext()
