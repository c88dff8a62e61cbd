"""What the Datapath asks of an engine, on the other one."""

import os
import signal

import numpy as np

import nbray
from tests.kernels import Kernel
from tests.network.proxy import Proxy
from tests.network.work import Log, echo, noise
from tests.servers import serve_on_ray

MB = 1_000_000


def test_transfers_files_and_named_sessions_work_on_ray(tmp_path):
    (tmp_path / "far").mkdir()
    with serve_on_ray(cwd=tmp_path / "far") as server, Proxy(server.port) as proxy:
        nbray.init(proxy.url, token=server.token, session="on ray")
        value = noise(40 * MB)
        proxy.cut_after([20 * MB, 40 * MB])
        assert np.array_equal(nbray.get(echo.remote(nbray.put(value, name="first"))), value)
        assert proxy.cuts == 2
        value[5 * MB] += 1
        before = proxy.moved
        nbray.put(value, name="second")
        assert proxy.moved - before < 2 * MB
        (tmp_path / "file").write_bytes(value)
        nbray.get_file(nbray.put_file(tmp_path / "file"), to=tmp_path / "back")
        assert (tmp_path / "far/file").read_bytes() == (tmp_path / "back").read_bytes() == value.tobytes()
        nbray.get(Log.options(name="log").remote().add.remote(1))
        with Kernel(env=server.env) as kernel:
            kernel.check("%load_ext nbray\n%nbray connect --session 'on ray'")
            kernel.start("%%remote\nimport time\nx = [1]\nprint('begun')\ntime.sleep(1)").wait_for("begun")
            os.kill(kernel.pid, signal.SIGKILL)
        with Kernel(env=server.env) as kernel:
            kernel.check("%load_ext nbray\n%nbray connect --session 'on ray'")
            kernel.check("%nbray wait")
            assert kernel.check("print(x)") == "[1]"
        nbray.init(server.url, token=server.token, session="on ray")
        assert np.array_equal(nbray.get(nbray.get_object("second")), value)
        assert nbray.get(nbray.get_actor("log").read.remote()) == [1]
        nbray.shutdown()
