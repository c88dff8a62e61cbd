"""Runs what an engine sends: a function, an actor's creation, or a call. The same on both engines."""

import atexit
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from types import GeneratorType
from typing import TYPE_CHECKING, Any, NoReturn

from nbray.api import arguments
from nbray.api.actors import BUILT_IN_METHODS, ExitActor
from nbray.client import context
from nbray.client.bars import relay_bars
from nbray.client.client import Client
from nbray.exceptions import RuntimeEnvSetupError
from nbray.wire.errors import describe
from nbray.wire.messages import Checkpoint, Done, Free, Introduce, Run
from nbray.wire.records import BarState, Failure, TaskId
from nbray.worker import results
from nbray.worker.call import Call
from nbray.worker.capture import Capture
from nbray.worker.functions import Functions
from nbray.worker.interrupts import Interrupts
from nbray.worker.results import Results

if TYPE_CHECKING:
    from nbray.worker.concurrency import Lanes

_THREAD_PATIENCE = 0.5


class Runner:
    """Made, and given its work, on the main thread.

    `report` may be called on any thread, and must pass the Done on behind all that the client has sent.
    """

    def __init__(
        self,
        client: Client,
        node: str,
        report: Callable[[Done], None],
        log: int | None = None,
        errors: tuple[int, int] | None = None,
    ) -> None:
        self.client, self.node, self._report = client, node, report
        self.latest: context.Call | None = None
        self.placement: Run | None = None
        self._log = _own_log() if log is None else log
        self.capture = Capture(context.current_call, self._log, errors)  # type: ignore[arg-type]
        self.functions = Functions(client)
        self._actor: Any = None
        self._exited = False
        self._checkpoint_every = self._frees = 0
        self._call_numbers = count(1)
        self._lanes: Lanes | None = None
        self.lock = threading.RLock()
        """Over `_calls`, `_skipped`, and each call's `stop`."""
        self._calls: dict[TaskId, Call] = {}
        self._skipped: set[TaskId] = set()
        self._interrupts = Interrupts()
        context.client, context.worker = client, self
        relay_bars(self._show_bar)
        client.send(Introduce(os.getpid(), node, time.process_time()))

    def _show_bar(self, state: BarState) -> None:
        if isinstance(call := context.current_call(), Call):
            call.show_bar(state)

    def interrupt(self, task: TaskId) -> None:
        """From any thread. A call that has not begun is reported as cancelled now, and skipped when its turn comes."""
        with self.lock:
            if call := self._calls.get(task):
                call.cancelled = call.pending = True
                if call.stop is not None:
                    call.stop()
                    return
                del self._calls[task]
            else:
                self._skipped.add(task)
        now = time.time()
        self._report(Done(task, now, now, failure=results.cancelled("The task")))

    def run(self, run: Run) -> None:
        """Returns when the call has been reported or, in a concurrent actor, when it has been queued."""
        if self._exited:
            return
        spec = run.spec
        call = Call(run, self.client, self.capture)
        if not spec.method:
            self.placement = run
            self._checkpoint_every = run.actor.checkpoint_every if run.actor else 0
            needs = spec.options.needs
            self.client.ambient = needs if needs.env_vars or needs.capture or needs.has_environment else None
            if run.actor is not None and (run.actor.asynchronous or run.actor.max_concurrency > 1):
                from nbray.worker.concurrency import lanes_for

                self._lanes = lanes_for(self, run.actor)
        lanes = self._lanes
        with self.lock:
            if self._skipped and spec.id in self._skipped:
                self._skipped.remove(spec.id)
                return
            self._calls[spec.id] = call
            if lanes is None:
                call.stop = self._interrupts.send
        if lanes is not None:
            lanes.start(call)
        else:
            self._interrupts.call = call
            self.execute(call)

    def execute(self, call: Call) -> None:
        started = time.time()
        try:
            try:
                function, args, kwargs = self.prepare(call)
                call.exposed = True
                call.raise_if_due()
                value = function(*args, **kwargs)  # freed only after the report, since a large one takes a while
                outcome = self.conclude(call, value)
            finally:
                call.exposed = False
        except BaseException as error:  # the user's code
            call.exposed = False
            self.fail(call, error, started)
        else:
            self.finish(call, outcome, started)

    def prepare(self, call: Call) -> tuple[Callable[..., Any], Any, dict[str, Any]]:
        run = call.run
        spec = run.spec
        self.latest = call
        if self._lanes is not None:
            context.running.set(call)
        if spec.frees > self._frees:
            if self.client.holds.slots:
                self.client.ask(Free([]), None)  # its answer comes behind the news of any that this worker holds
            self._frees = spec.frees
        if not spec.method:
            function = self.functions.enter(call)
            if run.actor is not None and run.actor.checkpoint is not None:
                return self.client.unpack, (run.actor.checkpoint,), {}
        elif spec.method in BUILT_IN_METHODS:
            function = partial(BUILT_IN_METHODS[spec.method], self._actor)
        else:
            function = getattr(self._actor, spec.method)
        args, kwargs = arguments.unpack(self.client, spec.args, run.values)
        call.loaded = time.time()
        return function, args, kwargs

    def checkpoint(self, after: TaskId = 0) -> None:
        assert self.placement is not None
        if self._actor is None:
            raise RuntimeError("checkpoint cannot be called before __init__ has returned.")
        try:
            payload, _kept = self.client.pack(self._actor)
        except (TypeError, pickle.PicklingError) as error:
            raise arguments.unpicklable(f"a checkpoint of the actor {self.placement.spec.name}", error) from None
        self.client.send(Checkpoint(self.placement.spec.id, payload, after))

    def conclude(self, call: Call, value: object) -> Results:
        if call.run.actor is not None:
            self._actor, value = value, None
        if type(value) is not GeneratorType:  # whose work is still to come
            call.returned = time.time()
        return results.returned(self.client, call, value)

    def fail(self, call: Call, error: BaseException, started: float) -> None:
        spec = call.run.spec
        if isinstance(error, SystemExit):
            self._exit(error)
        if isinstance(error, ExitActor):
            self._exited = True
            self.finish(call, ([], None, ()), started, exit=True)
        elif type(error) is RuntimeEnvSetupError and not self.functions.has_environment:
            self.finish(call, ([], Failure("RuntimeEnvSetupError", str(error)), ()), started)
        elif call.cancelled and (isinstance(error, KeyboardInterrupt) or _is_cancellation(error)):
            self.finish(call, ([], results.cancelled(f"{spec.name}()"), ()), started)
        else:
            self.finish(call, results.raised(self.client, spec, error), started, results.worth_retrying(spec, error))

    def finish(self, call: Call, outcome: Results, started: float, retry: bool = False, exit: bool = False) -> None:
        task = call.run.spec.id
        if self._checkpoint_every and call.run.spec.method and not next(self._call_numbers) % self._checkpoint_every:
            try:
                self.checkpoint(after=task)
            except Exception as error:  # pickling runs the user's code
                outcome = results.raised(self.client, call.run.spec, error)
        self.capture.flush_replacements()
        self.capture.flush()
        if self.client.inboxes:
            self.client.inboxes.pop(task, None)
        with self.lock:  # so that a cancel cannot report this call before its true end has been reported
            call.stop = None
            self._calls.pop(task, None)
            values, failure, _kept = outcome
            peer, now = self.client.peer, time.time()
            self._report(Done(task, started, now, values, failure, retry, exit, peer, call.loaded, call.returned))

    def _exit(self, error: SystemExit) -> NoReturn:
        """As in Ray, `sys.exit` in a task ends its worker."""
        print(describe(error), file=sys.stderr)
        self.capture.flush()
        os._exit(error.code if isinstance(error.code, int) else int(error.code is not None))

    def close(self) -> None:
        """Lets the actor clean up, as a process that exits normally would."""
        actor, self._actor = self._actor, None
        if hasattr(type(actor), "__ray_shutdown__"):
            actor.__ray_shutdown__()
        del actor
        self.capture.flush()
        timer = threading.Timer(_THREAD_PATIENCE, _exit_despite_threads)
        timer.daemon = True
        timer.start()


def _exit_despite_threads() -> None:
    """Python waits for threads that are not daemons, and meanwhile the worker would keep its resources."""
    if any(thread.is_alive() and not thread.daemon and thread.name != "MainThread" for thread in threading.enumerate()):
        atexit._run_exitfuncs()
        os._exit(0)


def _own_log() -> int:
    import tempfile

    fd, path = tempfile.mkstemp()
    try:
        return os.open(path, os.O_RDWR | os.O_APPEND)
    finally:
        os.close(fd)
        os.unlink(path)


def _is_cancellation(error: BaseException) -> bool:
    """asyncio's CancelledError, or the TaskCancelledError of a child that was cancelled with this call."""
    return type(error).__name__ in ("CancelledError", "TaskCancelledError")
