"""Sizes and durations, as people write them."""

import re
from collections.abc import Iterable

_QUANTITY = re.compile(r"((?:\d[\d_]*\.?\d*|\.\d+)(?:e\+?\d\d?)?)\s*([a-z]*)")

_SIZES = {"": 1, "b": 1, "byte": 1, "bytes": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in [("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024)]
}

_DURATIONS = {
    name: seconds
    for names, seconds in [
        (["ms"], 0.001),
        (["", "s", "sec", "secs", "second", "seconds"], 1),
        (["m", "min", "mins", "minute", "minutes"], 60),
        (["h", "hr", "hrs", "hour", "hours"], 3600),
        (["d", "day", "days"], 86400),
    ]
    for name in names
}


def parse_size(size: str | float) -> int:
    """Bytes, from a number or from text such as `4GB` (powers of 1000) or `4 GiB` (powers of 1024)."""
    match = _QUANTITY.fullmatch(str(size).strip().lower())
    if match is None or match[2] not in _SIZES:
        raise ValueError(f"{size!r} is not a size. Write a number of bytes, or something like 500MB, 1.5GB or 4GiB.")
    return round(float(match[1]) * _SIZES[match[2]])


def parse_duration(duration: str | float) -> float:
    """Seconds, from a number or from text such as `90s`, `5 min` or `1h30m`."""
    text = str(duration).strip().lower()
    parts = _QUANTITY.findall(text)
    units = [unit for _, unit in parts]
    if not parts or _QUANTITY.sub("", text).strip() or set(units) - set(_DURATIONS) or (len(parts) > 1 and "" in units):
        raise ValueError(f"{duration!r} is not a duration. Write a number of seconds, or something like 90s, 5m or 2h.")
    return sum(float(number) * _DURATIONS[unit] for number, unit in parts)


def format_amounts(amounts: Iterable[tuple[str, float]]) -> str:
    """`2 CPU and 4 GB of memory`."""
    parts = [
        f"{format_size(amount)} of {name}" if name.endswith("memory") else f"{amount:g} {name}"
        for name, amount in amounts
    ]
    return " and ".join(parts) or "nothing"


def format_size(size: float) -> str:
    """`1.5 GB`, `320 kB`, `12 B`."""
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
