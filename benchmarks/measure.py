"""Measures one system in this fresh process: `python -m benchmarks.measure OUTPUT SYSTEM ROUNDS WORKLOAD...`.

Each figure is appended to OUTPUT as a line of JSON as soon as it is known, so a failure loses only what follows it.
"""

import json
import sys
import time
from contextlib import closing, suppress
from itertools import islice

from benchmarks import cells, datasets, jobs, mapping, patterns, pressure, values  # noqa: F401 (they register their workloads)
from benchmarks.systems import SYSTEMS, Unsupported
from benchmarks.timing import check
from benchmarks.workloads import TENFOLD, WORKLOADS

PATIENCE = 4.0
"""Seconds. A workload that has taken this long gets no further rounds."""


def some_rounds(figures, rounds, patience):
    """The first warms up and is dropped, unless it took so long that a cold start cannot matter."""
    kept, start = [], time.perf_counter()
    for figure in islice(figures, rounds + 1):
        kept.append(figure)
        taken = time.perf_counter() - start
        if taken > patience * (1 if len(kept) > 1 else 3):
            break
    return kept[1:] or kept


def main(output, name, rounds, *workloads):
    def record(workload, figures):
        with open(output, "a") as file:
            print(json.dumps([workload, figures]), file=file)

    start = time.perf_counter()
    with SYSTEMS[name]() as system:
        with suppress(Unsupported):
            check(system.get(system.submit(jobs.increment, 1)), 2)
            record("start", [time.perf_counter() - start])
        for workload in workloads:
            patience = PATIENCE * (5 if workload.endswith(TENFOLD) else 1)
            with suppress(Unsupported), closing(WORKLOADS[workload].rounds(system)) as figures:
                record(workload, some_rounds(figures, int(rounds), patience))


if __name__ == "__main__":
    main(*sys.argv[1:])
