import os
import random
import signal
import threading
import time

import pytest

import nbray
from nbray.client import exchange
from nbray.client.remote import find_route, status
from nbray.client.tokens import Token
from tests.network.proxy import Proxy
from tests.network.work import Heard, Log, echo, noise, program, run_program, when_exists
from tests.servers import serve, wait_until


def test_ten_thousand_calls_across_two_hundred_cuts_take_effect_once_and_in_order(proxy):
    log, chance = Log.remote(), random.Random(5)
    nbray.get(log.read.remote())
    proxy.cut_after([chance.randrange(1, 8000) for _ in range(200)])
    counts = []
    for start in range(0, 10_000, 25):
        counts += nbray.get([log.add.remote(number) for number in range(start, start + 25)])
    assert proxy.cuts == 200
    assert counts == list(range(1, 10_001))
    assert nbray.get(log.read.remote()) == list(range(10_000))


def test_a_generators_items_and_prints_arrive_once_across_cuts(proxy, capsys):
    @nbray.remote(num_returns="streaming")
    def count():
        for number in range(2000):
            print(number)
            yield number

    chance = random.Random(6)
    proxy.cut_after([chance.randrange(1, 4000) for _ in range(20)])
    assert [nbray.get(ref) for ref in count.remote()] == list(range(2000))
    assert capsys.readouterr().out.split() == [str(number) for number in range(2000)]
    assert proxy.cuts == 20


def test_work_and_objects_survive_an_outage_which_is_announced(proxy, tmp_path, capsys):
    value, heard = noise(3_000_000), Heard(capsys)
    held, task = nbray.put(value), when_exists.remote(str(tmp_path / "go"), "finished alone")
    nbray.get(echo.remote(0))
    proxy.refuse()
    later = echo.remote("sent during the outage")
    (tmp_path / "go").touch()
    wait_until(lambda: "is down" in heard())
    with pytest.raises(nbray.exceptions.GetTimeoutError):
        nbray.get(task, timeout=0.01)
    proxy.restore()
    assert nbray.get([task, later]) == ["done", "sent during the outage"]
    assert (nbray.get(held) == value).all()
    assert "the link is back" in heard()
    assert heard().count("finished alone") == 1


def test_a_silent_link_is_noticed_and_replaced(proxy):
    held = nbray.put(noise(3_000_000))
    proxy.go_silent()
    proxy.restore()  # for new connections only
    assert len(nbray.get(held)) == 3_000_000
    assert nbray.get(echo.remote(1)) == 1


def test_a_get_that_must_download_keeps_its_timeout_during_an_outage(proxy):
    held = nbray.put(noise(3_000_000))
    proxy.refuse()
    with pytest.raises(nbray.exceptions.GetTimeoutError):
        nbray.get(held, timeout=0.2)


def test_submits_wait_once_the_replay_buffer_is_full(proxy):
    log, size, refs = Log.remote(), 50_000, []
    wanted = 2 * exchange.MOST_BACKLOG // size
    proxy.refuse()
    submitter = threading.Thread(target=lambda: refs.extend(log.add.remote(bytes(size)) for _ in range(wanted)))
    submitter.start()
    wait_until(lambda: len(refs) > 0.49 * wanted)
    submitter.join(0.3)
    assert len(refs) * size < exchange.MOST_BACKLOG + 2 * size
    proxy.restore()
    submitter.join()
    assert nbray.get(refs) == list(range(1, wanted + 1))


def test_output_for_an_absent_client_is_bounded(proxy, tmp_path, capsys):
    @nbray.remote
    def chatter(folder):
        while not (folder / "go").exists():
            time.sleep(0.01)
        for number in range(600):
            print(f"{number:<100000}")
        (folder / "over").touch()

    task, heard = chatter.remote(tmp_path), Heard(capsys)
    nbray.get(echo.remote(0))
    proxy.refuse()
    wait_until(lambda: "is down" in heard())
    (tmp_path / "go").touch()
    wait_until((tmp_path / "over").exists)
    proxy.restore()
    nbray.get(task)
    assert "of earlier output was dropped" in heard()
    assert "599 " in heard()
    assert len(heard()) < 30_000_000


def test_a_server_on_this_machine_that_dies_is_not_waited_for(tmp_path):
    with serve() as server:
        nbray.init(server.url, token=server.token)
        task = when_exists.remote(str(tmp_path / "never"))
        os.kill(server.pid, signal.SIGKILL)
        with pytest.raises(ConnectionError, match=rf"pid {server.pid}\) has died.*1 unfinished task, and its objects"):
            nbray.get(task)


def test_a_server_that_is_stopped_says_so(tmp_path):
    with serve() as server:
        nbray.init(server.url, token=server.token)
        task = when_exists.remote(str(tmp_path / "never"))
        nbray.get(echo.remote(0))
    with pytest.raises(ConnectionError, match="the server was stopped"):
        nbray.get(task)


@pytest.mark.parametrize("same_token", [True, False])
def test_a_restarted_server_is_told_from_an_outage(proxy, server, tmp_path, same_token):
    task = when_exists.remote(str(tmp_path / "never"))
    with serve(token=server.token if same_token else None) as successor:
        proxy.upstream = successor.port
        proxy.cut()
        with pytest.raises(ConnectionError, match=r"the server has restarted.*1 unfinished task"):
            nbray.get(task)
        with pytest.raises(ConnectionError, match="restarted"):
            echo.remote(1)
        nbray.init(successor.url, token=successor.token)
        assert nbray.get(echo.remote(1)) == 1
        nbray.shutdown()


def test_a_session_expires_only_when_it_is_unnamed_and_has_no_work(tmp_path):
    with serve("--session-ttl", "0.2s") as server, Proxy(server.port) as proxy:

        def sessions():
            return {session.id: session for session in status(find_route(server.url, Token(server.token))).sessions}

        named = run_program("print(nbray.init(session='kept').session)", server.env).strip()
        busy = nbray.init(proxy.url, token=server.token).session
        task = when_exists.remote(str(tmp_path / "go"))
        nbray.get(echo.remote(0))
        proxy.refuse()
        wait_until(lambda: (sessions()[busy].absent_for or 0) > 1)
        (tmp_path / "go").touch()
        wait_until(lambda: list(sessions()) == [named])
        proxy.restore()
        with pytest.raises(ConnectionError, match=r"has expired, after 0\.2 s.*Lost with the session"):
            nbray.get(task)


def test_shutdown_during_an_outage_returns_and_says_what_is_left(proxy, capsys):
    session = nbray.api.connection_info().session
    proxy.refuse()
    nbray.shutdown()
    assert f"the session {session} may still be there" in capsys.readouterr().err
    wait_until(lambda: not [thread for thread in threading.enumerate() if thread.name == "nbray-reader"])


def test_a_wait_during_an_outage_can_be_interrupted(server):
    with Proxy(server.port) as proxy:
        source = """
            import sys
            sys.stderr = sys.stdout
            double = nbray.remote(lambda x: 2 * x)
            print(nbray.get(double.remote(1)))
            input()
            try:
                nbray.put(bytes(5_000_000))
            except KeyboardInterrupt:
                print("interrupted")
            print(nbray.get(double.remote(2)))
        """
        with program(source, server.env | {"NBRAY_ADDRESS": proxy.url}) as client:
            assert client.stdout.readline() == "2\n"
            proxy.refuse()
            print(file=client.stdin, flush=True)
            assert any("is down" in line for line in client.stdout)
            client.send_signal(signal.SIGINT)
            assert any("interrupted" in line for line in client.stdout)
            proxy.restore()
            assert client.stdout.read().endswith("4\n")


def test_a_fork_leaves_the_link_alone_and_the_child_is_told_why_it_cannot_connect(server):
    source = """
        import os, warnings
        warnings.filterwarnings("ignore", ".*use of fork")  # Python's own, from 3.12 on
        os.dup2(1, 2)
        nbray.init()
        ref = nbray.put(os.urandom(2_000_000))
        if os.fork() == 0:
            try:
                nbray.put(1)
            except ConnectionError as error:
                print("'spawn'" in str(error))
            os._exit(0)
        os.wait()
        print(len(nbray.get(ref)))
    """
    assert run_program(source, server.env) == "True\n2000000\n"
