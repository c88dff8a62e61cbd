"""Reads and writes this process's `settings`, also those of modules that it has yet to import."""

import contextlib
import functools
import operator
import pickle
import sys
from collections.abc import Iterator
from typing import Any

import cloudpickle

from nbray.api import streams
from nbray.cells.variables.settings import SETTINGS
from nbray.client.imports import when_imported

Items = dict[Any, bytes | None]
"""Each is pickled alone, since it may need a library. None is for one that was removed."""

GLOBAL_GENERATORS = {"random": "_inst", "numpy.random": "mtrand._rand", "torch.random": "default_generator"}
"""For each setting that is a random state, where its module keeps the generator."""

UNREADABLE = AttributeError, KeyError, ValueError
"""The module is half imported, or its version keeps the setting elsewhere."""

waiting: dict[str, Items] = {}
"""Changes to modules that this process has not imported."""

_salts: dict[str, streams.Salt] = {}


def pickled(items: dict[Any, Any]) -> Items:
    result: Items = {}
    for key, value in items.items():
        with contextlib.suppress(pickle.PicklingError, TypeError):
            result[key] = (
                pickle.dumps(value, 5) if type(value) in (str, int, float, bool, tuple) else cloudpickle.dumps(value)
            )
    return result


def write(name: str, items: Items) -> None:
    """Now, or when the module is imported."""
    setting = SETTINGS[name]
    if (module := sys.modules.get(setting.module)) is None:
        if name not in waiting:
            when_imported(setting.module, functools.partial(_write_waiting, name))
        waiting.setdefault(name, {}).update(items)
        return
    for key, data in items.items():
        with contextlib.suppress(Exception):  # The other side's version of the library has options that this lacks.
            setting.remove(module, key) if data is None else setting.write(module, key, pickle.loads(data))


def _write_waiting(name: str) -> None:
    write(name, waiting.pop(name, {}))
    _branch(name)


def _read(name: str) -> Items:
    setting = SETTINGS[name]
    if (module := sys.modules.get(setting.module)) is not None:
        with contextlib.suppress(*UNREADABLE):
            return pickled(setting.items(module, setting.read(module)))
    return dict(waiting.get(name, {}))


@contextlib.contextmanager
def restored() -> Iterator[None]:
    """Afterwards the settings that were known get their old values. `sys.path` is the machine's."""
    before = {name: _read(name) for name in SETTINGS if name != "path"}
    try:
        yield
    finally:
        for name, items in before.items():
            now = _read(name)
            if changed := {key: data for key, data in items.items() if data != now.get(key)}:
                write(name, {key: _reverted(name, data, now.get(key)) for key, data in changed.items()})


def _reverted(name: str, old: bytes | None, new: bytes | None) -> bytes | None:
    revert = SETTINGS[name].revert
    return cloudpickle.dumps(revert(pickle.loads(old), pickle.loads(new))) if revert and old and new else old


def branch_generators(salt: streams.Salt) -> None:
    """Give each global generator a stream of its own, now or when it is imported. No salt calls that off."""
    _salts.clear()
    for name in GLOBAL_GENERATORS if salt else ():
        _salts[name] = salt
        if SETTINGS[name].module in sys.modules:
            _branch(name)


def generator(name: str) -> Any:
    return operator.attrgetter(GLOBAL_GENERATORS[name])(sys.modules[SETTINGS[name].module])


def _branch(name: str) -> None:
    if name in _salts:
        streams.branch(generator(name), _salts.pop(name))
