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
def _task(max_calls: int, depth: int) -> Any:
    """Ray fixes `max_calls` for each function, and waits up to 10 s before it runs more tasks of one than it has CPUs.

    Blocked tasks count in that, so children must not be of the same function as the parents that wait for them.
    """

    def nbray_task(job: bytes, *parts: Any) -> Any:
        return import_module(_WORKER).run_task(job, parts)

    nbray_task.__name__ = nbray_task.__qualname__ = f"nbray_task_{depth}"
    return ray.remote(max_calls=max_calls, max_retries=0)(nbray_task)


@cache
def _actor() -> Any:
    class NbrayActor:
        def serve(self, ticket: int, env: dict[str, str]) -> Any:
            os.environ.update(env)
            return import_module(_WORKER).serve_actor(ticket)

    return ray.remote(NbrayActor)


class Launcher:
    def __init__(self, hub: str, env: dict[str, str]) -> None:
        self._env = env | {"NBRAY_HUB": hub, "NBRAY_VERSION": VERSION, "NBRAY_FOLDER": os.getcwd()}
        # Ray's own cap would give a remote shell one BLAS thread: it loads numpy, for pyarrow, before any code of ours.
        self._env["RAY_NUM_THREADS_ENV_VARS"] = ""
        self._groups: dict[GroupId, PlacementGroup] = {}
        self._templates: dict[tuple[SessionId, Needs, ObjectId, int], Callable[..., Any]] = {}

    def task(self, task: Task, job: bytes, parts: list[Any]) -> Any:
        """Ray prefers the node that has these parts of blobs, and fetches them before it takes a worker."""
        needs = task.spec.options.needs
        key = task.session, needs, task.spec.target if needs.max_calls else 0, task.depth
        if (start := self._templates.get(key)) is None:
            if len(self._templates) >= _MOST_TEMPLATES:
                self._templates.clear()
            # A process cannot change its GPUs once it has used them.
            max_calls = 1 if "GPU" in dict(needs.resources) else needs.max_calls
            options = self._options(needs, self._variables(*key[:3]))
            start = self._templates[key] = _task(max_calls, task.depth).options(**options).remote
        return start(job, *parts)

    def actor(self, task: Task, ticket: int) -> tuple[Any, Any]:
        """The Ray actor, and the ref of its one call.

        With a runtime_env Ray starts Python twice, and cannot use a process that it has ready. So an actor goes without
        if its variables can wait until it runs, and Ray's own cap of one BLAS thread is the right one meanwhile.
        """
        needs = task.spec.options.needs
        env = self._variables(task.session, needs, 0)
        can_wait = not needs.env_vars and not needs.unconfined and dict(needs.resources).get("CPU", 0) < 2
        early, late = ({}, env) if can_wait else (env, {})
        actor = _actor().options(**self._options(needs, early)).remote()
        return actor, actor.serve.remote(ticket, late)

    def _variables(self, session: SessionId, needs: Needs, function: ObjectId) -> dict[str, str]:
        """Ray shares a worker only between tasks whose variables are equal."""
        return self._env | worker_env(needs) | {"NBRAY_SESSION": session, "NBRAY_FUNCTION": str(function)}

    def _options(self, needs: Needs, env: dict[str, str]) -> dict[str, Any]:
        resources = dict(needs.resources)
        return {
            "num_cpus": resources.pop("CPU", 0),
            "num_gpus": resources.pop("GPU", 0),
            "memory": int(resources.pop("memory", 0)) or None,
            "resources": resources,
            "runtime_env": {"env_vars": env} if env else None,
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
