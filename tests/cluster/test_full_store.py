"""A reader's node that has no room. Ray reports that only once its disk is full too, so its error is made by hand."""

import os
import subprocess
import sys

from benchmarks.ray_sandbox import ray_sandbox

PROGRAM = """
import asyncio
from concurrent.futures import Future

import pytest
from ray.exceptions import ObjectStoreFullError as RaysError

from nbray.cluster.blobs import Blobs
from nbray.exceptions import ObjectStoreFullError
from nbray.wire.records import Blob
from nbray.worker.ray_ports import RayBlobs


class Part:
    def future(self):
        future = Future()
        future.set_exception(RaysError("no room"))
        return future

    def __await__(self):
        return asyncio.wrap_future(self.future()).__await__()


class Agent:
    def ask(self, topic, *arguments):
        return {"locate": blobs.lend, "lost": blobs.lose}[topic](*arguments)


blobs, part = Blobs(), Part()
blobs.adopt(1, part, checksum=0)
for read in (lambda: asyncio.run(blobs.read(1, 0, 8)), lambda: RayBlobs(Agent()).read(None, Blob(1, (8,)))):
    with pytest.raises(ObjectStoreFullError, match="no room"):
        read()
    assert blobs.lend(1) == [part] and blobs.loss_of(1) is None
"""


def test_a_reader_without_room_gets_an_error_and_the_object_is_kept():
    with ray_sandbox() as env:  # Ray is only imported, but that changes a process
        subprocess.run([sys.executable, "-c", PROGRAM], env=os.environ | env, check=True)
