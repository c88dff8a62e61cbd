"""Functions and classes that cannot be imported, and so travel by value. Making one runs none of the user's code."""

import abc
import builtins
import contextlib
import functools
import itertools
import linecache
import marshal
import sys
import types
import weakref
from collections.abc import Iterator
from typing import Any

from nbray.cells.names import of_code
from nbray.cells.own_modules import is_users
from nbray.cells.variables.importing import import_quietly
from nbray.cells.variables.layout import Reduction, is_static, set_attributes

_FUNCTION_FIELDS = ("__code__", "__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__")
_MADE_WITH_CLASS = ("__dict__", "__weakref__", "_abc_impl", "__slotnames__")


def lookup(module: str, qualname: str) -> Any:
    return functools.reduce(getattr, qualname.split(".") if qualname else (), import_quietly(module))


def is_importable_module(module: Any) -> bool:
    name = getattr(module, "__name__", None) or ""
    if name == "__main__" or (sys.modules.get(name) is not module and not _was_replaced(module, name)):
        return False
    # A library may put a wrapper without a spec in the place of one of its modules, as `torch.backends.cudnn` is.
    package = sys.modules.get(name.partition(".")[0], module)
    return any(getattr(each, "__spec__", None) is not None for each in (module, package))


def _was_replaced(module: Any, name: str) -> bool:
    """Whether a library has put another module from the same file in its place, as transformers does with itself."""
    file = getattr(module, "__file__", None)
    return file is not None and file == getattr(sys.modules.get(name), "__file__", None) and not is_users(name)


def is_importable(value: Any, qualname: str | None = None) -> bool:
    """Whether another process gets this very function or class by importing it."""
    found = sys.modules.get(getattr(value, "__module__", None) or "")
    if (
        found is None
        or found.__name__ == "__main__"
        or (not hasattr(found, "__file__") and not is_importable_module(found))
    ):
        return False
    for part in (qualname or value.__qualname__).split("."):
        found = getattr(found, part, None)
    return found is value


def is_global(value: Any) -> bool:
    """Whether pickle's own way with functions and classes is right for it."""
    if isinstance(value, type):
        return is_importable(value)
    return (
        type(value) is types.FunctionType and value.__globals__.get("__name__") != "__main__" and is_importable(value)
    )


def is_native(cls: type) -> bool:
    """Whether it is written in C. Extensions also make types that Python code may change."""
    return is_static(cls) or any(
        type(member) in (types.WrapperDescriptorType, types.MethodDescriptorType) and member.__objclass__ is cls
        for member in vars(cls).values()
    )


def is_dynamic(cls: type) -> bool:
    """Whether it has to travel by value, as a notebook's class does."""
    return not is_static(cls) and not is_importable(cls) and not is_native(cls)


def _all_classes() -> Iterator[type]:
    """Oldest first, since Cython gives its own generators the name of Python's."""
    todo: list[type] = [object]
    while todo:
        yield (cls := todo.pop())
        subclasses: list[type] = type.__subclasses__(cls)
        todo += [subclass for subclass in reversed(subclasses) if subclass.__base__ is cls]


def static_type(module: str, qualname: str) -> type:
    """A type written in C that its module does not name, such as a generator's."""
    with contextlib.suppress(ImportError):
        import_quietly(module)
    for cls in _all_classes():
        if cls.__qualname__ == qualname and cls.__module__ == module and is_native(cls):
            return cls
    raise LookupError(f"there is no type {module}.{qualname} here")


def cell_source(filename: str) -> str | None:
    cached: Any = linecache.cache.get(filename, ())
    return "".join(cached[2]) if len(cached) == 4 and cached[1] is None else None  # With no file, it has no time stamp.


def register_source(filename: str, source: str | None) -> None:
    if source is not None:
        linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)


def reduce_code(code: types.CodeType) -> Reduction:
    # Later formats depend on reference counts.
    return Reduction(make_code, (marshal.dumps(code, 2), cell_source(code.co_filename)))


def make_code(data: bytes, source: str | None) -> types.CodeType:
    code: types.CodeType = marshal.loads(data)
    register_source(code.co_filename, source)
    return code


def reduce_function(function: types.FunctionType, namespace: dict[str, Any]) -> Reduction:
    scope, copied = function.__globals__, None
    module = sys.modules.get(scope.get("__name__", ""))
    if scope is namespace:
        home: Any = namespace
    elif is_importable_module(module) and vars(module) is scope:
        home = module
    else:
        home = None
        copied = {
            name: scope[name] for name in sorted(of_code(function.__code__).reads | {"__name__"}) if name in scope
        }
    fields = tuple(getattr(function, name) for name in _FUNCTION_FIELDS)
    state = (fields, function.__annotations__, function.__dict__, copied)
    return Reduction(
        make_function, (function.__code__, home, list(function.__closure__ or ())), state, setter=set_function
    )


def make_function(code: types.CodeType, home: Any, cells: list[types.CellType]) -> types.FunctionType:
    scope = {"__builtins__": builtins} if home is None else home if isinstance(home, dict) else vars(home)
    return types.FunctionType(code, scope, closure=tuple(cells))


def set_function(function: types.FunctionType, state: tuple[Any, ...]) -> None:
    fields, function.__annotations__, attributes, copied = state
    for name, field in zip(_FUNCTION_FIELDS, fields, strict=True):
        setattr(function, name, field)
    set_attributes(function, attributes)
    function.__globals__.update(copied or {})


def reduce_cell(cell: types.CellType) -> Reduction:
    try:
        content = [cell.cell_contents]
    except ValueError:
        content = []
    return Reduction(types.CellType, (), content, setter=set_cell)


def set_cell(cell: types.CellType, content: list[Any]) -> None:
    if content:
        cell.cell_contents = content[0]
    else:
        del cell.cell_contents


def _own_attributes(cls: type) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(cls).items()
        if name not in _MADE_WITH_CLASS
        and not (type(value) is types.MemberDescriptorType and value.__objclass__ is cls)
    }


def _registered_with(base: type) -> Iterator[type]:
    return filter(None, (ref() for ref in abc._get_dump(base)[0]))  # type: ignore[attr-defined]


@functools.lru_cache(maxsize=1)
def _registrations(token: object) -> weakref.WeakKeyDictionary[type, list[type]]:
    """For each of the notebook's classes, the libraries' abstract classes that `register` has put it under."""
    found = weakref.WeakKeyDictionary[type, list[type]]()
    for base in _all_classes():
        for cls in _registered_with(base) if issubclass(type(base), abc.ABCMeta) and "_abc_impl" in vars(base) else ():
            if cls.__module__ == "__main__" and is_importable(base):
                found.setdefault(cls, []).append(base)
    return found


def reduce_class(cls: type) -> Reduction:
    attributes = _own_attributes(cls)
    # The names hold their places, so that `vars(cls)` has the original's order.
    early = dict.fromkeys(itertools.takewhile(attributes.__contains__, vars(cls)))
    early |= {name: attributes[name] for name in ("__module__", "__slots__") if name in attributes}
    # An instance may be hashed before its class has the rest. Anything but a function could lead back to the class.
    early |= {
        name: attributes[name] for name in ("__hash__", "__eq__") if type(attributes.get(name)) is types.FunctionType
    }
    registered = []
    if isinstance(cls, abc.ABCMeta):
        registered = sorted(_registered_with(cls), key=id)
    state = (cls.__name__, cls.__qualname__, attributes, registered, _registrations(abc.get_cache_token()).get(cls, []))
    return Reduction(make_class, (type(cls), cls.__name__, list(cls.__bases__), early), state, setter=set_class)


def make_class(metaclass: Any, name: str, bases: list[type], early: dict[str, Any]) -> type:
    plain: Any = abc.ABCMeta if issubclass(metaclass, abc.ABCMeta) else type
    if any(is_static(kind) and kind not in (type, object) for kind in metaclass.__mro__):
        plain = metaclass
    with _subclass_hooks_off(bases):
        made: type = plain.__new__(metaclass, name, tuple(bases), early)
    return made


@contextlib.contextmanager
def _subclass_hooks_off(bases: list[type]) -> Iterator[None]:
    """The hooks ran when the class was defined, and what they did travels as state."""
    owners = {owner for base in bases for owner in base.__mro__ if not is_static(owner)}
    hooks = {owner: vars(owner)["__init_subclass__"] for owner in owners if "__init_subclass__" in vars(owner)}
    try:
        for owner in hooks:
            type.__setattr__(owner, "__init_subclass__", classmethod(lambda cls: None))
        yield
    finally:
        for owner, hook in hooks.items():
            type.__setattr__(owner, "__init_subclass__", hook)


def set_class(cls: type, state: tuple[Any, ...]) -> None:
    name, qualname, attributes, registered, abstract_bases = state
    for key in _own_attributes(cls).keys() - attributes.keys() - {"__doc__", "__module__"}:
        type.__delattr__(cls, key)
    for key, value in {**attributes, "__name__": name, "__qualname__": qualname}.items():
        if key != "__module__" or cls.__module__ != value:  # Setting it removes `__firstlineno__`.
            type.__setattr__(cls, key, value)
    for base, subclass in (*((cls, each) for each in registered), *((each, cls) for each in abstract_bases)):
        abc.ABCMeta.register(base, subclass)  # type: ignore[arg-type]


def update_attributes(value: Any, attributes: dict[str, Any]) -> None:
    vars(value).update(attributes)
