"""Each tutorial runs in a real kernel, and reaches the answers that its prose promises.

The tour is run by tests/magics, and the datasets notebook by tests/data.
"""

import re
from contextlib import suppress
from pathlib import Path

import nbformat
import psutil
import pytest

from tests.kernels import Kernel
from tests.servers import is_running, wait_until

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"
ALL = sorted(NOTEBOOKS.glob("*.ipynb"))
RUN_ELSEWHERE = {"01-tour", "08-datasets"}

ANSWERS = {
    "02-tasks-and-actors": [r"price: 8\.0", r"7\.9\d ± 0\.02", "caught: .*negative", r"\[0\.85, 0\.6\d, 0\.46, "],
    "03-large-data": [
        r"slowest hours: \[8, 9, 17, 18\]",
        r"sent trips \(24 MB\)",
        r"longest trip: 1234\.5",
        r"left remote .*design",
        r"minutes per km: 4\.0 at 8:00, 2\.5 at noon",
        r"\(999999, 24\)",
        "trips at noon: True",
    ],
    "04-background-sweep": ["tried 20 settings", r"default settings: 9\d\.\d%", r"on 3 splits: 9\d\.\d% to "],
    "05-panels-and-debugging": ["month 7: .*'21,5'", "line 612 is '21,5'", "the year's mean: 15", "SIGSEGV"],
    "06-remote-server": ["3000 months, read in server", r"the cycle takes 11\.0 ± ", "500 periods fetched"],
    "07-ray-cluster": [r"weights: \[3\.0, -2\.0, 0\.5, 1\.0\]", r"noise: 1\.0"],
}


@pytest.mark.parametrize("path", ALL, ids=lambda path: path.stem)
def test_a_tutorial_is_stored_without_outputs_and_has_a_test(path):
    cells = nbformat.read(path, as_version=4).cells
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)
    assert path.stem in ANSWERS.keys() | RUN_ELSEWHERE


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] if "-ray-" in name else []) for name in ANSWERS]
)
def test_a_tutorial_reaches_its_answers_and_leaves_nothing_behind(name):
    cells = [cell for cell in nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4).cells if cell.cell_type == "code"]
    results, started = [], set()
    try:
        with Kernel() as kernel:
            for cell in cells:
                result = kernel.run(cell.source)
                started.update(psutil.Process(kernel.pid).children(recursive=True))
                assert result.ok != ("raises-exception" in cell.metadata.get("tags", [])), f"{cell.source}\n{result}"
                results.append(result)
            assert list(kernel.cwd.iterdir()) == []
        wait_until(lambda: not any(is_running(process.pid) for process in started))
    finally:
        for process in started:  # a server that a failed tutorial did not get to stop
            with suppress(psutil.NoSuchProcess):
                process.terminate()

    shown = "\n".join(f"{result.text}\n{result.status}" for result in results)
    assert [answer for answer in ANSWERS[name] if not re.search(answer, shown)] == [], shown
