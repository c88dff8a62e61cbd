import asyncio
import os
import threading

import numpy as np
import psutil
import pytest


@pytest.fixture
def Log(ray):
    @ray.remote
    class Log:
        def __init__(self, *entries):
            self.entries = list(entries)

        def add(self, entry):
            self.entries.append(entry)
            return len(self.entries)

        def read(self):
            return self.entries

        def run(self, function):
            return function(self)

        @ray.method(num_returns=2)
        def ends(self):
            return self.entries[0], self.entries[-1]

        @staticmethod
        def double(n):
            return 2 * n

        @classmethod
        def kind(cls):
            return "log"

    return Log


def test_calls_run_in_order_on_state_that_lasts(ray, Log):
    log = Log.remote(ray.put("first"))
    assert isinstance(log, ray.actor.ActorHandle)
    assert ray.get([log.add.remote(n) for n in range(300)]) == list(range(2, 302))
    assert ray.get(log.read.remote()) == ["first", *range(300)]


def test_every_kind_of_method_can_be_called(ray, Log):
    log = Log.remote("a", "z")
    assert ray.get(log.ends.remote()) == ["a", "z"]
    assert ray.get(log.ends.options(num_returns=1, name="both").remote()) == ("a", "z")
    assert ray.get([log.double.remote(2), log.kind.remote(), log.add.remote(entry=0)]) == [4, "log", 3]


def test_misuse_fails_at_once(ray, Log):
    with pytest.raises(Exception, match="remote"):
        Log()
    with pytest.raises(TypeError):
        Log.remote(unknown=1)
    for options in ({"max_retries": 1}, {"lifetime": "forever"}, {"get_if_exists": True}):
        with pytest.raises((ValueError, TypeError)):
            Log.options(**options).remote()
    log = Log.remote()
    with pytest.raises(TypeError):
        log.add.remote()
    with pytest.raises(TypeError, match="remote"):
        log.add(1)
    with pytest.raises(AttributeError):
        log.missing.remote()


def test_an_error_in_a_method_or_its_argument_leaves_the_actor_alive(ray, Log):
    log = Log.remote("kept")
    failed = log.run.remote(lambda self: 1 / 0)
    for ref in (failed, log.add.remote(failed)):
        with pytest.raises(ZeroDivisionError):
            ray.get(ref)
    assert ray.get(log.read.remote()) == ["kept"]


def test_a_late_argument_holds_up_only_that_callers_later_calls(ray, Log, held, is_pending):
    log = Log.remote()
    ray.get(log.read.remote())
    late, release = held("late")
    log.add.remote(late)
    after = log.add.remote("after")
    assert is_pending(after)
    assert ray.get(ray.remote(lambda: ray.get(log.add.remote("other"))).remote()) == 1
    release()
    assert ray.get(log.read.remote()) == ["other", "late", "after"]


def test_handles_travel_in_arguments_results_and_objects(ray, Log):
    log = Log.remote()
    add = ray.remote(lambda log, n: ray.get(log.add.remote(n)))
    assert sorted(ray.get([add.remote(log, n) for n in range(4)])) == [1, 2, 3, 4]
    back = ray.get(ray.remote(lambda box: box["log"]).remote(ray.put({"log": log})))
    assert back == log and hash(back) == hash(log)
    assert ray.get(back.add.remote("again")) == 5


def test_an_actor_keeps_refs_and_large_values_alive(ray, Log):
    log = Log.remote(np.ones(100_000))
    ray.get(log.add.remote([ray.put(np.ones(200_000))]))
    ray.get([ray.put(np.zeros(100_000)) for _ in range(3)])
    assert ray.get(log.run.remote(lambda self: self.entries[0].sum() + ray.get(self.entries[1][0]).sum())) == 300_000


def test_an_actor_knows_itself(ray, Log, eventually):
    def introspect(self):
        context = ray.get_runtime_context()
        on_main_thread = threading.current_thread() is threading.main_thread()
        context.current_actor.add.remote("from myself")
        return context.get_actor_id(), context.was_current_actor_reconstructed, on_main_thread

    log = Log.options(runtime_env={"env_vars": {"FLAVOUR": "mint"}}).remote()
    actor_id, restarted, on_main_thread = ray.get(log.run.remote(introspect))
    assert isinstance(actor_id, str) and not restarted and on_main_thread
    assert ray.get(log.run.remote(lambda self: os.environ["FLAVOUR"])) == "mint"
    assert eventually(lambda: ray.get(log.read.remote())) == ["from myself"]


def test_inherited_methods_and_super_work(ray):
    class Base:
        def __init__(self):
            self.word = "base"

        def say(self):
            return self.word

    @ray.remote
    class Derived(Base):
        def __init__(self):
            super().__init__()
            self.word += " and derived"

    assert ray.get(Derived.remote().say.remote()) == "base and derived"


def test_an_actor_ends_with_its_last_handle_but_not_before_its_calls(ray, Log, flag, eventually):
    release = flag()
    box = ray.put([Log.remote()])
    pid = ray.get(ray.get(box)[0].run.remote(lambda self: os.getpid()))
    last = ray.get(box)[0].run.remote(lambda self: release.wait() or "finished")
    del box
    release.set()
    assert ray.get(last) == "finished"
    del last
    eventually(lambda: not psutil.pid_exists(pid))


def test_a_threaded_actor_runs_up_to_its_limit_at_once(ray, flag, is_pending):
    started, release = flag(), flag()

    @ray.remote(max_concurrency=3)
    class Threaded:
        def block(self):
            started.set()
            release.wait()
            return threading.get_ident()

    actor = Threaded.remote()
    refs = [actor.block.remote() for _ in range(4)]
    started.wait(3)
    assert is_pending(refs[3]) and started.count == 3
    release.set()
    assert len(set(ray.get(refs))) == 3


def test_an_async_actor_interleaves_calls_on_one_loop(ray):
    @ray.remote
    class Gate:
        def __init__(self):
            self.event = asyncio.Event()

        async def enter(self, refs):
            await self.event.wait()
            return await refs[0], threading.get_ident()

        def open(self):
            self.event.set()

    gate = Gate.remote()
    value = ray.remote(lambda: "in").remote()
    waiting = [gate.enter.remote([value]) for _ in range(50)]
    gate.open.remote()
    [(word, _)] = set(ray.get(waiting))
    assert word == "in"


def test_max_concurrency_limits_an_async_actor(ray):
    @ray.remote(max_concurrency=2)
    class Busy:
        now = most = 0

        async def work(self):
            self.now += 1
            self.most = max(self.most, self.now)
            while self.most < 2:
                await asyncio.sleep(0.001)
            await asyncio.sleep(0.01)
            self.now -= 1
            return self.most

    busy = Busy.remote()
    assert max(ray.get([busy.work.remote() for _ in range(8)])) == 2


def test_a_name_finds_its_actor_until_that_dies(ray, Log, eventually):
    log = Log.options(name="diary").remote("first")
    assert ray.get(ray.remote(lambda: ray.get(ray.get_actor("diary").read.remote())).remote()) == ["first"]
    assert ray.get(ray.get_actor("diary").ends.remote()) == ["first", "first"]
    assert "diary" in ray.util.list_named_actors()
    with pytest.raises(ValueError, match="diary"):
        Log.options(name="diary").remote()
    assert ray.get(Log.options(name="diary", get_if_exists=True).remote("ignored").read.remote()) == ["first"]

    ray.kill(log)
    eventually(lambda: "diary" not in ray.util.list_named_actors())
    with pytest.raises(ValueError, match="diary"):
        ray.get_actor("diary")
    assert ray.get(Log.options(name="diary", get_if_exists=True).remote("new").read.remote()) == ["new"]


def test_a_name_does_not_keep_an_actor_alive(ray, Log, eventually):
    assert ray.get(Log.options(name="fleeting").remote(1).read.remote()) == [1]
    eventually(lambda: "fleeting" not in ray.util.list_named_actors())


def test_namespaces_keep_names_apart(ray, Log):
    log = Log.options(name="shared", namespace="elsewhere").remote()
    with pytest.raises(ValueError):
        ray.get_actor("shared")
    assert ray.get_actor("shared", namespace="elsewhere") == log
    assert "shared" not in ray.util.list_named_actors()
    assert {"name": "shared", "namespace": "elsewhere"} in ray.util.list_named_actors(all_namespaces=True)


def test_only_a_detached_actor_outlives_its_program(ray, other_program, eventually):
    other_program("""
        @ray.remote
        class Counter:
            count = 0
            def add(self):
                self.count += 1
                return self.count

        kept = Counter.options(name="kept", lifetime="detached").remote()
        owned = Counter.options(name="owned").remote()
        ray.get([kept.add.remote(), owned.add.remote()])
    """)
    eventually(lambda: "owned" not in ray.util.list_named_actors())
    kept = ray.get_actor("kept")
    assert ray.get(kept.add.remote()) == 2
    ray.kill(kept)
