"""`nbray serve --ray local`, and what the engine must add to Ray."""

import ctypes
import os
import signal
import site
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import nbray
from nbray.api import connection_info
from tests.kernels import Kernel
from tests.network.proxy import Proxy
from tests.network.work import Log, echo, noise
from tests.servers import is_running, serve, wait_until

MB = 10**6


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """It is given no sandbox, since it must make its own."""
    nbray.shutdown()
    with serve("--ray", "local", cwd=tmp_path_factory.mktemp("served")) as server:
        yield server
        nbray.shutdown()


@pytest.fixture
def session(server):
    """It goes on from one test to the next, since Ray takes a second over each new worker."""
    return connection_info() if nbray.is_initialized() else nbray.init(server.url, token=server.token)


@pytest.fixture
def no_session():
    nbray.shutdown()
    yield
    nbray.shutdown(end_session=True)


def family(server, *facts):
    """These facts of each living descendant. Ray retires workers at any moment."""
    found = []
    for process in psutil.Process(server.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found.append(SimpleNamespace(pid=process.pid, **{fact: getattr(process, fact)() for fact in facts}))
    return found


def kill_agent(server):
    [agent] = [each for each in family(server, "cmdline") if "ray::Agent" in " ".join(each.cmdline)]
    os.kill(agent.pid, signal.SIGKILL)


@pytest.fixture
def Resident(session):
    @nbray.remote
    class Resident:
        def run(self, function):
            return function()

    return Resident


def test_ray_is_kept_on_loopback_while_tasks_keep_the_users_home_and_folder(server, session):
    home, folder, token = nbray.get(nbray.remote(lambda: (Path.home(), os.getcwd(), os.getenv("NBRAY_TOKEN"))).remote())
    assert (home, folder, token, session.engine) == (Path.home(), psutil.Process(server.pid).cwd(), None, "ray")
    [head] = [process for process in family(server, "name") if process.name == "gcs_server"]
    assert Path(psutil.Process(head.pid).environ()["HOME"], "ray_bootstrap_config.yaml").exists()
    assert psutil.Process(head.pid).environ()["PYTHONUSERBASE"] == site.getuserbase()
    pids = {each.pid for each in family(server)}
    ends = [end for link in psutil.net_connections() if link.pid in pids for end in (link.laddr, link.raddr)]
    assert ends
    assert {end.ip.removeprefix("::ffff:") for end in ends if end} <= {"127.0.0.1", "::1"}


def test_a_tasks_output_is_its_own_and_nothing_of_rays(session, capsys):
    talk = nbray.remote(lambda number: print(number))
    for number in range(3):
        nbray.get(talk.remote(number))
    assert capsys.readouterr() == ("0\n1\n2\n", "")


def test_an_actors_blas_threads_are_capped_and_a_shells_are_not(Resident):
    def threads():
        import numpy  # noqa: F401
        from threadpoolctl import threadpool_info

        return max(pool["num_threads"] for pool in threadpool_info())

    program = "import numpy, threadpoolctl; print(threadpoolctl.threadpool_info()[0]['num_threads'])"
    uncapped = int(subprocess.check_output([sys.executable, "-c", program]))
    actors = [Resident.remote(), Resident.options(unconfined=True).remote()]
    assert nbray.get([actor.run.remote(threads) for actor in actors]) == [1, uncapped]


def test_a_death_is_explained_by_the_workers_last_output_and_stack(Resident):
    def dereference_null():
        os.write(2, b"last words\n")
        ctypes.string_at(0)

    with pytest.raises(nbray.exceptions.ActorDiedError, match=r"(?s)output:\n  last words\n\n.*dereference_null"):
        nbray.get(Resident.remote().run.remote(dereference_null))


@pytest.mark.skipif(
    sys.platform != "linux" or tuple(map(int, os.uname().release.split(".")[:2])) < (6, 15),
    reason="only Linux 6.15 and later keep the exit status for a process that is not the parent",
)
def test_a_death_names_the_exit_code(Resident):
    with pytest.raises(nbray.exceptions.ActorDiedError, match="exited with code 7"):
        nbray.get(Resident.remote().run.remote(lambda: os._exit(7)))


def test_a_cancel_straight_after_the_submit_stops_the_task_whether_or_not_it_has_begun(session):
    @nbray.remote
    def nap(seconds):
        time.sleep(seconds)

    for round in range(30):
        nbray.get([nap.remote(0), nap.remote(0)], timeout=30)
        ref = nap.remote(600)
        time.sleep(round / 3000)
        nbray.cancel(ref)
        with pytest.raises(nbray.exceptions.TaskCancelledError):
            nbray.get(ref, timeout=30)
    wait_until(lambda: nbray.available_resources().get("CPU") == 2)


def test_ray_retires_spare_workers_but_not_one_whose_actor_would_die(Resident, tmp_path):
    @nbray.remote(num_cpus=0)
    def meet(number, create):
        (tmp_path / str(number)).touch()
        while len(os.listdir(tmp_path)) < 4:
            time.sleep(0.01)
        return os.getpid(), create and Resident.remote()

    pids, actors = zip(*nbray.get([meet.remote(number, number < 3) for number in range(4)]), strict=True)
    wait_until(lambda: not any(map(is_running, pids[3:])))
    assert nbray.get([actor.run.remote(lambda: "alive") for actor in actors[:3]]) == ["alive"] * 3
    del actors
    wait_until(lambda: sum(map(is_running, pids)) <= 2)


def test_a_worker_that_holds_the_gil_still_shows_its_log_and_stack(Resident):
    def stuck_in_c():
        print("going in")
        while True:
            ctypes.PyDLL(None).sleep(600)

    actor = Resident.remote()
    worker = nbray.get(actor.run.remote(lambda: nbray.get_runtime_context().get_worker_id()))
    actor.run.remote(stuck_in_c)
    wait_until(lambda: "going in" in nbray.state.logs(worker))
    stack = nbray.state.stack(worker)
    assert "stuck_in_c" in stack and "site-packages" not in stack


def test_a_node_with_another_version_of_nbray_is_named(session):
    other = nbray.remote(lambda: None).options(runtime_env={"env_vars": {"NBRAY_VERSION": "0.0.0"}})
    with pytest.raises(nbray.exceptions.RuntimeEnvSetupError, match=f"{socket.gethostname()} has nbray"):
        nbray.get(other.remote())


def used():
    return nbray.cluster_resources()["object_store_memory"] - nbray.available_resources()["object_store_memory"]


def test_dropped_values_leave_rays_store(session):
    refs = [nbray.put(np.ones(2_000_000)), nbray.remote(lambda: np.ones(2_000_000)).remote()]
    assert nbray.get(nbray.remote(lambda a, b: a.sum() + nbray.get(b)[0].sum()).remote(refs[0], refs[1:])) == 4_000_000
    wait_until(lambda: used() > 30e6)
    del refs
    wait_until(lambda: used() < 1e6)


@pytest.mark.parametrize("bundle", [{"TPU": 1.5}, {"bundle": 1}])
def test_a_bundle_that_ray_refuses_is_an_error_and_the_session_goes_on(session, bundle):
    kept = nbray.put(np.ones(MB))
    with pytest.raises(ValueError, match="Ray refuses the bundles"):
        nbray.util.placement_group([bundle])
    assert nbray.get(kept).sum() == MB


def test_an_upload_enters_rays_store_as_it_arrives(server, session):
    wait_until(lambda: used() < MB)
    with Proxy(server.port) as proxy, ThreadPoolExecutor(1) as threads:
        cut = threading.Event()
        proxy.cut_after([60 * MB], then=lambda: (proxy.refuse(), cut.set()))  # of which gRPC may hold back 32 MiB
        command = [sys.executable, "-c", f"import nbray, os; nbray.put(os.urandom({70 * MB}))"]
        env = os.environ | server.env | {"NBRAY_ADDRESS": proxy.url}
        uploading = threads.submit(subprocess.run, command, env=env, check=True, timeout=100)
        wait_until(lambda: cut.is_set() and used() > 5 * MB, timeout=60)
        proxy.restore()
        uploading.result()
    wait_until(lambda: used() < MB)


def test_transfers_go_on_after_a_cut_and_send_only_what_has_changed(server, no_session, tmp_path):
    with Proxy(server.port) as proxy, nbray.init(proxy.url, token=server.token):
        value = noise(40 * MB)
        proxy.cut_after([20 * MB, 40 * MB])
        first = nbray.put(value)
        assert np.array_equal(nbray.get(echo.remote(first)), value)
        assert proxy.cuts == 2
        value[5 * MB] += 1
        before = proxy.moved
        second = nbray.put(value)
        assert proxy.moved - before < 2 * MB
        assert np.array_equal(nbray.get(second), value)
        (tmp_path / "file").write_bytes(value)
        nbray.get_file(nbray.put_file(tmp_path / "file"), to=tmp_path / "back")
    far = Path(psutil.Process(server.pid).cwd(), "file")
    assert far.read_bytes() == (tmp_path / "back").read_bytes() == value.tobytes()


def test_a_named_session_keeps_its_objects_its_actors_and_a_dead_kernels_cell(server, no_session, tmp_path):
    value, go = noise(MB), tmp_path / "go"
    nbray.init(server.url, token=server.token, session="on ray")
    nbray.put(value, name="value")
    nbray.get(Log.options(name="log").remote().add.remote(1))
    attach = "%load_ext nbray\n%nbray connect --session 'on ray'"
    with Kernel(env=server.env) as kernel:
        kernel.check(attach)
        waiting = f"while not os.path.exists({str(go)!r}): time.sleep(0.01)"
        kernel.start(f"%%remote\nimport os, time\nx = [1]\nprint('begun')\n{waiting}").wait_for("begun")
        os.kill(kernel.pid, signal.SIGKILL)
    go.touch()
    with Kernel(env=server.env) as kernel:
        kernel.check(attach)
        kernel.check("%nbray wait")
        assert kernel.check("print(x)") == "[1]"
    nbray.init(server.url, token=server.token, session="on ray")
    assert np.array_equal(nbray.get(nbray.get_object("value")), value)
    assert nbray.get(nbray.get_actor("log").read.remote()) == [1]


def test_a_session_has_its_own_workers_which_end_with_it_and_take_their_children(server, no_session):
    def start_child():
        return os.getpid(), subprocess.Popen(["sleep", "600"]).pid

    seen = set()
    for _ in range(2):
        with nbray.init(server.url, token=server.token):
            pids = nbray.get(nbray.remote(start_child).remote())
        assert seen.isdisjoint(pids)
        seen.update(pids)
        wait_until(lambda: not any(map(is_running, seen)))


def test_work_goes_on_after_the_agent_is_killed(server, session, tmp_path):
    @nbray.remote
    def second_try():
        if not (tmp_path / "tried").exists():
            (tmp_path / "tried").touch()
            time.sleep(600)
        print("again")
        return "done"

    ref = second_try.remote()
    wait_until((tmp_path / "tried").exists)
    kill_agent(server)
    assert nbray.get(ref, timeout=60) == "done"


def test_nothing_is_left_after_the_server_is_killed(server, Resident):
    """The last to use this server."""
    actor = Resident.remote()
    scratch = nbray.get(actor.run.remote(lambda: (os.environ["RAY_TMPDIR"], os.environ["NBRAY_SCRATCH"])))
    pids = [process.pid for process in family(server)]
    os.kill(server.pid, signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, pids)))
    wait_until(lambda: not Path(scratch[0]).exists() and not Path(scratch[1]).parent.exists())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--ray", "127.0.0.1:{port}"], "No Ray head answers"),
        (["--ray", "ray://127.0.0.1:{port}"], "HOST:PORT"),
        (["--ray", "127.0.0.1:{port}", "--num-cpus", "2"], "ray start"),
        (["--ray", "local", "--num-cpus", "1.5"], "whole number"),
        (["--ray", "local", "--memory-limit", "1GB"], "--memory-limit does not apply"),
    ],
)
def test_flags_that_cannot_work_are_refused_with_the_way_out(flags, message):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        flags = [flag.format(port=unused.getsockname()[1]) for flag in flags]
        done = subprocess.run(
            [sys.executable, "-m", "nbray", "serve", "--port", "0", *flags],
            env=os.environ | {"NBRAY_TOKEN": "a token for this test"},
            capture_output=True,
            text=True,
            timeout=60,
        )
    assert done.returncode == 1 and message in done.stderr and "Traceback" not in done.stderr


def test_a_server_that_cannot_start_has_ended_grpcs_thread_before_python_exits():
    program = (
        "import atexit, gc, runpy, threading; gc.disable(); atexit.register(lambda: print(threading.active_count()))\n"
        "runpy.run_module('nbray', run_name='__main__')"
    )
    command = [sys.executable, "-c", program, "serve", "--port", "0", "--ray", "ray://127.0.0.1:1"]
    env = os.environ | {"NBRAY_TOKEN": "a token for this test"}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    assert "HOST:PORT" in done.stderr and done.stdout == "1\n"
