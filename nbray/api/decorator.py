"""`nbray.remote`."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, overload

from nbray.api.actors import ActorClass
from nbray.api.functions import RemoteFunction

T = TypeVar("T")


@overload
def remote(target: type[T], /) -> ActorClass[T]: ...  # type: ignore[overload-overlap]
@overload
def remote(target: Callable[..., T], /) -> RemoteFunction[T]: ...
@overload
def remote(**options: Any) -> Callable[[Any], Any]: ...


def remote(target: Any = None, /, **options: Any) -> Any:
    """Makes a function run as tasks, or a class as actors.

    @nbray.remote(num_cpus=2)
    def fit(data): ...

    model = nbray.get(fit.remote(data))
    """
    if target is None:
        return partial(remote, **options)
    if isinstance(target, RemoteFunction | ActorClass):
        raise TypeError(f"{target!r} is already remote. Use .options(...) to change its options.")
    if isinstance(target, type):
        return ActorClass(target, options)
    if callable(target):
        return RemoteFunction(target, options)
    raise TypeError(f"nbray.remote takes a function or a class, not {target!r}. Options are given by keyword.")
