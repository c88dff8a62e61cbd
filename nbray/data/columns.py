"""A parcel's elements, rearranged so that they pickle quickly."""

import sys
from operator import attrgetter
from typing import Any

from nbray.api.snapshots import IN_BAND_UP_TO, Rebuilt, ndarray

_TABLE_FROM = 8


def as_table(items: list[Any]) -> Any:
    """Unpickles as the list. Alike records go column by column, and alike small arrays as one, which is far faster."""
    if len(items) < _TABLE_FROM or len(kinds := set(map(type, items))) > 1:
        return items
    kind, first = kinds.pop(), items[0]
    if kind is ndarray():
        alike = first.ndim and first.nbytes <= IN_BAND_UP_TO and first.flags.c_contiguous
        if alike and len(set(map(attrgetter("shape", "strides", "dtype"), items))) == 1:
            return Rebuilt(list, (sys.modules["numpy"].array(items, first.dtype),))
    elif kind is tuple and first and len(set(map(len, items))) == 1:
        return Rebuilt(_tuples, ([as_table(list(column)) for column in zip(*items, strict=True)],))
    elif kind is dict and set(map(type, first)) == {str} and len(set(map(tuple, items))) == 1:
        return Rebuilt(_dicts, ({key: as_table([item[key] for item in items]) for key in first}, len(items)))
    return items


def _tuples(columns: list[list[Any]]) -> list[tuple[Any, ...]]:
    return list(zip(*columns, strict=True))


def _dicts(columns: dict[str, list[Any]], count: int) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = [{} for _ in range(count)]
    for key, column in columns.items():
        for row, value in zip(rows, column, strict=True):
            row[key] = value
    return rows
