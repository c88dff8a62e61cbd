"""Short notebooks whose last cell must print the same wherever each cell runs."""

import itertools

import pytest

NP, PD = "import numpy as np\n", "import numpy as np, pandas as pd\n"

FORGET = "%reset_selective -f ."  # Without the garbage collection that makes %reset slow.

CASES = {
    # Aliases and changes in place
    "aliased list": (["b = a = [1]", "a.append(2)", "b, a is b"], "([1, 2], True)"),
    "alias made later": (["a = [[1]]", "len(a)", "b = a[0]", "a[0].append(2)", "b, a[0] is b"], "([1, 2], True)"),
    "changed, then deleted": (["a = []; d = {'k': a}", "a.append(1); del a", "d"], "{'k': [1]}"),
    "list in a tuple": (["t = ([1],)", "t[0].append(2)", "t"], "([1, 2],)"),
    "cycle through a tuple": (["a = []; t = (a,); a.append(t)", "a.append(1)", "t[0][0] is t, t[0][1]"], "(True, 1)"),
    "containers": (
        [
            "from collections import *; import array\n"
            "c = [Counter('a'), deque([1], 2), OrderedDict(a=1, b=2), defaultdict(list)]\n"
            "c += [bytearray(1), array.array('i')]\n"
            "n, q, o, d, b, r = c",
            "n['a'] += 1; q.extend([2, 3]); o.move_to_end('a'); d[1].append(2); b[0] = 7; r.append(4)",
            "c[0]['a'], list(c[1]), list(c[2]), dict(c[3]), c[4][0], list(c[5])",
        ],
        "(2, [2, 3], ['b', 'a'], {1: [2]}, 7, [4])",
    ),
    "dictionary view": (["d = {1: 2}; keys = d.keys()", "d[3] = 4", "list(keys)"], "[1, 3]"),
    "bound method": (["a = []; add = a.append", "add(1)", "a"], "[1]"),
    "sentinel": (["END = object(); a = [END]", "b = [END]", "a[0] is b[0] is END"], "True"),
    "deep chain": (
        ["head = None\nfor i in range(5000): head = [i, head]", "n = head\nwhile n[1]: n = n[1]\nn[0] = 'end'", "n"],
        "['end', None]",
    ),
    "hashable objects in a cycle": (
        [
            "class V:\n def __init__(s, n): s.n, s.next = n, set()\n def __hash__(s): return s.n\n"
            " def __eq__(s, o): return s.n == o.n\na, b = V(1), V(2); a.next.add(b); b.next.add(a)",
            "a.next.add(V(3))",
            "V(1) in b.next, len(a.next)",
        ],
        "(True, 2)",
    ),
    "slots and deleted attributes": (
        [
            "class A:\n __slots__ = ('x', 'y', '__dict__')\na = b = A(); a.x = a.z = 1",
            "del a.x, a.z; a.y = 2",
            "hasattr(b, 'x'), b.y, vars(b)",
        ],
        "(False, 2, {})",
    ),
    "a crowd of objects": (
        [
            "import dataclasses\n@dataclasses.dataclass\nclass P:\n x: list\n"
            "ps = [P([i]) for i in range(3000)]; x = ps[7].x",
            "for p in ps: p.x.append(0)",
            "x, ps[9]",
        ],
        "([7, 0], P(x=[9, 0]))",
    ),
    "a crowd with slots, and a crowd of rows": (
        [
            "class S:\n __slots__ = ('x',)\n def __init__(s, x): s.x = x\n"
            "ss = [S([i]) for i in range(1500)]; x = ss[7].x; rows = [[i] for i in range(1500)]; row = rows[3]",
            "for s in ss: s.x.append(0)\nrows[3].append(0); rows.append(row)",
            "x, ss[9].x, row, rows[-1] is rows[3] is row",
        ],
        "([7, 0], [9, 0], [3, 0], True)",
    ),
    "a table of numbers": (
        [
            "import math; same = rows = [(i, math.nan) for i in range(1500)]",
            "rows[3] = (-1, 0.5); flipped = rows[::-1]",
            "flipped.pop()",
            "same[3], flipped[-3], len(flipped), flipped[0][1] is math.nan",
        ],
        "((-1, 0.5), (-1, 0.5), 1499, True)",
    ),
    # numpy
    "view": ([NP + "arr = np.arange(4); v = arr[:2]", "v[0] = 9", "arr.tolist()"], "[9, 1, 2, 3]"),
    "view that arrives later": ([NP + "a = np.zeros(3)", "v = a[::-1]", "v[0] = 1", "a.tolist()"], "[0.0, 0.0, 1.0]"),
    "view of a private base": ([NP + "m = np.arange(4).reshape(2, 2)", "m[0, 0] = 5", "int(m.sum())"], "11"),
    "large Fortran array": (
        [NP + "a = np.zeros((700, 700), order='F'); row = a[3]", "a[3, 5] = 1", "float(row[5]), a.flags.f_contiguous"],
        "(1.0, True)",
    ),
    "swapped large arrays": (
        [
            NP + "a = np.arange(3e5); b = -a",
            "a[:], b[:] = b.copy(), a.copy()",
            "a[:], b[:] = b.copy(), a.copy(); a[1] = 7",
            "float(a[1]), float(a[-1]), float(b[-1])",
        ],
        "(7.0, 299999.0, -299999.0)",
    ),
    "shape set in place": ([NP + "a = b = np.arange(4)", "a.shape = (2, 2)", "b.shape"], "(2, 2)"),
    "resize": ([NP + "a = np.arange(2)", "a.size", "a.resize(3)", "a.tolist()"], "[0, 1, 0]"),
    "resize of an array with two names": (
        [NP + "a = b = np.arange(2)", "a.size", "a.resize(3, refcheck=False)", "b.tolist(), a is b"],
        "([0, 1, 0], True)",
    ),
    "object array": (
        [
            NP + "k = [1]; a = np.array([k, None, 2], object); v = a[1:]",
            "a[0].append(2); v[0] = np.nan",
            "k, a[1] is np.nan",
        ],
        "([1, 2], True)",
    ),
    "structured row": (
        [NP + "t = np.zeros(2, 'i4,f4'); row = t[1]; col = t['f0']", "row['f0'] = 3", "col.tolist()"],
        "[0, 3]",
    ),
    "generator of numbers": (
        [NP + "g = h = np.random.default_rng(0)", "g.random()", "h.random() == np.random.default_rng(0).random(2)[1]"],
        "np.True_",
    ),
    # pandas and scikit-learn
    "frame": (
        [
            PD + "df = pd.DataFrame({'a': [1, None]}); held = [df]",
            "df['c'] = 1; df.loc[0, 'a'] = 5; df.index.name = 'n'",
            "held[0].to_csv()",
        ],
        r"'n,a,c\n0,5.0,1\n1,,1\n'",
    ),
    "lazy copies stay apart": (
        [
            PD + "df = pd.DataFrame({'a': np.zeros(20_000)})",
            "other = df.rename(columns=str.upper)",
            "df.iloc[0, 0] = 1",
            "float(df.a.sum()), float(other.A.sum())",
        ],
        "(1.0, 0.0)",
    ),
    "query": ([PD + "df = pd.DataFrame({'a': [1, 5]}); k = 2; q = 'a > @k'", "n = len(df.query(q))", "n"], "1"),
    "fitted model": (
        [
            "from sklearn.linear_model import Ridge; models = [Ridge(0)]; model = models[0]",
            "model.fit([[0], [1]], [0, 2]);",
            "round(float(models[0].coef_[0]))",
        ],
        "2",
    ),
    # Definitions
    "globals at the call": (["k = 1\ndef f(): return k", "f()", "k = 2", "f()"], "2"),
    "global statement": (["n = 0\ndef up():\n global n\n n += 1", "up()", "up()", "n"], "2"),
    "globals behind a method": (
        ["class A:\n def f(s): return g()\nheld = {'a': A()}", "def g(): return k\nk = 3", "held['a'].f()"],
        "3",
    ),
    "closure": (
        [
            "def make():\n n = 0\n def up():\n  nonlocal n; n += 1\n return up, lambda: n\nup, see = make()",
            "up()",
            "see()",
        ],
        "1",
    ),
    "kinds of class": (
        [
            "import enum, dataclasses, pydantic, collections\nclass E(enum.Enum):\n A = 1\n"
            "@dataclasses.dataclass(frozen=True)\nclass D:\n x: int\nclass M(pydantic.BaseModel):\n e: E\n"
            "N = collections.namedtuple('N', 'x')",
            "made = [E(1), D(1), M(e=1), N(1)]",
            "made == [E.A, D(1), M(e=E.A), N(1)], made[0] is E.A, [*map(type, made)] == [E, D, M, N]",
        ],
        "(True, True, True)",
    ),
    "cached function": (
        [
            "import functools\n@functools.lru_cache(2)\ndef f(x, y=0): return [x]\nf(1); f(2, y=1); f(1)",
            "f(3); f(1)",
            "tuple(f.cache_info())",
        ],
        "(2, 3, 2, 2)",
    ),
    "class attribute": (["class A: n = 0\na = A()", "A.n = 5", "a.x = 1", "a.n, A.n"], "(5, 5)"),
    "subclass hook runs once": (
        [
            "class B:\n seen = []\n def __init_subclass__(c, tag): B.seen.append(tag)\nclass C(B, tag=1): pass",
            "class D(C, tag=2): pass",
            "D.seen",
        ],
        "[1, 2]",
    ),
    "exception": (
        [
            "import threading\nclass E(Exception):\n"
            " def __init__(s, a, b):\n  super().__init__(a + b); s.lock = threading.Lock()",
            "e = E('x', 'y')",
            "try: raise e\nexcept E as caught: print(caught, caught.lock.locked())",
        ],
        "xy False",
    ),
    "source": (
        ["def f():\n    return 1", "import inspect", "inspect.getsource(f).split()"],
        "['def', 'f():', 'return', '1']",
    ),
    # Names
    "branch not taken": (["x = 0", "if False: x = 1\ny = x", "x, y"], "(0, 0)"),
    "augmented": (["x = 1", "x += 1", "x"], "2"),
    "deleted": (["x = 1", "del x", "'x' in globals()"], "False"),
    "comprehension": (["x = 1", "y = [x for x in range(3)]", "x, y"], "(1, [0, 1, 2])"),
    "last result": (["a = [1]", "a", "_ is a, Out[max(Out)] is a"], "(True, True)"),
    # What cannot travel
    "generator": (["g = (i for i in range(5))", "a = next(g)", "b = next(g)", "a, b, list(g)"], "(0, 1, [2, 3, 4])"),
    "generator's globals": (
        [
            "def gen():\n global n\n while True:\n  n = k; log.append(k); yield k\nlog = []; g = gen()",
            "k = 1; next(g); k = 2; next(g); seen = (n, log[:])",
            "seen, log",
        ],
        "((2, [1, 2]), [1, 2])",
    ),
    "iterator over a changed list": (["a = [1]; it = iter(a)", "a.append(2); got = list(it)", "got"], "[1, 2]"),
    "generators that wrap each other": (
        ["g = iter(range(9))", "h = (2 * x for x in g)", "i = (x + 1 for x in h)", "next(i), next(h), next(g)"],
        "(1, 2, 2)",
    ),
    "delegation to a generator": (
        ["g = (i for i in range(2))", "def outer():\n yield (yield from g)\ngot = list(outer())", "got"],
        "[0, 1, None]",
    ),
    "connection": (
        [
            "import sqlite3; db = sqlite3.connect(':memory:'); db.execute('create table t (x)');",
            "with db: db.executemany('insert into t values (?)', ((i,) for i in range(3)))",
            "db.execute('select sum(x) from t').fetchone(), isinstance(db, sqlite3.Connection)",
        ],
        "((3,), True)",
    ),
    "open file": (
        ["import tempfile; f = tempfile.TemporaryFile('w+')", "print('a', file=f); f.seek(0);", "list(f)"],
        r"['a\n']",
    ),
    "queue": (["import queue; q = queue.Queue(); a = []", "q.put(a)", "q.get() is a"], "True"),
    "error from a stand-in": (
        [
            "class E(Exception): pass\ndef gen():\n raise E(1)\n yield\ng = gen()",
            "try: next(g)\nexcept E as e: got = e.args",
            "got",
        ],
        "(1,)",
    ),
    "ref": (["import nbray; refs = [nbray.put(3)]", "refs.append(nbray.put(4))", "nbray.get(refs)"], "[3, 4]"),
    # Ambient state
    "seeds": (
        [
            NP + "import random; np.random.seed(0); random.seed(0)",
            "np.random.rand(), random.random()",
            "round(np.random.rand(), 3), round(random.random(), 3)",
        ],
        "(0.715, 0.758)",
    ),
    "options": (
        [
            PD + "import matplotlib as mpl",
            "np.set_printoptions(precision=2); pd.options.display.max_rows = 7; mpl.rcParams['lines.linewidth'] = 9",
            "got = str(np.array([1 / 3])), pd.options.display.max_rows, mpl.rcParams['lines.linewidth']\n"
            "np.set_printoptions(precision=8); pd.reset_option('display.max_rows'); "
            "mpl.rc('lines', linewidth=1.5); got",
        ],
        "('[0.33]', 7, 9.0)",
    ),
    "warning filter": (
        [
            "import warnings\nclass W(Warning): pass",
            "warnings.simplefilter('error', W)",
            "try: warnings.warn('w', W)\nexcept W: print('raised')\ndel warnings.filters[0]",
        ],
        "raised",
    ),
    "environment": (
        [
            "import os; os.environ['A_B'] = '1'",
            "os.environ['C_D'] = os.environ.pop('A_B')",
            "os.environ.pop('C_D'), os.getenv('A_B')",
        ],
        "('1', None)",
    ),
    "library patched by a function": (
        ["import fractions\ndef patch(k): fractions.Fraction.scaled = k", "patch(6)", "fractions.Fraction(3).scaled"],
        "6",
    ),
    "patched library": (
        [
            "import fractions; k = 2",
            "fractions.Fraction.scaled = lambda s: s * k",
            "int(fractions.Fraction(3).scaled())\n",
        ],
        "6",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_last_cell_shows_the_same_wherever_each_cell_runs(local, play, case):
    cells, expected = CASES[case]
    for sides in ("L", "LR", "RL", "R", "ROL", "LRO"):
        assert play(local, cells, itertools.cycle(sides)) == expected, sides
        local.check(
            "import fractions\nif 'scaled' in dir(fractions.Fraction): del fractions.Fraction.scaled\n" + FORGET
        )


@pytest.mark.parametrize("case", ["aliased list", "swapped large arrays", "kinds of class", "connection", "ref"])
def test_the_same_holds_on_a_separate_server(separate, play, case):
    cells, expected = CASES[case]
    for sides in ("LR", "ROL"):
        assert play(separate, cells, itertools.cycle(sides)) == expected, sides


@pytest.mark.parametrize("sides", ["LRL", "RLR"])
def test_a_tag_stays_a_part_of_its_soup(local, play, sides):
    pytest.importorskip("bs4")
    cells = ["import bs4; page = bs4.BeautifulSoup('<p><b>x</b></p>', 'html.parser'); b = page.b", "b.string = 'y'"]
    assert play(local, [*cells, "page, b.parent is page.p"], sides) == "(<p><b>y</b></p>, True)"


def test_dir_lists_the_history_too(local):
    local.check("1 + 1")
    number = local.check("print(len(In) - 2)")
    assert {"_", "_ii", f"_i{number}", f"_{number}"} <= set(local.check("%%remote\nprint(*dir())").split())


def test_a_cell_that_fails_half_way_keeps_what_it_did(local):
    local.check("a = []; gone = 1")
    assert not local.run("%%remote\na.append(1); x = 2; del gone; 1 / 0; y = 3").ok
    assert local.check("a, x, 'gone' in dir(), 'y' in dir()") == "([1], 2, False, False)"


def test_a_name_that_was_not_checked_is_absent_and_never_stale(local):
    local.check("x = 1")
    local.check("%%remote\nx")
    local.check("x = 2")
    assert local.check("%%remote\nimport sys; hasattr(sys.modules[__name__], 'x')") == "False"


def test_a_figure_is_begun_on_one_side_finished_on_the_other_and_shown_once(local):
    local.check("import matplotlib.pyplot as plt\nfig, ax = plt.subplots(figsize=(1, 1)); plt.close()")
    assert local.run("%%remote\nline, = ax.plot([1, 2])").outputs == []
    shown = local.run("print(line in ax.lines, plt.get_fignums()); fig")
    assert shown.text.startswith("True []")
    assert sum("image/png" in output.get("data", {}) for output in shown.outputs) == 1


def test_open_figures_follow_when_the_backend_leaves_them_open(fresh, play):
    cells = [
        "%config InlineBackend.close_figures = False\nimport matplotlib.pyplot as plt\nplt.plot([1, 2]);",
        "plt.plot([2, 1]);",
        "print(len(plt.gca().lines)); plt.close()",
        "plt.get_fignums()",
    ]
    assert play(fresh, cells[:3], "LRL") == "2"
    assert play(fresh, cells[3:], "R") == "[]"
