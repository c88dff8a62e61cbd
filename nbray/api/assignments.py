"""Where the notebook or the script assigns to the user's own modules, as in `config.RATE = 3`.

It is read from their source. A module's values cannot tell, since many rightly differ between processes: its folder,
its device, its caches. Those, and whatever a module's own functions do, stay each process's own.
"""

import ast
import linecache
import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from types import ModuleType
from typing import Any

from nbray.api.edits import own_file, own_modules
from nbray.api.places import MISSING, Place, Step, is_container, step_into

Target = tuple[Step, ...]
"""A variable's name or, once imports are resolved, a package's; then the steps from there."""

_ANY_ATTRIBUTE = "*"
_CALL = None, None
_IN_PLACE = "+="
"""As a last step: it changes a container in place, and binds anything else anew."""
_MUTATORS = {"add", "append", "clear", "discard", "extend", "insert", "pop", "remove", "setdefault", "sort", "update"}
_MAGICS = {"run_cell_magic", "run_line_magic"}

told: list[Target] = []
"""In a process that runs the notebook's cells without having its history: what the kernel has found."""


def _target(node: ast.expr) -> Target:
    """Empty unless it begins with a name."""
    match node:
        case ast.Name(name):
            return (name,)
        case ast.Attribute(value, name) if start := _target(value):
            return (*start, name)
        case ast.Subscript(value, key) if start := _target(value):
            return (*start, (key.value,) if isinstance(key, ast.Constant) else None)
    return ()


def _parse(source: str) -> ast.Module:
    with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings(action="ignore"):
        return ast.parse(source)
    return ast.Module([], [])


class Assignments:
    def __init__(self) -> None:
        self._imported: dict[Step, set[Target]] = {}
        self._targets: set[Target] = set()
        self._file: str | None = None
        self._cells = 0

    def _read(self, source: str) -> None:
        for node in ast.walk(_parse(source)):
            match node:
                case ast.AugAssign(changed) if start := _target(changed):
                    self._targets.add((*start, _IN_PLACE))
                    changed.ctx = ast.Load()  # the walk comes to it next, and must not take it for a binding
                case ast.Import(aliases):
                    for alias in aliases:
                        path = tuple(alias.name.split("."))[: None if alias.asname else 1]
                        self._imported.setdefault(alias.asname or path[0], set()).add(path)
                case ast.ImportFrom(str(module), aliases):
                    for alias in aliases:
                        path = (*module.split("."), alias.name)
                        self._imported.setdefault(alias.asname or alias.name, set()).add(path)
                case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                    self._targets.add(_target(node))
                case ast.Call(ast.Name("setattr" | "delattr"), [owner, name, *_]) if start := _target(owner):
                    self._targets.add((*start, str(name.value) if isinstance(name, ast.Constant) else _ANY_ATTRIBUTE))
                case ast.Call(ast.Attribute(owner, method)) if method in _MUTATORS and (start := _target(owner)):
                    self._targets.add((*start, *_CALL))
                case ast.Call(ast.Attribute(_, method), [*_, ast.Constant(str(body))]) if method in _MAGICS:
                    self._read(body)

    def find(self) -> list[Target]:
        """Holds until the next cell or import."""
        if not (packages := {name.partition(".")[0] for name in own_modules()}):
            return []
        main = sys.modules["__main__"]
        if (file := own_file(main)) not in (None, self._file):
            self._read("".join(linecache.getlines(str(file))))
            self._file = file
        cells = vars(main).get("_ih", ())
        for source in cells[self._cells if self._cells <= len(cells) else 0 :]:
            self._read(source)
        self._cells = len(cells)
        found = set(told)
        for name, *steps in filter(None, self._targets):
            if steps == [_IN_PLACE]:  # Binding a variable anew changes no module.
                steps = list(_CALL)
            found.update((*start, *steps) for start in self._imported.get(name, ()))
            for *path, _ in self._imported.get("*", ()):
                if step_into(sys.modules.get(".".join(map(str, path))), name) is not MISSING:
                    found.add((*path, name, *steps))
        return sorted((target for target in found if target[0] in packages), key=repr)


def places(targets: Iterable[Target]) -> Iterator[Place]:
    """The narrowest that hold what these targets may have changed."""
    for package, *steps in targets:
        owner: Any = sys.modules.get(str(package))
        module, taken = str(package), list[Step]()
        while steps:
            step = steps.pop(0)
            inner = MISSING if step is None else step_into(owner, step)
            if steps == [_IN_PLACE]:
                steps = [None] if is_container(inner) else []
            if steps and type(inner) is ModuleType:
                owner, module, taken = inner, inner.__name__, []
            elif steps and inner is not MISSING:
                owner, taken = inner, [*taken, step]
            elif module in own_modules():
                yield from (Place(module, (*taken, *last)) for last in _last_steps(owner, step, steps) if taken or last)
                break
            else:
                break


def _last_steps(owner: Any, step: Step, rest: list[Step]) -> Iterator[tuple[Step, ...]]:
    """An empty one stands for the owner itself, which has changed in a way that no step can name."""
    is_call = (step, *rest)[-2:] == _CALL  # which, as in `log.add(...)`, may change nothing
    if step == _ANY_ATTRIBUTE:
        computed = _computed(file) if (file := own_file(owner)) else ()
        for name, value in list(getattr(owner, "__dict__", {}).items()):
            if not (name.startswith("_") or name in computed or callable(value) or type(value) is ModuleType):
                yield (name,)
    elif isinstance(step, str):
        if not rest:
            yield (step,) if hasattr(owner, "__dict__") else ()
        elif not is_call:
            yield ()
    elif is_container(owner):
        if type(owner) not in (dict, list):
            yield (None,)
        elif step is None or not rest:
            yield (step,)
    elif not is_call:
        yield ()


@cache
def _computed(file: str) -> frozenset[str]:
    """The names that a module binds to anything but one literal. They may rightly differ between machines."""
    tree = _parse("".join(linecache.getlines(file)))
    stores = Counter(node.id for node in ast.walk(tree) if type(node) is ast.Name and type(node.ctx) is ast.Store)
    for statement in tree.body:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                with suppress(ValueError, TypeError):
                    ast.literal_eval(value)
                    stores[name] -= 1
    return frozenset(+stores)
