"""The errors that nbray raises, under Ray's names."""


class RayError(Exception):
    """The base of every error that nbray reports about a task, an actor or an object."""


class RayTaskError(RayError):
    """A task raised an exception.

    What `get` raises is also an instance of that exception's class, so either can be caught:

        try:
            nbray.get(parse.remote("x"))
        except ValueError as error:
            print(error.function_name, error.cause)
    """

    cause: BaseException
    function_name: str
    traceback_str: str

    def as_instanceof_cause(self) -> "RayTaskError":
        return self


class RayActorError(RayError):
    """An actor could not run a call."""


class ActorDiedError(RayActorError):
    """The actor is dead, and will not restart."""


class ActorUnavailableError(RayActorError):
    """The actor died with the call under way, and is restarting. The call may or may not have run."""


class ActorAlreadyExistsError(RayError, ValueError):
    """A living actor already has this name in this namespace."""


class WorkerCrashedError(RayError):
    """The worker died while it ran the task, on every try."""


class TaskCancelledError(RayError):
    """The task was cancelled, and no longer runs."""


class TaskPlacementGroupRemoved(RayError):
    """The task's placement group was removed before the task could finish."""


class TaskUnschedulableError(RayError):
    """The task asks for a place that does not exist."""


class GetTimeoutError(RayError, TimeoutError):
    """`get` reached its timeout. The task goes on."""


class ObjectLostError(RayError):
    """The object's value is gone and cannot be made again."""


class ObjectStoreFullError(RayError):
    """The object store has no room for the value."""


class OutOfMemoryError(RayError):
    """The task was stopped because memory ran out."""


class ActorOutOfMemoryError(ActorDiedError, OutOfMemoryError):
    """The actor was stopped because memory ran out."""


class ChannelClosedError(RayError, EOFError):
    """The channel was closed, or a process at one of its ends has died."""


class RuntimeEnvSetupError(RayError):
    """The task's `runtime_env` could not be built."""
