import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.chart import draw
from benchmarks.report import target_table
from benchmarks.systems import System
from benchmarks.workloads import WORKLOADS


def test_a_run_reports_the_chosen_workloads(tmp_path):
    choice = ["--systems", "nbray", "--workloads", "start, chain", "--rounds", "2", "--json", tmp_path / "figures"]
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks", *choice], cwd=Path(__file__).parents[1], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    figures = json.loads((tmp_path / "figures").read_text())["nbray"]
    assert {name: len(rounds) for name, rounds in figures.items()} == {"start": 2, "chain": 2}
    assert "dependent tasks" in done.stdout


@pytest.mark.parametrize("workload", ["round-trip", "tasks", "chain"])
def test_a_wrong_result_gives_no_figure(workload):
    class Lazy(System):
        def submit(self, function, number):
            return number

        def get(self, handle):
            return handle

    with pytest.raises(AssertionError, match="expected"):
        next(WORKLOADS[workload].rounds(Lazy()))


def test_the_chart_has_a_row_for_each_workload_that_a_peer_ran(tmp_path):
    draw({"nbray": {"tasks": [900], "chain": [5]}, "ray": {"tasks": [100]}}, tmp_path / "chart.svg")
    picture = (tmp_path / "chart.svg").read_text()
    assert "<!-- tasks -->" in picture and "dependent tasks" not in picture


def test_targets_are_judged_by_the_ratio_of_medians():
    figures = {"nbray": {"round-trip": [0.2, 0.1, 9], "tasks": [900]}, "ray": {"round-trip": [1], "tasks": [100]}}
    rows = [[cell.strip() for cell in line.split("|")[3:6]] for line in target_table(figures).splitlines()[2:]]
    assert [(ratio, verdict) for ratio, _, verdict in rows] == [("0.2", "met"), ("9", "MISSED")]
