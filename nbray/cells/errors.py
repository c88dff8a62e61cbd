"""A cell's error, carried between a shell and the kernel."""

import contextlib
import pickle

from nbray.cells.protocol import Failed
from nbray.wire.errors import Portable, pack_exception, unpack_exception
from nbray.wire.serialization import noting_refs


def pickles_of(error: BaseException) -> list[bytes]:
    """The error with its class by name, which keeps a notebook class's identity, and with its class by value."""
    pickles = []
    with contextlib.suppress(Exception), noting_refs():  # pickling runs the user's code
        pickles.append(pickle.dumps(Portable(error)))
    with contextlib.suppress(Exception):
        pickles.append(pack_exception(error))
    return pickles


def unpickle(pickles: list[bytes]) -> BaseException | None:
    """Call it once the cell's variables have arrived, since the error's class may be among them."""
    for data in pickles:
        with contextlib.suppress(Exception):  # unpickling runs the user's code
            return unpack_exception(data)
    return None


def rebuild(failed: Failed) -> BaseException:
    """If the error's class is in a package that this side lacks, one of the same name takes its place."""
    error = unpickle(failed.pickles)
    if error is None:
        error = type(failed.name, (Exception,), {"__module__": "remote"})(failed.message)
    return error
