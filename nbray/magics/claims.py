"""Which objects a cell looks as if it changes in place, judged from its text before it runs.

What really changed is known only when a job ends. This guess decides which cells wait for that.
"""

import ast
import contextlib
import inspect
import re
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from nbray.cells.names import of_cell, of_code

_CHANGING_METHOD = re.compile(
    r"append(left)?|extend|insert|add|update|setdefault|pop\w*|remove|discard|clear|sort|reverse|fill"
    r"|(partial_)?fit(_\w+)?|train\w*|learn|optimize|step|load_state_dict|[a-z]\w*[a-z]_"
)
_LENDING = re.compile(
    r"get|setdefault|values|items|reshape|ravel|view|transpose|squeeze|to|cpu|cuda|\w*parameters"
    r"|enumerate|zip|reversed|sorted|iter|next|list|tuple|getattr|tqdm|asarray"
)
"""Functions and methods whose result is, or holds, a part of what they were given."""
_ONLY_LOOKS = frozenset({"print", "display", "help", "len", "repr", "type"})
_UNCHANGING = (int, float, complex, str, bytes, frozenset, range, type(None), ModuleType, FunctionType)


class Claims:
    """Of a cell, and of the notebook's functions and methods that it names."""

    def __init__(self, ipython: Any, source: str) -> None:
        self.reads = set(of_cell(source).reads)
        self.changes: set[str] = set()
        """`a[0] = 1`, `a.append(1)`, `model.fit(X)`."""
        self.may_change: set[str] = set()
        """Also what takes part in a call whose result is dropped, as `model` does in `train(model)`."""
        self._namespace: dict[str, Any] = ipython.user_ns
        self._functions: dict[FunctionType, set[str]] = {}
        with contextlib.suppress(SyntaxError):  # the cell will say so itself
            self._note(_parse(ipython.transform_cell(source)), frozenset(self.reads))

    def _note(self, tree: ast.AST, global_names: frozenset[str]) -> set[str]:
        """Returns every name, global or not, through which this code changes something."""
        for name in global_names:
            self._changed_by(self._namespace.get(name))
        aliases = _aliases(tree)
        changed = _behind([*_changed(tree), *self._changed_arguments(tree)], aliases)
        touched = changed | _behind(_in_dropped_calls(tree), aliases)
        changeable = {name for name in global_names if not issubclass(type(self._namespace.get(name)), _UNCHANGING)}
        self.changes |= _behind(_changed(tree), {}) & changeable
        self.may_change |= touched & changeable
        return changed

    def _changed_by(self, function: Any) -> set[str]:
        """What `_note` returns for one of the notebook's functions."""
        if type(function) is not FunctionType or function.__globals__ is not self._namespace:
            return set()
        if function not in self._functions:
            self._functions[function] = set()  # it may call itself
            reads = of_code(function.__code__).reads
            self.reads |= reads
            self._functions[function] = self._note(_parse(_source_of(function)), reads)
        return self._functions[function]

    def _changed_arguments(self, tree: ast.AST) -> Iterator[ast.expr]:
        for node in ast.walk(tree):
            match node:
                case ast.Call(func=ast.Name(id=name), args=args):
                    function = self._namespace.get(name)
                case ast.Call(func=ast.Attribute(value=ast.Name(id=name) as owner, attr=method), args=args):
                    function = inspect.getattr_static(type(self._namespace.get(name)), method, None)
                    args = [owner, *args]
                case _:
                    continue
            if changed := self._changed_by(function):
                code = function.__code__  # type: ignore[union-attr]
                given = [*zip(code.co_varnames[: code.co_argcount], args, strict=False)]
                given += [(keyword.arg, keyword.value) for keyword in node.keywords]
                yield from (value for parameter, value in given if parameter in changed)


def _changed(tree: ast.AST) -> Iterator[ast.expr]:
    for node in ast.walk(tree):
        match node:
            case ast.Subscript(ctx=ast.Store() | ast.Del()) | ast.Attribute(ctx=ast.Store() | ast.Del()):
                yield node.value
            case ast.AugAssign(target=target) | ast.keyword(arg="out", value=target):
                yield target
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


def _aliases(tree: ast.AST) -> dict[str, set[str]]:
    """For each name that the code binds, the names whose objects it may lead to: `for model in models`."""
    aliases: dict[str, set[str]] = defaultdict(set)
    for node in ast.walk(tree):
        match node:
            case ast.Assign(targets=targets, value=value):
                pass
            case (
                ast.For(target=target, iter=value)
                | ast.comprehension(target=target, iter=value)
                | ast.NamedExpr(target=target, value=value)
                | ast.AnnAssign(target=target, value=ast.expr() as value)
                | ast.withitem(optional_vars=ast.expr() as target, context_expr=value)
            ):
                targets = [target]
            case _:
                continue

        for part in (part for target in targets for part in ast.walk(target)):
            if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                aliases[part.id].update(_roots(value))
    return aliases


def _behind(nodes: Iterable[ast.expr], aliases: dict[str, set[str]]) -> set[str]:
    names, todo = set[str](), [name for node in nodes for name in _roots(node)]
    while todo:
        if (name := todo.pop()) not in names:
            names.add(name)
            todo += aliases.get(name, ())
    return names


def _roots(node: ast.expr) -> Iterator[str]:
    """The names whose objects this value may be, hold or be a part of."""
    parts: list[ast.expr] = []
    match node:
        case ast.Name(id=name):
            yield name
        case ast.Attribute(value=value) | ast.Subscript(value=value) | ast.Starred(value=value):
            parts = [value]
        case ast.Tuple(elts=parts) | ast.List(elts=parts) | ast.Dict(values=parts) | ast.BoolOp(values=parts):
            pass
        case ast.IfExp(body=body, orelse=other):
            parts = [body, other]
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if _LENDING.fullmatch(name):
            parts = [node.func, *node.args]
    for part in parts:
        yield from _roots(part)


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
