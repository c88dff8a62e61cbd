"""The table of ambient state: for each setting, how to read it and how to set it."""

import copy
import functools
import linecache
import operator
import pickle
import re
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from nbray.cells.variables import loggers, rewrites
from nbray.cells.variables.repeats import repeats
from nbray.client.process import MACHINE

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
    same: Callable[[Any, Any], object] = operator.eq
    remove: Callable[[Any, Any], object] = lambda module, key: None
    revert: Callable[[Any, Any], Any] | None = None
    """Given an item from before a module's second import and after it, what it is to be, if not the first."""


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
def _category(module: str, qualname: str, version: int) -> type:
    found = vars(sys.modules[module]).get(qualname) if module in sys.modules and module != "__main__" else None
    return found or _Category(
        qualname.rpartition(".")[2], (Warning,), {"__module__": module, "__qualname__": qualname, "version": version}
    )


def _category_name(kind: type) -> tuple[str, str, int]:
    """A notebook's class that is defined again is another class with the same name."""
    version = vars(kind)["version"] if type(kind) is _Category else id(kind) * (kind.__module__ == "__main__")
    return kind.__module__, kind.__qualname__, version


def _filters(module: Any, filters: list[Any]) -> dict[None, Any]:
    return {
        None: [
            (action, text, _category_name(kind), *rest)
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


def _dialects(module: Any, dialects: dict[str, Any]) -> dict[str, Any]:
    return {
        name: {field: getattr(dialect, field) for field in dir(dialect) if not field.startswith("_")}
        for name, dialect in dialects.items()
    }


def _set_path(module: Any, key: None, path: list[str]) -> None:
    module.path[:] = path


def _as_items(module: Any, state: Any) -> dict[Any, Any]:
    return dict(state)


def _colormaps(matplotlib: Any, count: int) -> dict[str, Any]:
    """Those that a cell names. A library that registers its own would find them taken."""
    registry = matplotlib.colormaps
    added = registry._cmaps.keys() - registry._builtin_cmaps
    cells = [entry[2] for entry in list(linecache.cache.values()) if added and len(entry) == 4 and entry[1] is None]
    text = "".join("".join(lines) for lines in cells if any("register" in line or "Colormap" in line for line in lines))
    return {name: registry._cmaps[name] for name in added if re.search(f"[\"']{re.escape(name)}[\"']", text)}


def _html_counters(module: str) -> Setting:
    """scikit-learn numbers the elements of its diagrams, and two with one id on a page open each other."""
    return Setting(
        module,
        lambda html: {name: each.count for name, each in vars(html).items() if name.endswith("_ID_COUNTER")},
        lambda html, name, count: setattr(getattr(html, name), "count", count),
        _as_items,
    )


SETTINGS: dict[str, Setting] = {
    "environ": Setting(
        "os",
        lambda os: os.environ._data,
        lambda os, key, value: os.environ.__setitem__(key, value),
        lambda os, state: {key: value for key, value in os.environ.items() if not MACHINE.fullmatch(key)},
        dict,
        remove=lambda os, key: os.environ.pop(key, None),
    ),
    "zone": Setting("time", lambda time: (time.tzname, time.timezone), lambda time, _, zone: time.tzset()),
    "path": Setting("sys", lambda sys: sys.path, _set_path, keep=list),
    "recursion": Setting(
        "sys", lambda sys: sys.getrecursionlimit(), lambda sys, _, limit: sys.setrecursionlimit(limit)
    ),
    "digits": Setting(
        "sys", lambda sys: sys.get_int_max_str_digits(), lambda sys, _, limit: sys.set_int_max_str_digits(limit)
    ),
    "weekday": Setting(
        "calendar", lambda calendar: calendar.firstweekday(), lambda calendar, _, day: calendar.setfirstweekday(day)
    ),
    "dialects": Setting(
        "_csv",
        lambda csv: csv._dialects,
        lambda csv, name, fields: csv.register_dialect(name, **fields),
        _dialects,
        dict,
        remove=lambda csv, name: csv.unregister_dialect(name),
    ),
    "random": Setting("random", lambda random: random.getstate(), lambda random, _, state: random.setstate(state)),
    "warnings": Setting("warnings", lambda warnings: warnings.filters, _set_filters, _filters, list),
    "repeats": Setting("warnings", lambda _: repeats.shown, lambda _, key, shown: setattr(repeats, "shown", shown)),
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
    "numpy.polynomial": Setting(
        "numpy.polynomial",
        lambda polynomial: polynomial.Polynomial._use_unicode,
        lambda polynomial, _, unicode: polynomial.set_default_printstyle("unicode" if unicode else "ascii"),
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
        lambda matplotlib: matplotlib.rcParams,
        lambda matplotlib, key, value: (
            dict.__setitem__(matplotlib.rcParams, key, value) if key in matplotlib.rcParams else None
        ),
        lambda _, rc: {key: value for key, value in dict.items(rc) if key not in _OWN_RC},
        lambda rc: {key: copy.copy(value) if type(value) is list else value for key, value in dict.items(rc)},
        dict.__eq__,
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
    "joblib": Setting(
        "joblib",
        lambda joblib: joblib.parallel.BACKENDS,
        lambda joblib, name, backend: joblib.register_parallel_backend(name, backend),
        lambda _, backends: {name: each for name, each in backends.items() if not each.__module__.startswith("joblib")},
        dict,
    ),
    "sklearn.html": _html_counters("sklearn.utils._repr_html.estimator"),
    "colormaps": Setting(
        "matplotlib",
        lambda matplotlib: len(matplotlib.colormaps),
        lambda matplotlib, name, colormap: matplotlib.colormaps._cmaps.update({name: colormap}),
        _colormaps,
    ),
    "logging": Setting(
        "logging",
        loggers.read,
        loggers.write,
        loggers.items,
        remove=lambda logging, name: loggers.write(logging, name, (0, True, [])),
        revert=loggers.revert,
    ),
    "files": Setting(
        rewrites.__name__,
        lambda _: rewrites.shared,
        lambda _, path, __: rewrites.share(path),
        lambda _, paths: dict.fromkeys(paths, True),
        set,
    ),
    "datasets.bars": Setting(
        "datasets.utils.tqdm",
        lambda bars: {"hidden": True} if bars.are_progress_bars_disabled() else {},
        lambda bars, *_: bars.disable_progress_bars(),
        _as_items,
        remove=lambda bars, _: bars.enable_progress_bars(),
    ),
    "transformers.bars": Setting(
        "transformers.utils.logging",
        lambda bars: {} if bars.is_progress_bar_enabled() else {"hidden": True},
        lambda bars, *_: bars.disable_progress_bar(),
        _as_items,
        remove=lambda bars, _: bars.enable_progress_bar(),
    ),
    "torch.random": Setting(
        "torch",
        lambda torch: torch.get_rng_state().numpy().tobytes(),
        lambda torch, _, state: torch.set_rng_state(torch.frombuffer(bytearray(state), dtype=torch.uint8)),
    ),
    "torch.dtype": Setting(
        "torch", lambda torch: torch.get_default_dtype(), lambda torch, _, dtype: torch.set_default_dtype(dtype)
    ),
    "torch.print": Setting(
        "torch",
        lambda torch: vars(torch._tensor_str.PRINT_OPTS),
        lambda torch, name, value: setattr(torch._tensor_str.PRINT_OPTS, name, value),
        _as_items,
        dict,
    ),
    "torch.grad": Setting(
        "torch", lambda torch: torch.is_grad_enabled(), lambda torch, _, on: torch.set_grad_enabled(on)
    ),
}
