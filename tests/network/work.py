"""Tasks, actors and programs that several of these tests use."""

import os
import subprocess
import sys
import textwrap
import time

import cloudpickle
import numpy as np

import nbray

cloudpickle.register_pickle_by_value(sys.modules[__name__])


@nbray.remote
def echo(value):
    return value


@nbray.remote(num_cpus=0)
def when_exists(path, says=""):
    while not os.path.exists(path):
        time.sleep(0.01)
    print(says, end="")
    return "done"


@nbray.remote
class Log:
    def __init__(self):
        self.entries = []

    def add(self, entry):
        self.entries.append(entry)
        return len(self.entries)

    def read(self):
        return self.entries


def noise(size, seed=0):
    """Bytes in which no two chunks are alike."""
    return np.random.default_rng(seed).bit_generator.random_raw(size // 8).view(np.uint8)


def store_used():
    return nbray.cluster_resources()["object_store_memory"] - nbray.available_resources()["object_store_memory"]


def program(source, env, **options):
    """Another client. It has imported nbray."""
    command = [sys.executable, "-u", "-c", "import nbray\n" + textwrap.dedent(source)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, env=os.environ | env, text=True, **pipes | options)


def run_program(source, env, timeout=100):
    with program(source, env) as process:
        try:
            output, _ = process.communicate(timeout=timeout)
        finally:
            process.kill()
    assert process.returncode == 0, output
    return output


def command(*words, env=None, input=""):
    return subprocess.run(
        [sys.executable, "-m", "nbray", *map(str, words)],
        env=os.environ | (env or {}),
        input=input,
        capture_output=True,
        text=True,
        timeout=100,
    )


class Heard:
    """All that has been written to standard error so far."""

    def __init__(self, capsys):
        self._capsys, self._text = capsys, ""

    def __call__(self):
        captured = self._capsys.readouterr()
        self._text += captured.out + captured.err
        return self._text
