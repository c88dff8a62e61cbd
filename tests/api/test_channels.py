import os
import time

import numpy as np
import pytest

import nbray
from nbray.exceptions import ChannelClosedError
from tests.servers import wait_until


def drain():
    def read_all(channel):
        values = []
        try:
            while True:
                values.append(channel.read())
        except ChannelClosedError:
            return values

    return nbray.remote(read_all)


def test_each_reader_sees_each_value_once_even_with_more_readers_than_cpus(connect):
    connect()
    channel = nbray.Channel(readers=3)
    readers = [drain().remote(channel) for _ in range(3)]
    for value in range(300):
        channel.write(value)
    channel.close()
    assert nbray.get(readers) == [list(range(300))] * 3


def test_large_values_and_refs_outlive_their_writer(connect):
    connect()
    channel = nbray.Channel()

    @nbray.remote
    def write(channel, count):
        channel.write([np.arange(1_000_000), [nbray.put(index) for index in range(count)]])

    for count in (1, 20_000):
        nbray.get(write.remote(channel, count))
        array, refs = channel.read()
        assert (array == np.arange(1_000_000)).all() and nbray.get(refs) == list(range(count))
    del array, refs
    wait_until(lambda: len(nbray.state.objects()) == 0)


def test_write_waits_for_every_reader_and_a_timeout_loses_nothing(private):
    private()
    channel = nbray.Channel(readers=2)
    first, second = (nbray.remote(type("R", (), {"read": lambda _, c: c.read(1)})).remote() for _ in range(2))
    channel.write("a")
    assert nbray.get(first.read.remote(channel)) == "a"
    with pytest.raises(TimeoutError):
        channel.write("b", timeout=0.05)
    with pytest.raises(TimeoutError):
        nbray.get(first.read.remote(channel))
    assert nbray.get(second.read.remote(channel)) == "a"
    channel.write("b")
    assert nbray.get([first.read.remote(channel), second.read.remote(channel)]) == ["b", "b"]
    with pytest.raises(RuntimeError, match="made for 2 readers"):
        channel.read()


def test_a_closed_channel_gives_its_last_value_and_then_raises(connect):
    connect()
    channel = nbray.Channel()
    channel.write(1)
    channel.close()
    assert channel.read() == 1
    for call in (channel.read, channel.read, lambda: channel.write(2)):
        with pytest.raises(ChannelClosedError, match="closed"):
            call()


@pytest.mark.parametrize("peer", ["writer", "reader", "before its first use", "by raising"])
def test_a_dead_peer_raises_rather_than_hangs(connect, peer):
    connect()
    channel = nbray.Channel()

    @nbray.remote(max_retries=0)
    def use(channel):
        if peer == "reader":
            channel.read()
        elif peer != "before its first use":
            channel.write(1)
        time.sleep(0.05)
        return 1 / 0 if peer == "by raising" else os._exit(1)

    failed = use.remote(channel)
    with pytest.raises(ChannelClosedError, match="broken"):
        for _ in range(3):
            channel.write(0) if peer == "reader" else channel.read()
    with pytest.raises(nbray.exceptions.RayError):
        nbray.get(failed)


def test_a_dropped_channel_leaves_no_file(private, scratch):
    private()
    channel = nbray.Channel()
    channel.write(1)
    assert list(scratch.glob("nbray-*/channel*"))
    del channel
    wait_until(lambda: not list(scratch.glob("nbray-*/channel*")))
