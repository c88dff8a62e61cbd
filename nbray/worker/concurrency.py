"""Actors whose calls overlap: on threads, or on an event loop."""

import asyncio
import ctypes
import inspect
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from nbray.client.client import Client
from nbray.wire.records import STREAMING, ActorOptions
from nbray.worker.call import Call

if TYPE_CHECKING:
    from nbray.worker.runner import Runner


class Lanes(Protocol):
    def start(self, call: Call) -> None: ...


def lanes_for(runner: "Runner", actor: ActorOptions) -> Lanes:
    return (_Coroutines if actor.asynchronous else _Threads)(runner, actor.max_concurrency)


class _Threads:
    def __init__(self, runner: "Runner", count: int) -> None:
        self._runner = runner
        self._pool = ThreadPoolExecutor(count, "nbray-actor")

    def start(self, call: Call) -> None:
        self._pool.submit(self._run, call)

    def _run(self, call: Call) -> None:
        with self._runner.lock:
            if call.cancelled:
                return
            call.stop = partial(_raise_in_thread, self._runner.client, call, threading.get_ident())
        self._runner.execute(call)


def _raise_in_thread(client: Client, call: Call, thread: int) -> None:
    """No signal reaches another thread, so the exception lands when that one next runs Python code.

    A call through `pythonapi` keeps the GIL, so the thread cannot leave the user's code between the test and the call.
    """
    ident, error = ctypes.c_ulong(thread), ctypes.py_object(KeyboardInterrupt)
    set_exception = ctypes.pythonapi.PyThreadState_SetAsyncExc
    if call.exposed:
        call.pending = False
        set_exception(ident, error)
        if bell := client.sleepers.get(thread):
            bell.put(None)


class _Coroutines:
    def __init__(self, runner: "Runner", count: int) -> None:
        self._runner = runner
        self._room = asyncio.Semaphore(count)
        self._tasks: set[asyncio.Task[None]] = set()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._serve, name="nbray-actor", daemon=True).start()

    def _serve(self) -> None:
        asyncio.set_event_loop(self._loop)
        self._loop.run_forever()

    def start(self, call: Call) -> None:
        self._loop.call_soon_threadsafe(self._create_task, call)

    def _create_task(self, call: Call) -> None:
        task = self._loop.create_task(self._run(call))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _run(self, call: Call) -> None:
        runner, task = self._runner, asyncio.current_task()
        assert task is not None
        async with self._room:
            with runner.lock:
                if call.cancelled:
                    return
                call.stop = partial(self._loop.call_soon_threadsafe, task.cancel)  # type: ignore[assignment]
            started = time.time()
            try:
                function, args, kwargs = runner.prepare(call)
                outcome = runner.conclude(call, await _resolve(call, function(*args, **kwargs)))
            except BaseException as error:  # the user's code
                runner.fail(call, error, started)
            else:
                runner.finish(call, outcome, started)


async def _resolve(call: Call, value: Any) -> Any:
    if inspect.iscoroutine(value):
        return await value
    if not inspect.isasyncgen(value):
        return value
    if call.run.spec.options.num_returns != STREAMING:
        return (item for item in [item async for item in value])
    async for item in value:
        call.send(item)
    return None
