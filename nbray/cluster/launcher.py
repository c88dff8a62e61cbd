"""Turns a task's needs into Ray's options, and starts it as a Ray task or actor."""

import os
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from nbray.engine import Group, Task, worker_env
from nbray.wire.records import GroupId, Needs, ObjectId, SessionId
from nbray.wire.version import VERSION

_WORKER = "nbray.worker.ray_worker"
_MOST_TEMPLATES = 1000


@cache
def _task(max_calls: int) -> Any:
    """Ray fixes `max_calls` for each function."""

    def nbray_task(job: bytes, *parts: Any) -> Any:
        return import_module(_WORKER).run_task(job, parts)

    return ray.remote(max_calls=max_calls, max_retries=0)(nbray_task)


@cache
def _actor() -> Any:
    class NbrayActor:
        def serve(self, ticket: int) -> None:
            import_module(_WORKER).serve_actor(ticket)

    return ray.remote(NbrayActor)


class Launcher:
    def __init__(self, hub: str, env: dict[str, str]) -> None:
        self._env = env | {"NBRAY_HUB": hub, "NBRAY_VERSION": VERSION, "NBRAY_FOLDER": os.getcwd()}
        self._groups: dict[GroupId, PlacementGroup] = {}
        self._templates: dict[tuple[SessionId, Needs, ObjectId], Callable[..., Any]] = {}

    def task(self, task: Task, job: bytes, parts: list[Any]) -> Any:
        """Ray prefers the node that has these parts of blobs, and fetches them before it takes a worker."""
        needs = task.spec.options.needs
        key = task.session, needs, task.spec.target if needs.max_calls else 0
        if (start := self._templates.get(key)) is None:
            if len(self._templates) >= _MOST_TEMPLATES:
                self._templates.clear()
            # A process cannot change its GPUs once it has used them.
            max_calls = 1 if "GPU" in dict(needs.resources) else needs.max_calls
            start = self._templates[key] = _task(max_calls).options(**self._options(*key)).remote
        return start(job, *parts)

    def actor(self, task: Task) -> Any:
        return _actor().options(**self._options(task.session, task.spec.options.needs, 0)).remote()

    def _options(self, session: SessionId, needs: Needs, function: ObjectId) -> dict[str, Any]:
        # Ray shares a worker only between tasks with equal variables.
        own = {"NBRAY_SESSION": session, "NBRAY_FUNCTION": str(function)}
        resources = dict(needs.resources)
        return {
            "num_cpus": resources.pop("CPU", 0),
            "num_gpus": resources.pop("GPU", 0),
            "memory": int(resources.pop("memory", 0)) or None,
            "resources": resources,
            "runtime_env": {"env_vars": self._env | worker_env(needs) | own},
            "scheduling_strategy": self._strategy(needs),
            "enable_task_events": False,  # the ledger has them
        }

    def _strategy(self, needs: Needs) -> object:
        if needs.group:
            return PlacementGroupSchedulingStrategy(self._groups[needs.group], needs.bundle)
        if needs.node:
            return NodeAffinitySchedulingStrategy(needs.node, needs.soft)
        return needs.strategy or "DEFAULT"

    def reserve(self, group: Group) -> Any:
        """A ref that is ready once the group is."""
        bundles = [dict(bundle) for bundle in group.bundles]
        try:
            made = ray.util.placement_group(bundles, group.strategy)
        except (ValueError, RayError) as error:
            raise ValueError(f"Ray refuses the bundles {bundles}: {error}") from None
        self._groups[group.id] = made
        return made.ready()

    def remove_group(self, group: GroupId) -> None:
        ray.util.remove_placement_group(self._groups.pop(group))
