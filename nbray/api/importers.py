"""The user's modules that take a setting from another as they are imported, as `from config import RATE` does."""

import sys
from collections.abc import Collection, Iterator
from typing import NamedTuple

from nbray.api.edits import own_modules
from nbray.api.places import MISSING, Place, step_into
from nbray.api.sources import Source, Target, source_of


class Importers(NamedTuple):
    copies: dict[Place, Place]
    """Variables that an import has bound, with their settings. Each tells what its module saw of the setting."""
    readers: dict[str, set[Place]]
    """The modules that compute something from settings, with the settings of which no copy tells."""

    def original(self, place: Place) -> Place:
        return self.original(self.copies[place]) if place in self.copies else place


def importers_of(settings: Collection[Place]) -> Importers:
    found, todo = Importers({}, {}), list(settings)
    while todo:
        setting = todo.pop()
        name, path = str(setting.steps[0]), (*setting.module.split("."), *setting.steps)
        for module, loaded in own_modules().items():
            source = source_of(loaded)
            if module == setting.module or not (name in source.text or "import *" in source.text):
                continue
            for variable, start in _variables(source, name):
                copy = Place(module, (variable,))
                is_copy = start == path and variable not in source.stores and copy.read() is not MISSING
                if is_copy and copy not in found.copies and copy not in settings and _is_known(copy, setting):
                    found.copies[copy] = setting
                    todo.append(copy)
                if any(read[0] == variable and _overlap((*start, *read[1:]), path) for read in source.reads):
                    found.readers.setdefault(module, set()).update(() if is_copy else [setting])
    return found


def _variables(source: Source, name: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    for variable, path in source.imports:
        if variable != "*":
            yield variable, path
        elif not name.startswith("_"):
            exported = step_into(sys.modules.get(".".join(path[:-1])), "__all__")
            if not isinstance(exported, list | tuple) or name in exported:
                yield name, (*path[:-1], name)


def _is_known(copy: Place, setting: Place) -> bool:
    """Not if the copy may hold what the setting's module computed, which a worker must compute for itself."""
    module = own_modules().get(setting.module)
    return module is not None and (copy.read() is setting.read() or setting.steps[0] not in source_of(module).computed)


def _overlap(read: Target, path: Target) -> bool:
    """Whether reading the one reads the other, at least in part. Reading a module, or calling a class, does not."""
    attributes = [at for at, step in enumerate(path) if isinstance(step, str)]
    same = all(None in steps or steps[0] == steps[1] for steps in zip(read, path, strict=False))
    return same and len(read) > attributes[-1]
