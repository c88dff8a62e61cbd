"""Each system behind one small interface, set up with two workers as its own documentation advises.

A system is imported only when it is started, because that is part of its time to a first result.
"""

import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import cache, partial
from urllib.parse import urlsplit

WORKERS = 2


class Unsupported(Exception):
    """This system cannot do this work."""


class System:
    counts_bytes = False
    """Whether all that the caller sends crosses the loopback interface, where it can be counted."""
    grows = True
    """Whether it is worth the time to run it at ten times the size."""

    def submit(self, function, *args):
        """Returns a handle. Handles from `submit` and `put` may be arguments."""
        raise Unsupported

    def get(self, handle):
        raise Unsupported

    def map(self, function, items):
        """One task for each item."""
        return [self.get(handle) for handle in [self.submit(function, item) for item in items]]

    def chain(self, function, value, length):
        for _ in range(length):
            value = self.submit(function, value)
        return self.get(value)

    def put(self, value):
        raise Unsupported

    def argument(self, value):
        """The way in which this system's guide passes data to one task."""
        return value

    def actor_method(self, cls, name):
        """Makes an actor, and returns a function that calls its method and returns a handle."""
        raise Unsupported

    def get_calls(self, handles):
        raise Unsupported

    def load_magics(self, shell):
        """Returns a function that runs source remotely: `run(source, sends=names, fetches=names)`."""
        raise Unsupported


class RayApi(System):
    def __init__(self, api):
        self.api = api
        self.get = self.get_calls = api.get
        self.put = api.put
        self._remote = cache(api.remote)

    def submit(self, function, *args):
        return self._remote(function).remote(*args)

    def map(self, function, items):
        remote = self._remote(function).remote
        return self.get([remote(item) for item in items])

    def actor_method(self, cls, name):
        actor = self._remote(cls).remote()
        return lambda: getattr(actor, name).remote()


class Nbray(RayApi):
    def load_magics(self, shell):
        shell.run_line_magic("load_ext", "nbray")
        return lambda source, sends=(), fetches=(): shell.run_cell(f"%%remote\n{source}").raise_error()


class Dask(System):
    def __init__(self, client, direct):
        self._client, self._direct = client, direct
        self.submit = partial(client.submit, pure=False)
        self.put = partial(client.scatter, direct=direct, hash=False)
        self.get = partial(client.gather, direct=direct)

    def argument(self, value):
        if isinstance(value, bytes) and len(value) < 1000:
            return value
        return self.put([value])[0]  # alone, a list would be scattered item by item

    def map(self, function, items):
        return self._client.gather(self._client.map(function, items, pure=False))

    def actor_method(self, cls, name):
        if not self._direct:  # its actors are called only at their worker's own address
            raise Unsupported
        actor = self._client.submit(cls, actor=True, pure=False).result()
        return lambda: getattr(actor, name)()

    def get_calls(self, handles):
        return [handle.result() for handle in handles]


class Ipyparallel(System):
    def __init__(self, client):
        self._balanced, self._first = client.load_balanced_view(), client[0]

    def submit(self, function, *args):
        return self._balanced.apply_async(function, *args)

    def get(self, handle):
        return handle.get()

    def chain(self, function, value, length):
        raise Unsupported  # a result cannot be an argument without coming back first

    def put(self, value):
        return value  # it has no store, so an argument is how data reaches a worker

    def load_magics(self, shell):
        engine = self._first
        engine.block = True
        engine.activate()

        def run(source, sends=(), fetches=()):
            if sends:
                engine.push({name: shell.user_ns[name] for name in sends})
            shell.run_cell(f"%%px\n{source}").raise_error()
            for name in fetches:
                shell.user_ns[name] = engine.pull(name)

        return run


@contextmanager
def _running(*command, **options):
    with subprocess.Popen([sys.executable, "-m", *map(str, command)], text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def _free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [sock.getsockname()[1] for sock in sockets]
    for sock in sockets:
        sock.close()
    return ports


@contextmanager
def nbray_local():
    import nbray

    with nbray.init("local", num_cpus=WORKERS):
        yield Nbray(nbray)


@contextmanager
def _distant(port, far):
    """The port, or one that leads to it with a delay."""
    if not far:
        yield port
        return
    with _running("benchmarks.delay", port, stdout=subprocess.PIPE) as proxy:
        yield int(proxy.stdout.readline())


@contextmanager
def nbray_served(*flags, far=False):
    os.environ["NBRAY_TOKEN"] = secrets.token_hex(16)
    with _running("nbray", "serve", "--port", 0, "--num-cpus", WORKERS, *flags, stdout=subprocess.PIPE) as server:
        import nbray

        url = server.stdout.readline().strip()
        port = urlsplit(url).port
        with _distant(port, far) as near, nbray.init(url.replace(f":{port}", f":{near}")):
            system = Nbray(nbray)
            system.counts_bytes = not flags  # Ray's own processes chat on loopback too
            system.grows = not (flags or far)
            yield system


@contextmanager
def ray_local():
    import ray

    with ray.init("local", num_cpus=WORKERS, include_dashboard=False):
        yield RayApi(ray)


@contextmanager
def ray_client(far=False):
    port, client_port = _free_ports(2)
    flags = [f"--num-cpus={WORKERS}", f"--port={port}", f"--ray-client-server-port={client_port}"]
    with _running("ray.scripts.scripts", "start", "--head", "--block", "--include-dashboard=false", *flags) as head:
        import ray

        # Ray Client waits seconds between its own tries, which would count against it.
        while socket.socket().connect_ex(("127.0.0.1", client_port)):
            if head.poll() is not None:
                raise RuntimeError("ray start failed")
            time.sleep(0.02)
        with _distant(client_port, far) as near, ray.init(f"ray://127.0.0.1:{near}"):
            yield RayApi(ray)


@contextmanager
def dask(far=False):
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with (
        LocalCluster(n_workers=WORKERS, threads_per_worker=1, **options) as cluster,
        _distant(urlsplit(cluster.scheduler_address).port, far) as near,
        Client(f"tcp://127.0.0.1:{near}" if far else cluster, direct_to_workers=not far) as client,
    ):
        yield Dask(client, direct=not far)


@contextmanager
def ipyparallel():
    import ipyparallel

    with ipyparallel.Cluster(n=WORKERS, controller_ip="127.0.0.1", controller_location="127.0.0.1") as client:
        yield Ipyparallel(client)


SYSTEMS = {
    "nbray": nbray_local,
    "nbray-grpc": nbray_served,
    "nbray-tls": partial(nbray_served, "--tls"),
    "nbray-far": partial(nbray_served, far=True),
    "nbray-on-ray": partial(nbray_served, "--ray", "local"),
    "ray": ray_local,
    "ray-client": ray_client,
    "dask": dask,
    "ipyparallel": ipyparallel,
    "ray-client-far": partial(ray_client, far=True),
    "dask-far": partial(dask, far=True),
}
