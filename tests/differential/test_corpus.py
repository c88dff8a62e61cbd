"""Every cell of the corpus shows the same with `%%remote` as without, but for those that `known` lists."""

import importlib.util
from functools import cache
from pathlib import Path

import pytest

from tests.differential import known, notebooks
from tests.differential.comparison import compare, failures
from tests.differential.notebooks import Cell, Notebook, remote_cells
from tests.differential.runs import run

pytestmark = pytest.mark.timeout(600)

CORPUS = [notebooks.read(path) for path in notebooks.CORPUS]
QUICK = [("odd", "local"), ("even", "local"), ("random:1", "grpc")]
SLOW = [("all", "local"), ("random:2", "local"), ("odd", "grpc"), ("even", "ray")]
"""Every mode and every link. `python -m tests.differential` runs any other pair."""

each_notebook = pytest.mark.parametrize("notebook", CORPUS, ids=lambda notebook: notebook.name)
plain = cache(run)


def require_match(notebook, other, remote=frozenset(), allowed=()):
    comparison = compare(notebook, plain(notebook), other, remote)
    if comparison.unsteady or {mismatch.number for mismatch in comparison.mismatches} - set(allowed):
        pytest.fail(str(comparison), pytrace=False)


def test_the_corpus_has_hundreds_of_cells():
    assert sum(len(notebook.cells) for notebook in CORPUS) >= 500


@each_notebook
def test_only_the_cells_that_are_meant_to_fail_do(notebook):
    cells = zip(notebook.cells, plain(notebook), strict=True)
    assert [(cell.source, outputs) for cell, outputs in cells if bool(failures(outputs)) != cell.fails] == []


@pytest.mark.slow
@each_notebook
def test_two_plain_runs_agree(notebook):
    """A cell for which they do not also fails the test of remote cells. This one tells whose fault that is."""
    require_match(notebook, run(notebook))


@pytest.mark.parametrize("link", ["local", "grpc", pytest.param("ray", marks=pytest.mark.slow)])
def test_the_chosen_cells_really_run_elsewhere_over_the_chosen_link(link):
    where = Cell("print(__import__('os').getpid())")
    how = Cell("import nbray.api\nabout = nbray.api.current_connection()\nprint(about.private, about.engine == 'ray')")
    first, second, third, connection = run(Notebook("places", (where, where, where, how)), {2}, link)
    assert first == third != second
    assert int(second[0].content)
    assert connection[0].content == f"{link == 'local'} {link == 'ray'}\n"


@each_notebook
@pytest.mark.parametrize(
    ("mode", "link"),
    [*QUICK, *(pytest.param(*pair, marks=pytest.mark.slow) for pair in SLOW)],
)
def test_remote_cells_change_no_output(notebook, mode, link):
    remote = remote_cells(mode, len(notebook.cells))
    require_match(notebook, run(notebook, remote, link), remote, known.LIMITS.get(notebook.name, ()))


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("accelerate"), reason="`make test-slow` installs what it needs")
@pytest.mark.parametrize(("mode", "link"), [("odd", "local"), ("even", "grpc")])
@pytest.mark.parametrize("name", ["boosting", "hugging_face"])
def test_a_model_is_trained_on_one_side_with_what_the_other_has_made(name, mode, link):
    notebook = notebooks.read(Path(__file__).with_name("models") / f"{name}.cells")
    assert not any(map(failures, plain(notebook)))
    remote = remote_cells(mode, len(notebook.cells))
    require_match(notebook, run(notebook, remote, link), remote)
