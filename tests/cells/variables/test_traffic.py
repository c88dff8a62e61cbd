"""What travels, when, and what happens when it cannot."""

import re

import pytest

NP = "import numpy as np\n"
UNITS = {"B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9}


def moved(result, verb):
    """Bytes, by the status line, which a cell has if it moves over 1 MB."""
    assert result.ok, result
    found = re.search(rf"{verb} [^(·]*\(([\d.]+) (\w+)\)", str(result.status or ""))
    return float(found[1]) * UNITS[found[2]] if found else 0


def where(kernel, name):
    return kernel.check(f"print(type(get_ipython().__getattribute__('user_ns')['{name}']).__name__)").strip()


def test_only_changed_chunks_travel_in_either_direction(kernel):
    kernel.check(NP + "a = np.random.default_rng(0).random(4_000_000); held = [a]")
    assert moved(kernel.run("%%remote\na.sum()"), "sent") == pytest.approx(32e6, rel=0.01)
    assert moved(kernel.run("%%remote\na.sum()"), "sent") < 1e4
    kernel.check("a[5] = 2")
    result = kernel.run("%%remote\nprint(a[5]); a[2_000_000] = 3")
    assert result.text.strip() == "2.0"
    assert [moved(result, "sent"), moved(result, "received")] == pytest.approx([2**20, 2**20], rel=0.01)
    assert kernel.check("print(held[0][2_000_000])") == "3.0"


def test_a_small_view_costs_only_the_chunks_that_it_shows(kernel):
    kernel.check(NP + "big = np.arange(4e6); head = big[:100]; held = {'tail': big[:-9:-1]}")
    result = kernel.run("%%remote\nhead[1] = held['tail'][0] = -1; print(head.sum())")
    assert result.text.strip() == "4948.0"
    assert 1e6 < moved(result, "sent") < 2.2e6
    assert kernel.check("big[2_000_000] = 0; print(big[1], big[-1], big[3_000_000])") == "-1.0 -1.0 3000000.0"
    assert moved(kernel.run("%%remote\nhead.sum()"), "sent") < 1e4
    total = kernel.check("print(big.sum())")
    assert kernel.check("%%remote --on other\nprint(head.base.sum())") == total
    assert kernel.check("%%remote\nprint(big.sum(), np.shares_memory(big, head))") == f"{total} True"


def test_equal_content_in_a_new_object_does_not_travel(local):
    make = NP + "a = np.random.default_rng(1).random(2_000_000)"
    local.check(make)
    local.check("%%remote\na.sum()")
    local.check(make)
    result = local.run("%%remote\nb = a.copy()")
    assert moved(result, "sent") + moved(result, "received") < 1e4
    assert where(local, "b") == "ndarray"
    assert local.check("print((a == b).all(), np.shares_memory(a, b))") == "True False"


def test_a_new_column_does_not_cost_the_frame(local):
    local.check(
        "import numpy as np, pandas as pd\nx = np.random.rand(500_000); df = pd.DataFrame({'a': x, 's': x.astype(str)})"
    )
    local.check("%%remote\nlen(df)")
    assert moved(local.run("%%remote\ndf['c'] = df.a + 1"), "received") == pytest.approx(4e6, rel=0.05)


@pytest.mark.parametrize("cell", ["a = 1", "del a", "def f(): return a", "[a for a in range(2)]"])
def test_a_value_that_the_cell_does_not_read_is_not_sent(local, cell):
    local.check(NP + "a = np.random.rand(1_000_000)")
    assert moved(local.run(f"%%remote\n{cell}"), "sent") < 1e4


@pytest.mark.parametrize("big", ["np.random.rand(1_200_000)", "bytes(9_600_000)"])
def test_a_large_value_stays_remote_until_a_local_cell_reads_it(kernel, big):
    kernel.check(f"%%remote\n{NP}big = {big}; small = np.ones(9)")
    kernel.check("def size(): return len(big)")
    assert [where(kernel, "big"), where(kernel, "small")] == ["Placeholder", "ndarray"]
    assert moved(kernel.run("size()"), "received") == pytest.approx(9.6e6, rel=0.01)
    assert where(kernel, "big") != "Placeholder"


def test_a_placeholder_that_is_used_out_of_sight_fetches_and_forwards(local):
    local.check("%%remote --keep a\na = [3, 1]")
    unseen = "get_ipython().__getattribute__('user_ns')['a']"
    assert (
        local.check(f"p = {unseen}; p.append(2); print(isinstance(p, list), sorted(p), p + [0], p[0])")
        == "True [1, 2, 3] [3, 1, 2, 0] 3"
    )
    assert local.check("%%remote\nprint(a, p is a)") == "[3, 1, 2] True"


def test_a_remote_value_sees_changes_to_a_local_object_that_it_holds_even_once_that_is_dropped(local):
    local.check(NP + "a = np.zeros(2)")
    local.check("%%remote --keep holder\nholder = [a]")
    local.check("a[0] = 1; del a")
    assert local.check("%%remote\nprint(holder)") == "[array([1., 0.])]"


def test_a_value_goes_from_shell_to_shell_without_coming_to_the_kernel(kernel):
    kernel.check(f"%%remote\n{NP}big = np.zeros(2_000_000)")
    kernel.check("%%remote --on other\nbig[0] = 1")
    assert kernel.check("%%remote\nprint(big.sum())") == "1.0"
    assert where(kernel, "big") == "Placeholder"


@pytest.mark.parametrize("first", ["", "%%remote\n"])
def test_a_deleted_value_is_freed_on_both_sides(local, first):
    watch = "import sys, weakref; sys.watched = weakref.ref(x[0])"
    local.check(f"{first}{NP}x = [np.zeros(3)]; x.append(x)")
    local.check(f"%%remote\n{watch}")
    local.check(watch)
    local.check("del x")
    gone = "import gc; gc.collect(); print(sys.watched())"
    assert [local.check(gone), local.check(f"%%remote\n{gone}")] == ["None", "None"]


def test_a_loop_over_a_local_generator_does_not_keep_its_items(local):
    local.check(NP + "import weakref; batches = (np.full(9, i) for i in range(300))")
    cell = "def alive():\n refs = [weakref.ref(b) for b in batches]\n"
    cell += " return sum(r() is not None for r in refs)\nalive() < 9"
    assert local.check(f"%%remote\n{cell}") == "True"


PICKY = """
import os
class Picky:
    def __init__(self): self.pid, self.n = os.getpid(), 0
    def __setstate__(self, state):
        if state["pid"] != os.getpid(): raise RuntimeError("no such device")
        vars(self).update(state)
    def up(self):
        self.n += 1
        return self.n
"""


@pytest.fixture
def picky(fresh, tmp_path):
    """A library whose objects load only where they were made, as a GPU's tensors do."""
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "picky.py").write_text(PICKY)
    fresh.check(f"import sys; sys.path.append({str(folder)!r}); from picky import Picky")
    return fresh


def test_values_that_one_side_cannot_load_are_named_or_stay_where_they_are(picky):
    picky.check("%%remote\np = Picky(); held = [p, 1]")
    assert picky.check("print(p.up(), held[0].up(), type(held))") == "1 2 <class 'list'>"
    picky.check("spare = 0; del spare")  # The kernel looks for what it can forget.
    assert picky.check("%%remote\nprint(p.up(), held[0] is p)") == "3 True"

    picky.check("mine = Picky(); other = [1]")
    failure = picky.run("%%remote\nother.append(2); mine.up()")
    assert "`mine` cannot be rebuilt" in failure.traceback
    assert "no such device" in failure.traceback
    assert picky.check("%%remote\nprint(eval('oth' + 'er'))") == "[1]"

    result = picky.run("%%remote\nother.append(Picky())")
    assert "`other` cannot be made in the kernel" in str(result.status) + result.text
    assert picky.check("print(len(other), other[1].up())") == "2 1"


def test_a_dead_shell_takes_only_what_nobody_else_had(local):
    local.check("%%remote --on doomed --keep kept,copied\nkept = [1]; copied = [2]; small = [3]; g = iter(small)")
    local.check("%%remote\ncopied")
    assert "Lost with it: g, kept." in local.run("%%remote --on doomed\nimport os; os._exit(1)").traceback
    assert local.check("%%remote --on doomed\nprint(copied, small)") == "[2] [3]"
    assert local.check("print('kept' in dir())") == "False"


def test_a_job_and_the_notebook_change_one_object_and_both_versions_are_kept(kernel, gate):
    kernel.check(NP + "a = np.zeros(300_000); log = []; calm = []")
    kernel.check(f"%%remote --bg fit\n{gate.wait}\na[0] = 1; log.append('job'); calm.append(1)")
    kernel.check("a[-1] = 2; log.append('notebook')")
    gate.open()
    waited = kernel.run("%nbray wait")
    told = kernel.check("print(a.sum(), a_fit.sum(), log, log_fit, calm)")
    assert told == "2.0 1.0 ['notebook'] ['job'] [1]", waited
    assert kernel.check("%%remote\nprint(a.sum(), log)") == "2.0 ['notebook']"


def test_queued_jobs_build_on_each_other_and_survive_one_being_cancelled(local, gate):
    local.check("log = []; extra = [0]; k = 5")
    local.check(f"%%remote --bg one\n{gate.wait}\nlog.append(1)\ndef f(): return k")
    local.check("%%remote --bg two\nlog.append(extra)")
    local.check("%%remote --bg three\nlog.append(f() + len(extra))")
    local.check("%nbray cancel two")
    gate.open()
    local.run("%nbray wait")
    assert local.check("print(log)") == "[1, 6]"


@pytest.mark.parametrize("flags", ["--bg", "--each n=[1] --into out"])
def test_work_that_the_kernel_does_not_wait_on_refuses_a_stand_in_by_name(local, flags):
    local.check("g = (i for i in range(3))")
    assert "`g` is, or holds, a generator" in local.run(f"%%remote {flags}\nnext(g)").traceback


def test_each_reads_remote_values_and_returns_the_notebook_s_classes(local):
    local.check("import enum\nclass E(enum.Enum):\n A = 1\nclass P: pass\nlog = []")
    local.check("%%remote --keep base\nbase = [10]")
    local.check("%%remote --each n=[1,2] --into out\np = P(); log.append(n); p.v = base[0] + n, E.A, log\np")
    assert local.check("print([(type(p) is P, p.v[0], p.v[1] is E.A, p.v[2]) for p in out], log)") == (
        "[(True, 11, True, [1]), (True, 12, True, [2])] []"
    )


def test_the_machine_s_settings_do_not_follow(separate):
    separate.check("import os; os.environ.update(CUDA_VISIBLE_DEVICES='7', LD_X='7', COLOUR='7')")
    seen = separate.check(
        "%%remote\nprint([os.getenv(name) == '7' for name in ('CUDA_VISIBLE_DEVICES', 'LD_X', 'COLOUR')])"
    )
    separate.check("for name in ('CUDA_VISIBLE_DEVICES', 'LD_X', 'COLOUR'): del os.environ[name]")
    assert seen == "[False, False, True]"


def test_a_frame_that_is_only_read_neither_comes_back_nor_conflicts(local, gate):
    local.check(NP + "import pandas as pd; x = np.arange(4e5); df = pd.DataFrame({'a': x, 's': x.astype(str)})")
    assert moved(local.run("%%remote\nout = df.assign(b=1).head()[['s']]; lazy = df[['s']]"), "received") < 1e5
    local.check("df = pd.DataFrame({'a': [1.0], 's': ['x']})")
    local.check(f"%%remote --bg reader\n{gate.wait}\nout = df.assign(b=df.a * 2)")
    local.check("df['mine'] = 1")
    gate.open()
    local.check("%nbray wait")
    assert local.check("print(list(df), list(out), 'df_reader' in dir())") == "['a', 's', 'mine'] ['a', 's', 'b'] False"


def test_a_cell_that_numbers_a_set_of_strings_is_told_if_the_kernel_has_another_order(local):
    local.check("letters = set('vocabulary'); digits = {1, 2}")
    fixed = local.check("import os; print(os.getenv('PYTHONHASHSEED', '').isdigit())") == "True"
    result = local.run("%%remote\ncodes = dict(enumerate(letters)), list(digits)")
    assert ("`sorted(letters)`" in str(result.status)) != fixed
    assert "digits`" not in str(result.status)
    assert "`letters`" not in str(local.run("%%remote\ncodes = sorted(list(letters))").status)


def test_reset_fetches_nothing(local):
    local.check(f"%%remote\n{NP}big = np.random.rand(2_000_000)")
    assert moved(local.run("%who\n%reset -f"), "received") == 0


def test_jobs_and_copies_draw_distinct_numbers_that_follow_from_the_seed(local):
    draw = "(np.random.rand(), random.random())"
    rounds = []
    for _ in range(2):
        local.check(NP + "import random; np.random.seed(0); random.seed(0); rng = np.random.default_rng(0)")
        local.check(f"%%remote --bg\na = {draw}")
        local.check(f"%%remote --bg\nb = {draw}")
        local.check(f"meanwhile = {draw}")
        local.check(f"%%remote --each i=range(2) --into c\n(*{draw}, rng.random())")
        rounds.append(local.check(f"print(*a, *b, *c[0], *c[1], *meanwhile, *{draw})").split())
    assert rounds[0] == rounds[1]
    assert len(set(rounds[0])) == 14
    assert rounds[0][0] == "0.5488135039273248"  # The first job has the plain notebook's numbers.


@pytest.mark.parametrize("job", ["n = 1", "np.random.seed(5); n = np.random.rand()", "n = hidden[0]()"])
def test_a_job_that_is_not_seen_to_use_the_notebook_s_random_stream_leaves_it_alone(local, job):
    local.check(NP + "np.random.seed(0); hidden = [np.random.rand]")
    local.check(f"%%remote --bg\n{job}")
    assert local.check("print(n == (first := np.random.rand()), first)") == "False 0.5488135039273248"
