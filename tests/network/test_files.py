import os
import signal
import threading
from pathlib import Path

import pytest

import nbray
from nbray.api.folders import Entry, Sink
from tests.network.work import noise, store_used
from tests.servers import wait_until

MB = 1_000_000


@pytest.fixture
def here(tmp_path, monkeypatch):
    folder = tmp_path / "notebook"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


def make(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


def tree(root):
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_a_folder_goes_there_and_back_and_nothing_is_deleted(proxy, directory, here):
    files = {"a.txt": b"a\r\n", "empty": b"", "sub/dëep er/b.bin": noise(3 * MB).tobytes(), "run.sh": b"#!/bin/sh"}
    make(here / "project", files)
    (here / "project/run.sh").chmod(0o755)
    (here / "project/void").mkdir()
    make(directory / "project", {"theirs": b"kept", "a.txt": b"a\r\nand more", "empty": b"full"})
    assert nbray.put_file("project") == "project"
    assert tree(directory / "project") == files | {"theirs": b"kept"}
    assert nbray.get(nbray.remote(lambda: Path("project/a.txt").read_bytes()).remote()) == b"a\r\n"
    assert nbray.get_file("project", to=here / "copy") == str(here / "copy")
    assert tree(here / "copy") == files | {"theirs": b"kept"}
    assert os.access(here / "copy/run.sh", os.X_OK)
    assert (here / "copy/void").is_dir()


def test_a_file_lands_where_people_expect(proxy, directory, here):
    make(here, {"data/x.csv": b"1"})
    assert nbray.put_file("data/x.csv") == "data/x.csv"
    assert nbray.put_file(here / "data/x.csv") == "x.csv"
    assert nbray.put_file("data/x.csv", to="inbox/") == "inbox/x.csv"
    assert nbray.put_file("data/x.csv", to="inbox") == "inbox/x.csv"
    assert nbray.put_file("data/x.csv", to="inbox/y.csv") == "inbox/y.csv"
    assert Path(nbray.get_file("inbox/y.csv")) == Path("inbox/y.csv")
    assert Path(nbray.get_file("inbox/y.csv", to=".")) == Path("y.csv")
    assert (here / "y.csv").read_bytes() == b"1"
    for copy in (nbray.put_file, nbray.get_file):
        with pytest.raises(FileNotFoundError, match=r"no file or folder .*nothing\.csv"):
            copy("nothing.csv")


def test_only_changed_chunks_of_a_file_travel_and_a_cut_is_survived(proxy, directory, here):
    content = bytearray(noise(80 * MB))
    make(here, {"big": content})
    proxy.cut_after([40 * MB])
    nbray.put_file("big")
    assert proxy.cuts == 1
    for copy, changed, other in ((nbray.put_file, here, directory), (nbray.get_file, directory, here)):
        content[50 * MB] ^= 1
        content += b"longer"
        make(changed, {"big": content})
        before = proxy.moved
        copy("big")
        assert proxy.moved - before < 3 * MB
        assert (other / "big").read_bytes() == content
    make(here, {"big": content[: 2 << 20]})
    nbray.put_file("big")
    assert (directory / "big").read_bytes() == content[: 2 << 20]


@pytest.mark.parametrize("upwards", [True, False])
def test_an_interrupted_copy_leaves_the_old_file_and_no_other(proxy, directory, here, upwards):
    name, main = f"interrupted-{upwards}", threading.get_ident()
    source, target = (here, directory) if upwards else (directory, here)
    make(source / name, {"file": noise(120 * MB).tobytes()})
    make(target / name, {"file": b"old"})
    proxy.cut_after([80 * MB], then=lambda: (proxy.refuse(), signal.pthread_kill(main, signal.SIGINT)))
    with pytest.raises(KeyboardInterrupt) as kept_like_a_notebook_does:
        (nbray.put_file if upwards else nbray.get_file)(name)
    proxy.restore()
    wait_until(lambda: os.listdir(target / name) == ["file"] and store_used() == 0)
    assert tree(target / name) == {"file": b"old"}
    assert kept_like_a_notebook_does.traceback


def test_nothing_is_written_outside_the_target(proxy, directory, here, tmp_path):
    outside = tmp_path / "outside"
    make(outside, {"victim": b"untouched"})
    make(here, {"trap/door/victim": b"new", "file": b"new"})
    (directory / "trap").mkdir()
    (directory / "trap/door").symlink_to(outside)
    (directory / "alias").symlink_to(outside / "victim")
    for path, to in [("file", "../x"), ("file", outside / "victim"), ("file", "trap/door/victim"), ("trap", None)]:
        with pytest.raises(ValueError, match="outside"):
            nbray.put_file(path, to=to)
    with pytest.raises(ValueError, match="outside"):
        nbray.get_file("../elsewhere")
    nbray.put_file("file", to="alias")
    assert (directory / "alias").read_bytes() == b"new"
    assert tree(outside) == {"victim": b"untouched"}


@pytest.mark.parametrize("parts", [("..", "x"), ("/etc", "x"), ("a/../../x",), ("",)])
def test_a_listing_with_a_crooked_name_is_refused(tmp_path, parts):
    with pytest.raises(ValueError, match="cannot be the name"):
        Sink(tmp_path / "target", None, [Entry((), None, 0), Entry(parts, 1, 0o644)], "target")


def test_loops_and_special_files_are_skipped_with_a_warning(proxy, directory, here):
    make(here / "odd", {"real": b"1"})
    (here / "odd/loop").symlink_to(here / "odd")
    (here / "odd/link").symlink_to("real")
    os.mkfifo(here / "odd/pipe")
    with pytest.warns(UserWarning, match="odd/loop, odd/pipe"):
        nbray.put_file("odd")
    assert tree(directory / "odd") == {"real": b"1", "link": b"1"}


def test_a_private_server_shares_the_callers_folder(here):
    make(here, {"a": b"content"})
    nbray.init("local", num_cpus=1)
    assert (nbray.put_file("a"), nbray.put_file("a", to="b"), nbray.get_file("b", to="c")) == ("a", "b", "c")
    assert tree(here) == dict.fromkeys("abc", b"content")
