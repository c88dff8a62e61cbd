import warnings

import pytest

from nbray.cells.names import of_cell, of_code

BUILT_IN = {"print", "range", "get_ipython", "eval", "Exception", "int", "vars", "dir", "setattr"}

READS = [
    ("x", "x"),
    ("df = load()", "load"),
    ("df = load(); df.head(n)", "load n"),
    ("df = df.head()", "df"),
    ("x += 1", "x"),
    ("x[i] = v", "x i v"),
    ("x.a = v", "x v"),
    ("a, *b = c; a, b", "c"),
    ("x: T = 1", "T __annotations__"),
    ("x: int\nx", "x __annotations__"),
    ("del x", ""),
    ("del x[i]", "x i"),
    ("import a.b as c, d.e; c, d", ""),
    ("from a import b as c; b, c", "b"),
    ("from a import *; b", "b"),
    ("if False: x = 1\nprint(x)", "x"),
    ("if c: x = 1\nelse: x = 2\nx", "c"),
    ("if c: x = 1\nelif d: x = 2\nx", "c d x"),
    ("for i in s: t = i\ni, t", "s i t"),
    ("for i in s: print(i)", "s"),
    ("for i in s:\n    if i: print(last)\n    last = i", "s last"),
    ("while c: x = 1\nx", "c x"),
    ("with m as f: x = f\nf, x", "m x"),
    ("try: x = f()\nexcept Exception: pass\nx", "f x"),
    ("try: x = f()\nexcept Exception: x = 0\nx", "f"),
    ("try: x = f()\nexcept Exception as e: print(e, x)", "f x"),
    ("try: x = f()\nfinally: print(x)", "f x"),
    ("match p:\n    case [a, *b] if a: b\n    case K(c=d): d\na", "p K a"),
    ("c and (x := 1)\nx", "c x"),
    ("[x for x in s]", "s"),
    ("[x for x in x]", "x"),
    ("[x for x in s], x", "s x"),
    ("{k: v for k in s for v in k if v > t}", "s t"),
    ("def f(): return x\n[f() for x in s]", "s x"),
    ("f'{a!r:{w}}'", "a w"),
    ("lambda a, b=c: a + b + d", "c d"),
    ("def f(): return big", ""),
    ("def f(a=d): return big\nf()", "d big"),
    ("def f(): return g()\ndef g(): return big\nf()", "big"),
    ("def f(): return k\nk = 1\nf()", ""),
    ("def f(): return k\nf()\nk = 1", "k"),
    ("def f():\n    k = 1\n    return lambda: k + j\nf()", "j"),
    ("@d\ndef f(): return k", "d k"),
    ("for i in s:\n    if i: f()\n    def f(): return k", "s f k"),
    ("class A:\n    n = m\n    def f(self): return big", "m"),
    ("class A:\n    def f(self): return big\nA()", "big"),
    ("class A(B):\n    def f(self): return k", "B k"),
    ("class A:\n    x = 1\nx", "x"),
    ("await f(x)", "f x"),
    ("eval('a + b')", "a b"),
    ("def f(): return eval('a')\nf()", "a"),
    ("df.query('a > @k')", "df a k"),
    ("pd.eval('u + v')", "pd u v"),
    ("model.eval()", "model"),
    ("ols('y ~ log(x)', data)", "ols y log x data"),
    ("print('not a name')", ""),
    ("timeit('f()', setup='from __main__ import f')", "timeit from __main__ import f"),
    ("cProfile.run('f(x)')", "cProfile f x"),
    ("from __main__ import x", "x"),
    ("%time df = f(x)\ndf", "f x"),
    ("%timeit -n 3 f(x)", "n f x"),
    ("%%time\ny = f(x)\ny", "f x"),
    ("%%capture out\n%time f(x)", "f x"),
    ("%%writefile $path\nimport os; data", "path"),
    ("!echo $x {y + 1} z", "x y"),
    ("files = !ls $folder", "folder"),
    ("%cd data", ""),
    ("x?", "x"),
    ("%remote big.sum()", ""),
    ("%get big", ""),
    ("x = (", ""),
]


@pytest.mark.parametrize(("cell", "reads"), READS)
def test_a_cell_reads(cell, reads):
    assert of_cell(cell).reads - BUILT_IN == set(reads.split())


@pytest.mark.parametrize(
    ("cell", "writes", "binds"),
    [
        ("a = b = 1", "a b", "a b"),
        ("if c: a = 1", "a", ""),
        ("for i in s: pass", "i", ""),
        ("del a", "a", ""),
        ("import a.b", "a", "a"),
        ("[(a := x) for x in s]", "a", ""),
        ("class A:\n    x = 1", "A", "A"),
        ("def f():\n    global n\n    n = 1\nf()", "f n", "f"),
        ("%time a = 1", "a", "a"),
        ("%%capture out\npass", "out", ""),
    ],
)
def test_a_cell_may_write_some_names_and_surely_binds_some(cell, writes, binds):
    assert (of_cell(cell).writes, of_cell(cell).binds) == (set(writes.split()), set(binds.split()))


@pytest.mark.parametrize(
    ("cell", "everything"),
    [
        *[(cell, True) for cell in ("eval(s)", "exec(s)", "globals()", "locals()", "vars()", "dir()", "map(eval, s)")],
        *[(cell, True) for cell in ("%whos", "import __main__", "unittest.main()", "Base.__subclasses__()")],
        *[(cell, False) for cell in ("eval('1')", "vars(x)", "dir(x)", "def f(): eval(s)")],
        ("def f(s): return eval(s)\nf(t)", True),
        ("def f(): return locals()\nf()", False),
    ],
)
def test_code_that_computes_names_reads_everything(cell, everything):
    assert of_cell(cell).everything is everything


def test_a_deleted_name_has_to_exist_but_is_not_read():
    assert of_cell("del a\nb = 1\ndel b\nprint(c)\ndel c").deletes == {"a"}


def test_text_that_is_not_a_literal_may_name_variables():
    names = of_cell("df.query(f'{column} > @limit')")
    assert names.texts
    assert "limit" in names.words


def test_imports_and_assigned_attributes_are_listed():
    names = of_cell("import a.b\nfrom c import d\npd.DataFrame.f = 1\nsetattr(m, 'g', 2)\nh().i = 3")
    assert (names.imports, names.assigns) == ({"a.b", "c.d"}, {"pd.DataFrame.f", "m.g"})


def test_a_function_s_names_include_those_of_the_code_inside_it():
    scope = {}
    exec("def f(a):\n    global n\n    import os\n    n = [g(x, a) for x in xs]\n    return lambda: k", scope)
    names = of_code(scope["f"].__code__)
    assert (names.reads, names.writes, names.imports) == ({"g", "xs", "k"}, {"n"}, {"os"})


def test_looking_at_a_value_can_be_told_from_reading_it():
    assert "big" not in of_cell("big?", inspecting=False).reads


def test_analysis_shows_no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert of_cell("def f(): return x is 1, '\\d'\nf()").reads == {"x"}


def test_a_very_long_expression_is_still_read():
    assert "x" in of_cell("x" + " + 1" * 900).reads
