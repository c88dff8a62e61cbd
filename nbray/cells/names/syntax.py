"""Reads a cell from its syntax tree, so that a name which it has surely bound already is not counted."""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache

from IPython.core.inputtransformer2 import TransformerManager

from nbray.cells.names import clues
from nbray.cells.names.bytecode import of_inner_code
from nbray.cells.names.clues import identifiers
from nbray.cells.names.usage import NOTHING, Names

_EXPANSION = re.compile(r"\$[\w.]+|\{.*\}")
_OWN_MAGICS = {"remote", "put", "get", "nbray"}
_NAME_MAGICS = {"pinfo", "pinfo2", "reset", "reset_selective", "xdel", "psearch"}
_OPEN_MAGICS = {"who", "whos", "who_ls", "reset", "reset_selective", "psearch", "run", "rerun", "debug", "xdel"}
_TEXT_MAGICS = {
    *("bash", "sh", "script", "sx", "system", "writefile", "file", "html", "HTML", "markdown", "latex", "svg"),
    *(
        "javascript",
        "js",
        "cd",
        "ls",
        "cat",
        "mkdir",
        "rm",
        "cp",
        "mv",
        "env",
        "pip",
        "conda",
        "matplotlib",
        "load_ext",
    ),
}


@lru_cache(maxsize=256)
def of_cell(source: str, inspecting: bool = True) -> Names:
    """The names of a cell, with or without IPython's syntax. A cell that does not compile has none.

    Without `inspecting`, magics that need only a name, such as `x?` and `%reset`, do not count as reading its value.

    >>> of_cell("df = load(); df.head(n)").reads == {"load", "n"}
    True
    """
    words = identifiers(source)
    hints = Names(draws=clues.draws(words), behind_views=clues.looks_behind_views(words))
    visitor = _CellVisitor(_OWN_MAGICS if inspecting else _OWN_MAGICS | _NAME_MAGICS)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Running the cell gives its SyntaxWarnings.
        try:
            visitor.visit(_parse(source))
        except (SyntaxError, ValueError):
            return NOTHING
        except RecursionError:
            return hints._replace(reads=words, writes=words)
    return visitor.names().union(hints)


def _parse(source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except SyntaxError:
        return ast.parse(TransformerManager().transform_cell(source))


def _literal(node: ast.AST) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _dotted(node: ast.AST) -> str:
    """`a.b.c`, or nothing if the expression is anything else."""
    if isinstance(node, ast.Attribute):
        return f"{owner}.{node.attr}" if (owner := _dotted(node.value)) else ""
    return node.id if isinstance(node, ast.Name) else ""


def _of_body(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> Names:
    statement = ast.copy_location(ast.Expr(node), node) if isinstance(node, ast.Lambda) else node
    module = compile(ast.Module([statement], []), "<cell>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    return of_inner_code(module)


class _CellVisitor(ast.NodeVisitor):
    """Walks a cell in the order in which it runs."""

    def __init__(self, ignored_magics: set[str]) -> None:
        self.ignored_magics = ignored_magics
        self.reads, self.writes, self.deletes = set[str](), set[str](), set[str]()
        self.imports, self.words = set[str](), set[str]()
        self.assigns = set[str]()
        self.everything = self.texts = self.definitions = False
        self.bound = set[str]()  # Surely bound by now.
        self.bodies: dict[str, Names] = {}  # What the cell's own definitions read, once they are used.
        self.class_name: str | None = None

    def names(self) -> Names:
        return Names(
            frozenset(self.reads),
            frozenset(self.writes),
            frozenset(self.bound),
            frozenset(self.deletes - self.reads),
            frozenset(self.imports),
            self.everything,
            self.texts,
            self.definitions,
            frozenset(self.assigns),
            frozenset(self.words),
        )

    def read(self, names: Iterable[str]) -> None:
        todo, seen = list(names), set[str]()
        while todo:
            name = todo.pop()
            if name not in self.bound:
                self.reads.add(name)
            if name in self.bodies and name not in seen:
                seen.add(name)
                todo += self.note(self.bodies[name])

    def note(self, body: Names) -> frozenset[str]:
        self.writes |= body.writes
        self.imports |= body.imports
        self.words |= body.words
        self.everything |= body.everything
        self.texts |= body.texts
        self.definitions |= body.definitions
        return body.reads

    def bind(self, name: str) -> None:
        if self.class_name is None:
            self.writes.add(name)
            self.bound.add(name)

    def visit_all(self, *nodes: ast.AST | None) -> None:
        for node in nodes:
            if node is not None:
                self.visit(node)

    @contextmanager
    def perhaps(self) -> Iterator[None]:
        """Around code that may be skipped, or left half-way."""
        before = self.bound.copy()
        yield
        self.bound = before

    def branch(self, *nodes: ast.AST | None) -> set[str]:
        with self.perhaps():
            self.visit_all(*nodes)
            return self.bound

    def visit_Name(self, node: ast.Name) -> None:
        if isinstance(node.ctx, ast.Load):
            self.read([node.id])
            self.everything |= node.id in clues.EVALUATORS or node.id == "globals"
            self.definitions |= node.id in clues.DEFINITION_READERS
        elif isinstance(node.ctx, ast.Store):
            self.bind(node.id)
        else:
            self.writes.add(node.id)
            self.deletes |= {node.id} - self.bound

    def visit_Constant(self, node: ast.Constant) -> None:
        if isinstance(node.value, str):
            self.words |= identifiers(node.value)
            self.read(clues.named_in_literal(node.value))

    def visit_Attribute(self, node: ast.Attribute) -> None:
        path = _dotted(node)
        self.everything |= node.attr in clues.OPEN_ATTRIBUTES or path in clues.TEST_RUNNERS
        self.definitions |= clues.finds_definitions({path.partition(".")[0]}, {node.attr})
        if path and not isinstance(node.ctx, ast.Load):
            self.assigns.add(path)
        self.visit(node.value)

    def visit_Assign(self, node: ast.Assign) -> None:
        self.visit_all(node.value, *node.targets)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        if isinstance(node.target, ast.Name):
            self.read([node.target.id])
        self.visit_all(node.value, node.target)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        self.visit_all(node.value, node.annotation)
        if self.class_name is None and isinstance(node.target, ast.Name):
            self.read(["__annotations__"])
        if node.value or not isinstance(node.target, ast.Name):
            self.visit(node.target)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> None:
        self.visit(node.value)
        self.writes.add(node.target.id)  # Not surely: `a and (b := 1)`.

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            self.imports.add(alias.name)
            self.everything |= alias.name == "__main__"
            self.bind(alias.asname or alias.name.partition(".")[0])

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        for alias in node.names:
            if node.module == "__main__":
                self.read([alias.name])
            elif node.module and not node.level:
                self.imports.add(f"{node.module}.{alias.name}".removesuffix(".*"))
            if alias.name != "*":
                self.bind(alias.asname or alias.name)

    def visit_Global(self, node: ast.Global) -> None:
        self.writes.update(node.names)

    def visit_If(self, node: ast.If) -> None:
        self.visit(node.test)
        self.bound = self.branch(*node.body) & self.branch(*node.orelse)

    def visit_For(self, node: ast.For | ast.AsyncFor) -> None:
        self.visit(node.iter)
        self.loop(node.target, *node.body)
        self.branch(*node.orelse)

    visit_AsyncFor = visit_For

    def visit_While(self, node: ast.While) -> None:
        self.loop(node.test, *node.body)
        self.branch(*node.orelse)

    def loop(self, *nodes: ast.AST) -> None:
        before = dict(self.bodies)
        self.branch(*nodes)
        for name, body in self.bodies.items():
            if before.get(name) is not body:  # The next round can call it from a line above its definition.
                self.read(self.note(body))

    def visit_With(self, node: ast.With | ast.AsyncWith) -> None:
        self.visit_all(*node.items)
        self.branch(*node.body)  # The manager may swallow an error.

    visit_AsyncWith = visit_With

    def visit_Try(self, node: ast.Try | ast.TryStar) -> None:
        ends = [self.branch(*node.body, *node.orelse), *map(self.branch, node.handlers)]
        self.visit_all(*node.finalbody)
        self.bound |= set.intersection(*ends)

    visit_TryStar = visit_Try

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> None:
        self.visit_all(node.type)
        if node.name:
            self.deletes |= {node.name} - self.bound  # Python unbinds it when the handler ends.
            self.bind(node.name)
        self.visit_all(*node.body)

    def visit_match_case(self, node: ast.match_case) -> None:
        with self.perhaps():
            self.visit(node.pattern)
            for part in ast.walk(node.pattern):
                if name := getattr(part, "name", None) or getattr(part, "rest", None):
                    self.bind(name)
            self.visit_all(node.guard, *node.body)

    def visit_ListComp(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp) -> None:
        with self.perhaps():
            for clause in node.generators:
                self.visit(clause.iter)
                self.shadow(clause.target)
                self.visit_all(*clause.ifs)
            self.visit_all(*((node.key, node.value) if isinstance(node, ast.DictComp) else (node.elt,)))
            inside = self.bound
        # A function called in there sees the notebook's variable, not the comprehension's of the same name.
        if own := inside - self.bound:
            self.read(name for body in self.bodies.values() for name in body.reads & own)

    visit_SetComp = visit_GeneratorExp = visit_DictComp = visit_ListComp

    def shadow(self, target: ast.AST) -> None:
        for part in ast.walk(target):
            if isinstance(part, ast.Name):
                self.bound.add(part.id) if isinstance(part.ctx, ast.Store) else self.read([part.id])

    def visit_Lambda(self, node: ast.Lambda) -> None:
        self.visit(node.args)
        self.read(self.note(_of_body(node)))

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        self.visit_all(*node.decorator_list, node.args, node.returns)
        owner = self.class_name or node.name
        self.bodies[owner] = self.bodies.get(owner, NOTHING).union(_of_body(node))
        self.assigns |= self.bodies[owner].assigns  # Any later cell may call it.
        self.bind(node.name)
        if node.decorator_list and self.class_name is None:
            self.read([node.name])

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        hooks = (*node.decorator_list, *node.bases, *node.keywords)
        self.visit_all(*hooks)
        outer, self.class_name = self.class_name, self.class_name or node.name
        self.visit_all(*node.body)
        owner, self.class_name = self.class_name, outer
        self.bind(node.name)
        if hooks or any(isinstance(line, ast.Assign) and isinstance(line.value, ast.Call) for line in node.body):
            self.read([owner])  # Its methods can run, or be handed on, while it is being made.

    def visit_Call(self, node: ast.Call) -> None:
        function, arguments = node.func, [*node.args, *(keyword.value for keyword in node.keywords)]
        name = getattr(function, "id", None) or getattr(function, "attr", None)
        text = _literal(arguments[0]) if arguments else None
        if isinstance(function, ast.Name) and name in clues.EVALUATORS and text is not None:
            self.code(text.strip())
            return self.visit_all(*arguments[1:])
        if name in clues.MAGIC_CALLS and isinstance(function, ast.Attribute) and text is not None:
            texts = [_literal(argument) or "" for argument in arguments]
            self.magic(*(texts[:3] if "magic" in function.attr else ["system", text]))
            return self.visit_all(function, *(argument for argument in arguments if _literal(argument) is None))
        if isinstance(function, ast.Name) and name in clues.NAMESPACES and not arguments:
            self.everything = True
        elif name in ("setattr", "delattr") and len(arguments) > 1 and _dotted(arguments[0]) and _literal(arguments[1]):
            self.assigns.add(f"{_dotted(arguments[0])}.{_literal(arguments[1])}")
        elif name in ("import_module", "__import__") and text:
            self.imports.add(text)
        elif arguments and (name in clues.TEXT_READERS or _dotted(function) in clues.RUNNERS):
            self.texts |= text is None
            self.read(identifiers(text or ""))
        self.generic_visit(node)
        return None

    def magic(self, name: str, line: str = "", body: str = "") -> None:
        if name in self.ignored_magics or (name == "who" and not line and "pinfo" in self.ignored_magics):
            return
        self.everything |= name in _OPEN_MAGICS
        self.read(identifiers(" ".join(_EXPANSION.findall(line))))
        if name == "time":
            self.code(line + "\n" + body, surely=True)
        elif name == "capture":
            self.writes |= identifiers(line)
            self.code(body)
        elif name not in _TEXT_MAGICS:
            self.read(identifiers(line))
            self.code(line)
            self.code(body)

    def code(self, source: str, *, surely: bool = False) -> None:
        """Python in a string."""
        try:
            tree = _parse(source)
        except (SyntaxError, ValueError):
            self.read(identifiers(source))
        else:
            self.visit(tree) if surely else self.branch(tree)
