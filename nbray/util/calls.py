"""What `map`, `Executor` and the joblib backend share: they run functions that were not written as tasks."""

from collections.abc import Callable
from functools import partial
from typing import Any

from nbray import api
from nbray.api import options
from nbray.api.functions import RemoteFunction


def check(owner: str, given: options.Given) -> None:
    options.check_names(given, [name for name in options.TASK if name != "num_returns"], owner)
    options.for_task(given, generates=False)


def name_of(function: object) -> str:
    if isinstance(function, partial):
        return name_of(function.func)
    return str(getattr(function, "__name__", None) or type(function).__name__)


def plain(owner: str, function: Callable[..., Any], given: options.Given) -> tuple[Callable[..., Any], dict[str, Any]]:
    """The function itself, and the options of its tasks, which have its name. A remote function brings its own."""
    check(owner, given)
    if isinstance(function, RemoteFunction):
        own = {name: value for name, value in function._given.items() if name != "num_returns"}
        return function._function, own | dict(given)
    if not callable(function):
        raise TypeError(f"{owner} takes a function, not {type(function).__name__}.")
    return function, {"name": name_of(function), **given}


def capacity(given: options.Given) -> int:
    """How many tasks with these options the server can run at once."""
    total = api.cluster_resources()
    needs = options.needs(given, default_cpus=1).resources or (("CPU", 1),)
    return max(1, int(min(total.get(name, 0) / amount for name, amount in needs)))
