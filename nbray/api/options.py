"""Checks the options of tasks, actors and servers, and turns them into what travels."""

import numbers
import os
from collections.abc import Collection, Mapping
from typing import Any

from msgspec.structs import replace

from nbray.api import runtime_env
from nbray.api.placement import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy
from nbray.wire.records import STREAMING, Amounts, Needs, Options, ServerConfig
from nbray.wire.serialization import dumps
from nbray.wire.units import parse_size

_PLACE = ("num_cpus", "num_gpus", "memory", "resources", "runtime_env", "scheduling_strategy", "name")
TASK = (*_PLACE, "num_returns", "max_retries", "retry_exceptions", "max_calls")
ACTOR = (
    *_PLACE,
    "namespace",
    "get_if_exists",
    "lifetime",
    "max_restarts",
    "max_task_retries",
    "max_concurrency",
    "unconfined",
    "checkpoint_every",
)
METHOD = ("name", "num_returns", "max_task_retries", "retry_exceptions")

_BUILT_IN = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory", "object_store_memory": "object_store_memory"}
_SMALLEST, _LARGEST = 1e-4, 1e18
MOST_RETURNS = 1_000_000

Given = Mapping[str, Any]


def check_names(given: Given, allowed: Collection[str], owner: str) -> None:
    for name in given:
        if name not in allowed:
            from difflib import get_close_matches

            close = get_close_matches(name, allowed, n=1, cutoff=0.8)
            advice = f"Did you mean {close[0]!r}?" if close else f"The options are: {', '.join(sorted(allowed))}."
            raise ValueError(f"nbray has no option {name!r} for {owner}. {advice}")


def amount(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    number = float(value)
    if not (number == 0 or _SMALLEST <= number <= _LARGEST):
        raise ValueError(f"{name} must be 0, or from {_SMALLEST} to {_LARGEST:g}, not {value!r}.")
    return number


def whole(given: Given, name: str, default: int, least: int) -> int:
    value = given.get(name)
    if value is None:
        return default
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}{' (no limit)' if least == -1 else ''}, not {value!r}.")
    return min(int(value), 1 << 62)


def text(given: Given, name: str) -> str:
    value = given.get(name)
    if value is not None and not isinstance(value, str):
        raise TypeError(f"{name} must be a string, not {value!r}.")
    return value or ""


def custom_resources(resources: object) -> dict[str, float]:
    if resources is None:
        return {}
    if not isinstance(resources, Mapping) or not all(isinstance(name, str) for name in resources):
        raise TypeError(f"resources must map names to numbers, like {{'licence': 2}}, not {resources!r}.")
    for name in _BUILT_IN.keys() & resources.keys():
        raise ValueError(f"resources cannot hold {name!r}. Use {_BUILT_IN[name]} for that.")
    return {name: amount(f"resources[{name!r}]", value) for name, value in resources.items()}


def amounts(resources: Mapping[str, float]) -> Amounts:
    gpus = resources.get("GPU", 0)
    if gpus > 1 and gpus != int(gpus):
        raise ValueError(f"More than one GPU must be a whole number of them, not {gpus:g}.")
    return tuple(sorted((name, float(value)) for name, value in resources.items() if value))


def _capacity(name: str, given: int | str | None) -> int | None:
    size = None if given is None else parse_size(given)
    if size is not None and size < 1_000_000:
        raise ValueError(f"{name}={given!r} is under 1 MB. It is in bytes, or has a unit, as in '4GB'.")
    return size


def server_config(
    num_cpus: object,
    num_gpus: object,
    resources: object,
    object_store_memory: int | str | None,
    memory_limit: int | str | None,
    spill_dir: str | os.PathLike[str] | None,
) -> ServerConfig:
    gpus = None if num_gpus is None else amount("num_gpus", num_gpus)
    if gpus and gpus != int(gpus):
        raise ValueError(f"A server's num_gpus must be a whole number, not {num_gpus!r}.")
    return ServerConfig(
        num_cpus=None if num_cpus is None else amount("num_cpus", num_cpus),
        num_gpus=gpus,
        resources=custom_resources(resources),
        object_store_memory=_capacity("object_store_memory", object_store_memory),
        memory_limit=_capacity("memory_limit", memory_limit),
        spill_dir=None if spill_dir is None else os.path.abspath(os.path.expanduser(os.fspath(spill_dir).strip())),
    )


def needs(given: Given, default_cpus: float) -> Needs:
    cpus, gpus, memory = (given.get(name) for name in ("num_cpus", "num_gpus", "memory"))
    wanted = custom_resources(given.get("resources")) | {
        "CPU": default_cpus if cpus is None else amount("num_cpus", cpus),
        "GPU": 0 if gpus is None else amount("num_gpus", gpus),
        "memory": amount("memory", parse_size(memory) if isinstance(memory, str) else memory or 0),
    }
    env = runtime_env.parse(given.get("runtime_env"))
    base = Needs(amounts(wanted), env.env_vars, env.pip, unconfined=bool(given.get("unconfined")))
    match strategy := given.get("scheduling_strategy"):
        case None:
            return base
        case "DEFAULT" | "SPREAD":
            return replace(base, strategy=strategy)
        case PlacementGroupSchedulingStrategy(placement_group=None):
            return replace(base, strategy="DEFAULT")
        case PlacementGroupSchedulingStrategy(group, index, capture) if group is not None:
            group.check_fit(base.resources, index)
            return replace(base, group=group.ref.id, bundle=index, capture=bool(capture))
        case NodeAffinitySchedulingStrategy(node, soft):
            return replace(base, node=node, soft=soft)
    raise TypeError(
        "scheduling_strategy must be 'DEFAULT', 'SPREAD', a PlacementGroupSchedulingStrategy or a "
        f"NodeAffinitySchedulingStrategy, not {strategy!r}."
    )


def inherit(options: Options, ambient: Needs) -> Options:
    """Adds what a task takes from the session or from its parent."""
    own = options.needs
    own = replace(
        own,
        env_vars=tuple(sorted((dict(ambient.env_vars) | dict(own.env_vars)).items())),
        pip=own.pip or ambient.pip,
        working_dir=own.working_dir or ambient.working_dir,
        py_modules=own.py_modules or ambient.py_modules,
    )
    if ambient.capture and not (own.group or own.strategy or own.node):
        own = replace(own, group=ambient.group, capture=True)
    return replace(options, needs=own)


def _num_returns(given: Given, generates: bool) -> int:
    value = given.get("num_returns")
    if value == "streaming" or (value is None and generates):
        return STREAMING
    if isinstance(value, str):
        raise ValueError(f"num_returns must be a whole number or 'streaming', not {value!r}.")
    if (count := whole(given, "num_returns", 1, least=0)) > MOST_RETURNS:
        raise ValueError(f"num_returns is at most {MOST_RETURNS:,}. Use a generator for more.")
    return count


def _retry_exceptions(given: Given) -> bytes:
    value = given.get("retry_exceptions")
    classes = (Exception,) if value is True else value or ()
    if not isinstance(classes, list | tuple) or not all(
        isinstance(c, type) and issubclass(c, Exception) for c in classes
    ):
        raise TypeError(f"retry_exceptions must be True, False or a list of exception classes, not {value!r}.")
    return dumps(tuple(classes)) if classes else b""


def _returning(options: Options, given: Given, generates: bool) -> Options:
    count = _num_returns(given, generates)
    return replace(
        options, num_returns=count, retry_exceptions=_retry_exceptions(given), yields=generates and count > 0
    )


def for_task(given: Given, generates: bool) -> Options:
    check_names(given, TASK, "a task")
    where = needs(given, default_cpus=1)
    # As in Ray, a GPU task's worker exits after it, since libraries rarely give their GPU memory back.
    max_calls = whole(given, "max_calls", 1 if given.get("num_gpus") else 0, least=0)
    retries = whole(given, "max_retries", 3, least=-1)
    return _returning(Options(replace(where, max_calls=max_calls), max_retries=retries), given, generates)


def for_method(given: Given, generates: bool) -> Options:
    check_names(given, METHOD, "an actor's method")
    return _returning(Options(max_retries=whole(given, "max_task_retries", 0, least=-1)), given, generates)
