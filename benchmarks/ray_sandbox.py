"""The environment for every test and benchmark that starts Ray."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nbray.cluster.sandbox import sandbox_environment


@contextmanager
def ray_sandbox() -> Iterator[dict[str, str]]:
    """Yield the environment variables under which Ray reaches nothing but 127.0.0.1.

    Set them before Ray is imported. The scratch HOME, with Ray's logs and token, is removed at the end.

        with ray_sandbox() as env:
            subprocess.run([sys.executable, "uses_ray.py"], env=os.environ | env)
    """
    # Not the default temporary folder: on macOS that is too long for Ray's socket paths.
    with tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp", ignore_cleanup_errors=True) as folder:
        # Ray Client's server starts a process for each client, which gRPC's fork handlers can crash.
        yield sandbox_environment(Path(folder)) | {"GRPC_ENABLE_FORK_SUPPORT": "0"}
