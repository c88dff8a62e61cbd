"""A stream's elements, each captured as soon as it is made, since the stream may go on to reuse its buffer.

Plain data and arrays are copied, and anything else is pickled. What is captured unpickles as the element.
"""

import copyreg
import pickle
import sys
import threading
from types import FunctionType
from typing import Any, NamedTuple

import cloudpickle

from nbray.api.arguments import unpicklable
from nbray.client.refs import ObjectRef
from nbray.wire.serialization import Parts

SCALARS = frozenset({type(None), bool, int, float})
SCALAR_SIZE = 9

BORROW_FROM = 1 << 20
"""A buffer this large is not copied, so its element must be sent before the next is made."""

IN_BAND_UP_TO = 32 << 10
_OVERHEAD = 64
_DEEPEST = 4


class Rebuilt(NamedTuple):
    """Unpickles as the result of the call."""

    function: Any
    arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


class _NotPlain(Exception):
    pass


class Encoder:
    def __init__(self, may_borrow: bool) -> None:
        self._borrow_from = BORROW_FROM if may_borrow else float("inf")
        self._pickler = _Pickler(self._borrow_from)
        self._size = 0
        self._array: Any = None
        self._plain = True
        """Whether copying is worth trying. Elements are alike, so one failure decides."""

    def encode(self, element: Any) -> tuple[Any, int]:
        """With its size in bytes."""
        if self._plain:
            self._size = 0
            try:
                return self._copy(element, _DEEPEST), self._size
            except _NotPlain:
                self._plain = False
        return self._pickler.capture(element)

    def _copy(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is self._array and not value.dtype.hasobject:
            self._size += (size := value.nbytes) + _OVERHEAD
            return value if size >= self._borrow_from else value.copy("K")
        if kind is dict and depth:
            self._size += _OVERHEAD + 2 * SCALAR_SIZE * len(value)
            copy = value.copy()
            for key, item in value.items():
                if type(item) not in SCALARS:
                    copy[key] = self._copy(item, depth - 1)
            return copy
        if (kind is tuple or kind is list) and depth:
            self._size += _OVERHEAD + SCALAR_SIZE * len(value)
            return kind([item if type(item) in SCALARS else self._copy(item, depth - 1) for item in value])
        if kind is str or kind is bytes:
            self._size += len(value) + _OVERHEAD
            return value
        if kind in SCALARS or _is_numpy_number(value):
            self._size += SCALAR_SIZE
            return value
        if self._array is None and kind is ndarray():
            self._array = kind
            return self._copy(value, depth)
        raise _NotPlain


def ndarray() -> Any:
    return getattr(sys.modules.get("numpy"), "ndarray", None)


def _is_numpy_number(value: object) -> bool:
    return (numpy := sys.modules.get("numpy")) is not None and isinstance(value, numpy.number | numpy.bool_)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sets classes, functions and refs aside. nbray pickles those, once for a whole parcel, and keeps refs alive."""

    def __init__(self, borrow_from: float) -> None:
        self.dispatch_table = copyreg.dispatch_table | self._dispatch_table  # a dict is faster than their ChainMap
        self._parts, self._aside = Parts(), list[Any]()
        self._buffers: list[pickle.PickleBuffer] = []
        self._borrow_from = borrow_from
        super().__init__(self._parts, protocol=5, buffer_callback=self._in_band)

    def _in_band(self, buffer: pickle.PickleBuffer) -> bool:
        raw = buffer.raw()
        if len(raw) <= IN_BAND_UP_TO:
            return True
        self._buffers.append(buffer if len(raw) >= self._borrow_from else pickle.PickleBuffer(bytearray(raw)))
        return False

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, (type, FunctionType, ObjectRef)) and value is not _set_aside:
            self._aside.append(value)
            return _set_aside, (len(self._aside) - 1,)
        if kind.__name__ == "Tensor" and kind is getattr(sys.modules.get("torch"), "Tensor", None):
            return _reduce_tensor(value)
        return NotImplemented

    def capture(self, element: Any) -> tuple[Rebuilt, int]:
        try:
            self.dump(element)
            data, buffers = b"".join(self._parts), tuple(self._buffers)
            size = len(data) + _OVERHEAD + sum([len(buffer.raw()) for buffer in buffers])
            return Rebuilt(_load, (data, buffers, tuple(self._aside))), size
        except (TypeError, pickle.PicklingError) as error:
            raise unpicklable(f"an element of type {type(element).__name__}", error) from None
        finally:
            self.clear_memo()
            del self._parts[:], self._buffers[:], self._aside[:]


def _reduce_tensor(tensor: Any) -> Any:
    """torch would copy the data into the pickle, and for a view, all the data of the tensor that it is a view of."""
    try:
        return _tensor, (tensor.numpy(),)
    except (TypeError, RuntimeError):  # numpy lacks its type, device or layout, or it needs a gradient
        return tensor.detach().clone().requires_grad_(tensor.requires_grad).__reduce_ex__(5)


def _tensor(array: Any) -> Any:
    import torch

    return torch.from_numpy(array)


class _Loading(threading.local):
    aside: tuple[Any, ...] = ()


_loading = _Loading()


def _set_aside(index: int) -> Any:
    return _loading.aside[index]


def _load(data: bytes, buffers: tuple[Any, ...], aside: tuple[Any, ...]) -> Any:
    outer, _loading.aside = _loading.aside, aside
    try:
        return pickle.loads(data, buffers=buffers)
    finally:
        _loading.aside = outer
