"""Generated programs that bind, alias, change and delete, on three sides, against the same program run plainly."""

import contextlib
import io

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

PRELUDE = """
import collections
import numpy as np

class Box:
    pass

def parts(x):
    if isinstance(x, Box):
        return list(vars(x).values())
    if isinstance(x, dict):
        return list(x.values())
    return list(x) if isinstance(x, (list, tuple, collections.deque)) else []

def put(x, y, n):
    if isinstance(x, (Box, dict)):
        (x if isinstance(x, dict) else vars(x))[f"k{n % 2}"] = y
    elif isinstance(x, (list, collections.deque)):
        x.append(y)
    elif isinstance(x, np.ndarray):
        x[n % len(x)] += n + 1
    elif parts(x):
        put(parts(x)[0], y, n)

def take(x, n):
    if isinstance(x, np.ndarray):
        return x[n % 2 :: n - 2 or 1] if len(x) > 3 else x
    return parts(x)[n % len(parts(x))] if parts(x) else x

def pop(x):
    if not parts(x) or isinstance(x, tuple):
        return x
    return (x if isinstance(x, dict) else vars(x)).popitem()[1] if isinstance(x, (Box, dict)) else x.pop()

def picture(x, seen):
    if isinstance(x, int):
        return x
    if not isinstance(x, tuple) and id(x) in seen:
        return f"#{seen[id(x)]}"
    seen.setdefault(None if isinstance(x, tuple) else id(x), len(seen))
    if isinstance(x, np.ndarray):
        owner = None if x.base is None else picture(x.base, seen)
        return owner, len(x), int(x @ np.arange(1, len(x) + 1))
    return type(x).__name__, [picture(part, seen) for part in parts(x)]
"""

NAMES = "abcd"
names, numbers = st.sampled_from(NAMES), st.integers(0, 3)
NEW = ["[[{n}]]", "{{'k0': []}}", "Box()", "([], {y})", "[{y}, {x}]", "collections.deque([{y}], 2)", "{n}"]
NEW += ["np.arange(8)", "[np.arange(8)]", "np.arange(140_000)"]
STATEMENTS = [
    *(f"{{x}} = {value}" for value in NEW),
    *["{x} = {y}", "{x} = take({y}, {n})", "{x} = pop({y})", "put({x}, {y}, {n})", "put({x}, [{n}], {n})"] * 2,
    *["put(take({x}, {n}), {n}, {n})", "print(picture({x}, {{}}))"] * 2,
    "del {x}",
]
statements = st.builds(
    lambda text, x, y, n: f"try: {text.format(x=x, y=y, n=n)}\nexcept NameError: print('unbound')",
    st.sampled_from(STATEMENTS),
    names,
    names,
    numbers,
)
KEEP = f"--keep {','.join(NAMES)}"
sides = st.sampled_from(
    ["", "", "%%remote\n", f"%%remote {KEEP}\n", "%%remote --on other\n", f"%%remote --on other {KEEP}\n"]
)
cells = st.tuples(sides, st.lists(statements, min_size=1, max_size=3).map("\n".join))

START = "a = [[0]]; b = Box(); c = np.arange(8); d = {'k0': a}"
END = f"print(picture([globals().get(name, -1) for name in {NAMES!r}], {{}}))"


def run_plainly(program):
    scope, printed = {}, io.StringIO()
    with contextlib.redirect_stdout(printed):
        exec("\n".join([PRELUDE, *(source for _, source in program)]), scope)
    return printed.getvalue()


def test_generated_programs_print_what_they_print_in_one_process(local):
    local.check(PRELUDE)

    @settings(
        max_examples=150,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(sides, st.lists(cells, min_size=4, max_size=14), sides)
    def check(first, middle, last):
        program = [(first, START), *middle, (last, END)]
        assert (
            "".join(local.check(side + source) + "\n" for side, source in program).split()
            == run_plainly(program).split()
        )

    check()
