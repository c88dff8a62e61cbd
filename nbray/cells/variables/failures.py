"""Exceptions and their tracebacks."""

import ast
import itertools
from types import FunctionType, MemberDescriptorType, TracebackType
from typing import Any, NamedTuple

from nbray.cells.variables.definitions import cell_source, register_source
from nbray.cells.variables.layout import Reduction, get_attributes, is_static, make_raw, set_attributes

_ERROR_FIELDS = ("args", "__cause__", "__context__", "__traceback__", "__suppress_context__")


def _builtin_error(cls: type) -> Any:
    return next(base for base in cls.__mro__ if is_static(base) and issubclass(base, BaseException))


def is_plain_error(cls: type) -> bool:
    """Whether it is a built-in exception, or a class written in Python on top of one."""
    if not issubclass(cls, BaseException) or (base := _builtin_error(cls)).__module__ != "builtins":
        return False
    return all(
        type(vars(owner).get("__new__", staticmethod(len))) is staticmethod
        for owner in cls.__mro__[: cls.__mro__.index(base)]
    )


def reduce_error(error: BaseException) -> Reduction:
    """An exception, without calling its `__init__`, whose arguments are seldom its `args`."""
    base = _builtin_error(type(error))
    args: tuple[Any, ...] = ()
    members: list[str] = []
    if isinstance(error, BaseExceptionGroup):
        args = (error.message, list(error.exceptions))
    else:
        for kind in base.__mro__:
            members += (name for name, field in vars(kind).items() if type(field) is MemberDescriptorType)
    fields = {name: getattr(base, name).__get__(error) for name in (*_ERROR_FIELDS, *members)}
    if isinstance(error, AttributeError):
        del fields["obj"]  # Only for suggestions, and it could be anything.
    # To C code, a field that was never set is not None: `OSError` prints differently, and `yield from` crashes.
    fields = {name: field for name, field in fields.items() if field is not None or name == "value"}
    return Reduction(make_raw, (type(error), base, *args), (*get_attributes(error), fields), setter=set_error)


def set_error(error: BaseException, state: tuple[Any, ...]) -> None:
    attributes, slots, fields = state
    set_attributes(error, attributes, slots)
    for name, field in fields.items():
        getattr(_builtin_error(type(error)), name).__set__(error, field)


class _Step(NamedTuple):
    filename: str
    name: str
    place: tuple[int, int, int, int]
    """The first and last lines, and the columns."""


def reduce_traceback(traceback: TracebackType | None) -> Reduction:
    """Its places, without the frames' variables."""
    steps = []
    while traceback is not None:
        code, line = traceback.tb_frame.f_code, traceback.tb_lineno or 0
        place: Any = next(itertools.islice(code.co_positions(), max(traceback.tb_lasti, 0) // 2, None), (None,))
        steps.append((code.co_filename, code.co_name, (line, line, -1, -1) if None in place else place))
        traceback = traceback.tb_next
    return Reduction(make_traceback, (steps, {filename: cell_source(filename) for filename, _, _ in steps}))


def make_traceback(steps: list[tuple[Any, ...]], sources: dict[str, str | None]) -> TracebackType | None:
    for filename, source in sources.items():
        register_source(filename, source)
    traceback = None
    for step in reversed(steps):
        traceback = _link(_Step(*step), traceback)
    return traceback


def _link(step: _Step, following: TracebackType | None) -> TracebackType:
    """The frame is that of a generator which never starts, so that it holds on to no caller."""
    tree = ast.parse("lambda: (yield)", mode="eval")
    for node in ast.walk(tree):
        vars(node).update(zip(("lineno", "end_lineno", "col_offset", "end_col_offset"), step.place, strict=True))
    code = eval(compile(tree, step.filename, "eval"), {}).__code__.replace(co_name=step.name, co_qualname=step.name)
    index = next((index for index, place in enumerate(code.co_positions()) if place == step.place), 0)
    return TracebackType(following, FunctionType(code, {})().gi_frame, 2 * index, step.place[0])
