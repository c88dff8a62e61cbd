import os
import random
import signal
import sys
import threading

import numpy as np
import psutil
import pytest
import xxhash

import nbray
from tests.network.work import echo, noise, run_program, store_used
from tests.servers import serve, wait_until

MB = 1_000_000


def test_an_upload_and_a_download_that_are_cut_half_way_go_on_from_there(proxy):
    value = noise(400 * MB)
    proxy.cut_after([200 * MB])
    ref = nbray.put(value)
    up, proxy.moved = proxy.moved, 0
    proxy.cut_after([200 * MB])
    assert np.array_equal(nbray.get(ref), value)
    print(f"400 MB, cut half-way: {up / MB:.1f} MB up, {proxy.moved / MB:.1f} MB down")
    assert proxy.cuts == 2
    assert 400 * MB < up < 450 * MB
    assert 400 * MB < proxy.moved < 450 * MB


def test_a_download_never_takes_the_memory_of_a_value_that_is_still_used(proxy):
    refs = [nbray.put(noise(3 * MB, seed)) for seed in range(6)]
    tails = []
    for seed, ref in enumerate(refs):
        value = nbray.get(ref)
        assert np.array_equal(value, noise(3 * MB, seed))
        if seed % 2:
            tails.append(value[-100:])
        del value
        store_used()  # which waits until all that was dropped has been released
    assert all(map(np.array_equal, tails, [noise(3 * MB, seed)[-100:] for seed in (1, 3, 5)]))


def test_transfers_are_intact_after_many_cuts(proxy):
    chance = random.Random(1)
    proxy.cut_after([chance.choice([chance.randrange(1, 2000), chance.randrange(8 * MB)]) for _ in range(40)])
    for seed in range(8):
        value = {"arrays": [noise(size, seed) for size in (8, 70_000, 9 * MB, 300_000)], "bytes": chance.randbytes(MB)}
        back = nbray.get(echo.remote(value))
        assert back["bytes"] == value["bytes"]
        assert all(map(np.array_equal, back["arrays"], value["arrays"]))
    assert proxy.cuts == 40


def moved_by(proxy, action):
    before = proxy.moved
    result = action()
    return result, proxy.moved - before


def test_chunks_that_the_session_holds_are_not_sent_again(proxy):
    value = noise(100 * MB)
    first = nbray.put(value)
    again, repeated = moved_by(proxy, lambda: nbray.put(value))
    original = value.copy()
    value[41 * MB : 42 * MB] += 1
    changed, patched = moved_by(proxy, lambda: nbray.put(value))
    print(f"repeated put: {repeated / value.nbytes:.4%}; with 1% changed: {patched / value.nbytes:.2%}")
    assert repeated < 0.001 * value.nbytes
    assert patched < 0.03 * value.nbytes
    assert np.array_equal(nbray.get(changed), value)
    assert all(np.array_equal(nbray.get(ref), original) for ref in (first, again))


def test_an_array_is_known_inside_another_value_and_after_a_download(proxy):
    made = nbray.remote(lambda: noise(20 * MB)).remote()
    value = nbray.get(made)
    ref, moved = moved_by(proxy, lambda: nbray.put({"a label": "x" * 1000, "value": value}))
    assert moved < 20_000
    assert np.array_equal(nbray.get(ref)["value"], value)


def test_chunks_are_sent_again_once_their_object_is_gone(proxy):
    value = noise(20 * MB)
    nbray.put(value)
    wait_until(lambda: store_used() == 0)
    other = nbray.put(noise(20 * MB, seed=1))  # in the same pages
    assert np.array_equal(nbray.get(nbray.put(value)), value)
    assert np.array_equal(nbray.get(other), noise(20 * MB, seed=1))


def test_sessions_do_not_share_chunks(proxy, server):
    run_program("import numpy; nbray.init(session='owner'); nbray.put(numpy.arange(10**6), name='x')", server.env)
    try:
        assert moved_by(proxy, lambda: nbray.put(np.arange(10**6)))[1] > 8 * MB
    finally:
        run_program("nbray.init(session='owner'); nbray.shutdown(end_session=True)", server.env)


def test_a_cancelled_upload_leaves_nothing_behind(proxy):
    value, main = noise(100 * MB), threading.get_ident()

    def interrupt():
        proxy.refuse()
        signal.pthread_kill(main, signal.SIGINT)

    proxy.cut_after([30 * MB], then=interrupt)
    with pytest.raises(KeyboardInterrupt) as kept_like_a_notebook_does:
        nbray.put(value)
    proxy.restore()
    wait_until(lambda: store_used() == 0)
    wait_until(lambda: not [thread for thread in threading.enumerate() if thread.name == "nbray-transfer"])
    assert proxy.moved < 35 * MB
    assert kept_like_a_notebook_does.traceback


def test_small_tasks_pass_an_upload_that_is_stuck(proxy):
    nbray.get(echo.remote(0))
    stuck, release, refs = threading.Event(), threading.Event(), []
    proxy.cut_after([5 * MB], then=lambda: (stuck.set(), release.wait(), proxy.cut()))
    uploader = threading.Thread(target=lambda: refs.append(nbray.put(noise(60 * MB))))
    uploader.start()
    stuck.wait()
    assert nbray.get([echo.remote(number) for number in range(100)]) == list(range(100))
    assert not refs
    release.set()
    uploader.join()
    assert np.array_equal(nbray.get(refs[0]), noise(60 * MB))


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_three_gigabytes_go_up_in_little_memory_and_come_back_intact():
    with serve("--object-store-memory", "4GB") as server:
        nbray.init(server.url, token=server.token)
        value, process, done = noise(3000 * MB), psutil.Process(), threading.Event()
        digest = xxhash.xxh3_128_digest(value)
        memory = [process.memory_info().rss]

        def watch():
            while not done.wait(0.005):
                memory.append(process.memory_info().rss)

        threading.Thread(target=watch).start()
        try:
            ref = nbray.put(value)
        finally:
            done.set()
        del value
        print(f"the client grew by {(max(memory) - memory[0]) / MB:.0f} MB")
        assert max(memory) - memory[0] < 200 * MB
        assert xxhash.xxh3_128_digest(nbray.get(ref)) == digest
        nbray.shutdown()


def test_a_fault_in_the_servers_transfer_is_raised_and_not_tried_for_ever(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "from nbray.server.transfers import Transfers\n"
        "def fail(*_): raise OSError('\\N{SNOWMAN}' * 5000)\n"
        "Transfers.download = fail"
    )
    env = {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    with serve(env=env) as server, nbray.init(server.url, token=server.token):
        with pytest.raises(nbray.exceptions.RayError, match=r"failed with OSError..\N{SNOWMAN}"):
            nbray.get(nbray.put(noise(MB)))
        assert nbray.get(echo.remote(1)) == 1
