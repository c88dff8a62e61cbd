"""Finds or starts the dispatcher, and asks it about its jobs."""

from typing import Any

from nbray import api
from nbray.api.actors import ActorHandle
from nbray.api.options import whole
from nbray.data.messages import JobRow, WorkerRow
from nbray.exceptions import RayActorError

NAME = "nbray.data"


def _find() -> ActorHandle[Any] | None:
    try:
        return api.get_actor(NAME)
    except ValueError:
        return None


def start(**timings: float) -> ActorHandle[Any]:
    from nbray.data.dispatcher import Dispatcher

    options = {"lifetime": "detached", "num_cpus": 0, "max_concurrency": 1_000_000, "scheduling_strategy": "DEFAULT"}
    return api.remote(Dispatcher).options(name=NAME, get_if_exists=True, **options).remote(**timings)


def dispatcher() -> ActorHandle[Any]:
    api.connection_info()
    return _find() or start()


def _ask(method: str, *args: object) -> Any:
    """None if there is no dispatcher."""
    if not api.is_initialized() or (found := _find()) is None:
        return None
    try:
        return api.get(getattr(found, method).remote(*args))
    except RayActorError:
        return None


def jobs() -> list[JobRow]:
    """The jobs that are being read, with their rate and their bottleneck. It starts nothing."""
    return _ask("jobs") or []


def workers() -> list[WorkerRow]:
    """The workers of those jobs."""
    return _ask("workers") or []


def add_workers(job: str | int, count: int = 1) -> None:
    """Adds workers to the running epoch of a job, given by its name or id: `data.add_workers("train", 2)`."""
    if not _ask("add_workers", job, whole({"count": count}, "count", 1, least=1)):
        running = ", ".join(repr(row.name or row.id) for row in jobs()) or "none"
        raise ValueError(f"No job {job!r} is being read. The jobs are: {running}.")
