"""What the source of one of the user's own modules says of it."""

import ast
import linecache
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from types import ModuleType
from weakref import WeakKeyDictionary

from nbray.api.edits import own_file
from nbray.api.places import Step

Target = tuple[Step, ...]
"""A variable's name or, once imports are resolved, a package's; then the steps from there."""


def parse(source: str) -> ast.Module:
    with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings(action="ignore"):
        return ast.parse(source)
    return ast.Module([], [])


def target_of(node: ast.expr) -> Target:
    """Empty unless it begins with a name."""
    match node:
        case ast.Name(name):
            return (name,)
        case ast.Attribute(value, name) if start := target_of(value):
            return (*start, name)
        case ast.Subscript(value, key) if start := target_of(value):
            return (*start, (key.value,) if isinstance(key, ast.Constant) else None)
    return ()


def imported_by(node: ast.AST, package: str | None) -> Iterator[tuple[str, tuple[str, ...], tuple[str, ...]]]:
    """For an import: each name that it binds, the path of that value, and the path that it loads."""
    match node:
        case ast.Import(aliases):
            for alias in aliases:
                path = tuple(alias.name.split("."))
                yield alias.asname or path[0], path if alias.asname else path[:1], path
        case ast.ImportFrom(module, aliases, level):
            parents = (package or "").split(".")
            start = *(parents[: len(parents) + 1 - level] if level else ()), *(module.split(".") if module else ())
            for alias in aliases:
                yield alias.asname or alias.name, (*start, alias.name), (*start, alias.name)


def _run_on_import(node: ast.AST) -> Iterator[ast.AST]:
    """All but the bodies of functions, and what is under `if __name__ == "__main__"`."""
    yield node
    children: list[ast.AST] = list(ast.iter_child_nodes(node))
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            children = [node.args, *node.decorator_list]
        case ast.Lambda():
            children = [node.args]
        case ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()])):
            children = list(node.orelse)
    for child in children:
        yield from _run_on_import(child)


class Source:
    def __init__(self, module: ModuleType) -> None:
        file = own_file(module) or ""
        linecache.checkcache(file)
        self.text = "".join(linecache.getlines(file))
        self.spec, self._package = module.__spec__, module.__package__

    @cached_property
    def _tree(self) -> ast.Module:
        return parse(self.text)

    @cached_property
    def functions(self) -> dict[str, ast.FunctionDef]:
        return {node.name: node for node in self._tree.body if type(node) is ast.FunctionDef}

    @cached_property
    def stores(self) -> Counter[str]:
        """How often each name is bound, other than by an import."""
        nodes = ast.walk(self._tree)
        return Counter(node.id for node in nodes if type(node) is ast.Name and type(node.ctx) is ast.Store)

    @cached_property
    def computed(self) -> frozenset[str]:
        """The names that it binds to anything but one literal. They may rightly differ between machines."""
        stores = self.stores.copy()
        for statement in self._tree.body:
            match statement:
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                    with suppress(ValueError, TypeError):
                        ast.literal_eval(value)
                        stores[name] -= 1
        return frozenset(+stores)

    @cached_property
    def _nodes(self) -> list[ast.AST]:
        with suppress(RecursionError):
            return list(_run_on_import(self._tree))
        return []

    @cached_property
    def imports(self) -> list[tuple[str, tuple[str, ...]]]:
        """The names that its imports bind, with the paths of their values."""
        return [(name, path) for node in self._nodes for name, path, _ in imported_by(node, self._package)]

    @cached_property
    def reads(self) -> set[Target]:
        """What it reads as it is imported, each as far as it goes: `config.RATE`, but not `config`."""
        parts = {node.value for node in self._nodes if isinstance(node, ast.Attribute | ast.Subscript)}
        loads = (node for node in self._nodes if isinstance(node, ast.Name | ast.Attribute | ast.Subscript))
        return {target_of(node) for node in loads if type(node.ctx) is ast.Load and node not in parts} - {()}


_sources = WeakKeyDictionary[ModuleType, Source]()


def source_of(module: ModuleType) -> Source:
    """It is read again after a reload."""
    if (source := _sources.get(module)) is None or source.spec is not module.__spec__:
        source = _sources[module] = Source(module)
    return source
