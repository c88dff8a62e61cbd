"""`nbray.remote`."""

from collections.abc import Callable
from functools import partial
from typing import Any, ParamSpec, Protocol, TypeVar, overload

from nbray.api.actors import ActorClass
from nbray.api.functions import RemoteFunction

P = ParamSpec("P")
T = TypeVar("T")


class _Decorator(Protocol):
    @overload
    def __call__(self, target: type[T], /) -> ActorClass[T]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, target: Callable[P, T], /) -> RemoteFunction[P, T]: ...


@overload
def remote(target: type[T], /) -> ActorClass[T]: ...  # type: ignore[overload-overlap]
@overload
def remote(target: Callable[P, T], /) -> RemoteFunction[P, T]: ...
@overload
def remote(*, num_returns: int | str, **options: Any) -> Callable[[Callable[P, Any]], RemoteFunction[P, Any]]: ...
@overload
def remote(**options: Any) -> _Decorator: ...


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
