"""A worker's output reaches the program that submitted the work."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.nbray_only


@pytest.fixture
def printed(capsys):
    """Everything printed in this process so far, as (stdout, stderr)."""
    out, err = [], []

    def read():
        captured = capsys.readouterr()
        out.append(captured.out)
        err.append(captured.err)
        return "".join(out), "".join(err)

    return read


def test_prints_arrive_on_their_own_stream_before_the_result(ray, printed):
    @ray.remote
    def talk():
        print("to stdout")
        print("to stderr", file=sys.stderr)

    ray.get(talk.remote())
    out, err = printed()
    assert out.count("to stdout") == 1 and err.count("to stderr") == 1


def test_prints_arrive_while_the_task_runs(ray, flag, printed, eventually):
    release = flag()
    ref = ray.remote(lambda: print("half way") or release.wait()).remote()
    eventually(lambda: "half way" in printed()[0])
    release.set()
    ray.get(ref)


def test_output_of_c_code_child_processes_actors_and_nested_tasks_arrives(ray, printed, eventually):
    @ray.remote
    class Noisy:
        def talk(self):
            os.write(1, b"from a descriptor\n")
            subprocess.run(["echo", "from a child"], check=True)
            ray.get(ray.remote(lambda: print("from a nested task")).remote())

    ray.get(Noisy.remote().talk.remote())
    eventually(lambda: all(f"from a {who}" in printed()[0] for who in ("descriptor", "child", "nested task")))


def test_a_tasks_progress_bar_arrives(ray, printed, eventually):
    @ray.remote
    def work():
        from tqdm import tqdm

        for _ in tqdm(range(7), desc="grinding"):
            pass

    ray.get(work.remote())
    eventually(lambda: "grinding" in (text := "".join(printed())) and "7/7" in text)


def test_an_error_that_nobody_read_is_shown_once_when_its_ref_goes(ray, printed, eventually):
    @ray.remote
    def fail(*words):
        raise ValueError(" ".join(words))

    read, unread = fail.remote("was", "read"), fail.remote("went", "unseen")
    ray.wait([read, unread], num_returns=2)
    try:
        ray.get(read)
    except ValueError:
        del read
    assert "went unseen" not in printed()[1]
    del unread
    eventually(lambda: ray.get(ray.put(1)) and "went unseen" in printed()[1])
    ray.get(ray.remote(lambda: None).remote())
    assert printed()[1].count("ValueError: went unseen") == 1 and "was read" not in printed()[1]
