"""The training data of XGBoost and LightGBM, which C code holds. It travels in the library's own binary format."""

import contextlib
import io
import pickle
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nbray.cells.variables.layout import CannotTravelError, Reduction

_State = tuple[list[tuple[str, Any]], Any]


@contextlib.contextmanager
def _scratch_file() -> Iterator[Path]:
    """LightGBM tells of each file that it reads or writes."""
    with tempfile.TemporaryDirectory(prefix="nbray-") as folder, contextlib.redirect_stdout(io.StringIO()):
        yield Path(folder, "data.bin")


def _state(value: Any, handle: str) -> _State:
    attributes = [(name, item) for name, item in vars(value).items() if name != handle]
    if vars(value)[handle] is None:
        return attributes, None
    with _scratch_file() as path:
        value.save_binary(path)
        return attributes, pickle.PickleBuffer(path.read_bytes())


def reduce_matrix(matrix: Any) -> Reduction:
    if type(matrix).__name__ != "DMatrix":
        raise CannotTravelError("XGBoost cannot save a quantised matrix")
    return Reduction(object.__new__, (type(matrix),), _state(matrix, "handle"), setter=set_matrix)


def set_matrix(matrix: Any, state: _State) -> None:
    with _scratch_file() as path:
        path.write_bytes(state[1])
        loaded = type(matrix)(path, silent=True)
    matrix.__dict__, loaded.__dict__ = dict(state[0], handle=loaded.handle), vars(matrix)  # `loaded` frees the old one.


def reduce_dataset(dataset: Any) -> Reduction:
    """It has no handle until it is first used."""
    return Reduction(object.__new__, (type(dataset),), _state(dataset, "_handle"), setter=set_dataset)


def set_dataset(dataset: Any, state: _State) -> None:
    attributes, loaded = dict(state[0]), type(dataset)(None)
    if state[1] is not None:
        with _scratch_file() as path:
            path.write_bytes(state[1])
            loaded = type(dataset)(path, params=attributes["params"]).construct()
        for name in ("init_score", "position"):  # The file lacks these.
            if attributes.get(name) is not None:
                loaded.set_field(name, attributes[name])
    dataset.__dict__, loaded.__dict__ = dict(attributes, _handle=loaded._handle), vars(dataset)
    if getattr(loaded, "_handle", None) is not None:  # A booster that is still training points to the old data.
        weakref.finalize(dataset, loaded._free_handle)
