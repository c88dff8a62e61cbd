import os
import re
import shutil
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import nbray
from nbray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy
from tests.cluster.nodes import ray_cluster
from tests.kernels import Kernel
from tests.servers import serve, wait_until

MB = 10**6


def node_named(name):
    return next((node["NodeID"] for node in nbray.nodes() if name in node["Resources"] and node["Alive"]), None)


def on(name, function):
    return nbray.remote(function).options(resources={name: 1})


def preferring(node):
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=True)}


@pytest.fixture(scope="module")
def cluster():
    with ray_cluster() as cluster:
        yield cluster


@pytest.fixture(scope="module", autouse=True)
def server(cluster):
    """It joins while the head is the only node, so that it is on that one."""
    nbray.shutdown()
    with serve("--ray", cluster.address, env=cluster.env) as server, nbray.init(server.url, token=server.token):
        for name in ("left", "right"):
            cluster.add(name)
        wait_until(lambda: node_named("left") and node_named("right"), timeout=60)
        yield server


@pytest.fixture
def where():
    return nbray.remote(lambda: nbray.get_runtime_context().get_node_id())


def test_plain_tasks_run_on_every_node(tmp_path):
    @nbray.remote
    def meet(number):
        (tmp_path / str(number)).touch()
        while len(os.listdir(tmp_path)) < 3:
            time.sleep(0.01)
        return nbray.get_runtime_context().get_node_id()

    expected = {node_named(name) for name in ("head", "left", "right")}
    assert set(nbray.get([meet.remote(number) for number in range(3)], timeout=60)) == expected
    assert nbray.cluster_resources()["CPU"] == 3


def test_a_strict_spread_group_has_a_bundle_on_each_node(where):
    group = nbray.util.placement_group([{"CPU": 1}] * 3, strategy="STRICT_SPREAD")
    refs = [where.options(scheduling_strategy=PlacementGroupSchedulingStrategy(group, i)).remote() for i in range(3)]
    assert len(set(nbray.get(refs, timeout=60))) == 3
    nbray.util.remove_placement_group(group)


@pytest.mark.parametrize("node", ["ab" * 28, "not an id"])
def test_a_task_that_insists_on_an_unknown_node_fails(where, node):
    ref = where.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote()
    with pytest.raises(nbray.exceptions.TaskUnschedulableError):
        nbray.get(ref, timeout=60)


def tcp_bytes(pid):
    """Sent and received on the sockets that the process has open."""
    table = subprocess.run(["ss", "-tinpHO"], capture_output=True, text=True, check=True).stdout
    rows = [row for row in table.splitlines() if f"pid={pid}," in row]
    return sum(int(count) for row in rows for count in re.findall(r"bytes_(?:sent|received):(\d+)", row))


def peak_memory(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


@pytest.mark.skipif(not shutil.which("ss"), reason="counts the server's bytes with Linux's ss")
@pytest.mark.parametrize("nested", [False, True], ids=["as an argument", "inside a list"])
def test_a_large_result_goes_from_node_to_node_and_not_through_the_server(server, nested):
    make = on("left", lambda length: np.arange(length))
    total = on("right", lambda array: int((nbray.get(array[0]) if nested else array).sum()))
    length = 200 * MB // 8
    traffic, memory = tcp_bytes(server.pid), peak_memory(server.pid)
    made = make.remote(length)
    assert nbray.get(total.remote([made] if nested else made), timeout=100) == length * (length - 1) // 2
    assert 0 < tcp_bytes(server.pid) - traffic < 1 * MB
    assert peak_memory(server.pid) - memory < 10 * MB  # nor has it mapped the object from its node's store


def test_a_function_with_a_large_global_reaches_each_node_in_each_environment(monkeypatch):
    table = np.arange(MB)

    def read():
        return int(table[-1]), os.environ["ROUND"]

    for round in "12":
        monkeypatch.setenv("ROUND", round)
        assert nbray.get([on(name, read).remote() for name in ("left", "right")]) == [(MB - 1, round)] * 2


def test_a_workers_put_outlives_the_worker_and_reaches_the_client():
    inner = nbray.get(on("left", lambda: nbray.put(np.arange(MB))).options(max_calls=1).remote())
    assert nbray.get(on("right", lambda array: int(array[-1])).remote(inner)) == MB - 1
    np.testing.assert_array_equal(nbray.get(inner), np.arange(MB))


def test_a_remote_cell_on_another_node_prints_asks_and_stops(server):
    with Kernel(env=server.env | {"PYTHONHASHSEED": "7"}) as kernel:
        kernel.check("%load_ext nbray\nimport numpy as np\ndata = np.ones(1_000_000)")
        cell = "%%remote --resource left=1\n"
        source = "import nbray\nprint(input('who? '), nbray.get_runtime_context().get_node_id())\ndata += 1"
        assert f"me {node_named('left')}" in kernel.check(cell + source, inputs=["me"])
        running = kernel.start(cell + "import time\nkept = data.sum()\nprint('asleep')\ntime.sleep(600)")
        running.wait_for("asleep")
        kernel.interrupt()
        assert running.wait().error["ename"] == "KeyboardInterrupt"
        assert kernel.check("import sys\nprint(kept, data[0], 'ray' in sys.modules)").strip() == "2000000.0 2.0 False"
        kernel.check("%%remote --resource right=1 --each word=['a'] --into hashes\nhash(word)")
        assert kernel.check(cell + "hash('a')") == kernel.check("hashes[0]") == kernel.check("hash('a')")


@pytest.fixture(scope="module")
def death(cluster, server, tmp_path_factory):
    """The left node dies while it has results, actors, and one of 1,000 tasks. Its tests are the last."""
    doomed, folder = node_named("left"), tmp_path_factory.mktemp("death")

    @nbray.remote
    class Resident:
        def home(self):
            return nbray.get_runtime_context().get_node_id()

    @nbray.remote
    def work(number):
        if number >= 500:
            (folder / nbray.get_runtime_context().get_node_id()).touch()
            while not (folder / "go").exists():
                time.sleep(0.01)
        return number * number

    there = preferring(doomed)
    make = nbray.remote(lambda start: np.arange(start, start + MB)).options(**there)
    results = [make.remote(1), make.remote(2), make.options(max_retries=0).remote(3)]
    nbray.wait(results, num_returns=3)
    # Ray puts an actor that asks for nothing on a random node, whichever it prefers.
    little = {"num_cpus": 0, "memory": MB}
    actors = [Resident.options(max_restarts=n, max_task_retries=n, **little, **there).remote() for n in (1, 0)]
    assert nbray.get([actor.home.remote() for actor in actors]) == [doomed, doomed]
    squares = [work.remote(number) for number in range(1000)]
    wait_until((folder / doomed).exists, timeout=100)
    cluster.kill("left")
    (folder / "go").touch()
    return SimpleNamespace(node=doomed, results=results, actors=actors, squares=squares)


@pytest.mark.timeout(300)
def test_a_nodes_death_is_listed_and_loses_none_of_1000_tasks(death):
    assert nbray.get(death.squares, timeout=100) == [number * number for number in range(1000)]
    wait_until(lambda: [node["Alive"] for node in nbray.nodes() if node["NodeID"] == death.node] == [False])
    assert nbray.cluster_resources()["CPU"] == 2


@pytest.mark.timeout(300)
def test_a_dead_nodes_results_and_actors_are_made_again_if_they_may_be(death):
    (for_client, for_task, for_good), (lasting, mortal) = death.results, death.actors
    assert nbray.get(on("right", lambda array: int(array[0])).remote(for_task), timeout=100) == 2
    assert nbray.get(for_client)[0] == 1
    with pytest.raises(nbray.exceptions.ObjectLostError, match="node"):
        nbray.get(for_good)
    assert nbray.get(lasting.home.remote(), timeout=60) != death.node
    with pytest.raises(nbray.exceptions.ActorDiedError, match="node"):
        nbray.get(mortal.home.remote(), timeout=60)
