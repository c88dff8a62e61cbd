"""A private folder that goes with its process, however that ends."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# The subshell is nobody's child, since Ray kills a worker's children. It lets the folder's other users die first.
_JANITOR = """
exec 3<&0
(read -r _ <&3; [ -e "$0" ] || exit; kill -s KILL $(cat "$0/stragglers"); sleep 1; rm -rf -- "$0") &
"""


@contextmanager
def private_folder() -> Iterator[Path]:
    """If this process is killed, so are those whose pids are in the folder's file `stragglers`."""
    # Not the default temporary folder: on macOS that is too long for the paths of sockets.
    folder = tempfile.mkdtemp(prefix="nbray-", dir="/tmp")
    with subprocess.Popen(
        ["/bin/sh", "-c", _JANITOR, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as janitor:
        janitor.wait()
        try:
            yield Path(folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
