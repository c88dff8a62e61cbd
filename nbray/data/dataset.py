"""Datasets, and the ways to make them."""

import builtins
import inspect
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from operator import index
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from nbray import api
from nbray.api.options import whole
from nbray.data import stages
from nbray.data.distributed import DistributedDataset
from nbray.data.fingerprint import fingerprint
from nbray.data.messages import Mode
from nbray.data.pipeline import Pipeline
from nbray.data.sources import Generated, Items
from nbray.data.stacking import stack

if TYPE_CHECKING:
    from torch.utils.data import IterableDataset

T = TypeVar("T")
U = TypeVar("U")
F = TypeVar("F")


def _function(owner: str, value: F) -> F:
    if not callable(value):
        advice = " Pass the generator function without calling it." if inspect.isgenerator(value) else ""
        raise TypeError(f"{owner} takes a function, not {type(value).__name__}.{advice}")
    return value


def _count(name: str, value: object, least: int) -> int:
    if value is None:
        raise TypeError(f"{name} must be a whole number, not None.")
    return whole({name: value}, name, least, least)


class Dataset(Generic[T]):
    """A recipe for a stream of elements. Each method returns a new dataset, and nothing runs until one is iterated.

    ds = data.from_items(paths).map(decode).shuffle(1000).batch(32)
    """

    def __init__(self, pipeline: Pipeline, dataset_id: str | None = None) -> None:
        self._pipeline, self._id = pipeline, dataset_id

    def _then(self, stage: stages.Stage) -> "Dataset[Any]":
        return Dataset(self._pipeline.then(stage))

    def map(self, function: Callable[[T], U]) -> "Dataset[U]":
        """Replaces each element with `function(element)`."""
        return self._then(stages.Map(_function("map", function)))

    def flat_map(self, function: Callable[[T], Iterable[U]]) -> "Dataset[U]":
        """Replaces each element with all those of `function(element)`."""
        return self._then(stages.FlatMap(_function("flat_map", function)))

    def filter(self, function: Callable[[T], object]) -> "Dataset[T]":
        """Keeps the elements for which `function(element)` is true."""
        return self._then(stages.Filter(_function("filter", function)))

    def shuffle(self, buffer_size: int, seed: int | None = None) -> "Dataset[T]":
        """Draws elements at random from a buffer. Each repetition has its own order; without a seed, each epoch too."""
        return self._then(stages.Shuffle(_count("buffer_size", buffer_size, 1), None if seed is None else index(seed)))

    def batch(
        self, size: int, drop_remainder: bool = False, *, collate: Callable[[list[T]], Any] = stack
    ) -> "Dataset[Any]":
        """Stacks `size` elements into one: arrays gain an axis, and tuples and dicts are stacked field by field."""
        return self._then(stages.Batch(_count("size", size, 1), bool(drop_remainder), _function("collate", collate)))

    def repeat(self, count: int | None = None) -> "Dataset[T]":
        """Goes through the dataset `count` times, or for ever."""
        return self._then(stages.Repeat(None if count is None else _count("count", count, 0)))

    def distribute(
        self,
        mode: Mode,
        *,
        num_workers: int | None = None,
        job_name: str | None = None,
        num_consumers: int | None = None,
        consumer_index: int | None = None,
        prefetch: int | str | None = None,
    ) -> DistributedDataset[T]:
        """Runs the pipeline on workers: `for batch in ds.distribute("distributed_epoch"): ...`.

        In "distributed_epoch" the workers share the work, and each element comes once. In "parallel_epochs" every
        worker makes the whole dataset. Consumers that give the same `job_name` share one stream, and with
        `num_consumers` they read it in lockstep. `prefetch` is how far the workers run ahead, in bytes or as "256MB".
        """
        given = {
            "num_workers": num_workers,
            "job_name": job_name,
            "num_consumers": num_consumers,
            "consumer_index": consumer_index,
            "prefetch": prefetch,
        }
        return DistributedDataset(self._pipeline, self._id, mode, given)

    def to_torch(self) -> "IterableDataset[Any]":
        """The same elements as a torch IterableDataset, with arrays as tensors."""
        from nbray.data.pytorch import Tensors

        return Tensors(self)

    def __iter__(self) -> Iterator[T]:
        return self._pipeline.run()

    def __repr__(self) -> str:
        return f"<Dataset {self._pipeline}>"


def _is_indexed(items: object) -> bool:
    """A mapping or a Series is indexed by its keys, pandas' groups by column, and a sparse matrix has no `len`."""
    if hasattr(items, "ngroups") or hasattr(items, "tocsr"):
        return False
    return hasattr(items, "__len__") and hasattr(items, "__getitem__") and not callable(getattr(items, "keys", None))


def _listed(name: str, items: Iterable[T]) -> list[T]:
    if isinstance(items, str | bytes):
        raise TypeError(f"{name} takes a collection, and was given one string. Put it in a list.")
    return list(items)


def from_items(items: Iterable[T]) -> Dataset[T]:
    """The items of a list, the rows of an array or a table, or those of anything with `len` and `[index]`."""
    if hasattr(items, "columns") and hasattr(items, "iloc"):
        items = items.to_dict("records")  # type: ignore[attr-defined]
    elif hasattr(items, "column_names") and hasattr(items, "to_pylist"):  # Arrow's [index] gives a column
        items = items.to_pylist()
    elif isinstance(items, list | str | bytes) or not _is_indexed(items):
        items = _listed("from_items", items)
    return Dataset(Pipeline(Items(items)))


def range(*bounds: int) -> Dataset[int]:
    """The numbers of Python's `range`."""
    return from_items(builtins.range(*bounds))


def from_generator(function: Callable[..., Iterable[T]], splits: Iterable[Any] | None = None) -> Dataset[T]:
    """The elements of `function(split)` for each split, which workers share out. Without splits, of `function()`."""
    arguments: list[tuple[Any, ...]] = [()] if splits is None else [(split,) for split in _listed("splits", splits)]
    return Dataset(Pipeline(Generated(_function("from_generator", function), arguments)))


def from_torch(dataset: Any) -> Dataset[Any]:
    """The elements of a torch Dataset. Workers share a map-style one; an IterableDataset is a single split."""
    from torch.utils.data import IterableDataset

    if isinstance(dataset, IterableDataset):
        return from_generator(partial(iter, dataset))
    if not hasattr(dataset, "__len__"):
        raise TypeError(f"from_torch needs the length of the dataset, and {type(dataset).__name__} has no __len__.")
    return Dataset(Pipeline(Items(dataset)))


def register(dataset: Dataset[Any]) -> str:
    """Keeps the dataset for the rest of the session, and returns its id. The same definition gets the same id."""
    if not isinstance(dataset, Dataset):
        raise TypeError(f"register takes a Dataset, before distribute, not {type(dataset).__name__}.")
    stored = api.put(dataset._pipeline)
    dataset_id = dataset._id or fingerprint(dataset._pipeline)
    api.put([stored], name=f"nbray.data/{dataset_id}")
    return dataset_id


def from_dataset_id(dataset_id: str) -> Dataset[Any]:
    """The dataset that was registered with this id, in any process of the session."""
    dataset_id = str(dataset_id).strip()
    try:
        named = api.get_object(f"nbray.data/{dataset_id}")
    except ValueError:
        raise ValueError(f"This session has no dataset {dataset_id!r}. Ids come from data.register(dataset).") from None
    return Dataset(api.get(api.get(named)[0]), dataset_id)
