import operator
import os
import signal
import time

import numpy as np
import psutil
import pytest

import nbray
from nbray.api.conversation import Conversation
from nbray.client.remote import find_route, status
from nbray.client.tokens import Token
from tests.network.work import Heard, Log, echo, noise, program, run_program, store_used, when_exists
from tests.servers import is_running, serve, wait_until


@pytest.fixture
def attach(server, request):
    def attach(session=request.node.name):
        return nbray.init(server.url, token=server.token, session=session)

    attach.name = request.node.name
    return attach


def sessions(server):
    return {session.id: session for session in status(find_route(server.url, Token(server.token))).sessions}


def test_a_named_session_keeps_named_objects_and_actors_and_frees_the_rest(attach):
    first = attach()
    nbray.put(noise(5_000_000), name="data")
    unnamed = nbray.put(noise(50_000_000, seed=1))
    nbray.put([Log.remote()], name="holder")
    nbray.get(Log.options(name="log").remote().add.remote("before"))
    nbray.shutdown()
    second = attach()
    assert (first.resumed, second.resumed, second.session) == (False, True, first.session)
    assert np.array_equal(nbray.get(nbray.get_object("data")), noise(5_000_000))
    assert nbray.get(nbray.get_actor("log").read.remote()) == ["before"]
    assert nbray.get(nbray.get(nbray.get_object("holder"))[0].add.remote(1)) == 1
    assert store_used() < 10_000_000
    with pytest.raises(nbray.exceptions.ObjectLostError, match="earlier connection"):
        nbray.get(unnamed)


def test_a_name_that_is_used_again_lets_go_of_the_old_object(attach):
    attach()
    nbray.put(noise(5_000_000), name="data")
    nbray.put("small", name="data")
    wait_until(lambda: store_used() == 0)
    assert nbray.get(nbray.remote(lambda: nbray.get(nbray.get_object("data"))).remote()) == "small"
    with pytest.raises(ValueError, match=r"no object named 'date'\. It has 'data'"):
        nbray.get_object("date")


def test_named_objects_work_on_a_private_server_but_named_sessions_do_not():
    with pytest.raises(ValueError, match="needs a server that outlives"):
        nbray.init("local", session="mine")
    nbray.init("local", num_cpus=1)
    nbray.put({"a": 1}, name="x")
    assert nbray.get(nbray.get_object("x")) == {"a": 1}


@pytest.mark.parametrize("named", [True, False])
def test_the_end_of_a_session_takes_its_actors_workers_and_objects(attach, server, named):
    session = attach(attach.name if named else None).session
    actor = Log.options(name="log").remote()
    pids = nbray.get([actor.__ray_call__.remote(lambda _: os.getpid()), nbray.remote(lambda: os.getpid()).remote()])
    nbray.put(noise(5_000_000), name="data")
    nbray.shutdown(end_session=named)
    assert session not in sessions(server)
    wait_until(lambda: not any(map(is_running, pids)))
    assert not attach().resumed
    assert store_used() == 0


def test_a_killed_clients_session_is_attached_by_its_id_with_the_output_it_missed(attach, server, tmp_path, capsys):
    source = f"""
        from tests.network.work import Log, when_exists
        session = nbray.init().session
        log = Log.options(name="log").remote()
        task = when_exists.remote({str(tmp_path / "go")!r}, "said to no one")
        nbray.get(when_exists.remote("/", "said to the first\\n"))
        nbray.get(log.add.remote(1))
        print(session)
        input()
    """
    with program(source, server.env) as first:
        assert first.stdout.readline() == "said to the first\n"
        session = first.stdout.readline().strip()
        first.kill()
    (tmp_path / "go").touch()
    wait_until(lambda: sessions(server)[session].tasks == 0)
    heard = Heard(capsys)
    attach(session)
    assert nbray.get(nbray.get_actor("log").read.remote()) == [1]
    assert heard() == "said to no one"
    nbray.shutdown()
    with pytest.raises(ConnectionError, match="has no session with the id"):
        attach(session)


def test_a_second_client_takes_the_session_over_and_the_first_is_told(attach, server, tmp_path, capsys):
    heard = Heard(capsys)
    attach()
    nbray.put("mine", name="note")
    waiting = when_exists.remote(str(tmp_path / "never"))
    nbray.get(echo.remote(0))
    source = f"nbray.init(session={attach.name!r}); print(nbray.get(nbray.get_object('note')))"
    assert run_program(source, server.env) == "mine\n"
    with pytest.raises(ConnectionError, match=f"has taken the session over.*session='{attach.name}'"):
        nbray.get(waiting)
    assert "has taken the session over" in heard()
    assert attach().resumed


@pytest.mark.parametrize("ends_first", [True, False])
def test_a_kept_call_passes_to_the_next_client_with_its_unread_items(attach, server, tmp_path, ends_first):
    def count(folder):
        line = nbray.api.conversation.caller()
        for number in range(6):
            while number == 4 and not (folder / "go").exists():
                time.sleep(0.01)
            line.send([number, np.zeros(100_000)])
        return "the result"

    session = attach().session
    talk, forgotten = (Conversation(nbray.remote(count), tmp_path) for _ in range(2))
    talk.keep(b"label")
    forgotten.keep(b"other")
    forgotten.keep(b"")
    assert [talk.receive()[0] for _ in range(2)] == [0, 1]
    nbray.cluster_resources()  # which sends the releases of what has been read
    nbray.shutdown()
    if ends_first:
        (tmp_path / "go").touch()
        wait_until(lambda: sessions(server)[session].tasks == 0)
    attach()
    nbray.shutdown()  # a client that does not look passes it on
    attach()
    [(label, talk)] = Conversation.inherited()
    (tmp_path / "go").touch()
    assert (label, Conversation.inherited()) == (b"label", [])
    assert [talk.receive()[0] for _ in range(4)] == [2, 3, 4, 5]
    with pytest.raises(EOFError):
        talk.receive()
    assert nbray.get(talk.result) == "the result"


def test_sessions_share_neither_names_nor_workers(attach, server):
    attach(None)
    nbray.put(1, name="secret")
    _log = Log.options(name="log").remote()
    ours = set(nbray.get([nbray.remote(lambda: os.getpid()).remote() for _ in range(20)]))
    source = """
        import os
        for find, name in (nbray.get_object, "secret"), (nbray.get_actor, "log"):
            try:
                print(find(name))
            except ValueError:
                pass
        print(*nbray.get([nbray.remote(lambda: os.getpid()).remote() for _ in range(20)]))
    """
    assert ours.isdisjoint(map(int, run_program(source, server.env).split()))


@pytest.mark.parametrize(("nested", "cpus"), [(False, 1), (True, 1), (False, 2)])
def test_a_busy_session_does_not_starve_another(attach, server, nested, cpus):
    source = f"""
        import random, time
        nap = nbray.remote(lambda: time.sleep(random.uniform(0.03, 0.07)))
        def flood():
            refs = [nap.remote() for _ in range(20_000)]
            nbray.get(refs[0])
            print("busy")
            nbray.get(refs)
        try:
            nbray.get(nbray.remote(flood).remote()) if {nested} else flood()
        except KeyboardInterrupt:
            pass
    """
    with program(source, server.env) as busy:
        try:
            assert busy.stdout.readline() == "busy\n"
            attach(None)
            refs = [echo.options(num_cpus=cpus).remote(number) for number in range(10)]
            assert nbray.get(refs, timeout=60) == list(range(10))
        finally:
            busy.send_signal(signal.SIGINT)


def test_past_max_clients_the_refusal_is_clear_and_a_place_frees_up():
    with serve("--max-clients", 1) as server:
        with program("nbray.init(); print(); input()", server.env) as first:
            first.stdout.readline()
            with pytest.raises(ConnectionError, match=r"already has 1 client, the most.*--max-clients"):
                nbray.init(server.url, token=server.token)
            first.kill()
        wait_until(lambda: all(session.absent_for for session in sessions(server).values()))
        assert nbray.init(server.url, token=server.token).clients == 1
        nbray.shutdown()


CROWD = """
    import multiprocessing, os, sys
    import nbray.api, nbray.client.remote
    size = int(input())
    together = multiprocessing.Barrier(size + 1)
    def client():
        with nbray.init():
            square = nbray.remote(lambda x, _: x * x)
            held = nbray.put(os.urandom(2_000_000))
            together.wait()
            assert nbray.get([square.remote(x, [held]) for x in range(500)]) == [x * x for x in range(500)]
            together.wait()
            together.wait()
    clients = [multiprocessing.get_context("fork").Process(target=client) for _ in range(size)]
    [each.start() for each in clients]
    together.wait(); together.wait()
    print("all right")
    input()
    together.wait()
    sys.exit(any([each.join() or each.exitcode for each in clients]))
"""


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_hundred_clients_work_at_once_and_the_server_gives_back_what_they_took():
    with serve() as server:
        process = psutil.Process(server.pid)

        def footprint():
            return round(process.memory_info().rss / 1e6), len(process.children()), process.num_fds()

        def crowd(size):
            with program(CROWD, server.env) as clients:
                print(size, file=clients.stdin, flush=True)
                assert clients.stdout.readline() == "all right\n"
                assert len(sessions(server)) == size
                peak = footprint()
                print(file=clients.stdin, flush=True)
            assert clients.returncode == 0
            return peak

        def settled(memory):
            """Waits for the workers and the descriptors to go, and for the memory to fall to this."""
            try:
                wait_until(lambda: all(map(operator.le, footprint(), (memory, 4, before[2] + 10))), timeout=20)
            finally:
                print(f"MB, children, descriptors: {before} before, {peak} with 100 clients, {footprint()} after")
            assert not sessions(server)
            return footprint()[0]

        crowd(2)
        before, peak = footprint(), crowd(100)
        # Python's allocator keeps the arenas in which a few objects survive. It uses them again, so that does not grow.
        level = settled(before[0] + (peak[0] - before[0]) / 4)
        peak = crowd(100)
        settled(level + 10)
