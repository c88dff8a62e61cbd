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
    Target("start", "nbray", "dask", at_most=0.5),
    Target("round-trip", "nbray", "ray", at_most=0.25),
    Target("round-trip", "nbray-grpc", "ray-client", at_most=0.25),
    Target("round-trip", "nbray-on-ray", "ray-client", at_most=0.7),
    Target("tasks", "nbray", "ray", at_least=10),
    Target("tasks", "nbray-on-ray", "ray-client", at_least=1.5),
    Target("chain", "nbray", "ray", at_least=8),
    Target("actor-round-trip", "nbray", "ray", at_most=0.33),
    Target("actor-calls", "nbray", "ray", at_least=5),
    Target("upload", "nbray-grpc", "ray-client", at_least=12),
    Target("empty-cell", "nbray", "ipyparallel", at_most=0.5),
    Target("cell-with-variables", "nbray", "ipyparallel", at_most=0.2),
    Target("unchanged-time", "nbray", None, at_most=3),
    Target("unchanged-bytes", "nbray-grpc", None, at_most=0.1),
    Target("crowded-cell", "nbray", None, at_most=1.1),
    Target("heavy-cell", "nbray", None, at_most=1.1),
    Target("python-loop", "nbray", None, at_most=1.05),
]
