"""Input pipelines for any Python iterable, run in the caller or on workers.

    ds = data.from_items(paths).map(decode).shuffle(1000).batch(32)
    for batch in ds.distribute("distributed_epoch"): ...

              splits                  refs of parcels
    worker <---------- dispatcher ------------------> consumer
       |      refs -->                                   ^
       +------------------ object store -----------------+

`dataset`, `sources` and `stages` describe a pipeline, and `pipeline` runs all of it or one split. `splits`, `outlet`
and `job` are the dispatcher's state, without I/O. It all stands on nbray's API, so it is the same on both engines.
"""

from nbray.data.dataset import (
    Dataset,
    from_dataset_id,
    from_generator,
    from_items,
    from_torch,
    range,
    register,
)
from nbray.data.distributed import DistributedDataset
from nbray.data.messages import JobRow, WorkerRow
from nbray.data.service import add_workers, jobs, workers

__all__ = [
    "Dataset",
    "DistributedDataset",
    "JobRow",
    "WorkerRow",
    "add_workers",
    "from_dataset_id",
    "from_generator",
    "from_items",
    "from_torch",
    "jobs",
    "range",
    "register",
    "workers",
]
