"""The figures and the targets, as Markdown tables. `figures` maps system, then workload, to the rounds' values."""

from statistics import median

from benchmarks.targets import TARGETS
from benchmarks.workloads import WORKLOADS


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
        if any(cells):
            rows.append([f"{workload.title}, {workload.unit}", *cells])
    return _table(rows)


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
