"""Which objects a cell looks as if it changes in place, judged from its text before it runs.

What really changed is known only when a job ends. This guess decides which cells wait for that.
"""

import ast
import contextlib
import inspect
import re
import textwrap
import warnings
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from nbray.cells.names import of_cell

_CHANGING_METHOD = re.compile(
    r"append(left)?|extend|insert|add|update|setdefault|pop\w*|remove|discard|clear|sort|reverse|fill"
    r"|(partial_)?fit(_\w+)?|train\w*|learn|optimize|step|load_state_dict|[a-z]\w*[a-z]_"
)
_ONLY_LOOKS = frozenset({"print", "display", "help", "len", "repr", "type"})
_UNCHANGING = (int, float, complex, str, bytes, frozenset, range, type(None), ModuleType, FunctionType)


class Claims:
    """Of a cell, and of the notebook's functions that it names."""

    def __init__(self, ipython: Any, source: str) -> None:
        self.reads = set(of_cell(source).reads)
        self.changes: set[str] = set()
        """`a[0] = 1`, `a.append(1)`, `model.fit(X)`."""
        self.may_change: set[str] = set()
        """Also what takes part in a call whose result is dropped, as `model` does in `train(model)`."""
        namespace = ipython.user_ns
        with contextlib.suppress(SyntaxError):  # the cell will say so itself
            self._note(_parse(ipython.transform_cell(source)), namespace, self.reads)
        todo, seen = set(self.reads), set[str]()
        while todo:
            seen.add(name := todo.pop())
            if type(function := namespace.get(name)) is FunctionType and function.__globals__ is namespace:
                text = _source_of(function)
                reads = of_cell(f"{text}\n{function.__name__}()").reads
                self._note(_parse(text), namespace, set(reads))
                self.reads |= reads
                todo |= reads - seen

    def _note(self, tree: ast.AST, namespace: dict[str, Any], global_names: set[str]) -> None:
        def changeable(nodes: Iterator[ast.expr]) -> set[str]:
            names = {_root(node) for node in nodes} & global_names
            return {name for name in names if not issubclass(type(namespace.get(name)), _UNCHANGING)}

        self.changes |= changeable(_changed(tree))
        self.may_change |= self.changes | changeable(_in_dropped_calls(tree))


def _changed(tree: ast.AST) -> Iterator[ast.expr]:
    for node in ast.walk(tree):
        match node:
            case ast.Subscript(ctx=ast.Store() | ast.Del()) | ast.Attribute(ctx=ast.Store() | ast.Del()):
                yield node.value
            case ast.Call(func=ast.Attribute(value=owner, attr=method), keywords=keywords):
                if _CHANGING_METHOD.fullmatch(method) or any(keyword.arg == "inplace" for keyword in keywords):
                    yield owner


def _in_dropped_calls(tree: ast.AST) -> Iterator[ast.expr]:
    for node in ast.walk(tree):
        match node:
            case ast.Expr(value=ast.Call(func=ast.Attribute(value=owner))):
                yield owner
            case ast.Expr(value=ast.Call(func=ast.Name(id=name), args=args, keywords=keywords)):
                if name not in _ONLY_LOOKS:
                    yield from (*args, *(keyword.value for keyword in keywords))


def _root(node: ast.expr) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def _source_of(function: FunctionType) -> str:
    try:
        return textwrap.dedent(inspect.getsource(function))
    except (OSError, SyntaxError):
        return ""


def _parse(python: str) -> ast.AST:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(python)
    except (SyntaxError, ValueError):
        return ast.Module([], [])
