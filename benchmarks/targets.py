"""What nbray aims for: a figure, or its ratio to a peer's figure from the same run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    workload: str
    system: str
    peer: str | None
    at_most: float | None = None
    at_least: float | None = None

    def is_met_by(self, value):
        return value >= self.at_least if self.at_most is None else value <= self.at_most


TARGETS = [
    Target("start", "nbray", "dask", at_most=0.33),
    Target("round-trip", "nbray", "ray", at_most=0.2),
    Target("round-trip", "nbray-grpc", "ray-client", at_most=0.2),
    Target("round-trip", "nbray-on-ray", "ray-client", at_most=0.7),
    Target("tasks", "nbray", "ray", at_least=15),
    Target("tasks", "nbray-grpc", "ray-client", at_least=20),
    Target("tasks", "nbray-on-ray", "ray-client", at_least=1.5),
    Target("chain", "nbray", "ray", at_least=10),
    Target("actor-round-trip", "nbray", "ray", at_most=0.3),
    Target("actor-calls", "nbray", "ray", at_least=8),
    Target("upload", "nbray-grpc", "ray-client", at_least=18),
    Target("upload", "nbray-grpc", "dask", at_least=0.6),
    Target("download", "nbray-grpc", "dask", at_least=1),
    Target("upload", "nbray", "ray", at_least=1),
    Target("download", "nbray", "ray", at_least=1),
    Target("memory", "nbray", "dask", at_most=0.6),
    Target("idle", "nbray", None, at_most=0.5),
    Target("idle", "nbray-grpc", None, at_most=0.5),
    Target("import-time", "nbray", None, at_most=50),
    Target("load-ext", "nbray", None, at_most=150),
    Target("empty-cell", "nbray", "ipyparallel", at_most=0.33),
    Target("cell-with-variables", "nbray", "ipyparallel", at_most=0.2),
    Target("unchanged-time", "nbray", None, at_most=3),
    Target("unchanged-bytes", "nbray-grpc", None, at_most=0.1),
    Target("crowded-cell", "nbray", None, at_most=1.1),
    Target("heavy-cell", "nbray", None, at_most=1.1),
    Target("python-loop", "nbray", None, at_most=1.05),
]
