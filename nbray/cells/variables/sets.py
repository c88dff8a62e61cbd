"""Sets that keep their order.

A set's order depends on its history: how large its table has grown, which item won a collision, and where items were
removed. So the table's plan travels with the items, and is replayed with ordinary additions and removals.
"""

import ctypes
import itertools
import operator
import os
import re
import struct
import sys
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

_HEADER = struct.Struct("nnnPnn")  # CPython's fill, used, mask, table, hash and finger.
_SLOT = struct.calcsize("Pn")
_MASK, _TABLE = (object.__basicsize__ + struct.calcsize(before) for before in ("nn", "nnn"))
_LISTING = re.compile(r"(?<!sorted\()\b(?:list|tuple|enumerate|zip)\((\w+)[,)]")
_SMALLEST = 8
_VACATED = ctypes.c_size_t(-1).value
_FAR = sys.hash_info.modulus << 70
"""Adding it to a number keeps the hash, and gives a number that no set holds."""


class Plan(NamedTuple):
    taken: bytes
    """For each slot, whether it has or once had an item."""
    vacated: list[int]
    finger: int
    """Where `pop` looks first."""


def _header(value: Any) -> tuple[int, ...]:
    return _HEADER.unpack(ctypes.string_at(id(value) + object.__basicsize__, _HEADER.size))


_READABLE = (
    sys.implementation.name == "cpython"
    and "t" not in getattr(sys, "abiflags", "")
    and _header({1, 2})[:3] == (2, 2, _SMALLEST - 1)
)


def plan_of(value: Any) -> Plan | None:
    if not _READABLE:
        return None
    fill, used, mask, _, _, finger = _header(value)
    table = ctypes.POINTER(ctypes.c_char).from_address(id(value) + _TABLE)
    size = ctypes.c_ssize_t.from_address(id(value) + _MASK)
    # One expression without a call: the interpreter does not let another thread resize the table in the middle of it.
    words = memoryview(table[: _SLOT * (size.value + 1)]).cast("P")  # type: ignore[arg-type]
    vacated = [slot for slot, code in enumerate(words[1::2]) if code == _VACATED] if fill > used else []
    return Plan(bytes(map(bool, words[::2])), vacated, finger & mask)


def _has_order(found: Iterable[Any], items: list[Any]) -> bool:
    return all(map(operator.is_, found, items))


def refill(value: set[Any], items: list[Any], plan: Plan | None) -> None:
    """Where the items have other hashes in this process, no history gives their order, and they get a plain one."""
    set.__init__(value, items)
    if plan is None or (plan_of(value) == plan and _has_order(set.__iter__(value), items)):
        return
    _replay(value, items, plan)
    if not _has_order(set.__iter__(value), items):
        set.__init__(value, items)


def _replay(value: set[Any], items: list[Any], plan: Plan) -> None:
    """Put a peg in each slot. An item that is added just after its peg is taken out goes into that slot."""
    pegs = [_FAR + slot for slot in itertools.compress(itertools.count(), plan.taken)]
    size = len(plan.taken)
    set.__init__(
        value, dict.fromkeys(pegs[: size // 2 - 1])
    )  # A dictionary sizes the table at once, for twice as many.
    if _header(value)[2] < size - 1:  # Taking most items out sizes it for four times the rest.
        spare = range(-_FAR, size - 1 - len(value) - _FAR)
        set.__init__(value, dict.fromkeys([*value, *spare]))
        set.difference_update(value, spare)
    set.update(value, pegs)
    if _header(value)[5] & size - 1 != plan.finger:
        last = max((peg for peg in pegs if peg < _FAR + plan.finger), default=pegs[-1] if pegs else 0)
        for _ in pegs:
            set.add(value, peg := set.pop(value))
            if peg == last:
                break
    vacated = {_FAR + slot for slot in plan.vacated}
    for peg, item in zip(itertools.filterfalse(vacated.__contains__, pegs), items, strict=False):
        set.discard(value, peg)
        set.add(value, item)
    for peg in vacated:
        set.discard(value, peg)


def listed_in_another_order(source: str, namespace: Mapping[str, Any]) -> list[str]:
    """The sets of strings that a cell numbers or lists, if another process would give them in another order."""
    names = dict.fromkeys(_LISTING.findall(source))
    if not names or os.environ.get("PYTHONHASHSEED", "").isdigit():
        return []
    found = ((name, namespace[name]) for name in names if name in namespace)
    return [
        name for name, value in found if type(value) in (set, frozenset) and len(value) > 1 and str in map(type, value)
    ]


def make(frozen: bool, items: list[Any], plan: Plan | None) -> set[Any] | frozenset[Any]:
    value = set[Any]()
    refill(value, items, plan)
    if not frozen:
        return value
    return copy if _has_order(copy := frozenset(value), items) else frozenset(items)
