"""Real servers for tests, and ways to wait for them."""

import os
import secrets
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass

import psutil

import nbray
from benchmarks.ray_sandbox import ray_sandbox


@dataclass
class Served:
    url: str
    token: str
    pid: int

    @property
    def env(self):
        return {"NBRAY_ADDRESS": self.url, "NBRAY_TOKEN": self.token}

    @property
    def port(self):
        return int(self.url.partition("?")[0].rpartition(":")[2])


@contextmanager
def serve(*flags, cwd=None, env=None, token=None):
    """`nbray serve` on a free port of loopback. It has 2 CPUs unless the flags say otherwise, or name a Ray cluster."""
    token = token or secrets.token_hex(16)
    joins_cluster = "--ray" in flags and "local" not in flags
    command = [
        sys.executable,
        "-P",
        "-m",
        "nbray",
        "serve",
        "--port",
        "0",
        *([] if joins_cluster else ["--num-cpus", "2"]),
    ]
    with subprocess.Popen(
        [*command, *map(str, flags)],
        cwd=cwd,
        env={**os.environ, **(env or {}), "NBRAY_TOKEN": token},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            url = process.stdout.readline().strip()
            assert url.startswith("nbray://"), f"nbray serve printed {url!r} and exited with {process.poll()}"
            yield Served(url, token, process.pid)
        finally:
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()


@contextmanager
def serve_on_ray(*flags, cwd=None, env=None):
    with ray_sandbox() as sandbox, serve("--ray", "local", *flags, cwd=cwd, env=sandbox | (env or {})) as server:
        yield server


ENGINES = ["local", "grpc", "on_ray"]


@contextmanager
def connected_to(engine):
    """This process, to a server of its own with 2 CPUs."""
    nbray.shutdown()
    if engine == "local":
        with nbray.init("local", num_cpus=2):
            yield
    else:
        with (serve_on_ray if engine == "on_ray" else serve)() as server, nbray.init(server.url, token=server.token):
            yield


def wait_until(condition, timeout=30):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not true after {timeout} s"
        time.sleep(0.01)
    return value


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
