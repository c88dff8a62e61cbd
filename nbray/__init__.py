"""Run notebook cells and Python functions in other processes and on other machines.

    %load_ext nbray             import nbray
                                @nbray.remote
    %%remote                    def square(x): return x * x
    model = fit(X, y)           nbray.get(square.remote(3))

Importing this starts nothing, and each name loads its module on first use.
"""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from nbray import actor, data, exceptions, state, util, widgets
    from nbray.api import (
        ObjectRef,
        ObjectRefGenerator,
        available_resources,
        cancel,
        checkpoint,
        cluster_resources,
        free,
        get,
        get_actor,
        get_file,
        get_gpu_ids,
        get_object,
        get_runtime_context,
        init,
        is_initialized,
        kill,
        method,
        nodes,
        put,
        put_file,
        remote,
        set_resource,
        shutdown,
        wait,
    )
    from nbray.api.channel import Channel
    from nbray.state.trace import profile, timeline
    from nbray.util.completion import as_completed
    from nbray.util.executor import Executor
    from nbray.util.mapping import map

__all__ = [
    "Channel",
    "Executor",
    "ObjectRef",
    "ObjectRefGenerator",
    "actor",
    "as_completed",
    "available_resources",
    "cancel",
    "checkpoint",
    "cluster_resources",
    "data",
    "exceptions",
    "free",
    "get",
    "get_actor",
    "get_file",
    "get_gpu_ids",
    "get_object",
    "get_runtime_context",
    "init",
    "is_initialized",
    "kill",
    "map",
    "method",
    "nodes",
    "profile",
    "put",
    "put_file",
    "remote",
    "set_resource",
    "shutdown",
    "state",
    "timeline",
    "util",
    "wait",
    "widgets",
]

_MODULES = ("actor", "data", "exceptions", "state", "util", "widgets")
_HOMES = {
    "Channel": "nbray.api.channel",
    "profile": "nbray.state.trace",
    "timeline": "nbray.state.trace",
    "Executor": "nbray.util.executor",
    "as_completed": "nbray.util.completion",
    "map": "nbray.util.mapping",
}


def load_ipython_extension(shell: "InteractiveShell") -> None:
    import_module("nbray.magics").load(shell)


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return import_module(f"nbray.{name}")
        if name == "__version__":
            return import_module("nbray.wire.version").VERSION
        if name not in __all__:
            raise AttributeError(f"module 'nbray' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(_HOMES.get(name, "nbray.api")), name)
        return value
