import pickle
from collections import OrderedDict, namedtuple

import numpy as np
import pytest

from nbray.api.snapshots import Encoder
from nbray.data.columns import as_table
from nbray.wire.serialization import dumps

Point = namedtuple("Point", "x y")


def cyclic(i):
    items = [i]
    items.append(items)
    return items


def described(value):
    if isinstance(value, np.ndarray):
        return type(value), value.dtype, value.shape, value.tolist(), value.flags.f_contiguous, value.flags.writeable
    if isinstance(value, dict):
        return type(value), [(repr(key), described(item)) for key, item in value.items()]
    if isinstance(value, tuple):
        return type(value), list(map(described, value))
    return type(value), repr(value)


@pytest.mark.parametrize(
    "make",
    [
        lambda i: {"x": np.full(3, i, "float32"), "y": (i, str(i), np.int8(i), [i, None])},
        lambda i: {"a": 1, "b": 2} if i % 2 else {"b": 2, "a": 1},
        lambda i: {1: 0} if i % 2 else {True: 0},
        lambda i: (1.0, ()) if i % 2 else (1, {}),
        lambda i: (0,) * i,
        lambda i: np.arange(i),
        lambda i: np.array(i),
        lambda i: np.zeros((2, 0)),
        lambda i: np.zeros(2, "int8" if i % 2 else "float64"),
        lambda i: np.arange(3, dtype=">i4"),
        lambda i: np.ones((2, 3), order="F" if i % 2 else "C"),
        lambda i: np.array([(i, "a")], dtype=[("n", int), ("s", "U1")]),
        lambda i: np.array([[i], "a"], dtype=object),
        lambda i: np.array(["2020-01-01"], dtype="datetime64[D]"),
        lambda i: np.ma.masked_equal([0, i], 0),
        lambda i: Point(i, np.full(10_000, i)),
        lambda i: OrderedDict(a=i) if i > 5 else i,
        cyclic,
    ],
)
def test_elements_arrive_just_as_they_were_made(make):
    encode = Encoder(may_borrow=True).encode
    arrived = pickle.loads(dumps(as_table([encode(make(i))[0] for i in range(12)])))
    assert list(map(described, arrived)) == [described(make(i)) for i in range(12)]


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: {"k": [x]}, lambda x: Point(x, 0)])
@pytest.mark.parametrize("value", [np.zeros(100_000, "uint8"), bytes(100_000), "a" * 100_000], ids=type)
def test_an_elements_size_is_close_to_its_bytes(wrap, value):
    assert 100_000 <= Encoder(may_borrow=True).encode(wrap(value))[1] < 101_000
