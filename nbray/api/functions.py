"""Remote functions."""

import inspect
from collections.abc import Callable
from functools import update_wrapper
from typing import TYPE_CHECKING, Any, NoReturn, ParamSpec, TypeVar

from nbray.api import options, runtime_env
from nbray.api.arguments import Signature, shape_of
from nbray.api.exports import Export
from nbray.api.submit import Callee
from nbray.api.typed import TypedCalls

P = ParamSpec("P")
R = TypeVar("R")


class RemoteFunction(Callee, TypedCalls[P, R]):
    """What `@nbray.remote` makes of a function."""

    def __init__(self, function: Callable[P, R], given: options.Given) -> None:
        update_wrapper(self, function, updated=())
        name = getattr(function, "__name__", None) or type(function).__name__
        self._function = function
        self._target = Export(function, f"the function {name}")
        self._signature = Signature(name, shape_of(function))
        self._given = {"name": name}
        self._configure(given)

    def _configure(self, given: options.Given) -> None:
        self._given = {**self._given, **given, "name": options.text(given, "name") or self._given["name"]}
        self._options = options.for_task(self._given, inspect.isgeneratorfunction(self._function))
        self._env = runtime_env.if_it_has_files(self._given.get("runtime_env"))
        self._name = self._given["name"]
        if inspect.iscoroutinefunction(self._function) or inspect.isasyncgenfunction(self._function):
            raise ValueError(
                f"{self._name} is 'async def', which only an actor's methods can be. Wrap it in asyncio.run."
            )

    def options(self, **given: Any) -> "RemoteFunction[P, Any]":
        """The same function with other options: `train.options(num_gpus=1).remote(data)`."""
        return self._with(given)

    if not TYPE_CHECKING:

        def remote(self, /, *args: Any, **kwargs: Any) -> Any:
            """Starts a task, and returns the ref of its result at once."""
            return self._submit(args, kwargs)

    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(f"Remote functions cannot be called directly. Use {self._name}.remote(...).")

    def __repr__(self) -> str:
        return f"<remote function {self._name}>"
