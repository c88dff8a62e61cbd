"""Runs the same checked workloads on nbray and its peers, and prints the medians and the ratios."""

import argparse
import compileall
import json
import os
import signal
import subprocess
import sys
import sysconfig
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from benchmarks.chart import draw
from benchmarks.measure import SYSTEMS, WORKLOADS
from benchmarks.ray_sandbox import ray_sandbox
from benchmarks.report import figure_table, growth_table, speedup_table, target_table

ROOT = Path(__file__).parent.parent
TIME_LIMIT = 900


def measure(system, workloads, rounds, figures):
    """Adds one fresh process's figures to `figures`. If that fails, shows its output and returns False."""
    # Every system gets the scratch HOME, so that none reads the user's settings or leaves files behind.
    with ray_sandbox() as sandbox:
        output, log = Path(sandbox["HOME"], "figures"), Path(sandbox["HOME"], "log")
        output.touch()
        env = os.environ | sandbox | {"PYTHONPATH": str(ROOT)}
        command = [sys.executable, "-m", "benchmarks.measure", output, system, str(rounds), *workloads]
        with log.open("w") as file:
            process = subprocess.Popen(
                command, env=env, stdin=subprocess.DEVNULL, stdout=file, stderr=file, start_new_session=True
            )
        try:
            with suppress(subprocess.TimeoutExpired):
                process.wait(TIME_LIMIT)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        for line in output.read_text().splitlines():
            workload, values = json.loads(line)
            figures[workload] += values
        if process.wait():
            print(f"{system} failed:\n{log.read_text()[-4000:]}", file=sys.stderr)
        return not process.returncode


def names_from(known):
    def parse(text):
        names = [name.strip() for name in text.split(",")]
        if unknown := [name for name in names if name not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(known)}")
        return [name for name in known if name in names]

    return {"type": parse, "default": list(known), "metavar": "A,B", "help": f"any of {', '.join(known)}"}


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--systems", **names_from(SYSTEMS))
    parser.add_argument("--workloads", **names_from(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3, help="each figure is the median of this many (default: 3)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save every round's figure")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the ratios, as a PNG or an SVG")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    # Installers often skip this, and without bytecode a start takes two to three times as long.
    print("compiling bytecode", file=sys.stderr)
    for folder in (sysconfig.get_path("purelib"), ROOT / "nbray", ROOT / "benchmarks"):
        compileall.compile_dir(folder, quiet=2)

    workloads = [name for name in options.workloads if name != "start"]
    more_starts = options.rounds - 1 if "start" in options.workloads else 0
    figures, succeeded = {}, True
    for system in options.systems:
        print(f"measuring {system}", file=sys.stderr)
        found = defaultdict(list)
        succeeded &= all(measure(system, batch, options.rounds, found) for batch in [workloads] + [[]] * more_starts)
        figures[system] = {name: found[name] for name in options.workloads if name in found}
        if options.json:
            options.json.write_text(json.dumps(figures, indent=1))
    tables = (table(figures) for table in (figure_table, speedup_table, growth_table, target_table))
    print(*filter(None, tables), sep="\n\n")
    if options.chart:
        draw(figures, options.chart)
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
