import gc
import multiprocessing
import os
import subprocess
import sys
import textwrap
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest

import nbray
from nbray.exceptions import ObjectLostError
from tests.servers import wait_until

MB = 1_000_000


def block(value, megabytes=4):
    return np.full(megabytes * MB // 8, value, dtype=np.float64)


def is_block(array, value, megabytes=4):
    return array.nbytes == megabytes * MB and (array == value).all()


def spill_files(scratch):
    return [path for path in scratch.glob("nbray-*/*") if path.is_file()]


def push_everything_to_disk(scratch, store_megabytes=20):
    """While a reader's pin is still on its way back, the filler goes to disk in the others' place."""
    size = store_megabytes - 1

    def others_are_there():
        _filler = nbray.put(block(0, size))
        with suppress(FileNotFoundError):  # an earlier filler's
            return 0 < max((path.stat().st_size for path in spill_files(scratch)), default=0) < size * MB

    wait_until(others_are_there)


def delete(path):
    path.unlink()


def corrupt(path):
    with open(path, "r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(b"\xa5" * 8)


def truncate(path):
    os.truncate(path, 100)


def test_ten_times_the_store_is_put_and_read_back(connect, scratch):
    connect(object_store_memory="20MB")
    refs = [nbray.put(block(index)) for index in range(50)]
    assert all(is_block(nbray.get(ref), index) for index, ref in enumerate(refs))
    assert nbray.get([nbray.remote(np.mean).remote(ref) for ref in refs]) == list(range(50))
    assert len(spill_files(scratch)) >= 45
    del refs
    wait_until(lambda: not spill_files(scratch))


def test_results_of_tasks_spill_too(connect):
    connect(object_store_memory="20MB")
    make = nbray.remote(lambda value: np.full(MB // 2, value, dtype=np.float64))
    arrays = nbray.get([make.remote(index) for index in range(50)])
    assert all(is_block(array, index) for index, array in enumerate(arrays))


def test_an_object_larger_than_the_store_works_from_disk(connect):
    connect(object_store_memory="10MB")
    array = np.random.default_rng(0).random(5 * MB)
    doubled = nbray.get(nbray.remote(lambda x: x * 2).remote(nbray.put(array)))
    assert (doubled == array * 2).all() and doubled.flags.writeable


def test_the_least_recently_used_goes_first(private, scratch):
    private(object_store_memory="20MB")
    refs = [nbray.put(block(index)) for index in range(4)]
    nbray.get(refs[0])
    wait_until(lambda: nbray.put(block(9)) and spill_files(scratch))
    assert np.frombuffer(spill_files(scratch)[0].read_bytes()[-8:])[0] == 1


def test_an_array_that_a_reader_holds_survives_spilling_freeing_and_reuse(private):
    private(object_store_memory="20MB")

    @nbray.remote
    class Reader:
        def keep(self, array):
            self.array = array

        def values(self):
            return set(self.array.tolist())

    refs = [nbray.put(np.full(MB // 4, value)) for value in (1.0, 2.0, 3.0)]
    dropped, freed = nbray.get(refs[:2])
    reader = Reader.remote()
    nbray.get(reader.keep.remote(refs[2]))
    nbray.free(refs[1])
    del refs
    churn = [nbray.put(block(-1)) for _ in range(30)]
    assert all(is_block(nbray.get(ref), -1) for ref in churn)
    assert nbray.get(reader.values.remote()) == {3.0}
    nbray.shutdown()
    assert (dropped == 1).all() and (freed == 2).all()


def test_an_array_survives_in_a_forked_child_after_its_parent_has_dropped_it(private):
    private(object_store_memory="20MB")
    held = [nbray.get(nbray.put(block(7)))]
    fork = multiprocessing.get_context("fork")
    churned = fork.Event()
    child = fork.Process(target=lambda: sys.exit(0 if churned.wait(60) and is_block(held[0], 7) else 1))
    child.start()
    held.clear()
    gc.collect()
    for _ in range(30):
        nbray.get(nbray.put(block(-1)))
    churned.set()
    child.join()
    assert child.exitcode == 0


@pytest.mark.parametrize("written", [False, True])
def test_a_value_that_lies_where_an_earlier_one_was_read_arrives_whole(private, written):
    private()
    for value in range(6):
        array = nbray.get(nbray.put(block(value, 4 - value % 2)))
        assert is_block(array, value, 4 - value % 2)
        if written:
            array[len(array) // 3] = -1
        del array
        wait_until(lambda: nbray.available_resources() == nbray.cluster_resources())


def test_held_results_use_up_neither_the_store_nor_descriptors(private):
    private(object_store_memory="1GB")
    before = psutil.Process().num_fds()
    held = [nbray.get(nbray.put(block(index, 2))) for index in range(200)]
    assert psutil.Process().num_fds() - before <= 130
    assert all(is_block(array, index, 2) for index, array in enumerate(held))


def test_garbage_is_collected_before_anything_is_spilled(private):
    private(object_store_memory="20MB")
    gc.disable()
    try:
        cycle = [nbray.put(block(1, 15))]
        cycle.append(cycle)
        del cycle
        kept = nbray.put(block(2, 15))
        wait_until(lambda: [row.size // MB for row in nbray.state.objects()] == [15])
    finally:
        gc.enable()
    assert is_block(nbray.get(kept), 2, 15)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_free_pages_go_back_to_the_system(private):
    private()
    first, second = nbray.put(block(1, 100)), nbray.put(block(2, 1))
    arena = next(f"/proc/self/fd/{fd}" for fd in os.listdir("/proc/self/fd") if is_arena(fd))
    assert os.stat(arena).st_blocks * 512 > 100 * MB
    del first
    wait_until(lambda: os.stat(arena).st_blocks * 512 < 2 * MB)
    assert is_block(nbray.get(second), 2, 1)


def is_arena(fd):
    path = f"/proc/self/fd/{fd}"
    return os.path.exists(path) and "nbray-store" in os.readlink(path) and os.stat(path).st_blocks > 100 * MB // 512


@pytest.mark.parametrize("damage, cause", [(delete, "deleted"), (corrupt, "corrupt"), (truncate, "corrupt")])
def test_a_put_whose_file_is_damaged_is_reported_lost_with_the_cause(connect, scratch, damage, cause):
    connect(object_store_memory="20MB")
    ref = nbray.put(block(1))
    push_everything_to_disk(scratch)
    damage(*spill_files(scratch))
    with pytest.raises(ObjectLostError, match=cause):
        nbray.get(ref)
    with pytest.raises(ObjectLostError, match=cause):
        nbray.get(nbray.remote(len).remote(ref))


@pytest.mark.parametrize("damage", [delete, corrupt])
def test_a_lost_result_is_made_again_with_the_inputs_that_were_dropped(connect, scratch, damage):
    connect(object_store_memory="20MB", num_cpus=1)
    add = nbray.remote(lambda array, step: array + step)
    ref = nbray.remote(lambda: np.zeros(MB // 2)).remote()
    for _ in range(5):
        ref = add.remote(ref, nbray.remote(lambda: 2).remote())
    other = add.remote(ref, 1)
    assert nbray.get(nbray.remote(np.mean).remote(other)) == 11
    del add
    push_everything_to_disk(scratch)
    for path in spill_files(scratch):
        damage(path)
    assert nbray.get(nbray.remote(np.mean).remote(other)) == 11
    assert is_block(nbray.get(ref), 10)


def test_a_long_chain_is_made_again(private, scratch):
    private(object_store_memory="20MB")
    step = nbray.remote(lambda array: array + 1)
    ref = nbray.remote(lambda: np.zeros(10_000)).remote()
    for _ in range(2000):
        ref = step.remote(ref)
    nbray.wait([ref])
    filler = nbray.put(np.zeros(20 * MB - 20_000, np.uint8))
    for path in spill_files(scratch):
        path.unlink()
    del filler
    assert (nbray.get(ref) == 2000).all()
    assert nbray.state.functions()[0].finished > 4000


@pytest.mark.parametrize("read", [True, False])
def test_a_random_result_never_changes_once_it_has_been_read(private, scratch, read):
    private(object_store_memory="20MB")
    ref = nbray.remote(lambda: os.urandom(2 * MB + os.getpid() % 7)).remote()
    (nbray.get if read else nbray.wait)([ref])
    push_everything_to_disk(scratch)
    delete(*spill_files(scratch))
    if read:
        with pytest.raises(ObjectLostError, match="different value"):
            nbray.get(ref)
    else:
        assert nbray.get(ref) == nbray.get(ref) and len(nbray.get(ref)) >= 2 * MB


@pytest.mark.parametrize("why", ["max_retries", "dropped"])
def test_a_result_that_cannot_be_made_again_says_why(private, scratch, why):
    private(object_store_memory="20MB")
    copy = nbray.remote(np.copy).options(max_retries=0 if why == "max_retries" else 3)
    ref = copy.remote(nbray.put(block(1)))
    nbray.wait([ref])
    wait_until(lambda: len(nbray.state.objects(where="memory")) == 1)
    push_everything_to_disk(scratch)
    delete(*spill_files(scratch))
    with pytest.raises(ObjectLostError, match=why):
        nbray.get(ref)


FULL_DISK = """
    import numpy as np, nbray
    nbray.init("local", num_cpus=1, object_store_memory="10MB", spill_dir={folder!r})
    refs = []
    try:
        for index in range(100):
            refs.append(nbray.put(np.full(500_000, index)))
    except nbray.exceptions.ObjectStoreFullError as error:
        print(error)
    assert all((nbray.get(ref) == index).all() for index, ref in enumerate(refs))
    refs.clear()
    assert nbray.get(nbray.put(np.ones(1_000_000))).sum() == 1_000_000
"""


def test_a_full_disk_gives_the_figures_and_the_largest_holders_and_loses_nothing(tmp_path):
    mount = f"mount -t tmpfs -o size=20m tmpfs {tmp_path}"
    if subprocess.run(f"unshare -rm {mount}", shell=True, capture_output=True).returncode:
        pytest.skip("a small disk needs a mount namespace")
    script = textwrap.dedent(FULL_DISK).format(folder=str(tmp_path))
    command = ["unshare", "-rm", "sh", "-c", f'{mount} && exec "$0" -c "$1"', sys.executable, script]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "no room for 4 MB" in done.stdout and "free of 21 MB" in done.stdout
    assert "4 MB ndarray, ObjectRef(" in done.stdout


def test_a_spill_dir_that_cannot_be_written_is_refused_at_the_start(private, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ConnectionError, match="spill_dir"):
        private(spill_dir=tmp_path / "file" / "below")


def test_a_spill_file_that_is_only_touched_loses_nothing(private, scratch):
    private(object_store_memory="20MB")
    refs = [nbray.put(block(index)) for index in range(10)]
    for _ in range(10):
        for index, ref in enumerate(refs):
            assert is_block(nbray.get(ref), index)
            for path in scratch.glob("nbray-*/*"):
                with suppress(FileNotFoundError):
                    os.utime(path, ns=(0, time.time_ns()))


def test_a_lost_result_is_made_again_from_a_dropped_table_of_refs(private, scratch):
    private(object_store_memory="20MB")
    table = nbray.put([nbray.put(number) for number in range(100)])
    total = nbray.remote(lambda refs: np.full(MB // 2, float(sum(nbray.get(refs)))))
    results = [total.remote(table) for _ in range(2)]
    nbray.wait(results, num_returns=2)
    del table
    wait_until(lambda: len(nbray.state.objects()) == 2)
    push_everything_to_disk(scratch)
    for path in spill_files(scratch):
        delete(path)
    assert all(is_block(array, 4950) for array in nbray.get(results))
