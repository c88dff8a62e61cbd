"""Better pickles for numpy's arrays and torch's tensors. Neither library is imported unless the user has done so."""

import sys
from collections.abc import Callable
from typing import Any

_LARGE = 64 << 10


def reducers() -> dict[type, Callable[[Any], Any]]:
    table = {}
    for module, name, reducer in (("numpy", "ndarray", _reduce_array), ("torch", "Tensor", _reduce_tensor)):
        if kind := getattr(sys.modules.get(module), name, None):
            table[kind] = reducer
    return table  # type: ignore[return-value]


def _reduce_array(array: Any) -> Any:
    """An array arrives writable even if it was not, as pandas' views of its columns are not.

    numpy would copy a strided array, or one of dates, into the pickle and out of it again.
    """
    if array.nbytes >= _LARGE and not array.dtype.hasobject:
        if not array.flags.forc:
            array = array.copy()
        if array.dtype.kind in "mM":
            return _view, (array.view("i8"), array.dtype)
    if not array.flags.writeable and array.flags.forc:  # any other is copied anyway
        array = array.view()
        try:
            array.flags.writeable = True
        except ValueError:
            array = array.copy("A")
    return array.__reduce_ex__(5)


def _view(array: Any, dtype: Any) -> Any:
    return array.view(dtype)


def _reduce_tensor(tensor: Any) -> Any:
    """torch would copy the whole storage into the pickle, even for a slice of it."""
    torch = sys.modules["torch"]
    plain = tensor.is_cpu and tensor.layout is torch.strided and not (tensor.is_quantized or tensor.is_nested)
    if not plain or vars(tensor) or "numpy" not in sys.modules or tensor.untyped_storage().nbytes() < _LARGE:
        return tensor.__reduce_ex__(5)
    data = tensor.detach().resolve_conj().resolve_neg()
    if data.nbytes < _LARGE:
        return data.clone().requires_grad_(tensor.requires_grad).__reduce_ex__(5)
    order = sorted(range(data.dim()), key=data.stride, reverse=True)  # which keeps a transposed layout, uncopied
    dense = data.permute(order).contiguous()
    return _make_tensor, (
        dense.view(-1).view(torch.uint8).numpy(),
        data.dtype,
        dense.shape,
        order,
        tensor.requires_grad,
    )


def _make_tensor(data: Any, dtype: Any, shape: Any, order: list[int], requires_grad: bool) -> Any:
    import torch

    dense = torch.from_numpy(data).view(dtype).view(shape)
    return dense.permute([order.index(axis) for axis in range(len(order))]).detach().requires_grad_(requires_grad)
