"""IPython's own state, set on one side and used on the other."""

import pytest

from tests.kernels import Kernel

PLOT = "import matplotlib.pyplot as plt\nplt.plot([1, 2]);"


@pytest.fixture(scope="module", params=["set locally", "set remotely"])
def sides(request):
    """Runs a cell on the side that sets, and one on the side that uses. Tests put back what they set."""
    with Kernel() as kernel:
        kernel.check("%load_ext nbray")
        prefixes = ["", "%%remote\n"] if request.param == "set locally" else ["%%remote\n", ""]
        yield lambda source: kernel.check(prefixes[0] + source), lambda source: kernel.run(prefixes[1] + source)


def test_precision(sides):
    change, use = sides
    change("import numpy as np\n%precision 2")
    assert use("3.14159, np.float64(2.71828)").text == "(3.14, 2.72)"
    use("%precision")
    assert change("3.14159") == "3.14159"


def test_xmode(sides):
    change, use = sides
    change("%xmode Minimal")
    assert use("1 / 0").traceback.strip() == "ZeroDivisionError: division by zero"
    change("%xmode Context")
    assert "Traceback" in use("1 / 0").traceback


def test_showing_every_expression(sides):
    change, use = sides
    change(
        "from IPython.core.interactiveshell import InteractiveShell\nInteractiveShell.ast_node_interactivity = 'all'"
    )
    assert use("1\n2").text == "1\n2"
    use("InteractiveShell.ast_node_interactivity = 'last_expr'")
    assert change("1\n2") == "2"


def test_future_imports(sides):
    change, use = sides
    change("from __future__ import annotations")
    assert use("def f(x: Undefined): pass").ok


def test_the_figure_format_by_config_and_by_function(sides):
    change, use = sides
    change("%matplotlib inline\n%config InlineBackend.figure_format = 'svg'")
    assert list(use(PLOT).outputs[0]["data"]) == ["text/plain", "image/svg+xml"]
    change("from matplotlib_inline.backend_inline import set_matplotlib_formats\nset_matplotlib_formats('jpeg')")
    assert list(use(PLOT).outputs[0]["data"]) == ["text/plain", "image/jpeg"]


def test_a_magic_that_the_notebook_defines_sees_its_globals(sides):
    change, use = sides
    change(
        "from IPython.core.magic import register_line_magic\n@register_line_magic\ndef shout(line): return line + mark"
    )
    change("mark = '!'")
    assert use("%shout hey").text == "'hey!'"
    change("mark = '?'")
    assert use("%shout hey").text == "'hey?'"


def test_a_formatter_that_the_notebook_registers(sides):
    change, use = sides
    html = "get_ipython().display_formatter.formatters['text/html']"
    change(f"class Card: pass\n{html}.for_type(Card, lambda card: '<b>card</b>')")
    assert use("Card()").outputs[0]["data"]["text/html"] == "<b>card</b>"
    change(f"{html}.pop(Card);")
    assert "text/html" not in use("Card()").outputs[0]["data"]


def test_an_alias(sides):
    change, use = sides
    change("%alias greet echo hello %s")
    assert use("greet you").text == "hello you"


def test_an_extension(sides):
    change, use = sides
    extension = "def load_ipython_extension(shell):\n    shell.register_magic_function(len, 'line', 'measure')"
    change(f"%%writefile measuring.py\n{extension}")
    change("%load_ext measuring")
    assert use("%measure four").text == "4"


def test_the_working_directory_of_a_private_server(sides):
    change, use = sides
    change("%mkdir inner\n%cd -q inner")
    assert use("import os\nos.path.basename(os.getcwd())").text == "'inner'"
    change("%cd -q ..")


def test_the_stack_and_the_history_of_folders(sides):
    change, use = sides
    start = change("%pwd")
    change("%pushd -q ..")
    assert use("%popd\n%pwd").text.endswith(start)
    change("%cd -q ..")
    assert use("%cd -q -\n%pwd").text == start


def test_command_line_arguments(sides):
    change, use = sides
    change("import argparse, sys\nsys.argv = ['lesson']")
    assert use("argparse.ArgumentParser().parse_args()").text == "Namespace()"


def test_xdel(sides):
    change, use = sides
    use("doomed = [1]")
    change("%xdel doomed")
    assert use("doomed").reply["ename"] == "NameError"


def test_history_is_the_notebook_s(sides):
    change, use = sides
    change("remember_me = 1")
    assert "remember_me = 1" in use("%history -l 2").text


def test_inputs_are_remembered_without_the_magic(sides):
    change, use = sides
    number = int(change("len(In)"))
    change("%pwd")
    assert (
        use(f"print(_i, _i{number}, In[-2], In[-1][:5])").text
        == "%pwd %pwd get_ipython().run_line_magic('pwd', '') print"
    )
    assert change(f"%history {number - 1}-{number}") == "len(In)\n%pwd"


def test_a_password_in_a_url_and_a_librarys_path_stay_on_their_machine(separate):
    values = {"DATABASE": "postgresql://me:hunter2@db/x", "PLUGINS": "/x/site-packages/qt", "COLOUR": "red"}
    separate.check(f"import os\nnames = {list(values)}\nos.environ.update({values})")
    read = "os.environ['THERE'] = '/y/site-packages'\n[os.environ.get(name) for name in names]"
    first = separate.run(f"%%remote\n{read}")
    assert first.text == "[None, None, 'red']"
    assert "secrets: DATABASE" in first.status
    assert separate.check("'THERE' in os.environ, os.environ['PLUGINS']") == "(False, '/x/site-packages/qt')"
    assert separate.check(f"%%remote --env DATABASE\n{read}") == str([values["DATABASE"], None, "red"])
    separate.check("for name in names: del os.environ[name]")
    assert separate.check("%%remote\ndel os.environ['THERE']\n[name for name in names if name in os.environ]") == "[]"
