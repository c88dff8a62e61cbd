"""Makes the server a Ray driver: of the user's cluster, or of a private one."""

import importlib.util
import logging
import os
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil

from nbray.cluster.folders import private_folder
from nbray.cluster.sandbox import sandbox_environment
from nbray.wire.records import ServerConfig

_PATIENCE = 5.0
_AGENT = re.compile(r"ray::(Dashboard|RuntimeEnv)Agent|/ray/dashboard/agent\.py|/runtime_env/agent/main\.py")
_QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}


@contextmanager
def connect(address: str, config: ServerConfig) -> Iterator[dict[str, str]]:
    """Yields the variables that workers need. On the main thread: Ray's processes die with the one that made them."""
    if importlib.util.find_spec("ray") is None:
        raise ImportError("--ray needs Ray on the server: pip install ray")
    if config.memory_limit is not None:
        raise ValueError("--memory-limit does not apply on Ray, which watches each node's memory itself.")
    with _private(config) if address == "local" else _joined(address, config) as env:
        yield env


@contextmanager
def _private(config: ServerConfig) -> Iterator[dict[str, str]]:
    for flag, count in (("--num-cpus", config.num_cpus), ("--num-gpus", config.num_gpus)):
        if count is not None and count % 1:
            raise ValueError(f"{flag} must be a whole number on Ray, not {count}.")
    home = os.path.expanduser("~")
    with private_folder() as folder:
        os.environ.update(sandbox_environment(folder))
        import ray

        try:
            context = ray.init(
                "local",
                num_cpus=None if config.num_cpus is None else int(config.num_cpus),
                num_gpus=None if config.num_gpus is None else int(config.num_gpus),
                resources=config.resources,
                object_store_memory=config.object_store_memory,
                object_spilling_directory=config.spill_dir,
                include_dashboard=False,
                **_QUIET,
            )
        finally:
            os.environ["HOME"] = home
        with context:
            (folder / "stragglers").write_text(" ".join(map(str, _rays_agents())))
            yield {"HOME": home}  # the scratch one is for Ray's own processes


def _rays_agents() -> Iterator[int]:
    """Unlike Ray's other processes, these outlive a killed driver by about a minute."""
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if _AGENT.search(" ".join(process.cmdline()[:3])):
                yield process.pid


@contextmanager
def _joined(address: str, config: ServerConfig) -> Iterator[dict[str, str]]:
    if config != ServerConfig():
        raise ValueError(
            "A Ray cluster has its own resources and object store: set them with `ray start`, not with `nbray serve`."
        )
    if address != "auto":
        _knock(address)
    os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"
    import ray

    try:
        context = ray.init(address, **_QUIET)
    except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
        raise ConnectionError(
            f"Cannot join the Ray cluster at {address}: {error}\nThe server must run on one of its nodes. "
            "`ray start --address HOST:PORT --num-cpus 0` makes this machine one."
        ) from None
    with context:
        yield {}


def _knock(address: str) -> None:
    """Ray itself would try a wrong address for minutes."""
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdecimal() or int(port) > 65535:
        raise ValueError(f"--ray takes auto, local, or the head's HOST:PORT (the port is often 6379), not {address!r}.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _PATIENCE).close()
    except OSError as error:
        raise ConnectionError(f"No Ray head answers at {address}: {error}. `ray start --head` starts one.") from None
