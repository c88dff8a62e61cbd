"""The two ends of a link, wired together in memory."""

from collections import deque

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from nbray.server import backlog
from nbray.server.backlog import Backlog
from nbray.wire import chunks, framing
from nbray.wire.framing import ProtocolError, encode
from nbray.wire.messages import Item, Output, Ready, Reply
from nbray.wire.records import Payload
from nbray.wire.replay import Replay

SIDES = st.sampled_from([0, 1])
SETTINGS = settings(derandomize=True, database=None, deadline=None)


class Link(RuleBasedStateMachine):
    """Each end finds out about a cut at its own time, and may meanwhile read what was under way."""

    def __init__(self):
        super().__init__()
        self.ends = [Replay(tuple[int, bytes]), Replay(tuple[int, bytes])]
        self.sent, self.received = [0, 0], [[], []]
        self.streams = [(deque(), deque())]
        self.on = [0, 0]

    @rule(side=SIDES, count=st.integers(1, 5), size=st.sampled_from([0, 0, framing.BATCH_TARGET // 2]))
    def send(self, side, count, size):
        for _ in range(count):
            self.ends[side].send(encode((self.sent[side], bytes(size))))
            self.sent[side] += 1

    @rule(side=SIDES)
    def write(self, side):
        self.streams[self.on[side]][side].append(self.ends[side].next_packet())

    @rule(side=SIDES)
    def read(self, side):
        if incoming := self.streams[self.on[side]][1 - side]:
            self.received[side] += [number for number, _ in self.ends[side].receive(incoming.popleft())]

    @rule()
    def client_gives_up(self):
        self.streams.append((deque(), deque()))
        self.on[0] = len(self.streams) - 1
        self.ends[0].rewind()

    @rule()
    def server_takes_the_next_stream(self):
        if self.on[1] < self.on[0]:
            self.on[1] += 1
            self.ends[1].rewind()

    @invariant()
    def nothing_is_doubled_or_reordered(self):
        assert all(numbers == list(range(len(numbers))) for numbers in self.received)

    @invariant()
    def the_backlog_is_what_is_kept(self):
        assert all(end.backlog == sum(map(len, end.kept())) for end in self.ends)

    def teardown(self):
        self.client_gives_up()
        while self.on[1] < self.on[0]:
            self.server_takes_the_next_stream()
        for _ in range(sum(self.sent) + 2):
            for side in (0, 1):
                self.write(side)
                self.read(1 - side)
        assert self.received == [list(range(self.sent[1])), list(range(self.sent[0]))]
        assert [end.backlog for end in self.ends] == [0, 0]


TestEveryMessageArrivesOnceAndInOrder = Link.TestCase
TestEveryMessageArrivesOnceAndInOrder.settings = settings(SETTINGS, max_examples=200, stateful_step_count=60)


def test_a_packet_after_a_gap_is_refused():
    sender, receiver = Replay(int), Replay(int)
    for number in range(2):
        sender.send(encode(number))
        packet = sender.next_packet()
    with pytest.raises(ProtocolError, match="out of order"):
        receiver.receive(packet)


@SETTINGS
@given(st.lists(st.sampled_from([0, 1, 63, 64, 1000, 300_000, chunks.CHUNK_SIZE, 2_500_001]), min_size=1, max_size=6))
def test_a_blobs_chunks_cover_its_frames(sizes):
    frames = [bytes([number + 1]) * size for number, size in enumerate(sizes)]
    cutter = chunks.Cutter(list(zip(chunks.offsets(sizes), map(memoryview, frames), strict=True)))
    blob = bytearray(chunks.extent(sizes))
    for span in chunks.spans(sizes):
        chunk = b"".join(cutter.parts(span))
        assert 0 < len(chunk) == span.size <= chunks.CHUNK_SIZE
        blob[span.offset : span.offset + span.size] = chunk
    assert [bytes(frame) for frame in chunks.split(memoryview(blob), sizes)] == frames


def test_a_backlog_drops_only_the_oldest_output_and_says_so():
    dropped = []
    waiting = Backlog(dropped.append)
    ready, item = Ready(1, Payload()), Item(2, 3, Payload(b"x" * 1000))
    waiting.add(ready)
    waiting.add(item)
    waiting.add(Item(4, 5, Payload(b"x" * 1000)), is_output=True)
    for number in range(1000):
        waiting.add(Output(1, 1, "stdout", f"{number:<100000}"))
        waiting.add(Reply(7, encode(number)))
    note, *rest = waiting.drain()
    texts = [message.text for message in rest if isinstance(message, Output)]
    assert "of earlier output was dropped" in note.text
    assert [item.id for item in dropped] == [5]
    assert [message for message in rest if not isinstance(message, Output)] == [ready, item, Reply(7, encode(999))]
    assert [int(text) for text in texts] == list(range(1000 - len(texts), 1000))
    assert 0.9 * backlog.MOST_OUTPUT < sum(map(len, texts)) <= backlog.MOST_OUTPUT
