"""State that lives in modules, not in variables, and that a cell expects to find as the last cell left it."""

import contextlib
import copy
import functools
import os
import pickle
import re
import sys
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import cloudpickle
import psutil

from nbray.cells.variables.importing import when_imported

Changes = dict[str, dict[Any, bytes | None]]
"""For each setting, its changed items: each pickled alone, since it may need a library, or None if it was removed."""

_MACHINE = re.compile(
    r"(PATH|HOME|USER|PWD|OLDPWD|TMPDIR|TERM|CLICOLOR.*|FORCE_COLOR|(GIT_)?PAGER|MPLBACKEND|PYTHON(PATH|HOME)|VIRTUAL_ENV"
    r"|.*_VISIBLE_DEVICES|(LD|DYLD|NBRAY|RAY|JPY|PYDEVD|KMP|CONDA)_.*)"
)
_SECRET = re.compile("KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
_OWN_RC = ("backend", "backend_fallback", "interactive")


class Setting(NamedTuple):
    module: str
    read: Callable[[Any], Any]
    """Given the module, returns something that `==` compares quickly. It runs around every cell."""
    write: Callable[[Any, Any, Any], object]
    """Given the module, an item's key and its value."""
    items: Callable[[Any, Any], dict[Any, Any]] = lambda module, state: {None: state}
    keep: Callable[[Any], Any] = lambda state: state
    """Makes what `read` returned safe from later changes."""
    remove: Callable[[Any, Any], object] = lambda module, key: None


def _numpy_random(module: Any) -> Any:
    state = module.get_state(legacy=False)
    inner = state["state"]
    return {**state, "state": {**inner, "key": inner["key"].tobytes()}} if "key" in inner else pickle.dumps(state)


def _set_numpy_random(module: Any, key: None, state: dict[str, Any]) -> None:
    if type(module.get_bit_generator()).__name__ != state["bit_generator"]:
        module.set_bit_generator(getattr(module, state["bit_generator"])())
    module.set_state(state)


def _flatten(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in tree.items():
        flat.update(_flatten(value, f"{prefix}{key}.") if type(value) is dict else {prefix + key: value})
    return flat


def _copy_tree(tree: Any) -> Any:
    return {key: _copy_tree(value) for key, value in tree.items()} if type(tree) is dict else tree


def _set_pandas_option(module: Any, key: str, value: Any) -> None:
    if _flatten(module._config.config._global_config).get(key, value) != value:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            module.set_option(key, value)


def _set_print_options(module: Any, key: None, options: dict[str, Any]) -> None:
    module.set_printoptions(**options)


class _Category(type):
    """Stands for a warning class in a filter, without importing it."""

    def __subclasscheck__(cls, other: type) -> bool:
        return any((base.__module__, base.__qualname__) == (cls.__module__, cls.__qualname__) for base in other.__mro__)


@functools.cache
def _category(module: str, qualname: str) -> type:
    found = vars(sys.modules[module]).get(qualname) if module in sys.modules and module != "__main__" else None
    return found or _Category(qualname.rpartition(".")[2], (Warning,), {"__module__": module, "__qualname__": qualname})


def _filters(module: Any, filters: list[Any]) -> dict[None, Any]:
    return {
        None: [
            (action, text, (kind.__module__, kind.__qualname__), *rest)
            for action, text, kind, *rest in filters
            if isinstance(kind, type)
        ]
    }


def _set_filters(module: Any, key: None, filters: list[Any]) -> None:
    module.resetwarnings()
    module.filters[:] = [(action, text, _category(*kind), *rest) for action, text, kind, *rest in filters]


def _decimal_context(module: Any) -> Any:
    context = module.getcontext()
    return repr(context)


def _set_path(module: Any, key: None, path: list[str]) -> None:
    module.path[:] = path


def _as_items(module: Any, state: Any) -> dict[Any, Any]:
    return dict(state)


SETTINGS: dict[str, Setting] = {
    "environ": Setting(
        "os",
        lambda os: os.environ._data,
        lambda os, key, value: os.environ.__setitem__(key, value),
        lambda os, state: {key: value for key, value in os.environ.items() if not _MACHINE.fullmatch(key)},
        dict,
        lambda os, key: os.environ.pop(key, None),
    ),
    "path": Setting("sys", lambda sys: sys.path, _set_path, keep=list),
    "recursion": Setting(
        "sys", lambda sys: sys.getrecursionlimit(), lambda sys, _, limit: sys.setrecursionlimit(limit)
    ),
    "random": Setting("random", lambda random: random.getstate(), lambda random, _, state: random.setstate(state)),
    "warnings": Setting("warnings", lambda warnings: warnings.filters, _set_filters, _filters, list),
    "decimal": Setting(
        "decimal",
        _decimal_context,
        lambda decimal, _, context: decimal.setcontext(context),
        lambda decimal, _: {None: decimal.getcontext()},
    ),
    "numpy.random": Setting(
        "numpy.random", _numpy_random, _set_numpy_random, lambda random, _: {None: random.get_state(legacy=False)}
    ),
    "numpy.print": Setting(
        "numpy",
        lambda numpy: numpy.get_printoptions(),
        _set_print_options,
        lambda _, options: {None: {key: value for key, value in options.items() if key != "override_repr" or value}},
    ),
    "numpy.errors": Setting("numpy", lambda numpy: numpy.geterr(), lambda numpy, _, errors: numpy.seterr(**errors)),
    "pandas": Setting(
        "pandas",
        lambda pandas: pandas._config.config._global_config,
        _set_pandas_option,
        lambda _, tree: _flatten(tree),
        _copy_tree,
    ),
    "rcParams": Setting(
        "matplotlib",
        lambda matplotlib: dict.items(matplotlib.rcParams),
        lambda matplotlib, key, value: (
            dict.__setitem__(matplotlib.rcParams, key, value) if key in matplotlib.rcParams else None
        ),
        lambda _, items: {key: value for key, value in items if key not in _OWN_RC},
        lambda items: {key: copy.copy(value) if type(value) is list else value for key, value in items}.items(),
    ),
    "colours": Setting(
        "matplotlib",
        lambda matplotlib: [matplotlib.colors._colors_full_map[code] for code in "bgrcmyk"],
        lambda matplotlib, _, colours: [
            matplotlib.colors._colors_full_map.__setitem__(*pair) for pair in zip("bgrcmyk", colours, strict=True)
        ],
    ),
    "sklearn": Setting(
        "sklearn",
        lambda sklearn: sklearn.get_config(),
        lambda sklearn, key, value: sklearn.set_config(**{key: value}),
        _as_items,
    ),
    "torch.random": Setting(
        "torch",
        lambda torch: torch.get_rng_state().numpy().tobytes(),
        lambda torch, _, state: torch.set_rng_state(torch.frombuffer(bytearray(state), dtype=torch.uint8)),
    ),
    "torch.dtype": Setting(
        "torch", lambda torch: torch.get_default_dtype(), lambda torch, _, dtype: torch.set_default_dtype(dtype)
    ),
    "torch.grad": Setting(
        "torch", lambda torch: torch.is_grad_enabled(), lambda torch, _, on: torch.set_grad_enabled(on)
    ),
}

_waiting: Changes = {}
"""Changes to modules that this process has not imported."""


def _write(name: str, items: dict[Any, bytes | None]) -> None:
    setting = SETTINGS[name]
    module = sys.modules[setting.module]
    for key, data in items.items():
        with contextlib.suppress(Exception):  # The other side's version of the library has options that this lacks.
            setting.remove(module, key) if data is None else setting.write(module, key, pickle.loads(data))


def _write_waiting(name: str) -> None:
    _write(name, _waiting.pop(name, {}))


def _inherited_environment() -> dict[str, str]:
    try:
        return psutil.Process().environ()
    except psutil.Error:
        return dict(os.environ)


class Ambient:
    """The settings as one other process knows them."""

    def __init__(self, *, private: bool, in_kernel: bool) -> None:
        self._settings = {name: setting for name, setting in SETTINGS.items() if private or name != "path"}
        self._guarded = in_kernel and not private
        self._states: dict[str, Any] = {}
        self._items: Changes = {}
        self._secrets: dict[Any, bytes | None] = {}
        self._told = set[str]()
        inherited = _inherited_environment() if in_kernel else os.environ
        self._items["environ"] = _pickled(
            {key: value for key, value in inherited.items() if not _MACHINE.fullmatch(key)}
        )
        self.held_back: list[str] = []
        """Secrets that the last `changes` withheld for the first time."""

    def changes(self, source: str = "", env: Iterable[str] = (), only: Iterable[str] | None = None) -> Changes:
        """What the other process has not been told. `source` and `env` say which secrets may go."""
        changes: Changes = {}
        for name in self._settings if only is None else only:
            setting = SETTINGS[name]
            if (module := sys.modules.get(setting.module)) is not None:
                try:
                    state = setting.read(module)
                    if name in self._states and state == self._states[name]:
                        continue
                    items = _pickled(setting.items(module, state))
                    self._states[name] = setting.keep(state)
                except (AttributeError, KeyError, ValueError):  # Half imported, or a version that keeps it elsewhere.
                    continue
            elif (items := _waiting.get(name, {})) == self._items.get(name, {}):
                continue
            known, self._items[name] = self._items.get(name, {}), dict(items)
            if delta := {
                key: items.get(key) for key in items.keys() | known.keys() if items.get(key) != known.get(key)
            }:
                changes[name] = delta
        if only is None and (self._guarded or env):
            self._guard(changes, source, env)
        self._told.update(changes.get("environ", ()))
        return changes

    def _guard(self, changes: Changes, source: str, env: Iterable[str]) -> None:
        variables = changes.pop("environ", {})
        secrets = {key: variables.pop(key) for key in list(variables) if self._guarded and _SECRET.search(key)}
        first, self._secrets = secrets.keys() - self._secrets.keys(), self._secrets | secrets
        for key, value in list(self._secrets.items()):
            if value is None or key in env or re.search(rf"\b{re.escape(key)}\b", source):
                variables[key] = self._secrets.pop(key)
        variables |= _pickled({key: os.environ[key] for key in env if key in os.environ})
        self.held_back = sorted(first & self._secrets.keys())
        if variables:
            changes["environ"] = variables

    def apply(self, changes: Changes) -> None:
        """Take the other process's changes, and know that it has them."""
        for name, items in changes.items():
            if SETTINGS[name].module in sys.modules:
                _write(name, items)
                if name == "environ":  # Others may have changed here meanwhile, and are still to be sent.
                    self._items[name] = {
                        key: value for key, value in (self._items[name] | items).items() if value is not None
                    }
                else:
                    self.changes(only=[name])
            else:
                if name not in _waiting:
                    when_imported(SETTINGS[name].module, functools.partial(_write_waiting, name))
                self._items[name] = dict(_waiting.setdefault(name, {}) | items)
                _waiting[name].update(items)

    def forget_all(self) -> None:
        """The other process may have changed any setting, or not have been given the last changes."""
        self._states.clear()
        told = dict.fromkeys(self._told, b"")
        self._items = {"environ": self._items["environ"] | told}


def _pickled(items: dict[Any, Any]) -> dict[Any, bytes | None]:
    pickled: dict[Any, bytes | None] = {}
    for key, value in items.items():
        with contextlib.suppress(pickle.PicklingError, TypeError):
            pickled[key] = (
                pickle.dumps(value, 5) if type(value) in (str, int, float, bool, tuple) else cloudpickle.dumps(value)
            )
    return pickled


def reseed() -> None:
    """Give each random generator a state of its own, also those that are not yet imported."""
    for name in ("random", "numpy.random", "torch.random"):
        _waiting.pop(name, None)
        if (module := sys.modules.get(SETTINGS[name].module)) is not None:
            module.seed()
