"""Mixed work on a small store while a worker is killed every second: `python -m benchmarks.soak [MINUTES]`.

Every result is checked. It fails if the memory or the open files of the client and the server keep growing.
"""

import os
import random
import signal
import sys
import threading
import time
from contextlib import suppress
from statistics import median

import numpy as np
import psutil

import nbray
from benchmarks.timing import check

MOST_GROWTH = 1.1
SPARE_FILES = 20

task = nbray.remote(max_retries=-1)


@task
def add(left, right):
    return left + right


@task
def fill(value):
    return np.full(500_000, value)


@task
def tree(depth):
    return sum(nbray.get([tree.remote(depth - 1) for _ in range(2)])) if depth else 1


@task
def numbers(size):
    for number in range(size):
        time.sleep(0.002)
        yield number


@task
def nap(seconds):
    time.sleep(seconds)


@nbray.remote(max_restarts=-1, max_task_retries=-1, checkpoint_every=1)
class Tally:
    def __init__(self):
        self.count = 0

    def add(self):
        self.count += 1
        return self.count


def one_round(number, tally, kept):
    total = 0
    for _ in range(50):
        total = add.remote(total, 1)
    flood = [add.remote(index, number) for index in range(500)]
    counts = [tally.add.remote() for _ in range(50)]
    brief = Tally.remote()
    leaves, stream, doomed = tree.remote(2), numbers.remote(20), nap.remote(600)
    kept[number % len(kept)] = (number, add.remote(fill.remote(number), nbray.put(np.ones(500_000, int))))
    nbray.cancel(doomed, force=bool(number % 2))
    check(nbray.get(flood), [index + number for index in range(500)])
    check(nbray.get(counts), list(range(50 * number + 1, 50 * number + 51)))
    check(nbray.get([total, leaves, brief.add.remote()]), [50, 4, 1])
    check([nbray.get(ref) for ref in stream], list(range(20)))
    value, ref = random.choice([entry for entry in kept if entry])
    check(bool((nbray.get(ref) == value + 1).all()), True)
    with suppress(nbray.exceptions.TaskCancelledError):
        check(nbray.get(doomed), "cancelled")


def kill_workers(stop, kills):
    while not stop.wait(1):
        living = [worker for worker in nbray.state.workers() if worker.state != "dead"]
        with suppress(ProcessLookupError, IndexError):
            os.kill(random.choice([w for w in living if w.state == "running"] or living).pid, signal.SIGKILL)
            kills.append(1)


def main(minutes=20):
    random.seed(0)
    nbray.init("local", num_cpus=2, object_store_memory="50MB")
    ours = [psutil.Process(), *psutil.Process().children()]
    stop, kills, samples = threading.Event(), [], []
    killer = threading.Thread(target=kill_workers, args=(stop, kills), daemon=True)
    killer.start()
    tally, kept, end = Tally.remote(), [None] * 30, time.monotonic() + 60 * float(minutes)
    while time.monotonic() < end:
        one_round(len(samples), tally, kept)
        memory = sum(info.rss - getattr(info, "shared", 0) for info in (process.memory_info() for process in ours))
        samples.append((memory / 1e6, sum(process.num_fds() for process in ours)))
        time.sleep(0.3)
    stop.set()
    killer.join()
    quarter = len(samples) // 4
    early, late = (
        [median(column) for column in zip(*samples[at:][:quarter], strict=True)] for at in (quarter, -quarter)
    )
    print(f"{len(samples):,} rounds were right, with {len(kills):,} workers killed.")
    print(f"Second quarter to last: memory {early[0]:.0f} to {late[0]:.0f} MB, open files {early[1]:g} to {late[1]:g}.")
    return 0 if late[0] <= early[0] * MOST_GROWTH and late[1] <= early[1] + SPARE_FILES else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
