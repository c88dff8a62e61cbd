"""What the notebook or the script assigns to the user's own modules, such as `config.RATE = 3`.

It is read from their source. A module's values cannot tell, since many rightly differ between processes: its folder,
its device, its caches. Those, and whatever a module's own functions do, stay each process's own.
"""

import ast
import linecache
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from types import ModuleType
from typing import Any, NamedTuple

from nbray.api.edits import own_file, own_modules
from nbray.wire.serialization import ATOMS

MISSING = object()

_ANY = "*"
_PLAIN = ATOMS | {tuple, list, dict, set, frozenset}
_MUTATORS = {"add", "append", "clear", "discard", "extend", "insert", "pop", "remove", "setdefault", "sort", "update"}
_MAGICS = {"run_cell_magic", "run_line_magic"}

_Path = tuple[str, ...]


class Place(NamedTuple):
    """An attribute of a module, or of a class in it."""

    module: str
    classes: _Path
    name: str

    def owner(self) -> Any:
        return reduce(lambda owner, name: getattr(owner, name, None), self.classes, sys.modules.get(self.module))

    def read(self) -> object:
        return getattr(self.owner(), "__dict__", {}).get(self.name, MISSING)

    def write(self, value: object) -> None:
        if value is not MISSING:
            setattr(self.owner(), self.name, value)
        elif self.read() is not MISSING:
            delattr(self.owner(), self.name)

    def __str__(self) -> str:
        return ".".join([self.module, *self.classes, self.name])


told: list[Place] = []
"""In a process that runs the notebook's cells without having its history: what the kernel has found."""


def _path(node: ast.expr) -> _Path:
    """Empty unless it begins with a name. A change to an item is a change to what holds it."""
    match node:
        case ast.Name(name):
            return (name,)
        case ast.Attribute(value, name) if path := _path(value):
            return (*path, name)
        case ast.Subscript(value):
            return _path(value)
    return ()


class Assignments:
    def __init__(self) -> None:
        self._imported: dict[str, set[_Path]] = {}
        self._changed: set[_Path] = set()
        self._called: set[_Path] = set()
        """Changed, if it is a plain container."""
        self._file: str | None = None
        self._cells = 0

    def _read(self, source: str) -> None:
        with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings(action="ignore"):
            for node in ast.walk(ast.parse(source)):
                self._note(node)

    def _note(self, node: ast.AST) -> None:
        match node:
            case ast.Import(aliases):
                for alias in aliases:
                    path = tuple(alias.name.split("."))
                    self._imported.setdefault(alias.asname or path[0], set()).add(path if alias.asname else path[:1])
            case ast.ImportFrom(str(module), aliases):
                for alias in aliases:
                    self._imported.setdefault(alias.asname or alias.name, set()).add((*module.split("."), alias.name))
            case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                self._changed.add(_path(node))
            case ast.Call(ast.Name("setattr" | "delattr"), [owner, name, *_]) if path := _path(owner):
                self._changed.add((*path, str(name.value) if isinstance(name, ast.Constant) else _ANY))
            case ast.Call(ast.Attribute(owner, method)) if method in _MUTATORS:
                self._called.add(_path(owner))
            case ast.Call(ast.Attribute(_, method), [*_, ast.Constant(str(body))]) if method in _MAGICS:
                self._read(body)

    def find(self) -> list[Place]:
        """Holds until the next cell or import. `each` gives their values."""
        if not own_modules():
            return []
        main = sys.modules["__main__"]
        if (file := own_file(main)) not in (None, self._file):
            self._file = file
            self._read("".join(linecache.getlines(str(file))))
        cells = vars(main).get("_ih", ())
        for source in cells[self._cells if self._cells <= len(cells) else 0 :]:
            self._read(source)
        self._cells = len(cells)
        places = self._places(self._changed) | {place for place in told if place.module in sys.modules}
        places |= {place for place in self._places(self._called) if type(place.read()) in _PLAIN}
        return sorted(places.union(*(_copies(place) for place in places)))

    def _places(self, paths: set[_Path]) -> set[Place]:
        whole = []
        for first, *rest in filter(None, paths):
            whole += [(*start, *rest) for start in self._imported.get(first, ())]
            for *module, _ in self._imported.get(_ANY, ()):
                if first in getattr(sys.modules.get(".".join(module)), "__dict__", ()):
                    whole.append((*module, first, *rest))
        return {place for path in whole if (place := _resolve(path))}


def _copies(place: Place) -> Iterator[Place]:
    """What `from config import PARAMS` has left in other modules."""
    if not place.classes and (value := place.read()) is not MISSING:
        for name, module in own_modules().items():
            if vars(module).get(place.name, MISSING) is value:
                yield Place(name, (), place.name)


def _resolve(path: _Path) -> Place | None:
    owner: Any = sys.modules.get(path[0])
    module, classes = path[0], list[str]()
    for index, name in enumerate(path[1:], 2):
        inner = getattr(owner, "__dict__", {}).get(name)
        if index < len(path) and type(inner) is ModuleType:
            owner, module, classes = inner, inner.__name__, []
        elif index < len(path) and isinstance(inner, type):
            owner, module, classes = inner, inner.__module__, inner.__qualname__.split(".")
        else:
            return Place(module, tuple(classes), name) if module in own_modules() else None
    return None


def each(places: list[Place]) -> Iterator[tuple[Place, object]]:
    """With their values now. After `setattr(config, name, value)`, any plain value in `config` may be the caller's."""
    for place in places:
        if place.name != _ANY:
            yield place, place.read()
            continue
        for name, value in list(getattr(place.owner(), "__dict__", {}).items()):
            if type(value) in _PLAIN and not name.startswith("_"):
                yield place._replace(name=name), value
