"""Functions of the user's modules that store their arguments as settings, as `config.set_rate(3)` may.

Only one that does nothing else to its module counts. Any other may fill a cache, or note that some work is done, and
a worker that was given half of that would skip the work.
"""

import ast
import builtins
import sys
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType, ModuleType

from nbray.api.edits import own_modules
from nbray.api.places import step_into
from nbray.api.sources import Target, source_of, target_of

CALL = None, None
"""As the last steps of a target: a method has changed its contents."""


def set_by(called: Target) -> list[Target]:
    """Only modules are stepped through, since an object's attribute may be a property, which would run."""
    package, *steps = called
    function: object = sys.modules.get(str(package))
    for step in steps:
        function = step_into(function, step) if isinstance(function, ModuleType) else None
    if type(function) is not FunctionType or (module := own_modules().get(function.__module__)) is None:
        return []
    if (definition := source_of(module).functions.get(function.__qualname__)) is None:
        return []
    return [(*module.__name__.split("."), *target) for target in _settings(definition, vars(module))]


def _settings(function: ast.FunctionDef, members: dict[str, object]) -> list[Target]:
    nodes = [node for statement in function.body for node in ast.walk(statement)]
    parameters = {node.arg for node in ast.walk(function.args) if type(node) is ast.arg}
    names = [node for node in nodes if type(node) is ast.Name]
    shared = {name for node in nodes if type(node) is ast.Global for name in node.names}
    own = (parameters | {name.id for name in names if type(name.ctx) is ast.Store}) - shared
    writes = [(place, given) for node in nodes for place, given in _writes(node) if place and place[0] not in own]
    written = [place[0] for place, _ in writes]
    is_only_written = sum(name.id in written for name in names) == len(writes)
    is_plain = all(_is_given(given, parameters) for _, given in writes)
    acts = (part for node in nodes if type(node) is ast.Call for part in ast.walk(node))
    involved = {part.id for part in acts if type(part) is ast.Name}.difference(own, written)
    does_more = any(name in members and not _is_librarys(members[name]) for name in involved)
    return [place for place, _ in writes] if is_only_written and is_plain and not does_more else []


def _is_librarys(value: object) -> bool:
    if isinstance(value, ModuleType):
        return value.__name__ not in own_modules()
    is_code = isinstance(value, type | FunctionType | BuiltinFunctionType)
    return value.__module__ not in own_modules() if is_code else type(value).__module__ == "logging"


def _writes(node: ast.AST) -> Iterator[tuple[Target, list[ast.expr]]]:
    """Each with what the new value is made of."""
    match node:
        case ast.Assign([ast.Tuple(places)], ast.Tuple(values)):
            yield from ((target_of(place), [value]) for place, value in zip(places, values, strict=False))
        case ast.Assign(places, value):
            for place in places:
                yield from ((target_of(part), [value]) for part in place.elts) if type(place) is ast.Tuple else ()
                yield target_of(place), [value]
        case ast.AugAssign(place) | ast.AnnAssign(place):
            yield target_of(place), []
        case ast.Delete(places):
            yield from ((target_of(place), []) for place in places)
        case ast.Call(ast.Attribute(owner, "update"), values, keywords) if start := target_of(owner):
            yield (*start, *CALL), [*values, *(keyword.value for keyword in keywords)]


def _is_given(values: list[ast.expr], parameters: set[str]) -> bool:
    """Whether they are made of arguments alone, perhaps converted."""
    names = {node.id for value in values for node in ast.walk(value) if type(node) is ast.Name}
    conversions = {name for name in names if name == "Path" or isinstance(getattr(builtins, name, None), type)}
    return bool(names & parameters) and names <= parameters | conversions
