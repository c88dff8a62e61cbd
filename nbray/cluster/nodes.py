"""The cluster's nodes, as Ray last described them."""

import re
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait

import ray
from ray._private.state import available_resources_per_node  # Ray's DeveloperAPI, and exported nowhere else

from nbray.wire.records import Node

_FRESH = 0.02
_PATIENCE = 0.25

_GROUP_RESOURCE = re.compile(r"_group_(\d+_)?[0-9a-f]{36}$")
"""Ray's bookkeeping for placement groups."""


def _plain(resources: dict[str, float]) -> dict[str, float]:
    return {name: amount for name, amount in resources.items() if amount > 0 and not _GROUP_RESOURCE.search(name)}


def _survey() -> list[Node]:
    available = available_resources_per_node()
    return [
        Node(
            node["NodeID"],
            node["NodeManagerHostname"],
            node["NodeManagerAddress"],
            node["Alive"],
            _plain(node["Resources"]),
            _plain(available.get(node["NodeID"], {})),
        )
        for node in ray.nodes()
    ]


class Nodes:
    """Asking takes about a millisecond. If Ray's head is slow, the server goes on with the last answer."""

    def __init__(self) -> None:
        self._known, self._expires = _survey(), 0.0
        self._thread = ThreadPoolExecutor(1, "nbray-nodes")
        self._asking: Future[list[Node]] | None = None

    def __call__(self) -> list[Node]:
        if self._asking is not None and self._asking.done():  # a late answer, and perhaps an old one
            self._asking = None
        if self._asking is None and time.monotonic() >= self._expires:
            self._asking = self._thread.submit(_survey)
            if wait([self._asking], _PATIENCE).done and self._asking.exception() is None:
                self._known = self._asking.result()
            self._expires = time.monotonic() + _FRESH
        return self._known
