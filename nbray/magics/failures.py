"""Makes a remote cell's error again in the kernel."""

import contextlib

from nbray.cells.protocol import Failed
from nbray.wire.errors import unpack_exception


def rebuild(failed: Failed) -> BaseException:
    """Call it once the cell's variables have arrived, since the error's class may be among them."""
    for data in failed.pickles:
        with contextlib.suppress(Exception):  # unpickling runs the user's code
            return unpack_exception(data)
    # Its class is in a package that the kernel lacks.
    error: BaseException = type(failed.name, (Exception,), {"__module__": "remote"})(failed.message)
    return error
