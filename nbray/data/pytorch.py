"""A dataset as torch's IterableDataset. Imported only when one is asked for."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy
import torch
from torch.utils.data import IterableDataset, get_worker_info


class Tensors(IterableDataset[Any]):  # type: ignore[misc, unused-ignore]
    def __init__(self, dataset: Iterable[Any]) -> None:
        self._dataset = dataset

    def __iter__(self) -> Iterator[Any]:
        if get_worker_info() is not None:
            raise ValueError(
                "Each of the DataLoader's workers would read the whole dataset. Leave its num_workers at 0, and use "
                "distribute('distributed_epoch', num_workers=...) before to_torch()."
            )
        return map(_as_tensors, self._dataset)


def _as_tensors(value: Any) -> Any:
    if isinstance(value, numpy.ndarray) and value.dtype.kind in "biufc":
        shareable = value.flags.writeable and value.dtype.isnative and min(value.strides, default=0) >= 0
        return torch.from_numpy(value if shareable else value.astype(value.dtype.newbyteorder("="), order="C"))
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*map(_as_tensors, value))
    if type(value) in (tuple, list):
        return type(value)(map(_as_tensors, value))
    if type(value) is dict:
        return {key: _as_tensors(item) for key, item in value.items()}
    return value
