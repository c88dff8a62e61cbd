"""The figures and the targets, as Markdown tables. `figures` maps system, then workload, to the rounds' values."""

from statistics import median

from benchmarks.targets import TARGETS
from benchmarks.workloads import TENFOLD, WORKLOADS


def _number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _table(rows):
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def figure_table(figures):
    rows = [["", *figures]]
    for name, workload in WORKLOADS.items():
        cells = [_number(median(found[name])) if name in found else "" for found in figures.values()]
        if any(cells) and not name.endswith(TENFOLD):
            rows.append([f"{workload.title}, {workload.unit}", *cells])
    return _table(rows)


PEERS = {
    "nbray": ("ray", "dask", "ipyparallel"),
    **dict.fromkeys(("nbray-grpc", "nbray-tls", "nbray-on-ray"), ("ray-client", "dask", "ipyparallel")),
    "nbray-far": ("ray-client-far", "dask-far"),
}
"""For each interface, the systems that can serve a user in the same place."""


def speedups(figures):
    """For each interface and workload, how many times better it is than the best peer, and which peer that is."""
    found = {}
    for system, peers in PEERS.items():
        for name, values in figures.get(system, {}).items():
            more_is_better = WORKLOADS[name].unit.endswith("/s")
            ratios = [(median(values) / median(figures[p][name]), p) for p in peers if name in figures.get(p, ())]
            if ratios:
                found[name, system] = min((ratio if more_is_better else 1 / ratio, peer) for ratio, peer in ratios)
    return found


def speedup_table(figures):
    found = speedups(figures)
    systems = [system for system in PEERS if any(key[1] == system for key in found)]
    rows = [["times better than the best peer", *systems]]
    for name, workload in WORKLOADS.items():
        cells = [found.get((name, system)) for system in systems]
        texts = [f"{_number(cell[0])}{f' ({cell[1]})' * (cell[0] < 1)}" if cell else "" for cell in cells]
        if any(texts):
            rows.append([workload.title, *texts])
    return _table(rows) if len(rows) > 1 else ""


def growth_table(figures):
    systems = [system for system, found in figures.items() if any(name.endswith(TENFOLD) for name in found)]
    rows = [["time for ten times the size", *systems]]
    for name, workload in WORKLOADS.items():
        pairs = [(figures[system].get(name + TENFOLD), figures[system].get(name)) for system in systems]
        texts = [f"{_number(median(more) / median(usual))}x" if more and usual else "" for more, usual in pairs]
        if any(texts):
            rows.append([workload.title, *texts])
    return _table(rows) if len(rows) > 1 else ""


def target_table(figures):
    """Lists the targets for which this run has the figures."""
    rows = [["", "", "measured", "target", ""]]
    for target in TARGETS:
        systems = [target.system, *([target.peer] if target.peer else [])]
        if all(target.workload in figures.get(system, ()) for system in systems):
            own, *peer = (median(figures[system][target.workload]) for system in systems)
            value = own / peer[0] if peer else own
            bound = f"at least {target.at_least}" if target.at_most is None else f"at most {target.at_most}"
            verdict = "met" if target.is_met_by(value) else "MISSED"
            rows.append([WORKLOADS[target.workload].title, " / ".join(systems), _number(value), bound, verdict])
    return _table(rows) if len(rows) > 1 else ""
