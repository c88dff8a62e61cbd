"""A dataset that is read from workers."""

from typing import TYPE_CHECKING, Any, Generic, TypeVar, get_args

from nbray import api
from nbray.api import options, streams
from nbray.data.consumer import Epoch, Subscription
from nbray.data.fingerprint import fingerprint
from nbray.data.messages import Mode, Request
from nbray.data.pipeline import Pipeline
from nbray.data.worker import in_rounds
from nbray.wire.units import parse_size

if TYPE_CHECKING:
    from torch.utils.data import IterableDataset

T = TypeVar("T")

PREFETCH = 64 << 20


class DistributedDataset(Generic[T]):
    """What `distribute` returns. Each iteration over it is an epoch. It can be passed to tasks and actors."""

    def __init__(self, pipeline: Pipeline, dataset_id: str | None, mode: Mode, given: options.Given) -> None:
        if mode not in get_args(Mode):
            raise ValueError(
                "The mode is 'distributed_epoch' (each element comes once) or 'parallel_epochs' (every worker makes "
                f"the whole dataset), not {mode!r}."
            )
        self._pipeline, self._dataset_id, self._mode = pipeline, dataset_id, mode
        self._name = options.text(given, "job_name") or None
        self._workers = options.whole(given, "num_workers", 0, least=1)
        self._consumers = options.whole(given, "num_consumers", 0, least=1) or None
        self._index = options.whole(given, "consumer_index", 0, least=0)
        self._prefetch = None if given["prefetch"] is None else parse_size(given["prefetch"])
        self._left = [0]
        if (self._consumers is None) != (given["consumer_index"] is None):
            raise ValueError("num_consumers and consumer_index go together: give both, or neither.")
        if self._consumers and not self._name:
            raise ValueError("Consumers in lockstep find each other by job_name, so num_consumers needs one.")
        if self._consumers and self._index >= self._consumers:
            raise ValueError(f"consumer_index must be from 0 to {self._consumers - 1}, not {self._index}.")

    def __iter__(self) -> Epoch[T]:
        pipeline, resources = self._pipeline, api.cluster_resources()
        stored = api.put(pipeline)
        outline = in_rounds(pipeline, self._consumers).outline()
        useful = -(-outline.size // outline.step) if self._mode == "distributed_epoch" else float("inf")
        default_prefetch = int(min(PREFETCH, resources.get("object_store_memory", float("inf")) / 4))
        request = Request(
            name=self._name,
            dataset_id=self._dataset_id or (self._name and fingerprint(pipeline)),
            dataset=str(pipeline),
            outline=outline,
            mode=self._mode,
            num_workers=self._workers or max(1, int(min(resources.get("CPU", 1), useful))),
            num_consumers=self._consumers,
            prefetch=default_prefetch if self._prefetch is None else self._prefetch,
        )
        return Epoch(Subscription(request, stored, self._index, self._left, streams.imported_by(*pipeline.functions)))

    def to_torch(self) -> "IterableDataset[Any]":
        """The same elements as a torch IterableDataset, with arrays as tensors."""
        from nbray.data.pytorch import Tensors

        return Tensors(self)

    def __repr__(self) -> str:
        return f"<Dataset {self._pipeline}.distribute({self._mode!r})>"
