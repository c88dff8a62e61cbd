"""The cells of the corpus that can still differ from a plain run, by number. Each is a limit in docs/variables.md.

The tests allow these and no others. The command counts them as mismatches like any other.
"""

_MEMORY = "the memory that an object takes"
_IDENTITY = "`is` and `id` for immutable values that travelled apart"
_SET_ORDER = "the order of a set"

EVERYWHERE = {
    "long_session": {21: _MEMORY, 41: _SET_ORDER, 44: _IDENTITY},
    "pandas_frames": {19: _MEMORY},
    "python_basics": {12: _IDENTITY, 13: _IDENTITY, 16: _IDENTITY, 80: _IDENTITY, 96: "an exception's traceback"},
}

ON_A_SEPARATE_SERVER = {
    "ipython_and_files": dict.fromkeys(range(67, 84), "each side has its own working directory, so `%cd` moves one"),
    "numpy_arrays": {103: "a memory-mapped file belongs to the machine that opened it"},
    "python_basics": dict.fromkeys([40, 41, 42, 44], _SET_ORDER),
    "long_session": {39: _SET_ORDER},
}


def allowed(notebook, link):
    return {
        *EVERYWHERE.get(notebook.name, ()),
        *(ON_A_SEPARATE_SERVER.get(notebook.name, ()) if link != "local" else ()),
    }
