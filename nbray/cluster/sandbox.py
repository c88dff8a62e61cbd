"""The environment in which a private Ray reaches nothing but 127.0.0.1."""

import secrets
import site
from pathlib import Path


def sandbox_environment(folder: Path) -> dict[str, str]:
    """Prepare the empty `folder` and return the variables to set before Ray is imported.

    Ray keeps its sockets under `folder`, so its path must be short.
    """
    # Without this file in its HOME, a head asks cloud metadata addresses where it runs, usage statistics or not.
    (folder / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    token = folder / ".ray" / "auth_token"
    token.parent.mkdir(mode=0o700)
    token.write_text(secrets.token_hex(32))
    return {
        "HOME": str(folder),
        "PYTHONUSERBASE": site.getuserbase(),  # or what `pip install --user` has installed would go with HOME
        "RAY_TMPDIR": str(folder),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN_PATH": str(token),
        "RAY_USAGE_STATS_ENABLED": "0",
        # A head made by `ray start` reports that its statistics are off. This is no URL, so nothing is sent.
        "RAY_USAGE_STATS_REPORT_URL": "nowhere",
        # Despite its name, this keeps Ray's own address on loopback on Linux too.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        # Otherwise any call after a failed connection starts a new cluster.
        "RAY_ENABLE_AUTO_CONNECT": "0",
    }
