"""Files and the working directory, with a server that has other files than the notebook."""

import pytest

SIDES = {"local": "", "remote": "%%remote\n"}
WHERE = "__import__('os').getcwd()"


@pytest.fixture(params=[("local", "remote"), ("remote", "local")], ids="-".join)
def sides(request, separate):
    """Runs a cell on the side that acts, and one on the side that looks."""
    first, second = (SIDES[name] for name in request.param)
    return lambda source: separate.check(first + source), lambda source: separate.run(second + source)


@pytest.fixture
def twin(separate, server, tmp_path):
    """The name of a file that both sides have."""
    for folder in (separate.cwd, server.folder):
        (folder / f"{tmp_path.name}.txt").write_text("old")
    return f"{tmp_path.name}.txt"


@pytest.fixture
def inner(separate, server, tmp_path):
    """The name of a folder that both sides have."""
    for folder in (separate.cwd, server.folder):
        (folder / tmp_path.name).mkdir()
    yield tmp_path.name
    separate.check(f"%%remote\n%cd -q {server.folder}")
    separate.check(f"%cd -q {separate.cwd}")


def folders(kernel):
    return [kernel.check(f"{magic}print({WHERE})") for magic in SIDES.values()]


def test_the_status_line_names_the_files_that_a_cell_wrote_on_a_separate_server(separate, server):
    cell = "%%remote\nimport pathlib\npathlib.Path('runs').mkdir()\npathlib.Path('runs/<a>.txt').write_text('1');"
    result = separate.run(cell)
    assert "wrote runs/<a>.txt on the server" in result.status
    assert "&lt;a&gt;" in result.all_outputs[-1]["data"]["text/html"]
    assert (server.folder / "runs/<a>.txt").exists()
    assert "wrote" not in separate.run("%%remote\nprint(1, end='')").status
    separate.check("%get --file runs/<a>.txt")
    assert [path.read_text() for path in separate.cwd.rglob("<a>.txt")] == ["1"]


def test_an_old_copy_of_a_rewritten_file_is_refused_until_the_new_one_is_copied(sides, separate, twin):
    write, read = sides
    write(f"%%writefile {twin}\nnew")
    error = read(f"open({twin!r}).read()").error
    assert error["ename"] == "StaleFileError"
    separate.check(error["evalue"].split("`")[1])
    assert read(f"print(open({twin!r}).read())").text == "new"


def test_running_the_cell_again_reads_the_old_copy(sides, twin):
    write, read = sides
    write(f"open({twin!r}, 'w').write('new')")  # of the same size
    cell = f"from pathlib import Path\nPath({twin!r}).read_text()"
    assert not read(cell).ok
    assert read(cell).text == "'old'"


def test_a_copy_is_not_refused_if_it_is_equal_or_has_been_rewritten_too(sides, twin):
    write, read = sides
    write(f"open({twin!r}, 'w').write('old')")
    assert read(f"open({twin!r}).read()").text == "'old'"
    write(f"open({twin!r}, 'w').write('new')")
    assert read(f"open({twin!r}, 'w').write('newer')\nopen({twin!r}).read()").text == "'newer'"


def test_a_child_process_that_may_have_read_an_old_copy_is_pointed_out(sides, twin):
    write, read = sides
    write(f"open({twin!r}, 'w').write('new')")
    assert f"may have read an old copy: {twin}" in read(f"!cat {twin}").text


def test_a_file_that_a_job_rewrote_is_refused_too(separate, twin):
    separate.check(f"%%remote --bg\nopen({twin!r}, 'w').write('new')")
    separate.check("%nbray wait")
    assert separate.run(f"open({twin!r})").reply["ename"] == "StaleFileError"


def test_both_sides_follow_a_move_to_a_folder_that_both_have(sides, separate, server, inner):
    move, other = sides
    move(f"%cd -q {inner}")
    assert folders(separate) == [str(separate.cwd / inner), str(server.folder / inner)]
    other("%cd -q ..")
    assert folders(separate) == [str(separate.cwd), str(server.folder)]


def test_a_side_that_lacks_the_folder_goes_as_far_as_it_can(separate, server, inner):
    separate.check(f"%%remote\n%mkdir {inner}/clone\n%cd -q {inner}/clone")
    assert folders(separate) == [str(separate.cwd / inner), str(server.folder / inner / "clone")]


def test_a_move_out_of_where_a_side_began_is_its_own(separate, server, inner, tmp_path):
    separate.check(f"%cd -q {tmp_path}")
    assert folders(separate) == [str(tmp_path), str(server.folder)]
    separate.check(f"%%remote\n%cd -q {inner}")
    assert folders(separate) == [str(tmp_path), str(server.folder / inner)]


def test_put_and_get_use_the_folder_in_which_cells_work(separate, inner):
    separate.check(f"%cd -q {inner}\nopen('up.txt', 'w').write('up')\n%put --file up.txt")
    separate.check("%%remote\nopen('down.txt', 'w').write(open('up.txt').read());")
    separate.check("%get --file down.txt")
    assert (separate.cwd / inner / "down.txt").read_text() == "up"


def test_an_own_package_reads_its_data_on_a_private_server(local):
    (local.cwd / "stocked").mkdir()
    for name in ("__init__.py", "stock.txt"):
        (local.cwd / "stocked" / name).write_text("5")
    local.check("import importlib.resources, pkgutil, stocked")
    cell = "pkgutil.get_data('stocked', 'stock.txt'), (importlib.resources.files(stocked) / 'stock.txt').read_text()"
    assert local.check(f"%%remote\n{cell}") == "(b'5', '5')"


def test_a_cells_tasks_run_in_its_folder(separate, server, inner):
    separate.check(f"%cd -q {inner}")
    cell = f"import nbray; print(nbray.get(nbray.remote(lambda: {WHERE}).remote()))"
    assert separate.check(f"%%remote\n{cell}") == str(server.folder / inner)
