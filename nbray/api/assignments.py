"""Where the notebook or the script assigns to the user's own modules, as in `config.RATE = 3`.

It is read from their source. A module's values cannot tell, since many rightly differ between processes: its folder,
its device, its caches. Those, and what a module's functions do unless they are `setters`, stay each process's own.
"""

import ast
import linecache
import sys
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

from nbray.api.edits import own_file, own_modules
from nbray.api.places import MISSING, Place, Step, has_items, is_container, step_into
from nbray.api.setters import CALL, set_by
from nbray.api.sources import Target, imported_by, parse, source_of, target_of
from nbray.wire.serialization import ATOMS

__all__ = ["Assignments", "Target", "places", "told"]

_Position = tuple[int, int, int]
"""The number of a source, a line and a column."""

_ANY_ATTRIBUTE = "*"
_IN_PLACE = "+="
"""As a last step: it changes a container in place, and binds anything else anew."""
_MUTATORS = {
    *("add", "append", "appendleft", "clear", "difference_update", "discard", "extend", "extendleft", "fill", "insert"),
    *("intersection_update", "move_to_end", "pop", "popitem", "popleft", "remove", "reverse", "rotate", "setdefault"),
    *("sort", "subtract", "symmetric_difference_update", "update"),
}
_DEEPEST = 8
_MAGICS = {"run_cell_magic", "run_line_magic"}

told: list[Target] = []
"""In a process that runs the notebook's cells without having its history: what the kernel has found."""


def _parameter(function: str, which: int | str | None) -> str:
    return f"{function}({which})"


def _bindings(node: ast.AST) -> Iterator[tuple[str, Target]]:
    """The variables that it makes another name for something, as `grid = config.GRID` does."""
    match node:
        case ast.Assign(variables, value):
            for variable in variables:
                yield from _unpacked(variable, value)
        case ast.AnnAssign(variable, _, ast.expr() as value) | ast.NamedExpr(variable, value):
            yield from _unpacked(variable, value)
        case ast.For(variable, ast.Tuple(values) | ast.List(values)):
            for value in values:
                yield from _unpacked(variable, value)
        case ast.FunctionDef(function, parameters):
            for at, parameter in enumerate([*parameters.posonlyargs, *parameters.args, *parameters.kwonlyargs]):
                for which in at, parameter.arg.rpartition(".")[2]:
                    yield parameter.arg, (_parameter(function, which),)
        case ast.Call(ast.Name(function), values, keywords):
            yield from ((_parameter(function, at), target_of(value)) for at, value in enumerate(values))
            yield from ((_parameter(function, keyword.arg), target_of(keyword.value)) for keyword in keywords)


def _unpacked(variable: ast.expr, value: ast.expr) -> Iterator[tuple[str, Target]]:
    match variable, value:
        case ast.Name(name), _:
            yield name, target_of(value)
        case ast.Tuple(variables) | ast.List(variables), ast.Tuple(values) | ast.List(values):
            for pair in zip(variables, values, strict=False):
                yield from _unpacked(*pair)


def _set_locals_apart(function: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
    """Renames them, so that what one is bound to says nothing of its namesakes elsewhere."""
    own, shared = set[str](), set[str]()
    for node in (nodes := list(ast.walk(function))):
        match node:
            case ast.Name(name, ast.Store()) | ast.arg(name):
                own.add(name)
            case ast.Global(names):
                shared.update(names)
            case ast.alias(name, asname):
                shared.add(asname or name.partition(".")[0])
    own -= shared
    for node in nodes:
        if type(node) is ast.Name and node.id in own:
            node.id = f"{function.name}.{node.id}"
        elif type(node) is ast.arg and node.arg in own:
            node.arg = f"{function.name}.{node.arg}"


class Assignments:
    def __init__(self) -> None:
        self._imported: dict[Step, set[Target]] = {}
        self._aliases: dict[Step, set[Target]] = {}
        """What each variable has been bound to. A parameter goes through `_parameter`."""
        self._targets: dict[Target, _Position] = {}
        self._calls: dict[Target, _Position] = {}
        self._loads: dict[str, _Position] = {}
        self._found: dict[Target, _Position] = {}
        """These four have the position of the first statement for each."""
        self._sources = 0
        self._file: str | None = None
        self._cells = 0

    def _read(self, source: str) -> None:
        def add(target: Target) -> None:
            self._targets[target] = min(position, self._targets.get(target, position))

        number = self._sources = self._sources + 1
        package = vars(sys.modules["__main__"]).get("__package__")
        for node in ast.walk(parse(source)):
            position = number, getattr(node, "lineno", 0), getattr(node, "col_offset", 0)
            for name, path, loaded in imported_by(node, package):
                self._imported.setdefault(name, set()).add(path)
                for module in map(".".join, (loaded, loaded[:-1])):
                    self._loads[module] = min(position, self._loads.get(module, position))
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                _set_locals_apart(node)
            for name, bound in _bindings(node):
                if bound:
                    self._aliases.setdefault(name, set()).add(bound)
            match node:
                case ast.AugAssign(changed) if start := target_of(changed):
                    add((*start, _IN_PLACE))
                    changed.ctx = ast.Load()  # the walk comes to it next, and must not take it for a binding
                case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                    add(target_of(node))
                case ast.Call(ast.Name("setattr" | "delattr"), [owner, attribute, *_]) if start := target_of(owner):
                    add((*start, str(attribute.value) if isinstance(attribute, ast.Constant) else _ANY_ATTRIBUTE))
                case ast.Call(ast.Attribute(owner, method)) if method in _MUTATORS and (start := target_of(owner)):
                    add((*start, *CALL))
                case ast.Call(ast.Attribute(_, method), [*_, ast.Constant(str(body))]) if method in _MAGICS:
                    self._read(body)
                case ast.Call(function) if called := target_of(function):
                    self._calls[called] = min(position, self._calls.get(called, position))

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
        found, known = dict[Target, _Position](), dict[Step, set[Target]]()
        for target in sorted(filter(None, self._targets), key=self._targets.__getitem__, reverse=True):
            name, *steps = target
            if steps == [_IN_PLACE]:  # Binding a variable anew changes no module.
                steps = list(CALL)
            found |= {(*start, *steps): self._targets[target] for start in self._meanings(name, known)}
        for (name, *steps), position in self._calls.items():
            for start in self._meanings(name, known):
                for target in set_by((*start, *steps)) if start[0] in packages else ():
                    found[target] = min(position, found.get(target, position))
        self._found = {target: position for target, position in found.items() if target[0] in packages}
        return sorted({*self._found, *(target for target in told if target[0] in packages)}, key=repr)

    def came_before(self, place: Place, module: str) -> bool:
        """Whether a statement that changes the place stands before the module's import, as far as `find` has read."""
        positions = [position for target, position in self._found.items() if place in places([target])]
        earlier = {name for name, position in self._loads.items() if positions and position < min(positions)}
        names = list(sys.modules)  # in the order in which their imports ended
        return bool(positions) and module in names and earlier.isdisjoint(names[names.index(module) :])

    def _meanings(self, name: Step, known: dict[Step, set[Target]]) -> set[Target]:
        """What a variable may stand for, beginning with a package."""
        if name not in known:
            found = known[name] = set(self._imported.get(name, ()))
            for *path, _ in self._imported.get("*", ()):
                if step_into(sys.modules.get(".".join(map(str, path))), name) is not MISSING:
                    found.add((*path, name))
            for other, *steps in sorted(self._aliases.get(name, ()), key=repr):
                found |= {(*start, *steps) for start in self._meanings(other, known) if len(start) < _DEEPEST}
        return known[name]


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
    is_call = (step, *rest)[-2:] == CALL  # which, as in `log.add(...)`, may change nothing
    if step == _ANY_ATTRIBUTE and has_items(owner):
        yield (None,)
    elif step == _ANY_ATTRIBUTE:
        computed = source_of(owner).computed if own_file(owner) else ()
        for name, value in list(getattr(owner, "__dict__", {}).items()):
            if not (name.startswith("_") or name in computed or callable(value) or type(value) is ModuleType):
                yield (name,)
    elif isinstance(step, str):
        if not rest:
            yield (step,)
        elif not is_call:
            yield ()
    elif is_container(owner):
        if not has_items(owner):
            yield (None,)
        elif step is None or not rest:
            yield (step,)
    elif not is_call and type(owner) not in ATOMS:
        yield ()
