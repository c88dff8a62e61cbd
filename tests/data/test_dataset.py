"""Datasets in the caller, with no server."""

import dataclasses
import os
import pickle
import subprocess
import sys
from collections import Counter, namedtuple
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import nbray
from nbray import data
from nbray.data.fingerprint import fingerprint
from nbray.data.permutation import permuted
from nbray.wire.serialization import dumps


def test_stages_apply_in_order():
    ds = data.range(6).flat_map(lambda x: [x, x]).map(lambda x: x * 10).filter(lambda x: x > 20).batch(4).repeat(2)
    assert [batch.tolist() for batch in ds] == [[30, 30, 40, 40], [50, 50]] * 2


def test_drop_remainder_drops_only_the_short_batch():
    assert [len(batch) for batch in data.range(10).batch(4, drop_remainder=True)] == [4, 4]


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ((x for x in "ab"), ["a", "b"]),
        ({"k": 1}, ["k"]),
        (pd.Series([5, 6], index=[1, 0]), [5, 6]),
        (pd.DataFrame({"a": [1, 2]}), [{"a": 1}, {"a": 2}]),
        (pa.table({"a": [1, 2], "b": [3, 4]}), [{"a": 1, "b": 3}, {"a": 2, "b": 4}]),
        (np.arange(2), [0, 1]),
    ],
)
def test_from_items_can_be_read_twice(items, expected):
    ds = data.from_items(items)
    assert list(ds) == list(ds) == expected


def test_a_generator_is_called_with_each_split():
    assert list(data.from_generator(range, splits=[2, 3])) == [0, 1, 0, 1, 2]
    assert list(data.from_generator(lambda: "ab")) == ["a", "b"]


def test_a_seed_fixes_the_order_and_each_repetition_has_its_own():
    ds = data.range(100).shuffle(50, seed=1).repeat(2)
    order = list(ds)
    assert order == list(ds)
    assert order[:100] != order[100:]
    assert sorted(order[:100]) == sorted(order[100:]) == list(range(100))


def test_without_a_seed_each_epoch_has_its_own_order():
    ds = data.range(100).shuffle(100)
    assert list(ds) != list(ds)


def test_repeating_for_ever_ends_only_if_there_is_nothing_to_repeat():
    assert list(islice(data.range(2).repeat(), 5)) == [0, 1, 0, 1, 0]
    assert list(data.range(0).repeat()) == []


@pytest.mark.parametrize("stage", ["map", "filter", "flat_map"])
def test_a_stray_stop_iteration_does_not_end_the_data_quietly(stage):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(getattr(data.range(3), stage)(lambda _: next(iter(()))))


def test_batch_stacks_nested_structures():
    Pair = namedtuple("Pair", "image label")
    Box = dataclasses.make_dataclass("Box", ["width"], frozen=True)

    def make(i):
        return {"pair": Pair(np.full((2, 3), i, "uint8"), i), "name": str(i), "ids": [i, i], "more": (Box(i / 2), None)}

    (batch,) = data.range(4).map(make).batch(4)
    assert (batch["pair"].image.shape, batch["pair"].image.dtype) == ((4, 2, 3), np.uint8)
    assert batch["pair"].label.tolist() == [0, 1, 2, 3]
    assert batch["name"] == ["0", "1", "2", "3"]
    assert batch["ids"].shape == (4, 2)
    assert batch["more"][0].width.tolist() == [0, 0.5, 1, 1.5]
    assert batch["more"][1] == [None] * 4


@pytest.mark.parametrize(
    "hashes", [[2**63 + 1, 1], [2**63 + 1, -1], [[2**64 - 1, 0]], [np.uint64(2**60 + 1), np.int8(1)]]
)
def test_batch_keeps_every_digit_of_whole_numbers(hashes):
    (batch,) = data.from_items(hashes).batch(2)
    assert repr(batch.tolist()) == repr([int(x) if isinstance(x, np.integer) else x for x in hashes])


def test_ragged_arrays_name_the_field_and_the_way_out():
    ds = data.range(1, 3).map(lambda n: {"x": np.zeros(n)})
    with pytest.raises(ValueError, match=r"element\['x'\].*\(1,\) and \(2,\).*collate=list"):
        list(ds.batch(2))
    assert [len(batch) for batch in ds.batch(2, collate=list)] == [2]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: data.from_items("photos/"), "one string"),
        (lambda: data.from_generator(x for x in "a"), "without calling it"),
        (lambda: data.range(3).batch(0), "at least 1"),
        (lambda: data.range(3).map(3), "takes a function"),
        (lambda: data.range(3).distribute("epoch"), "'distributed_epoch'"),
        (lambda: data.range(3).distribute("parallel_epochs", num_workers=0), "at least 1"),
        (lambda: data.range(3).distribute("parallel_epochs", prefetch="lots"), "not a size"),
        (lambda: data.range(3).distribute("parallel_epochs", num_consumers=2), "consumer_index"),
        (lambda: data.range(3).distribute("parallel_epochs", num_consumers=2, consumer_index=0), "job_name"),
        (lambda: data.range(3).distribute("parallel_epochs", job_name="a", num_consumers=2, consumer_index=2), "to 1"),
    ],
)
def test_a_mistake_is_refused_at_once(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_asking_for_jobs_starts_nothing():
    nbray.shutdown()
    assert data.jobs() == data.workers() == []
    assert not nbray.is_initialized()


@pytest.mark.parametrize(("size", "block"), [(0, 1), (1, 1), (7, 3), (257, 1), (1000, 1), (5003, 4)])
def test_a_permutation_visits_every_position_once(size, block):
    assert sorted(permuted(range(size), size, block, "seed")) == list(range(size))


def test_a_permutation_spreads_neighbours_evenly():
    tenths = Counter(position // 100_000 for position in permuted(range(10_000), 1_000_000, 1, "seed"))
    assert all(880 < tenths[tenth] < 1120 for tenth in range(10))


DEFINITION = """
import dataclasses, enum, numpy, pathlib
from nbray import data
from nbray.data.fingerprint import fingerprint
class Kind(enum.Enum): A = 1
@dataclasses.dataclass
class Scale:
    by: int
    def __call__(self, x): return x * self.by, Kind.A
words, table = {"a", "b", "c", "d"}, numpy.arange(5)
def known(x): return x in words or x in {"x", "y", "z"} or table[0] or known(x)
print(fingerprint(data.from_items([pathlib.Path("a"), ("b", 1)]).filter(known).map(Scale(2)).batch(2)._pipeline))
"""


def test_the_same_definition_has_the_same_id_in_every_process():
    def id_of(source, seed):
        env = os.environ | {"PYTHONHASHSEED": seed}
        return subprocess.run([sys.executable, "-c", source], env=env, capture_output=True, check=True).stdout

    assert id_of(DEFINITION, "1") == id_of("\n\n" + DEFINITION, "2") != id_of(DEFINITION.replace("x *", "x +"), "1")


def test_a_dataset_keeps_its_id_when_it_travels():
    table = np.arange(12).reshape(3, 4)
    tables = table[:, ::2], table.T, table[0, ::2], np.array(3), table.astype("datetime64[D]"), table.astype(object)
    frame = pd.DataFrame({"a": [1, 2], "b": ["x", "y"]})
    pipeline = data.from_items(frame).map(lambda _: (tables, frame)).batch(2)._pipeline
    assert fingerprint(pickle.loads(dumps(pipeline))) == fingerprint(pipeline)


def test_any_difference_in_the_definition_changes_the_id():
    def scaled(by):
        return data.range(4).map(lambda x: x * by)

    datasets = [
        *map(scaled, [1, 2, 2.0, np.zeros((2, 3)), np.zeros((3, 2)), np.ones((3, 2)), {"a": 1}, {"a": 2}]),
        *map(data.from_items, [[1, 2], [2, 1], [(1, 2)], [[1, 2]]]),
        data.range(4),
        data.range(5),
        data.range(4).map(abs),
        data.range(4).filter(abs),
        data.range(4).shuffle(2, seed=1),
        data.range(4).shuffle(2, seed=2),
    ]
    assert len({fingerprint(ds._pipeline) for ds in datasets}) == len(datasets)


def test_groups_and_sparse_rows_are_items():
    import pandas as pd
    from scipy.sparse import csr_matrix

    groups = pd.DataFrame({"k": [1, 1, 2]}).groupby("k")
    assert [(key, len(rows)) for key, rows in data.from_items(groups)] == [(1, 2), (2, 1)]
    assert [row.sum() for row in data.from_items(csr_matrix([[1, 0], [0, 2]]))] == [1, 2]
