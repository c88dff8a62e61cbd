"""Folders and packages in a runtime_env. (Ray takes local folders only for a whole job.)"""

import os
import zipfile

import pytest

pytestmark = pytest.mark.nbray_only


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return str(root)


def listing():
    return lambda: sorted(os.path.join(top, name)[2:] for top, _, names in os.walk(".") for name in names)


def test_a_working_dir_is_sent_less_what_is_ignored_or_excluded(ray, tmp_path):
    files = {
        ".gitignore": "\ufeff*.log\r\nbuild/\r\n",
        "sub/.gitignore": "!keep.log\n/local.txt\n",
        **dict.fromkeys(["a.txt", "a.log", "build/x", "sub/keep.log", "sub/b.log", "sub/local.txt", "local.txt"], ""),
        **dict.fromkeys(["data/big.csv", ".git/HEAD", "naïve name.txt"], ""),
    }
    (tmp_path / "circle").symlink_to(tmp_path)
    env = {"working_dir": write(tmp_path, files) + " ", "excludes": ["/data/"]}
    sent = ray.get(ray.remote(listing()).options(runtime_env=env).remote())
    assert sent == [".gitignore", "a.txt", "local.txt", "naïve name.txt", "sub/.gitignore", "sub/keep.log"]


def test_an_edit_reaches_the_next_task_and_only_that_file_is_sent(ray, tmp_path):
    folder = write(tmp_path, {"shipped.py": "VALUE = 1", "data.bin": "x" * 3_000_000})
    read = ray.remote(lambda: (__import__("shipped").VALUE, os.path.getsize("data.bin")))
    assert ray.get(read.options(runtime_env={"working_dir": folder}).remote()) == (1, 3_000_000)
    before = ray.state.objects()
    write(tmp_path, {"shipped.py": "VALUE = 22"})
    assert ray.get(read.options(runtime_env={"working_dir": folder}).remote()) == (22, 3_000_000)
    known = {row.id for row in before}
    assert sum(row.size for row in ray.state.objects() if row.id not in known) < 10_000


def test_py_modules_reach_actors_and_the_tasks_that_they_start(ray, tmp_path):
    write(
        tmp_path, {"pack/__init__.py": "from pack.inner import VALUE", "pack/inner.py": "VALUE = 5", "one.py": "N = 6"}
    )

    @ray.remote(runtime_env={"py_modules": [tmp_path / "pack", str(tmp_path / "one.py")]})
    class User:
        def values(self):
            return __import__("pack").VALUE, ray.get(ray.remote(lambda: __import__("one").N).remote())

    assert ray.get(User.remote().values.remote()) == (5, 6)
    with pytest.raises(ModuleNotFoundError):
        ray.get(ray.remote(lambda: __import__("pack")).remote())


def test_a_folder_that_is_too_large_or_missing_is_refused_with_the_way_out(ray, tmp_path):
    with open(tmp_path / "huge.bin", "wb") as file:
        file.truncate(600_000_000)
    with pytest.raises(ray.exceptions.RuntimeEnvSetupError, match=r"500 MB.*huge\.bin \(600 MB\).*excludes"):
        ray.remote(runtime_env={"working_dir": tmp_path})(len).remote("")
    with pytest.raises(ValueError, match="must name a folder"):
        ray.remote(runtime_env={"working_dir": tmp_path / "absent"})(len)


def wheel(folder, name, needs):
    with zipfile.ZipFile(folder / f"{name}-1.0-py3-none-any.whl", "w") as archive:
        archive.writestr(f"{name}.py", f"NAME = {name!r}")
        requires = "".join(f"Requires-Dist: {need}\n" for need in needs)
        archive.writestr(
            f"{name}-1.0.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n{requires}"
        )
        archive.writestr(
            f"{name}-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr(f"{name}-1.0.dist-info/RECORD", "")


def test_packages_are_installed_once_with_progress(ray, tmp_path, shown, eventually):
    wheel(tmp_path, "nbray_test_top", ["nbray_test_base"])
    wheel(tmp_path, "nbray_test_base", [])
    requirements = tmp_path / "requirements.txt"
    requirements.write_bytes(f"\ufeff# ours\r\n--no-index\r\n--find-links {tmp_path}\r\nnbray_test_top \r\n".encode())
    names = ray.remote(lambda: [__import__(f"nbray_test_{name}").NAME for name in ("top", "base")])
    for other in ("a", "b"):
        env = {"pip": str(requirements), "env_vars": {"OTHER": other}}
        assert ray.get(names.options(runtime_env=env).remote()) == ["nbray_test_top", "nbray_test_base"]
    eventually(lambda: "Installed 2 packages" in shown())
    assert shown().count("nbray: installing nbray_test_top") == 1


def test_a_failed_install_gives_uvs_own_message(ray, tmp_path):
    env = {"pip": ["--no-index", f"--find-links {tmp_path}", "nbray-no-such-package"]}
    actor = ray.remote(runtime_env=env)(type("Idle", (), {})).remote()
    for ref in (ray.remote(runtime_env=env)(len).remote(""), actor.__ray_ready__.remote()):
        with pytest.raises(ray.exceptions.RuntimeEnvSetupError, match=r"(?s)No solution found.*nbray-no-such-package"):
            ray.get(ref)


def test_env_vars_can_add_to_the_workers_own(ray):
    read = ray.remote(lambda: (os.environ["BOTH"], os.environ["PATH"]))
    both, path = ray.get(read.options(runtime_env={"env_vars": {"BOTH": "${PATH}:${NOT_SET}:/more"}}).remote())
    assert both == f"{path}::/more"
