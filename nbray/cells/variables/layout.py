"""Objects as Python lays them out: a built-in base, a `__dict__` and slots. None of the class's own code runs.

Also the vocabulary that the other reducers share.
"""

import contextlib
import copyreg
import struct
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from types import FunctionType, MemberDescriptorType
from typing import Any, NamedTuple

from nbray.cells.variables import sets


class Reduction(NamedTuple):
    """As `__reduce__` returns it. A `setter` from this package also works on an object that is already in use."""

    maker: Callable[..., Any]
    args: tuple[Any, ...]
    state: Any = None
    items: list[Any] | None = None
    pairs: list[tuple[Any, Any]] | None = None
    setter: Callable[[Any, Any], None] | None = None


Reducer = Callable[[Any], Reduction | str]


class CannotTravelError(TypeError):
    """The object has to stay in its process."""


class CannotPatchError(TypeError):
    """The object cannot be given the new state, so a new object has to take its place."""


ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
IMMUTABLE_BASES: tuple[type, ...] = (tuple, frozenset, int, float, complex, str, bytes)
_BASES: tuple[type, ...] = (OrderedDict, defaultdict, deque, dict, list, set, bytearray, *IMMUTABLE_BASES, object)
_POINTER = struct.calcsize("P")
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def is_static(cls: type) -> bool:
    """Whether it is a type written in C that Python code cannot change."""
    return not cls.__flags__ & _HEAP_TYPE or bool(cls.__flags__ & _IMMUTABLE_TYPE)


def member(cls: type, name: str) -> Any:
    """What the class or a base defines, or None. `getattr` would run a descriptor's or a metaclass's code."""
    for owner in cls.__mro__:
        if name in owner.__dict__:
            return owner.__dict__[name]
    return None


def has(cls: type, name: str) -> bool:
    return member(cls, name) is not None


def lineage(cls: type) -> set[str]:
    """Its classes, each as its top package and its name, since libraries move classes between modules."""
    return {f"{str(base.__module__).partition('.')[0]}.{base.__name__}" for base in cls.__mro__}


def base_of(cls: type) -> type | None:
    """The built-in type that holds all of an instance's state besides attributes, or None if C code holds some."""
    while cls not in _BASES:
        parent = cls.__base__
        if parent is None or is_static(cls):
            return None
        pointers = len(_own_slots(cls)) + (cls.__weakrefoffset__ > 0 and not parent.__weakrefoffset__)
        pointers += cls.__dictoffset__ != 0 and not parent.__dictoffset__ and not cls.__flags__ & 1 << 4  # Managed.
        if cls.__basicsize__ > parent.__basicsize__ + pointers * _POINTER:
            return None
        cls = parent
    return cls


def _own_slots(cls: type) -> list[MemberDescriptorType]:
    if "__slots__" not in vars(cls):
        return []
    return [slot for slot in vars(cls).values() if type(slot) is MemberDescriptorType and slot.__objclass__ is cls]


def _slots(cls: type) -> dict[str, MemberDescriptorType]:
    if not has(cls, "__slots__"):
        return {}
    return {slot.__name__: slot for owner in reversed(cls.__mro__) for slot in _own_slots(owner)}


def dict_of(value: Any) -> dict[str, Any] | None:
    """The instance's own `__dict__`, whatever its class does to attribute access."""
    if not type(value).__dictoffset__:
        return None
    try:
        found = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return None
    return found if isinstance(found, dict) else None


def get_attributes(value: Any) -> tuple[dict[str, Any] | None, dict[str, Any] | None]:
    slots = {}
    for name, slot in _slots(type(value)).items():
        with contextlib.suppress(AttributeError):
            slots[name] = slot.__get__(value)
    return dict_of(value), slots or None


def set_attributes(value: Any, attributes: dict[str, Any] | None, slots: dict[str, Any] | None = None) -> None:
    own = dict_of(value)
    if own is not None and own is not attributes:
        try:
            # The dictionary itself, since it may be shared, as a Borg's is.
            object.__setattr__(value, "__dict__", {} if attributes is None else attributes)
        except (AttributeError, TypeError):
            own.clear()
            own.update(attributes or {})
    for name, slot in _slots(type(value)).items():
        if slots and name in slots:
            slot.__set__(value, slots[name])
        else:
            with contextlib.suppress(AttributeError):
                slot.__delete__(value)


def get_content(value: Any, base: Any) -> Any:
    if base is object:
        return None
    if issubclass(base, dict):
        pairs = dict(base.items(value)) if type(value) is not dict else value.copy()  # A copy hashes no key.
        return (pairs, value.default_factory) if base is defaultdict else pairs
    if base is bytearray:
        return bytes(memoryview(value))
    if base in (int, float, complex, str, bytes):
        return base.__getnewargs__(value)
    items = list(base.__iter__(value))
    if base is deque:
        return items, value.maxlen
    if base is list:
        return items, _room(value)
    return (items, sets.plan_of(value)) if base is set else items


def set_content(value: Any, content: Any) -> None:
    base: Any = base_of(type(value))
    if base is deque:
        deque.__init__(value, *content)
    elif base is set:
        sets.refill(value, *content)
    elif base is list:
        _refill_list(value, *content)
    elif base is bytearray:
        base.__setitem__(value, slice(None), content)
    elif issubclass(base, dict):
        if base is defaultdict:
            content, value.default_factory = content
        base.clear(value)
        if base is OrderedDict:
            for key, item in content.items():
                OrderedDict.__setitem__(value, key, item)
        else:
            dict.update(value, content)


def _refill_list(value: list[Any], items: list[Any], room: int) -> None:
    """With as much room to grow as the original has, which shows in `sys.getsizeof`."""
    if _room(value) != room:
        list.__init__(value, [None] * room)
    list.__setitem__(value, slice(None), items)


def _room(value: list[Any]) -> int:
    return (list.__sizeof__(value) - type(value).__basicsize__) // _POINTER


def make_list(room: int) -> list[Any]:
    return [None] * room


def reduce_raw(value: Any, base: Any) -> Reduction:
    content, cls = get_content(value, base), type(value)
    if base in IMMUTABLE_BASES:
        args = (content,) if base in (tuple, frozenset) else content
        return Reduction(make_raw, (cls, base, *args), (cls, *get_attributes(value), None), setter=set_raw)
    attributes, slots = get_attributes(value)
    state = (cls, attributes, slots, content)
    if cls is list:
        return Reduction(make_list, (_room(value),), state, setter=set_raw)
    if type(member(cls, "__hash__")) is FunctionType:
        return Reduction(make_hashable, (cls, base, _atoms(attributes), _atoms(slots)), state, setter=set_raw)
    return Reduction(make_raw, (cls, base), state, setter=set_raw)


def items_in(reduction: Reduction) -> list[Any]:
    """The copy of a list's items that `reduce_raw` has made."""
    items: list[Any] = reduction.state[-1][0]
    return items


def reduce_immutable(value: Any, base: Any) -> Reduction:
    """An instance of a notebook's subclass of a date, a duration or a decimal."""
    cls, args = type(value), base.__reduce__(value)[1]
    return Reduction(make_raw, (cls, base, *args), (cls, *get_attributes(value), None), setter=set_raw)


def _atoms(attributes: dict[str, Any] | None) -> dict[str, Any]:
    return {name: item for name, item in (attributes or {}).items() if is_constant(item)}


def is_constant(value: Any, depth: int = 4) -> bool:
    """Whether it is an atom or a tuple of them, whose identity cannot matter."""
    if type(value) is tuple or type(value) is frozenset:
        return depth > 0 and (ATOMS.issuperset(map(type, value)) or all(is_constant(item, depth - 1) for item in value))
    return type(value) in ATOMS


def make_hashable(cls: type, base: Any, attributes: dict[str, Any], slots: dict[str, Any]) -> Any:
    """In a cycle, it can be put into a set before it has all of its state."""
    value = base.__new__(cls)
    set_attributes(value, attributes, slots)
    return value


def make_raw(cls: type, base: Any, *args: Any) -> Any:
    return base.__new__(cls, *args)


def set_raw(value: Any, state: tuple[Any, ...]) -> None:
    cls, attributes, slots, content = state
    if type(value) is not cls:
        object.__setattr__(value, "__class__", cls)
    if content is not None:
        set_content(value, content)
    set_attributes(value, attributes, slots)


def stays(value: Any) -> Reduction:
    raise CannotTravelError("it belongs to its process")


def reduce_by_protocol(value: Any) -> Reduction | str:
    """What pickle would do."""
    registered = copyreg.dispatch_table.get(type(value))
    parts: Any = registered(value) if registered else value.__reduce_ex__(5)
    if isinstance(parts, str):
        return parts
    reduction = Reduction(*parts)
    if reduction.items is None and reduction.pairs is None:
        return reduction
    return reduction._replace(items=list(reduction.items or ()) or None, pairs=list(reduction.pairs or ()) or None)


def fill(value: Any, state: Any, items: Any, pairs: Any, setter: Any) -> None:
    """Give a new object its state, as pickle would."""
    for item in items or ():
        value.append(item)
    for key, item in pairs or ():
        value[key] = item
    if state is None:
        return
    if setter is not None:
        setter(value, state)
    elif has(type(value), "__setstate__"):
        value.__setstate__(state)
    else:
        set_plainly(value, state)


def set_plainly(value: Any, state: Any) -> None:
    attributes, slots = state if isinstance(state, tuple) else (state, None)
    if attributes:
        vars(value).update(attributes)
    for name, item in (slots or {}).items():
        setattr(value, name, item)
