import asyncio

import pytest

from nbray.engine.vitals import await_stack

HELPER = 'Thread 0x1 (most recent call first):\n  File "threading.py", line 1 in wait\n\n'
MAIN = 'Current thread 0x2 (most recent call first):\n  File "work.py", line 2 in spin\n'


@pytest.mark.parametrize(
    "end",
    ['  File "<frozen runpy>", line 3 in _run_module_as_main\n', '  File "default_worker.py", line 3 in <module>\n'],
)
def test_a_stack_that_is_written_slowly_is_read_whole(end):
    pieces, written = [end, MAIN, "", "", HELPER, ""], []

    def more():
        written.append(pieces.pop())
        return "".join(written)

    assert asyncio.run(await_stack(more, lambda: "".join(written))).text == HELPER + MAIN + end
