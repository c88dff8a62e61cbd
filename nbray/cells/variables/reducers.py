"""Takes one object apart, and says what it holds."""

import contextlib
import gc
import io
import pickle
import sys
import types
from collections.abc import Iterator
from typing import Any

from nbray.cells.variables import definitions, layout
from nbray.cells.variables.definitions import lookup
from nbray.cells.variables.layout import CannotTravelError, Reduction, has, stays
from nbray.cells.variables.libraries import tensors
from nbray.cells.variables.origins import origin
from nbray.cells.variables.traits import Kind, Traits, traits_of


def same(value: Any) -> Any:
    return value


def is_array(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and issubclass(type(value), numpy.ndarray)


def reduce(value: Any, traits: Traits, *, linked: bool) -> Reduction:
    """Take an object apart, or raise. `linked` says that it has a uid, and that its memory travels beside it."""
    if linked and traits.opaque and has(type(value), "__next__") and not isinstance(value, io.IOBase):
        raise CannotTravelError("an iterator cannot be moved forward in place")
    if linked and is_array(value):
        from nbray.cells.variables import arrays

        found = arrays.reduce_array(value, with_memory=arrays.memory_of(value) is None)
    else:
        found = traits.reducer(value)
    if isinstance(found, Reduction):
        if found.setter is None and has(type(value), "__getattr__") and not has(type(value), "__setstate__"):
            return found._replace(setter=layout.set_plainly)  # Pickle would ask the empty object for `__setstate__`.
        return found
    module = pickle.whichmodule(value, found)  # type: ignore[attr-defined]
    if module != "__main__" and lookup(module, found) is value:
        return Reduction(lookup, (module, found))
    if (base := layout.base_of(type(value))) is None:
        raise CannotTravelError("it cannot be imported")
    return layout.reduce_raw(value, base)


def reduce_definition(value: Any, namespace: dict[str, Any]) -> Reduction:
    if isinstance(value, type):
        return definitions.reduce_class(value)
    if isinstance(value, types.FunctionType):
        return definitions.reduce_function(value, namespace)
    if isinstance(value, types.CellType):
        return definitions.reduce_cell(value)
    return Reduction(types.ModuleType, (value.__name__,), dict(vars(value)), setter=definitions.update_attributes)


_travelling = set[type]()


def is_resource(value: Any, depth: int = 4) -> bool:
    """Whether it is a lock, a socket or the like, or a library's object around one, of which a copy would be no use."""
    cls = type(value)
    if cls in layout.ATOMS or cls in _travelling:
        return False
    traits = traits_of(cls)
    if traits.guarded:
        parts = (layout.dict_of(value) or {}).values() if depth else ()
        return any(is_resource(part, depth - 1) and origin(part) is None for part in parts)
    if traits.kind is Kind.OBJECT and (traits.opaque or traits.reducer is stays):
        try:
            reduce(value, traits, linked=False)
        except Exception:
            return True
        _travelling.add(cls)
    return False


def writes_to_file(value: Any) -> bool:
    if not is_array(value):
        return False
    from nbray.cells.variables import arrays

    return arrays.writes_to_file(value)


def span_of(value: Any, reduction: Reduction) -> tuple[Any, int, int] | None:
    if not is_array(value):
        return None
    from nbray.cells.variables import arrays

    return arrays.span_of(reduction)


def is_mutable(value: Any) -> bool:
    return traits_of(type(value)).kind in (Kind.OBJECT, Kind.SIMPLE) and not isinstance(value, layout.IMMUTABLE_BASES)


def held(value: Any) -> list[Any]:
    """The objects that it refers to directly, its `__dict__` among them."""
    if issubclass(type(value), type):
        return list(vars(value).values())
    if type(value) is types.FunctionType:
        value.__annotations__  # noqa: B018  They are made on first use.
    own = layout.dict_of(value)
    parts = gc.get_referents(value) if own is None else [own, *gc.get_referents(value)]
    if is_array(value):
        from nbray.cells.variables import arrays

        parts += arrays.held(value)
    return parts


def memory_of(value: Any) -> memoryview | None:
    """The bytes that travel beside its record, in chunks."""
    if is_array(value):
        from nbray.cells.variables import arrays

        return arrays.memory_of(value)
    return tensors.memory_of(value)


@contextlib.contextmanager
def writable_memory(value: Any) -> Iterator[memoryview]:
    locked = is_array(value) and not value.flags.writeable
    if locked:
        from nbray.cells.variables import arrays

        arrays.unlock(value)
    try:
        memory = memory_of(value)
        if memory is None:
            raise layout.CannotPatchError("its memory has gaps")
        yield memory
    finally:
        if locked:
            value.flags.writeable = False
