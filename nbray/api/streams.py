"""Random streams for work that runs side by side. Each is distinct, and follows from the caller's seed."""

import pickle
import random
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from cloudpickle.cloudpickle import _extract_code_globals
from xxhash import xxh3_128_intdigest

from nbray.api.edits import is_own_path, own_file

Salt = tuple[int, ...]


def _seed(state: Any, salt: Salt) -> int:
    return xxh3_128_intdigest(pickle.dumps((state, salt)))


def _core(value: Any) -> Any:
    """What holds the state, if this is a generator of `random`, numpy or torch."""
    cls = type(value)
    if cls is random.Random or cls is getattr(sys.modules.get("torch"), "Generator", None):
        return value
    if (numpy := sys.modules.get("numpy.random")) is None:
        return None
    if cls is numpy.Generator or cls is numpy.RandomState:
        return value._bit_generator
    return value if issubclass(cls, numpy.BitGenerator) else None


def _draw(generator: Any) -> Any:
    core = _core(generator)
    if type(core) is random.Random:
        return core.getrandbits(128)
    return core.random_raw(2).tolist() if hasattr(core, "random_raw") else core.get_state().numpy().tobytes()


def _set(generator: Any, seed: int) -> None:
    core = _core(generator)
    if type(core) is random.Random:
        core.seed(seed)
    elif hasattr(generator, "get_state") and type(core).__name__ == "MT19937":  # twenty times quicker than the next
        generator.seed([seed >> shift & 0xFFFFFFFF for shift in (0, 32, 64, 96)])
    elif hasattr(core, "random_raw"):
        core.state = type(core)(seed).state
        if hasattr(generator, "get_state"):  # A RandomState keeps half of a pair of normal numbers.
            generator.set_state(generator.get_state(legacy=False) | {"has_gauss": 0})
    else:
        core.manual_seed(seed >> 65)


def branch(generator: Any, salt: Salt) -> None:
    """Moves a generator, in place, to a stream that depends on its state and the salt. Other objects are left alone."""
    if _core(generator) is not None:
        _set(generator, _seed(_draw(generator), salt))


def captured(*functions: object) -> list[Any]:
    """The generators that the user's functions find in their globals or closures, themselves or through others.

    Every worker would otherwise begin with a copy of each, and draw the same numbers.
    """
    todo, seen = list(functions), dict[int, object]()
    while todo:
        if id(value := todo.pop()) not in seen:
            seen[id(value)] = value
            if type(value) is partial:
                todo += [value.func, *value.args, *value.keywords.values()]
            elif type(value) is MethodType:
                todo.append(value.__func__)
            elif type(value) is FunctionType and is_own_path(value.__code__.co_filename):
                todo += _variables(value)
    return [value for value in seen.values() if _core(value) is not None]


def _variables(function: FunctionType) -> Iterator[object]:
    values = [function.__globals__.get(name) for name in _extract_code_globals(function.__code__)]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is empty
            values.append(cell.cell_contents)
    for value in [*values, *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]:
        if type(value) is ModuleType and own_file(value):
            yield from map(vars(value).get, _names(function.__code__))
        else:
            yield value


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _names(constant)


def take_seed(function: object) -> int | None:
    """In the caller, for `reseed`. The generators move on, so that the next call gets another. None if it has none."""
    if not (generators := captured(function)):
        return None
    seed = _seed(list(map(_draw, generators)), ())
    for generator in generators:
        branch(generator, ())
    return seed


def reseed(generators: list[Any], *salt: int) -> None:
    """In a worker. The streams depend on the salt alone, so on neither the worker nor what it has run before."""
    for index, generator in enumerate(generators):
        _set(generator, _seed(index, salt))
