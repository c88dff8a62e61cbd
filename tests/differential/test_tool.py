"""The differential test can fail: it sees real differences, and overlooks only those of two plain runs."""

import base64
import io

import nbformat
import pytest
from click.testing import CliRunner
from PIL import Image

from tests.differential import notebooks
from tests.differential.__main__ import main
from tests.differential.comparison import compare, share
from tests.differential.notebooks import Cell, Notebook, remote_cells
from tests.differential.outputs import Output, comparable
from tests.differential.runs import UNFINISHED, run

# Beside a notebook, this hides the real package. Like a naive remote shell, it loses changes in place.
FAULTY_NBRAY = """
import copy

def load_ipython_extension(shell):
    def remote(line, cell):
        exec(cell, {name: copy.copy(value) for name, value in shell.user_ns.items() if isinstance(value, list)})
    shell.register_magic_function(remote, "cell")
"""


def stream(text, name="stdout"):
    return {"output_type": "stream", "name": name, "text": text}


def display(value, mime="text/plain", **fields):
    return {"output_type": "display_data", "data": {mime: value}, "metadata": {}} | fields


def result(value, count=1):
    return display(value, output_type="execute_result", execution_count=count)


def error(name, message, traceback=()):
    return {"output_type": "error", "ename": name, "evalue": message, "traceback": list(traceback)}


def picture(size=(8, 6), corner=(255, 255, 255), **options):
    image, encoded = Image.new("RGB", size, "white"), io.BytesIO()
    image.putpixel((0, 0), corner)
    image.save(encoded, "png", **options)
    return display(base64.b64encode(encoded.getvalue()).decode(), "image/png")


def notebook_of(*sources):
    return Notebook("example", tuple(map(Cell, sources)))


DIFFERENT = {
    "text": ([stream("1\n")], [stream("2\n")]),
    "white space": ([stream("1\n")], [stream("1 \n")]),
    "stream": ([stream("1")], [stream("1", "stderr")]),
    "an extra warning": ([stream("1")], [stream("1"), stream("careful", "stderr")]),
    "order": ([stream("a"), display("b")], [display("b"), stream("a")]),
    "result": ([result("1")], [result("1.0")]),
    "no result": ([result("1")], []),
    "number of the result": ([result("1", 2)], [result("1", 3)]),
    "result or display": ([result("1")], [display("1")]),
    "html": ([display("<b>1</b>", "text/html")], [display("<i>1</i>", "text/html")]),
    "json": ([display({"a": 1}, "application/json")], [display({"a": 2}, "application/json")]),
    "one pixel": ([picture()], [picture(corner=(255, 255, 254))]),
    "shape of an image": ([picture((8, 6))], [picture((6, 8))]),
    "a broken image": ([picture()], [display("AAAA", "image/png")]),
    "a figure shown twice": ([picture()], [picture(), picture()]),
    "error class": ([error("KeyError", "x")], [error("RuntimeError", "x")]),
    "error message": ([error("KeyError", "x")], [error("KeyError", "y")]),
    "class of an object": ([result("<map at 0x7f01>")], [result("<StandIn at 0x7f01>")]),
    "a number in hex": ([result("'0x7f0123456789'")], [result("'0x7f0123456780'")]),
    "a duration that is data": ([stream("3 ms\n")], [stream("4 ms\n")]),
    "line of a warning": ([stream("/tmp/ipykernel_1/5.py:1: W")], [stream("/tmp/ipykernel_1/5.py:2: W")]),
}
ALIKE = {
    "address": ([result("<map at 0x7f01>")], [result("<map at 0x55aa02>")]),
    "pieces of a stream": ([stream("ab")], [stream("a"), stream("b")]),
    "interleaving": ([stream("a"), stream("!", "stderr"), stream("b")], [stream("!", "stderr"), stream("ab")]),
    "redrawn line": ([stream("\r10%\r50%\r99%\n")], [stream("\r99%\n")]),
    "status line": ([stream("ab")], [stream("a"), display("ran on main", metadata={"nbray": {}}), stream("b")]),
    "compression": ([picture(compress_level=0)], [picture(compress_level=9)]),
    "traceback": ([error("KeyError", "x", ["here"])], [error("KeyError", "x", ["there"])]),
    "%time": (
        [stream("CPU times: user 3 μs, sys: 0 ns, total: 3 μs\nWall time: 1e+03 ns\n")],
        [stream("CPU times: user 1min 2s, sys: 1.5 ms, total: 1min 2s\nWall time: 2.1 s\n")],
    ),
    "%timeit": (
        [stream("20 ns ± 1 ns per loop (mean ± std. dev. of 7 runs, 10,000 loops each)\n")],
        [
            stream("The slowest run took 5.10 times longer than the fastest. This could mean caching.\n"),
            stream("1.2 s ± 30 ms per loop (mean ± std. dev. of 7 runs, 1 loop each)\n"),
        ],
    ),
}


@pytest.mark.parametrize("case", DIFFERENT)
def test_a_real_difference_is_a_mismatch(case):
    one, other = ([comparable(outputs)] for outputs in DIFFERENT[case])
    comparison = compare(notebook_of("cell"), one, other)
    assert (comparison.matching, len(comparison.mismatches)) == (0, 1)


@pytest.mark.parametrize("case", ALIKE)
def test_a_difference_by_nature_is_overlooked(case):
    one, other = map(comparable, ALIKE[case])
    assert one == other != ()


def test_made_up_names_are_overlooked_and_pages_and_replies_are_not():
    notebook = notebook_of(
        "import os, ipywidgets, tqdm, matplotlib.pyplot as plt\nos.getcwd()",
        "ipywidgets.IntSlider()",
        "for _ in tqdm.trange(3): pass",
        "%config InlineBackend.figure_format = 'svg'\nplt.scatter([1, 2], [1, 2])\nplt.imshow([[1, 2]]);",
        "def f(): pass\nf.__doc__ = str(os.getpid())\nf?",
        "%no_such_magic",
    )
    one, other = run(notebook), run(notebook)
    assert [mismatch.number for mismatch in compare(notebook, one, other).mismatches] == [5]
    assert one[3][0].kind == "display_data image/svg+xml"
    assert one[5][-1] == Output("error in the reply", "UsageError")


def test_a_random_cell_is_set_aside_unless_it_fails_only_with_remote_cells():
    plain, again = [comparable([result("0.1")])] * 2, [comparable([result("0.2")])] * 2
    other = [comparable([result("0.3")]), comparable([error("NameError", "random")])]
    comparison = compare(notebook_of("random()", "random()"), plain, other, {1, 2}, again)
    assert (comparison.matching, comparison.unsteady) == (0, [1])
    assert [mismatch.number for mismatch in comparison.mismatches] == [2]


def test_cells_that_do_not_finish_never_count_as_matching():
    notebook = notebook_of("import os, time\ntime.sleep(600)", "print('alive')", "os._exit(1)", "1")
    outputs = run(notebook, timeout=3)
    assert [cell[0].kind for cell in outputs] == [UNFINISHED, "stdout", UNFINISHED, UNFINISHED]
    comparison = compare(notebook, outputs, outputs)
    assert (comparison.matching, comparison.unsteady) == (1, [1, 3, 4])
    assert len(compare(notebook, [outputs[1]] * 4, outputs).mismatches) == 3


def test_the_share_is_never_rounded_up():
    assert share(99_999, 100_000) == "99999 of 100000 cells match (99.99%)"


def test_modes_pick_their_cells():
    assert [remote_cells(mode, 4) for mode in ("odd", "even", "all")] == [{1, 3}, {2, 4}, {1, 2, 3, 4}]
    assert remote_cells("random:1", 100) == remote_cells("random:1", 100) != remote_cells("random:2", 100)
    assert 30 < len(remote_cells("random", 100)) < 70


def test_the_percent_format_keeps_cell_magics_and_drops_prose(tmp_path):
    path = tmp_path / "lesson.py"
    path.write_text("a = 1\n# %% [markdown]\n# Prose\n# %%\n%%time\na\n\n# %%\n\n# %% fails\n1 / 0\n")
    assert notebooks.read(path).cells == (Cell("a = 1"), Cell("%%time\na"), Cell("1 / 0", fails=True))


def test_the_command_catches_a_magic_that_loses_changes_in_place(tmp_path):
    sources = ["a = [1]", "a.append(2)", "print(a)", "print('same')", "import os\nos.urandom(16)"]
    cells = [nbformat.v4.new_markdown_cell("# Lists"), *map(nbformat.v4.new_code_cell, sources)]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "lists.ipynb")
    (tmp_path / "nbray.py").write_text(FAULTY_NBRAY)
    ran = CliRunner().invoke(main, [str(tmp_path / "lists.ipynb"), "--mode", "even", "--with-files"])
    assert ran.exit_code == 1
    assert "cell 3 (local): print(a) plain: [stdout] [1, 2] this run: [stdout] [1] " in " ".join(ran.output.split())
    assert "plain runs disagree or do not finish: 5\n" in ran.output
    assert ran.output.endswith("In all: 3 of 4 cells match (75.00%)\n")


@pytest.mark.parametrize(
    ("text", "options", "complaint"),
    [("{}", ["--mode", "od"], "Use odd, even"), ("<html>", [], "cannot be read"), ("{}", [], "cannot be read")],
)
def test_the_command_explains_bad_input(tmp_path, text, options, complaint):
    (tmp_path / "bad.ipynb").write_text(text)
    ran = CliRunner().invoke(main, [str(tmp_path / "bad.ipynb"), *options])
    assert ran.exit_code == 2
    assert complaint in ran.output
