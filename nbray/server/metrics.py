"""`--metrics-port`: Prometheus metrics at /metrics, and a health check at /health. No name from users' code appears."""

import asyncio
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from wsgiref.simple_server import WSGIRequestHandler, make_server

from prometheus_client import CollectorRegistry, ProcessCollector, make_wsgi_app
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import ThreadingWSGIServer
from prometheus_client.registry import Collector

from nbray.server.core import Server

T = TypeVar("T")

_PATIENCE = 5.0
_RESOURCES = ("CPU", "GPU", "memory")
"""The names of custom resources are the users' own."""


def _labelled(family: Any, name: str, text: str, label: str, values: dict[str, Any]) -> Metric:
    metric: Metric = family(name, text, labels=[label])
    for key, value in values.items():
        metric.add_metric([key], value)  # type: ignore[attr-defined]
    return metric


def _metrics(server: Server) -> list[Metric]:
    sessions = server.sessions.values()
    ended = {state: n + sum(s.ledger.count(state) for s in sessions) for state, n in server.past_tasks.items()}
    running = len(server.tables.running(None))
    live = {"running": running, "waiting": len(server.tasks.live) - running}
    nodes = [node for node in server.engine.nodes() if node.alive]
    total = {name: sum(node.total.get(name, 0) for node in nodes) for name in _RESOURCES}
    free = {name: sum(node.available.get(name, 0) for node in nodes) for name in _RESOURCES}
    clients = Counter("absent" if s.absent_since else "connected" for s in sessions if s.client is not None)
    store = server.engine.store_usage()
    held = {"memory": store.used, "disk": store.spilled}
    return [
        _labelled(CounterMetricFamily, "nbray_tasks_ended", "Tasks and calls that have ended.", "state", ended),
        _labelled(GaugeMetricFamily, "nbray_tasks", "Tasks and calls that have not ended.", "state", live),
        _labelled(GaugeMetricFamily, "nbray_resources", "Resources of the living nodes.", "resource", total),
        _labelled(GaugeMetricFamily, "nbray_resources_free", "Resources that nothing holds.", "resource", free),
        _labelled(GaugeMetricFamily, "nbray_sessions", "Sessions.", "client", {"connected": 0, "absent": 0} | clients),
        _labelled(GaugeMetricFamily, "nbray_store_bytes", "Bytes of large objects.", "where", held),
        GaugeMetricFamily("nbray_store_capacity_bytes", "The object store's size.", store.capacity),
        GaugeMetricFamily("nbray_objects", "Objects, with functions and blobs.", len(server.objects.table)),
        GaugeMetricFamily("nbray_actors", "Living actors.", len(server.actors.living())),
        GaugeMetricFamily("nbray_workers", "Workers that belong to a session.", len(server.roster.living)),
        GaugeMetricFamily("nbray_nodes", "Living nodes.", len(nodes)),
        CounterMetricFamily("nbray_worker_exits", "Workers that have exited, for any cause.", server.roster.deaths),
    ]


class _Quiet(WSGIRequestHandler):
    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def serving_metrics(server: Server, port: int) -> Iterator[int]:
    """On loopback, from a thread, which asks the event loop: a server that is stuck is reported as not well."""
    loop = asyncio.get_running_loop()

    def on_loop(function: Callable[[Server], T]) -> T:
        async def call() -> T:
            return function(server)

        return asyncio.run_coroutine_threadsafe(call(), loop).result(_PATIENCE)

    class ServerCollector(Collector):
        def collect(self) -> list[Metric]:
            return on_loop(_metrics)

    registry = CollectorRegistry()
    registry.register(ServerCollector())
    ProcessCollector(registry=registry)
    metrics = make_wsgi_app(registry)

    def app(environ: dict[str, Any], start: Callable[..., Any]) -> Iterable[bytes]:
        if environ["PATH_INFO"] not in ("/health", "/healthz"):
            return metrics(environ, start)  # type: ignore[no-any-return]
        try:
            problem = on_loop(Server.problem)
        except TimeoutError:
            problem = f"The server has not answered for {_PATIENCE:g} s."
        start("503 Service Unavailable" if problem else "200 OK", [("Content-Type", "text/plain; charset=utf-8")])
        return [f"{problem or 'ok'}\n".encode()]

    try:
        http = make_server("127.0.0.1", port, app, ThreadingWSGIServer, _Quiet)
    except OSError as error:
        raise OSError(
            f"Cannot serve metrics on port {port}: {error.strerror}. Choose another --metrics-port."
        ) from None
    with http:
        threading.Thread(target=http.serve_forever, name="nbray-metrics", daemon=True).start()
        try:
            yield http.server_port
        finally:
            http.shutdown()
