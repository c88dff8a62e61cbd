"""The matrix as a picture: how many times better each interface is than its best peer."""

from matplotlib.figure import Figure

from benchmarks.report import speedups
from benchmarks.workloads import WORKLOADS

MARKS = {
    "nbray": ("private server", "o"),
    "nbray-grpc": ("gRPC", "s"),
    "nbray-tls": ("gRPC with TLS", "+"),
    "nbray-far": ("gRPC with 50 ms", "x"),
    "nbray-on-ray": ("on Ray", "^"),
}
TICKS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500]


def draw(figures, file):
    found = speedups(figures)
    names = [name for name in WORKLOADS if any((name, system) in found for system in MARKS)]
    figure = Figure(figsize=(9, 1.2 + 0.22 * len(names)), layout="constrained")
    axes = figure.subplots()
    for system, (label, marker) in MARKS.items():
        if points := [(found[name, system][0], row) for row, name in enumerate(names) if (name, system) in found]:
            axes.scatter(*zip(*points, strict=True), s=24, marker=marker, label=label, zorder=2)
    axes.set_xscale("log")
    left, right = axes.get_xlim()
    ticks = [tick for tick in TICKS if left <= tick <= right]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.set_yticks(range(len(names)), [WORKLOADS[name].title.replace("`", "") for name in names], fontsize=8)
    axes.axvspan(min(left, 1), 1, color="0.92")
    axes.set(xlim=(left, right), ylim=(len(names), -1), xlabel="times better than the best peer (grey: it wins)")
    axes.minorticks_off()
    axes.grid(color="0.85", linewidth=0.5)
    figure.legend(loc="outside upper center", ncols=len(MARKS), frameon=False)
    figure.savefig(file, dpi=110)
