from tests.differential import notebooks

AWKWARD = [
    "",
    "pass",
    "ls",
    "ls = 1",
    "exit",
    "exit = 1",
    "  x = 1",
    "\nx = 1",
    ">>> x\n... y",
    "In [1]: x\n",
    "x\n/f 1",
]
AWKWARD += ["x\n,f a", "x = 1\n\n", "for x in y: z  ", "x = 1\r\ny = 2", "x\n  ...: y", "import os;", "time = 3", "if"]


def test_a_cell_becomes_the_python_that_ipython_would_make_of_it(local):
    cells = AWKWARD + [cell.source for path in notebooks.CORPUS for cell in notebooks.read(path).cells]
    local.check(f"from nbray.magics.syntax import as_python\nshell, cells = get_ipython(), {cells!r}")
    assert local.check("[cell for cell in cells if as_python(shell, cell) != shell.transform_cell(cell)]") == "[]"


def test_the_notebook_s_input_transformers_apply_to_a_remote_cell_once(local):
    for stage in ("input_transformers_cleanup", "input_transformers_post"):
        local.check(f"get_ipython().{stage}.append(lambda lines: [line.replace('7', '77') for line in lines])")
        result = local.run("%%remote\nx = 7\nx")
        local.check(f"get_ipython().{stage}.pop();")
        assert result.text == "77"
