import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nbray.raylet.arena import PAGE, Arena
from nbray.wire import units
from nbray.wire.framing import Deframer, ProtocolError, encode, frame
from nbray.wire.messages import Put, ToRaylet
from nbray.wire.records import Payload

seeded = settings(derandomize=True, deadline=None, max_examples=100)


@seeded
@given(st.lists(st.lists(st.binary(max_size=50), max_size=4), max_size=5), st.lists(st.integers(1, 40), min_size=1))
def test_a_stream_that_is_cut_anywhere_gives_the_same_messages(batches, cuts):
    batches = [[Put(1, Payload(data)) for data in batch] for batch in batches]
    stream = b"".join(frame(encode(batch)) for batch in batches)
    deframer, received = Deframer(ToRaylet), []
    for size in [*cuts, len(stream)]:
        piece, stream = stream[:size], stream[size:]
        received += deframer.feed(memoryview(piece))
    assert received == [message for batch in batches for message in batch]


@pytest.mark.parametrize("data", [b"GET / HTTP/1.1\r\n", frame(b"\xc1"), frame(encode([[999]]))])
def test_what_is_not_the_protocol_is_refused(data):
    with pytest.raises(ProtocolError):
        Deframer(ToRaylet).feed(data)


@seeded
@given(st.lists(st.tuples(st.booleans(), st.integers(1, 5 * PAGE)), max_size=60))
def test_the_arena_never_hands_out_a_page_twice_and_takes_them_all_back(steps):
    arena, held = Arena(4 * PAGE), []
    for allocating, size in steps:
        if allocating or not held:
            held.append((arena.allocate(size), size))
        else:
            arena.free(*held.pop(size % len(held)))
        ends = [(start, start + size) for start, size in sorted(held)] + [(arena.size, 0)]
        assert all(start % PAGE == 0 and end <= ends[index + 1][0] for index, (start, end) in enumerate(ends[:-1]))
    for extent in held:
        arena.free(*extent)
    arena.trim()
    assert arena.size == 0
    open(arena.fd).close()


SIZES = {"4GB": 4 * 10**9, "4 GiB": 4 << 30, " 1.5gb ": 15 * 10**8, "512M": 512 * 10**6, "1_000": 1000, 2e9: 2 * 10**9}
DURATIONS = {"90": 90, "5m": 300, "1h30m": 5400, "2 hours ": 7200, "250ms": 0.25, 1.5: 1.5}


def test_sizes_and_durations_are_read_as_people_write_them():
    assert {text: units.parse_size(text) for text in SIZES} == SIZES
    assert {text: units.parse_duration(text) for text in DURATIONS} == DURATIONS


@pytest.mark.parametrize("text", ["", "lots", "-1", "4 XB", "1,5GB", "1e999", "1 2"])
@pytest.mark.parametrize("parse", [units.parse_size, units.parse_duration])
def test_other_text_is_refused_with_an_example(parse, text):
    with pytest.raises(ValueError, match="something like"):
        parse(text)
