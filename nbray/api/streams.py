"""Random streams for work that runs side by side. Each is distinct, and follows from the caller's seed."""

import dis
import gc
import pickle
import random
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache, partial
from importlib import import_module
from itertools import pairwise
from types import BuiltinMethodType, CellType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from cloudpickle.cloudpickle import _should_pickle_by_reference
from xxhash import xxh3_128_intdigest

from nbray.api.edits import own_file
from nbray.client.own_code import is_own_path
from nbray.wire.serialization import ATOMS

Salt = tuple[int, ...]


class SelfSeeding(partial[Any]):
    """A task that seeds the generators of its arguments, so that they are not searched for."""


_CONTAINERS = (dict, list, tuple, set, frozenset, deque)
_IMPORTABLE = (FunctionType, type, ModuleType)
_LOAD_GLOBAL, _LOAD_CELL = ("LOAD_GLOBAL", "LOAD_NAME"), ("LOAD_DEREF",)
_DATA = ATOMS | {dict, list, tuple, set, frozenset}
_WRAPPERS = {partial, MethodType, BuiltinMethodType, CellType, staticmethod, classmethod, property}
_OPAQUE = {CodeType, FrameType, SelfSeeding, type(cache(len))}
"""What a cached function draws is meant to be drawn once, and so must be the same in every worker."""

_MOST_ITEMS, _MOST_OBJECTS = 1000, 20_000
"""A longer container is taken for data, and so is any that is met after this many objects."""

_FEW_ITEMS, _MANY_OBJECTS = 16, 2000
"""Past this many, only a container of a few items is looked into. An `Executor` searches for every call."""

_LIBRARY_DEPTH = 3
"""Enough for a splitter or a frozen distribution, and too little to wander through the process."""


def seed_from(state: Any, salt: Salt = ()) -> int:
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


def state_of(generator: Any) -> Any:
    core = _core(generator)
    if type(core) is random.Random:
        return core.getstate()
    return core.state if hasattr(core, "random_raw") else core.get_state().numpy().tobytes()


def _draw(generator: Any) -> Any:
    core = _core(generator)
    if type(core) is random.Random:
        return core.getrandbits(128)
    return core.random_raw(2).tolist() if hasattr(core, "random_raw") else state_of(core)


def _set(generator: Any, seed: int) -> None:
    core = _core(generator)
    if type(core) is random.Random:
        core.seed(seed)
    elif hasattr(generator, "get_state") and type(core).__name__ == "MT19937":  # twenty times quicker than the next
        generator.seed([seed >> shift & 0xFFFFFFFF for shift in (0, 32, 64, 96)])
    elif hasattr(core, "random_raw"):
        core.__init__(seed)  # Setting the state would keep the seed sequence, from which `spawn` makes others.
        if hasattr(generator, "get_state"):  # A RandomState keeps half of a pair of normal numbers.
            generator.set_state(generator.get_state(legacy=False) | {"has_gauss": 0})
    else:
        core.manual_seed(seed >> 65)


def branch(generator: Any, salt: Salt) -> None:
    """Moves a generator, in place, to a stream that depends on its state and the salt. Other objects are left alone."""
    if _core(generator) is not None:
        _set(generator, seed_from(_draw(generator), salt))


class Search:
    """Finds the generators that some code can reach. Every worker would begin with a copy of each, and draw alike.

    It asks the garbage collector what an object refers to, so no kind of holder is special, and no user's code runs.
    """

    def __init__(self, roots: Iterable[object], *, only_pickled: bool = False) -> None:
        self._only_pickled = only_pickled
        self.generators: list[Any] = []
        self.imported: list[str] = []
        """The user's modules that are imported inside a function, and so may not be loaded in a worker."""
        self._modules: list[ModuleType] = []
        self._names: dict[str, None] = {}
        """All that the code names, since a module may be passed on before it is looked into."""
        self._distributions: list[object] = []
        """scipy's all hold numpy's global generator, and are more often asked for a probability than for a sample."""
        self._seen: dict[int, object] = {}
        self._todo = deque[tuple[object, int]]((root, 0) for root in roots)
        while self._todo:
            while self._todo:
                self._visit(*self._todo.popleft())
            for members in map(vars, self._modules):
                self._add((members[name] for name in self._names if name in members), 0)
            if "rvs" in self._names:
                self._add(gc.get_referents(*self._distributions), 1)

    def _add(self, values: Iterable[object], depth: int) -> None:
        self._todo += [(value, depth) for value in values if type(value) not in ATOMS and id(value) not in self._seen]

    def _visit(self, value: Any, depth: int) -> None:
        """`depth` counts the libraries' objects in a row that have led here."""
        if id(value) in self._seen:
            return
        self._seen[id(value)], cls = value, type(value)
        if self._only_pickled and issubclass(cls, _IMPORTABLE) and _should_pickle_by_reference(value):
            return
        if cls is MethodType:
            self._names[getattr(value, "__name__", "")] = None
        if _core(value) is not None:
            self.generators.append(value)
        elif cls is FunctionType:
            self._visit_function(value, depth)
        elif issubclass(cls, ModuleType):
            self._modules += [value] if _is_own_module(value) else []
        elif issubclass(cls, type):
            if _is_own_class(value):
                self._add([*vars(value).values(), *value.__bases__], 0)
        elif issubclass(cls, _CONTAINERS):
            most = _MOST_ITEMS if len(self._seen) + len(self._todo) < _MANY_OBJECTS else _FEW_ITEMS
            items = gc.get_referents(value) if len(self._seen) < _MOST_OBJECTS and _length(value) <= most else []
            is_one_each = cls in (list, tuple) and len(items) > 1 and all(_core(item) is not None for item in items)
            if not (is_one_each or _is_data(items)):  # With a generator for each item, the user has made the streams.
                self._add(items, depth)
        elif cls in _WRAPPERS:
            self._add(gc.get_referents(value), depth)
        elif "__globals__" in vars(cls):  # compiled, and the collector would give all its globals
            self._add([getattr(value, "__self__", None)], depth)
        elif issubclass(cls, getattr(sys.modules.get("sklearn.base"), "BaseEstimator", ())):
            self._add([cls], 0)  # Its clones count on equal copies of `random_state`.
        elif _is_own_class(cls):
            self._add([cls, *gc.get_referents(value)], 0)
        elif str(cls.__module__).startswith("scipy.stats.") and hasattr(cls, "rvs"):
            self._distributions.append(value)
        elif depth < _LIBRARY_DEPTH and cls not in _OPAQUE and not str(cls.__module__).startswith("nbray.client."):
            self._add(gc.get_referents(value), depth + 1)

    def _visit_function(self, function: FunctionType, depth: int) -> None:
        """A library's may wrap one of the user's."""
        code = function.__code__
        is_own = is_own_path(code.co_filename) and not code.co_filename.startswith("<frozen")
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        self._add([cell for name, cell in cells if not is_own or name in _used(code, _LOAD_CELL)], depth)
        self._add(vars(function).values(), depth)
        if is_own:
            names, imports = _names(code)
            self._names |= names
            lazy = [name for name in _absolute(imports, function) if _is_own_module(sys.modules.get(name))]
            self.imported += [name for name in lazy if name not in self.imported]
            self._add([*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()], 0)
            self._add(map(function.__globals__.get, _used(code, _LOAD_GLOBAL)), 0)
            self._add(map(sys.modules.get, lazy), 0)


def _length(container: Any) -> int:
    base: Any = next(base for base in _CONTAINERS if issubclass(type(container), base))
    return int(base.__len__(container))


def _is_data(items: list[Any]) -> bool:
    """Whether they are plain all the way down, as a table's rows are. It is much quicker than a visit to each."""
    for _ in range(4):
        if not set(map(type, items)) <= _DATA:
            return False
        if not (containers := [item for item in items if type(item) not in ATOMS]):
            return True
        if sum(map(len, containers)) > 5 * _MOST_OBJECTS:
            return False
        items = gc.get_referents(*containers)
    return False


def _is_own_module(module: object) -> bool:
    """A package without an `__init__.py` has no file."""
    return type(module) is ModuleType and bool(own_file(module) or _is_bare_package(module))


def _is_bare_package(module: ModuleType) -> bool:
    return vars(module).get("__file__") is None and "__path__" in vars(module)


def _is_own_class(cls: type) -> bool:
    """One that has come by value may name a module that is not here."""
    name = str(cls.__module__)
    return name == "__main__" or name not in sys.modules or own_file(sys.modules[name]) is not None


@lru_cache(1024)
def _names(code: CodeType) -> tuple[dict[str, None], list[str]]:
    """The attributes and variables that it names, and the modules that it may import."""
    names, imports, module = dict.fromkeys(code.co_names), list[str](), ""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            imports += [(module := instruction.argval), module.partition(".")[0]]
        elif instruction.opname == "IMPORT_FROM":
            imports.append(f"{module}.{instruction.argval}".lstrip("."))
    for constant in code.co_consts:
        if type(constant) is CodeType:
            names |= _names(constant)[0]
            imports += _names(constant)[1]
    return names, imports


@lru_cache(1024)
def _used(code: CodeType, loads: tuple[str, ...]) -> dict[str, None]:
    """The variables that it loads, other than for `deepcopy(model)`: such copies are meant to begin alike."""
    steps = (step for step in dis.get_instructions(code) if step.opname not in ("PUSH_NULL", "EXTENDED_ARG"))
    names = {
        step.argval: None
        for before, step in pairwise(steps)
        if step.opname in loads and not (before.opcode in (*dis.hasname, *dis.hasfree) and before.argval == "deepcopy")
    }
    for constant in code.co_consts:
        if type(constant) is CodeType:
            names |= _used(constant, loads)
    return names


def _absolute(imports: list[str], function: FunctionType) -> Iterator[str]:
    """Each may be relative to the function's package, or to one above it."""
    parents = str(function.__globals__.get("__package__") or "").split(".") if imports else []
    for name in imports:
        yield from (".".join(filter(None, [*parents[:length], name])) for length in range(len(parents) + 1))


class Seed(NamedTuple):
    number: int
    imported: list[str]


def load(imported: Iterable[str]) -> None:
    """In a worker: a module's generators can be found only once it is there."""
    for name in imported:
        with suppress(Exception):  # the module's own code; the function meets the error if it does import it
            import_module(name)


def captured(*functions: object, imported: Iterable[str] = ()) -> list[Any]:
    """In a worker: the generators that these can reach."""
    load(imported)
    return Search(functions).generators


def imported_by(*functions: object) -> list[str]:
    """In the caller, for `load`. Empty if they reach no generator."""
    search = Search(functions)
    return search.imported if search.generators else []


def take_seed(function: object) -> Seed | None:
    """In the caller, for `reseed`. The generators move on, so that the next call gets another. None if it has none."""
    search = Search([function])
    if not search.generators:
        return None
    number = seed_from(list(map(_draw, search.generators)))
    for generator in search.generators:
        branch(generator, ())
    return Seed(number, search.imported)


def reseed(generators: list[Any], *salt: int) -> None:
    """In a worker. The streams depend on the salt alone, so on neither the worker nor what it has run before."""
    for index, generator in enumerate(generators):
        _set(generator, seed_from(index, salt))
