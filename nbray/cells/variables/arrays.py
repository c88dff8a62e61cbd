"""numpy's arrays. A view travels as a place in the array that owns the memory, so that they go on sharing it."""

import mmap
import warnings
from pickle import PickleBuffer
from typing import Any

import numpy as np

from nbray.cells.variables import libraries
from nbray.cells.variables.layout import CannotPatchError, Reduction, dict_of, reduce_by_protocol, set_attributes
from nbray.cells.variables.libraries import tensors

LARGE = 1 << 16
Array = np.ndarray[Any, Any]
_COPIED = "the file is mapped in another process"
_base = np.ndarray.base.__get__


def _plain(array: Array) -> Array:
    return np.ndarray.view(array, np.ndarray)


def _address(array: Array) -> int:
    return int(_plain(array).__array_interface__["data"][0])


def _flat(array: Array) -> Array | None:
    """Its items in the order of its memory, or None if there are gaps between them."""
    plain = _plain(array)
    if not plain.flags.c_contiguous:
        plain = plain.transpose(sorted(range(plain.ndim), key=lambda axis: -plain.strides[axis]))
    return plain.reshape(-1) if plain.flags.c_contiguous else None


def _owner(array: Any) -> Any:
    """The last array among its bases that has no gaps, or the bytearray or tensor storage behind that."""
    owner, link = array, array.base if isinstance(array, np.void) else _base(array)
    while link is not None:
        if isinstance(link, np.ndarray):
            owner, link = link if _flat(link) is not None else owner, _base(link)
        elif isinstance(link, memoryview):
            link = link.obj
        elif isinstance(link, np.nditer):
            place = owner_at(_address(array), 1, libraries.hidden_referents(link))
            return owner if place is None else place[0]
        elif type(link) is bytearray:
            return link
        elif (storage := tensors.storage_behind(link)) is not None:
            return storage
        else:
            link = (dict_of(link) or {}).get("base")  # How `as_strided` keeps its argument alive.
    return owner


def bytes_of(owner: Any) -> Array:
    if type(owner) is bytearray:
        return np.frombuffer(owner, np.uint8)
    flat = _flat(owner) if isinstance(owner, np.ndarray) else tensors.storage_array(owner)
    assert flat is not None
    return flat if flat.dtype.hasobject else flat.view(np.uint8)


def owner_at(address: int, size: int, values: list[Any]) -> tuple[Array, int] | None:
    """The array behind one of `values` that owns this memory, and where in it that is."""
    for owner in (_owner(value) for value in values if issubclass(type(value), np.ndarray)):
        if isinstance(owner, np.ndarray) and 0 <= (offset := address - _address(owner)) <= owner.nbytes - size:
            return owner, offset
    return None


def held(array: Array) -> list[Any]:
    """What it refers to, which the garbage collector is not told."""
    if _base(array) is not None:
        return [_base(array)]
    return list(_plain(array).flat) if array.dtype.kind == "O" else []


def is_mapped(array: Array) -> bool:
    return isinstance(array, np.memmap) and isinstance(vars(array).get("_mmap"), mmap.mmap)


def writes_to_file(array: Array) -> bool:
    return is_mapped(array) and vars(array)["mode"] in ("r+", "w+")


def memory_of(array: Array) -> memoryview | None:
    """The bytes of a large array that owns them."""
    if array.nbytes < LARGE or array.dtype.hasobject or _owner(array) is not array or (flat := _flat(array)) is None:
        return None
    return flat.view(np.uint8).data


def reduce_array(array: Array, with_memory: bool) -> Reduction | str:
    cls, plain, owner = type(array), _plain(array), _owner(array)
    dtype, attributes = plain.dtype, dict_of(array)
    if isinstance(array, np.memmap):
        attributes = {**(attributes or {}), "_mmap": None if array._mmap is None else _COPIED}  # type: ignore[attr-defined]
    if dtype.hasobject and dtype.kind != "O":
        return reduce_by_protocol(array)
    if owner is not array and plain.size and (not bytes_of(owner).dtype.hasobject or owner.dtype == dtype):
        place = (dtype, plain.shape, plain.strides)
        args = (cls, *place, owner, _address(array) - _address(bytes_of(owner)))
        return Reduction(make_view, args, (*place, plain.flags.writeable, attributes, None), setter=set_array)
    flat, strides = _flat(array), plain.strides
    if flat is None or not plain.size:
        plain = plain.copy()
        flat, strides = plain.reshape(-1), plain.strides
    content: Any = None
    if dtype.hasobject:
        content = flat.tolist()
    elif flat.nbytes < LARGE:
        content = flat.tobytes()
    elif with_memory:
        content = PickleBuffer(flat.view(np.uint8).data)
    place = (dtype, plain.shape, strides)
    return Reduction(make_array, (cls, *place), (*place, array.flags.writeable, attributes, content), setter=set_array)


def reduce_row(row: Any) -> Reduction | str:
    """An item of a structured array is a view of it."""
    owner = _owner(row)
    if owner is row or row.dtype.hasobject or bytes_of(owner).dtype.hasobject:
        return reduce_by_protocol(row)
    address = np.frombuffer(memoryview(row), np.uint8).ctypes.data
    return Reduction(make_row, (row.dtype, owner, address - _address(bytes_of(owner))))


def make_row(dtype: Any, owner: Any, offset: int) -> Any:
    return make_view(np.ndarray, dtype, (1,), (dtype.itemsize,), owner, offset)[0]


def make_array(cls: type[Array], dtype: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
    return np.ndarray.__new__(cls, shape, dtype, strides=strides if all(shape) else None)


def make_view(
    cls: type[Array], dtype: Any, shape: tuple[int, ...], strides: tuple[int, ...], owner: Array, offset: int
) -> Array:
    flat = bytes_of(owner)
    if dtype.hasobject:
        view = np.lib.stride_tricks.as_strided(flat[offset // dtype.itemsize :], shape, strides)
        return view if cls is np.ndarray else view.view(cls)
    return np.ndarray.__new__(cls, shape, dtype, flat, offset, strides)


def span_of(reduction: Reduction) -> tuple[Array, int, int] | None:
    """If it makes a view of a large array: that array, and the range of its bytes that the view shows."""
    if reduction.maker is not make_view:
        return None
    _, dtype, shape, strides, owner, offset = reduction.args
    if not isinstance(owner, np.ndarray) or owner.nbytes < LARGE:
        return None
    ends = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    start, stop = sum(min(end, 0) for end in ends), sum(max(end, 0) for end in ends) + dtype.itemsize
    return owner, offset + start, offset + stop


def unlock(array: Array) -> None:
    """Let it be written, until its state is set."""
    if not array.flags.writeable:
        try:
            array.flags.writeable = True
        except ValueError as error:
            raise CannotPatchError("its memory is read-only") from error


def set_array(array: Array, state: tuple[Any, ...]) -> None:
    dtype, shape, strides, writeable, attributes, content = state
    plain = _plain(array)
    if (plain.dtype, plain.shape) != (dtype, shape) or (plain.size > 1 and plain.strides != strides):
        _reshape(array, dtype, shape, strides)
    if content is not None and array.size:
        unlock(array)
        flat = _flat(array)
        if dtype.hasobject:
            content = np.fromiter(content, object, len(content))
        elif flat is not None:
            flat, content = flat.view(np.uint8), np.frombuffer(content, np.uint8)
        else:
            content = np.frombuffer(content, dtype)
        if flat is None:
            _plain(array)[...] = content.reshape(shape)
        else:
            flat[:] = content
    if array.flags.writeable and not writeable:
        array.flags.writeable = False
    elif writeable and not array.flags.writeable and (_base(array) is None or bytes_of(_owner(array)).flags.writeable):
        unlock(array)
    if attributes and is_mapped(array):
        attributes = attributes | {"_mmap": vars(array)["_mmap"]}
    set_attributes(array, attributes)


def _reshape(array: Array, dtype: Any, shape: tuple[int, ...], strides: tuple[int, ...]) -> None:
    """Follow `a.shape = ...`, `a.dtype = ...` and `a.resize(...)`."""
    if array.shape == shape and array.dtype == dtype and _flat(array) is None:
        return  # It has gaps here, and travels as a dense copy.
    try:
        with warnings.catch_warnings(action="ignore"):  # If the cell did what is deprecated, it has been told.
            if array.dtype != dtype:
                np.ndarray.dtype.__set__(array, dtype)  # type: ignore[attr-defined]
            np.ndarray.shape.__set__(array, shape)  # type: ignore[attr-defined]
    except (AttributeError, TypeError, ValueError) as error:
        raise CannotPatchError("its size has changed") from error
    if any(size > 1 and mine != theirs for size, mine, theirs in zip(shape, array.strides, strides, strict=True)):
        raise CannotPatchError("its layout has changed")
