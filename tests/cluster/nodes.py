"""A Ray cluster of several nodes on this machine.

Its keeper is this file, run as a script, so that Ray is imported only inside the sandbox's environment.
"""

import json
import os
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil

from benchmarks.ray_sandbox import ray_sandbox

STORE = 600 << 20

_SETTINGS = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500, "health_check_failure_threshold": 6}
"""So that the head notices a dead node in seconds."""


class Cluster:
    """Each node has one CPU, and a resource that has its name. The first is the head."""

    def __init__(self, env, keeper):
        self.env, self._keeper = env, keeper
        self._nodes = {}

    def add(self, name):
        print(name, file=self._keeper.stdin, flush=True)
        self.address, self._nodes[name] = json.loads(self._keeper.stdout.readline())

    def kill(self, name):
        """As when its machine loses power: every process goes at once."""
        roots = list(map(psutil.Process, self._nodes.pop(name, ())))
        for process in roots + [child for root in roots for child in root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def close(self):
        for name in reversed(list(self._nodes)):
            self.kill(name)


@contextmanager
def ray_cluster():
    command = [sys.executable, "-m", __name__]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    with ray_sandbox() as env, subprocess.Popen(command, cwd=root, env=os.environ | env, **pipes) as keeper:
        cluster = Cluster(env, keeper)
        try:
            cluster.add("head")
            yield cluster
        finally:
            cluster.close()
            keeper.kill()


def keep():
    """Starts a node for each name on standard input, and prints the cluster's address and the node's processes."""
    from ray import cluster_utils

    cluster = cluster_utils.Cluster()
    for name in map(str.strip, sys.stdin):
        options = {} if cluster.head_node else {"include_dashboard": False, "_system_config": _SETTINGS}
        node = cluster.add_node(num_cpus=1, resources={name: 100}, object_store_memory=STORE, **options)
        pids = [info.process.pid for infos in node.all_processes.values() for info in infos]
        print(json.dumps([cluster.address, pids]), flush=True)


if __name__ == "__main__":
    keep()
