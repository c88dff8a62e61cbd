"""The work that a server hands to its engine."""

import math
from collections.abc import Sequence

from msgspec import Struct

from nbray.wire.messages import Submit
from nbray.wire.records import ActorOptions, Amounts, GroupId, Needs, Payload, SessionId

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)


class Task(Struct, eq=False, gc=False, kw_only=True):
    """A function's run, an actor's creation, or a call of a method. Everything it names lives until it ends."""

    spec: Submit
    session: SessionId
    depth: int = 0
    """How many tasks lie between it and the client."""
    function: Payload | None = None
    """The pickled function or class; None for a method."""
    values: Sequence[Payload] = ()
    """The value of each of the spec's deps."""
    actor: ActorOptions | None = None
    """Set when the task creates an actor."""
    tries: int = 0
    """How many times it has been run before. For a creation, the actor's restarts."""
    queued: bool = False
    """For the engine's own use."""


class Loss(Struct, frozen=True):
    """What is known of a blob that can no longer be read."""

    cause: str
    checksum: int | None
    was_read: bool


class Group(Struct, eq=False, kw_only=True):
    id: GroupId
    session: SessionId
    bundles: list[Amounts]
    strategy: str


def worker_env(needs: Needs) -> dict[str, str]:
    """The variables that a worker must set before it loads the user's code.

    Without the cap, N workers would each start a BLAS thread for every core.
    """
    threads = str(max(1, math.floor(dict(needs.resources).get("CPU", 0))))
    caps = {} if needs.unconfined else dict.fromkeys(_THREAD_VARIABLES, threads)
    if needs.has_environment:  # which also keeps apart the workers of different environments
        caps["NBRAY_RUNTIME_ENV"] = f"{needs.working_dir:x}-{needs.py_modules:x}-{hash(needs.pip):x}"
    return caps | dict(needs.env_vars)
