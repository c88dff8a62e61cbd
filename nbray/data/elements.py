"""Elements on their way. Each is pickled as soon as it is made, since a pipeline may go on to reuse its buffer.

Numbers and strings travel as they are. Anything else becomes a tuple: its pickle, its large buffers, and the classes,
functions and refs that it names. nbray pickles those, once for a whole parcel, and keeps the refs alive.
"""

import copyreg
import pickle
import sys
import threading
from types import FunctionType
from typing import Any

import cloudpickle

from nbray.api import ObjectRef
from nbray.api.arguments import unpicklable

SCALARS = frozenset({type(None), bool, int, float})
SCALAR_SIZE = 9

BORROW_FROM = 1 << 20
"""A buffer this large is not copied, so its element must be sent before the next is made."""

_IN_BAND_UP_TO = 32 << 10
_OVERHEAD = 32


class _Decoding(threading.local):
    named: tuple[Any, ...] = ()


_decoding = _Decoding()


def _named(index: int) -> Any:
    return _decoding.named[index]


def _tensor(array: Any) -> Any:
    import torch

    return torch.from_numpy(array)


class _Parts(list[Any]):
    write = list.append


class Encoder(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, may_borrow: bool) -> None:
        self.dispatch_table = copyreg.dispatch_table | self._dispatch_table  # a dict is faster than their ChainMap
        self._parts, self._named = _Parts(), list[Any]()
        self._buffers: list[pickle.PickleBuffer] = []
        self._may_borrow = may_borrow
        super().__init__(self._parts, protocol=5, buffer_callback=self._in_band)

    def _in_band(self, buffer: pickle.PickleBuffer) -> bool:
        raw = buffer.raw()
        if len(raw) <= _IN_BAND_UP_TO:
            return True
        borrow = self._may_borrow and len(raw) >= BORROW_FROM
        self._buffers.append(buffer if borrow else pickle.PickleBuffer(bytearray(raw)))
        return False

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, (type, FunctionType, ObjectRef)) and value is not _named:
            self._named.append(value)
            return _named, (len(self._named) - 1,)
        if kind.__name__ == "Tensor" and kind is getattr(sys.modules.get("torch"), "Tensor", None):
            return _reduce_tensor(value)
        return NotImplemented

    def encode(self, element: Any) -> tuple[Any, int]:
        """With its size in bytes."""
        kind = type(element)
        if kind in SCALARS:
            return element, SCALAR_SIZE
        if kind is str or kind is bytes:
            return element, len(element) + _OVERHEAD
        try:
            self.dump(element)
            data, buffers = b"".join(self._parts), tuple(self._buffers)
            size = len(data) + _OVERHEAD + (sum([len(buffer.raw()) for buffer in buffers]) if buffers else 0)
            return (data, buffers, tuple(self._named)), size
        except (TypeError, pickle.PicklingError) as error:
            raise unpicklable(f"an element of type {kind.__name__}", error) from None
        finally:
            self.clear_memo()
            del self._parts[:], self._buffers[:], self._named[:]


def _reduce_tensor(tensor: Any) -> Any:
    """torch would copy the data into the pickle, and for a view, all the data of the tensor that it is a view of."""
    try:
        return _tensor, (tensor.numpy(),)
    except (TypeError, RuntimeError):  # numpy lacks its type, device or layout, or it needs a gradient
        return tensor.detach().clone().requires_grad_(tensor.requires_grad).__reduce_ex__(5)


def decode(item: Any) -> Any:
    if type(item) is not tuple:
        return item
    data, buffers, _decoding.named = item
    try:
        return pickle.loads(data, buffers=buffers)
    finally:
        _decoding.named = ()
