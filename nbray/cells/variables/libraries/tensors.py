"""torch. A tensor is a view of a storage, as an array is of its owner."""

import ctypes
import sys
from typing import Any

from nbray.cells.variables.layout import CannotTravelError, Reduction, dict_of, reduce_by_protocol, set_attributes


def _storage_bytes(storage: Any) -> Any:
    import torch

    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def storage_behind(base: Any) -> Any:
    """The storage of the tensor that an array was made from, if that is what its base is."""
    torch = sys.modules.get("torch")
    return base.untyped_storage() if torch is not None and issubclass(type(base), torch.Tensor) else None


def storage_array(storage: Any) -> Any:
    return _storage_bytes(storage).numpy()


def _array_behind(storage: Any) -> Any:
    """The array of `torch.from_numpy`. torch does not say which it was, so it is looked for among the variables."""
    if "_nbray_array" not in vars(storage):
        from nbray.cells.variables import arrays

        borrowed = storage.device.type == "cpu" and not storage.resizable()
        values = list(vars(sys.modules["__main__"]).values()) if borrowed else []
        storage._nbray_array = arrays.owner_at(storage.data_ptr(), storage.nbytes(), values)
    return storage._nbray_array


def make_borrowed_storage(owner: Any, offset: int, size: int) -> Any:
    import torch

    from nbray.cells.variables import arrays

    storage: Any = torch.from_numpy(arrays.bytes_of(owner)[offset : offset + size]).untyped_storage()
    storage._nbray_array = (owner, offset)
    return storage


def keep(value: Any, state: Any) -> None:
    """All of its state is in the object that it was made from."""


def reduce_storage(storage: Any) -> Reduction:
    if place := _array_behind(storage):
        return Reduction(make_borrowed_storage, (*place, storage.nbytes()), (), setter=keep)
    content = None if storage.device.type == "cpu" else _storage_bytes(storage).cpu().numpy()
    return Reduction(
        make_storage, (storage.nbytes(), str(storage.device)), (storage.nbytes(), content), setter=set_storage
    )


def make_storage(size: int, device: str) -> Any:
    import torch

    return torch.empty(size, dtype=torch.uint8, device=device).untyped_storage()


def set_storage(storage: Any, state: tuple[int, Any]) -> None:
    import torch

    size, content = state
    if storage.nbytes() != size:
        storage.resize_(size)
    if content is not None:
        _storage_bytes(storage).copy_(torch.from_numpy(content))


def reduce_tensor(tensor: Any) -> Reduction | str:
    import torch

    if tensor.grad_fn is not None or tensor._backward_hooks:
        raise CannotTravelError("it is part of an autograd graph")
    plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    if not plain or tensor.is_quantized or tensor.is_meta or tensor.is_nested or tensor.is_conj() or tensor.is_neg():
        return reduce_by_protocol(tensor)
    place = (tensor.untyped_storage(), tensor.dtype, tensor.storage_offset(), tuple(tensor.shape), tensor.stride())
    return Reduction(
        make_tensor,
        (type(tensor), *place),
        (place, tensor.requires_grad, tensor.grad, dict_of(tensor)),
        setter=set_tensor,
    )


def make_tensor(cls: type, storage: Any, dtype: Any, *place: Any) -> Any:
    import torch

    tensor = torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *place)
    return tensor if cls is torch.Tensor else torch.Tensor._make_subclass(cls, tensor, False)


def set_tensor(tensor: Any, state: tuple[Any, ...]) -> None:
    import torch

    place, requires_grad, grad, attributes = state
    tensor.grad = None
    tensor.requires_grad_(False)
    tensor.data = make_tensor(torch.Tensor, *place)
    tensor.requires_grad_(requires_grad)
    tensor.grad = grad
    set_attributes(tensor, attributes)


def graph_leaves(value: Any) -> list[Any]:
    """The tensors that `value.backward()` would change."""
    torch = sys.modules.get("torch")
    if torch is None or not issubclass(type(value), torch.Tensor) or value.grad_fn is None:
        return []
    steps, todo = set(), [value.grad_fn]
    while todo:
        if (step := todo.pop()) is not None and step not in steps:
            steps.add(step)
            todo += [earlier for earlier, _ in step.next_functions]
    return [step.variable for step in steps if hasattr(step, "variable")] + [value._base, value.untyped_storage()]


def memory_of(value: Any) -> memoryview | None:
    """The bytes of a tensor's storage."""
    if type(value) is not getattr(sys.modules.get("torch"), "UntypedStorage", None):
        return None
    if value.device.type != "cpu" or not value.nbytes() or _array_behind(value):
        return None
    # Not through `numpy()`, after which a storage can never be resized.
    data: Any = (ctypes.c_ubyte * value.nbytes()).from_address(value.data_ptr())
    data.storage = value
    return memoryview(data).cast("B")
