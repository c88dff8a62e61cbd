"""How a list of elements becomes a batch."""

import dataclasses
import sys
from collections.abc import Mapping, Sequence
from copy import copy
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from itertools import chain
from numbers import Integral, Number
from typing import Any


@cache
def _numpy() -> Any:
    return import_module("numpy") if find_spec("numpy") else None


def stack(elements: Sequence[Any], place: str = "element") -> Any:
    """Arrays, tensors and numbers gain a first axis; tuples, dicts and dataclasses are stacked field by field."""
    first = elements[0]
    kinds = set(map(type, elements))

    def all_are(*classes: type) -> bool:
        return all(issubclass(kind, classes) for kind in kinds)

    if all_are(str, bytes):
        return list(elements)
    if all_are(tuple):
        _require_same("lengths", [len(element) for element in elements], place)
        fields = [stack(field, f"{place}[{at}]") for at, field in enumerate(zip(*elements, strict=True))]
        return type(first)(*fields) if hasattr(first, "_fields") else tuple(fields)
    if all_are(Mapping):
        try:
            columns = {key: [element[key] for element in elements] for key in first}
        except KeyError:
            columns = {}
        if kinds != {dict} or set(map(len, elements)) != {len(columns)}:
            _require_same("keys", [element.keys() for element in elements], place)
        return {key: stack(column, f"{place}[{key!r}]") for key, column in columns.items()}
    if len(kinds) == 1 and dataclasses.is_dataclass(type(first)):
        batch = copy(first)
        for name in [field.name for field in dataclasses.fields(first)]:
            object.__setattr__(batch, name, stack([getattr(e, name) for e in elements], f"{place}.{name}"))
        return batch
    if (torch := sys.modules.get("torch")) and all_are(torch.Tensor):
        _require_same("shapes", [tuple(element.shape) for element in elements], place)
        return torch.stack(list(elements))
    if (numpy := _numpy()) is None:
        return list(elements)
    if all_are(numpy.ndarray):
        _require_same("shapes", [element.shape for element in elements], place)
        if kinds == {numpy.ndarray} and not first.dtype.hasobject:
            return numpy.array(elements)  # several times faster than stack, for small arrays
        return numpy.ma.stack(elements) if any(hasattr(kind, "mask") for kind in kinds) else numpy.stack(elements)
    if all_are(int, float, complex, numpy.generic):
        return _numbers(elements, kinds)
    if all_are(list) and len(set(map(len, elements))) == 1:
        inner = set(map(type, chain.from_iterable(elements)))
        if inner and all(issubclass(kind, Number) for kind in inner):
            return _numbers(elements, inner)
    return list(elements)


def _numbers(elements: Sequence[Any], kinds: set[type]) -> Any:
    """numpy rounds whole numbers to floats if some fit only int64 and others only uint64, as 64-bit hashes do."""
    numpy = _numpy()
    array = numpy.array(elements)
    if array.dtype.kind == "f" and all(issubclass(kind, Integral) for kind in kinds):
        return numpy.array(elements, numpy.uint64 if array.min() >= 0 else object)
    return array


def _require_same(what: str, values: list[Any], place: str) -> None:
    if values.count(values[0]) < len(values):
        pair = values[0], next(value for value in values if value != values[0])
        one, other = map(list, pair) if what == "keys" else pair
        raise ValueError(
            f"batch cannot stack {place}: it has the {what} {one} and {other}. Make them the same with map, "
            "or give batch a function of the list of elements, such as collate=list."
        )
