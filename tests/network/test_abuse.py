"""Interrupts, the garbage collector, and callers that do not keep to the protocol."""

import random
import socket
from contextlib import suppress
from queue import SimpleQueue

import grpc
import msgspec
import pytest
from grpc import StatusCode

import nbray
from nbray.client.route import credentials, method, open_channel
from nbray.client.tokens import Token
from nbray.wire import datapath
from nbray.wire import messages as m
from nbray.wire.framing import MAX_BATCH, Deframer, ProtocolError, batch, encode, frame
from nbray.wire.records import ID_BITS, ActorOptions, Blob, Needs, Options, Payload
from nbray.wire.replay import Replay
from nbray.wire.version import PROTOCOL, PYTHON
from tests.network.work import Log, echo, run_program, store_used
from tests.servers import serve, wait_until

_STEPS = """
    import itertools, random, signal, sys, time
    from inspect import CO_GENERATOR
    import numpy as np
    from tests.network.work import Log, echo, store_used
    from tests.servers import wait_until
    nbray.init(**OPTIONS)
    log, chance, array = Log.remote(), random.Random(3), np.arange(200_000)
    nbray.get([echo.remote(0), log.read.remote()])
    steps = [
        lambda: nbray.get([echo.remote(n) for n in range(20)]) == list(range(20)),
        lambda: (nbray.get(echo.remote(array)) == array).all(),
        lambda: (nbray.get(nbray.put(array + 1)) == array + 1).all(),
        lambda: len(nbray.wait([echo.remote(echo.remote(1)), echo.remote([nbray.put(2)])])[0]) == 1,
        lambda: nbray.get(log.add.remote(next(numbers))) > 0,
        lambda: "CPU" in nbray.cluster_resources(),
    ]
    numbers = itertools.count()
    INTERRUPT
    assert all(step() for step in steps)
    entries = nbray.get(log.read.remote())
    assert entries == sorted(set(entries))
    wait_until(lambda: store_used() == 0, timeout=10)
    print("whole")
"""

_AT_RANDOM = """
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for _ in range(500):
        try:
            signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-5, chance.choice([3e-4, 3e-3, 2e-2])))
            deadline = time.monotonic() + 1  # Python drops an interrupt that lands in a finalizer
            while time.monotonic() < deadline:
                assert chance.choice(steps)()
        except KeyboardInterrupt:
            pass
"""

# Python runs a signal's handler when a function begins, and when a built-in one returns.
_AT_EVERY_POINT = """
    def is_cut(step, point):
        passed = itertools.count()
        def interrupt(frame, event, _):
            if event in ("call", "c_return") and not frame.f_code.co_flags & CO_GENERATOR and next(passed) == point:
                raise KeyboardInterrupt
        try:
            sys.setprofile(interrupt)
            assert step()
            sys.setprofile(None)
        except KeyboardInterrupt:
            pass
        return next(passed) > point
    steps[0] = lambda: nbray.get([echo.remote(0), echo.remote(1)]) == [0, 1]
    for step in steps:
        assert step()
        assert next(point for point in itertools.count() if not is_cut(step, point)) > 20
"""

INTERRUPTS = {
    "500 interrupts": _STEPS.replace("INTERRUPT", _AT_RANDOM),
    "an interrupt at every point": _STEPS.replace("INTERRUPT", _AT_EVERY_POINT),
}

COLLECTOR = """
    import gc, sys, threading
    import numpy as np
    from tests.network.work import echo
    nbray.init(**OPTIONS)
    late, right = [], []
    class Cycle:
        def __init__(self, ref):
            self.ref, self.me = ref, self
        def __del__(self):
            late.append(echo.remote("late"))
    def submit():
        for n in range(400):
            Cycle(echo.remote([nbray.put(np.arange(20_000 if n % 50 == 0 else 2))]))
            right.append(nbray.get(nbray.get(echo.remote([echo.remote(n)]))[0]) == n)
    nbray.get(echo.remote(0))
    gc.collect(); gc.freeze(); gc.set_threshold(3, 1, 1); sys.setswitchinterval(1e-4)
    threads = [threading.Thread(target=submit) for _ in range(8)]
    [thread.start() for thread in threads]; [thread.join() for thread in threads]
    gc.collect()
    assert right == [True] * 3200 and nbray.get(late) == ["late"] * 3200
    print("whole")
"""


@pytest.mark.parametrize("source", [*INTERRUPTS.values(), COLLECTOR], ids=[*INTERRUPTS, "the collector on 8 threads"])
@pytest.mark.parametrize("link", ["local", "grpc"])
def test_nothing_wedges_the_client(server, link, source):
    options = {"address": "local", "num_cpus": 2} if link == "local" else {}
    assert run_program(source.replace("OPTIONS", repr(options)), server.env) == "whole\n"


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    with serve("--object-store-memory", "200MB", cwd=tmp_path_factory.mktemp("target")) as served:
        yield served


@pytest.fixture
def bystander(target):
    """A session that must not notice. Gives a ref of its own."""
    with nbray.init(target.url, token=target.token):
        log, held = Log.remote(), nbray.put("held")
        nbray.get(log.add.remote(1))
        yield held
        assert nbray.get([log.add.remote(2), echo.remote(held)], timeout=60) == [2, "held"]
        wait_until(lambda: store_used() == 0)


class Caller:
    """Speaks the protocol by hand."""

    def __init__(self, served):
        self.channel = open_channel(f"127.0.0.1:{served.port}", None, 30)
        self.metadata = credentials(Token(served.token))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()

    def call(self, name, *requests, metadata=None):
        """The status and the answers. The request stream stays open, so that the server's end of the call is seen."""
        queue, answers = SimpleQueue(), []
        for request in requests:
            queue.put(request)
        try:
            call = method(self.channel, name)
            answers += call(iter(queue.get, None), metadata=self.metadata if metadata is None else metadata, timeout=20)
        except grpc.RpcError as error:
            return error.code(), error.details()
        finally:
            queue.put(None)
        return StatusCode.OK, answers

    def connect(self):
        self.metadata = self.metadata[:1]
        _, [answer] = self.call("Connect", encode(m.Hello(protocol=PROTOCOL, python=PYTHON)))
        welcome = msgspec.msgpack.decode(answer, type=m.Welcome)
        self.metadata += ((datapath.VISIT_KEY, welcome.visit.key),)
        return welcome.peer << ID_BITS

    def leave(self):
        """However many messages the server has taken."""
        assert self.call("Exchange", packet(*[m.Goodbye()] * 100))[0] is StatusCode.NOT_FOUND


def packet(*messages):
    replay = Replay(int)
    for message in messages:
        replay.send(message if isinstance(message, bytes) else encode(message))
    return replay.next_packet()


def samples(base):
    function = m.Put(base + 1, Payload(b"not a pickle"))
    needs = Needs((("CPU", 1.0),), (("A", "b"),))
    return [
        function,
        m.Submit(base + 2, base + 1, "f", Payload(), 1, (base + 1,), "", Options(needs, 2, 0), 0, (base + 3,)),
        m.CreateActor(m.Submit(base + 4, base + 1, "A", Payload()), ActorOptions(b"", "name", "space")),
        m.Submit(base + 5, base + 4, "A.m", Payload(), method="m"),
        m.BeginUpload(Blob(base + 6, (100, 100_000))),
        m.CreateGroup(base + 7, [(("CPU", 0.5),)], "PACK", "", False, Payload()),
        m.Tell(base + 2, base + 8, Payload()),
        m.Watch([base + 2]),
        m.Hold(base + 1),
        m.Keep(base + 2, b"label"),
        m.Resume(base + 2),
        m.NameObject("x", base + 1),
        m.Follow("tasks", 10),
        m.Query("objects", {"size": 1}, 10, 0, 0.0, 1e12),
        m.Free([base + 3]),
        m.Cancel(base + 2, True, True),
        m.Release([base + 1]),
    ]


def mutate(chance, data):
    data = bytearray(data)
    for _ in range(chance.randint(1, 2)):
        at = chance.randrange(len(data))
        data[at] = chance.choice([chance.randrange(256), data[at] ^ 1 << chance.randrange(8), 0, 0xFF])
    return bytes(data[: chance.randrange(len(data))] if chance.random() < 0.05 else data)


@pytest.mark.parametrize("name", ["Status", "Connect", "Probe", "Exchange", "Upload", "Download"])
def test_every_method_needs_the_token_before_it_reads_anything(target, bystander, name):
    with Caller(target) as caller:
        caller.connect()
        for token in ([], [(datapath.TOKEN_KEY, b"")], [(datapath.TOKEN_KEY, target.token[:-1].encode())]):
            assert caller.call(name, metadata=[*token, caller.metadata[1]])[0] is StatusCode.UNAUTHENTICATED


def test_malformed_and_oversized_messages_are_refused(target, bystander):
    with Caller(target) as caller:
        base = caller.connect()
        nested = b"\x91" * 100_000
        for request in (b"", b"\xc1", nested, packet(b"\x91\x7f"), packet(b"\x92\x03\xa1x"), b"\xff" * 16 + b"\x90"):
            for name in ("Connect", "Exchange", "Download"):
                assert caller.call(name, request)[0] is StatusCode.INVALID_ARGUMENT
        assert caller.call("Download", encode((Blob(1, (1 << 60,)), 0)))[0] is StatusCode.INVALID_ARGUMENT
        assert caller.call("Download", encode((Blob(1, (1 << 41,)), 0)))[0] is StatusCode.DATA_LOSS
        assert caller.call("Exchange", bytes(MAX_BATCH + 1))[0] is StatusCode.RESOURCE_EXHAUSTED
        assert caller.call("Probe")[0] is StatusCode.OK
        caller.call("Exchange", packet(m.BeginUpload(Blob(base + 1, (100,)))), b"")
        caller.metadata += ((datapath.BLOB_KEY, str(base + 1)),)
        for part in (b"", datapath.PART.pack(True, 0) + bytes(101), datapath.PART.pack(False, 1) + bytes(16)):
            assert caller.call("Upload", part)[0] is StatusCode.INVALID_ARGUMENT
        caller.leave()


def test_a_client_cannot_overwrite_anothers_object_or_pose_as_a_worker(target, bystander):
    with Caller(target) as caller:
        for message, fault in (
            (m.Put(bystander.id, Payload(b"evil")), "not the client's to use"),
            (m.Output(1, 1, "stdout", "x"), "only a worker"),
        ):
            caller.connect()
            code, details = caller.call("Exchange", packet(message))
            assert (code, fault in details) == (StatusCode.NOT_FOUND, True)


@pytest.mark.parametrize("rounds", [300, pytest.param(10_000, marks=[pytest.mark.slow, pytest.mark.timeout(900)])])
def test_fuzzed_packets_cost_at_most_their_own_session(target, bystander, rounds):
    chance, codes = random.Random(9), set()
    cpus = nbray.available_resources()["CPU"]
    with Caller(target) as caller:
        for _ in range(rounds):
            messages = list(map(encode, samples(caller.connect())))
            victim = chance.randrange(len(messages))
            messages[victim] = mutate(chance, messages[victim])
            code, _ = caller.call("Exchange", packet(*messages, m.Goodbye()), b"")
            codes.add(code)
            caller.leave()
    assert codes == {StatusCode.INVALID_ARGUMENT, StatusCode.NOT_FOUND}
    wait_until(lambda: nbray.available_resources().get("CPU") == cpus)


def test_noise_on_the_port_is_dropped(target, bystander):
    chance = random.Random(2)
    for preface in (b"", b"GET / HTTP/1.1\r\n", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n") * 50:
        with socket.create_connection(("127.0.0.1", target.port)) as raw, suppress(ConnectionError):
            raw.sendall(preface + chance.randbytes(chance.randrange(1, 5000)))


def test_a_fuzzed_frame_is_read_or_refused_and_nothing_else():
    chance, refused = random.Random(4), 0
    whole = frame(batch([encode(message) for message in samples(1 << ID_BITS)]))
    for _ in range(5000):
        try:
            Deframer(m.ToDatapath).feed(mutate(chance, whole))
        except ProtocolError:
            refused += 1
    assert refused > 1000
