"""A shell's side: lays out the namespace for a cell, and answers the kernel."""

import sys
import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from nbray.api import streams
from nbray.cells.names import Names
from nbray.cells.variables import ambient, attachments, figures, misuse, modules, namespace, proxies, states, traces
from nbray.cells.variables.copies import globals_of, needed_for
from nbray.cells.variables.heap import Heap
from nbray.cells.variables.importing import catch_up
from nbray.cells.variables.inheritance import Inventory
from nbray.cells.variables.interface import Ask, VariableError, dotted
from nbray.cells.variables.lingering import Lingering, rescue
from nbray.cells.variables.load import Load
from nbray.cells.variables.messages import Call, Export, Link, Record, Release, Report, Uid, Update
from nbray.cells.variables.namespace import MISSING
from nbray.cells.variables.repeats import repeats
from nbray.cells.variables.reporting import Reporter, Run
from nbray.cells.variables.scan import Scan


class ShellVariables:
    """One for each remote InteractiveShell, whose display hook must leave `_` and `Out` alone.

    `put` and `get` are nbray's. Each cell's source must be in `linecache` under a file name of its own.
    """

    def __init__(self, ipython: Any, put: Callable[[Any], Any], get: Callable[[Any], Any]) -> None:
        self._get = get
        self._namespace: dict[str, Any] = ipython.user_ns
        self._heap = Heap(self._namespace, self._stand_in, in_kernel=False)
        self._ambient = ambient.Ambient(private=True, in_kernel=False)
        self._reporter = Reporter(ipython, self._heap, self._ambient, put)
        self._modules = modules.Receiver()
        self._lingering = Lingering(self._heap)
        self._told = set[str]()
        self._outlines: dict[Uid, Record] = {}
        self._calling = threading.RLock()
        self._run: Run | None = None

    def begin(self, request: Any, ask: Ask) -> None:
        """Lay out the namespace. If this raises, that is the cell's error: skip the cell, and still call `finish`."""
        values = self._start(request, ask)
        if request.launch:  # Or it would draw the same numbers as the job before it.
            states.branch_generators((request.launch,))
        if request.figures is not None:
            figures.set_open_figures(dict(zip(request.figures, values, strict=True)))
        repeats.restore()

    def _start(self, update: Update, ask: Ask | None) -> list[Any]:
        run = self._run = Run(update, ask)
        states.branch_generators(())
        jobs = self._reporter.jobs
        for serial in jobs.keys() - (update.behind.serials if update.behind else ()):
            del jobs[serial]
        bindings, values = self._apply(run, update)
        bindings |= {name: object() for name in update.doomed}
        for name, serial in update.behind.inherited if update.behind else ():
            if name in jobs.get(serial, ()):
                bindings[name] = jobs[serial][name]
                if entry := self._heap.find(bindings[name]):
                    run.working.add(entry.uid)
        self._reporter.estate.note_inputs(
            self._heap, {name: bindings[name] for name in bindings.keys() - set(update.doomed)}
        )
        run.known = (
            self._reporter.own | bindings | dict.fromkeys(filter(attachments.is_attachment, update.absent), MISSING)
        )
        kept = self._lingering.kept(update)
        for name in self._namespace.keys() - run.known.keys() - kept.keys() - namespace.OF_THE_MODULE:
            del self._namespace[name]
        for name, value in run.known.items():
            if name not in kept:
                attachments.bind(self._namespace, name, value)
        run.known |= kept
        # What the kernel has not sent, such as a connection that it has opened, is each side's own until it changes.
        for name in attachments.of_modules(update.imports) - run.known.keys():
            run.known[name] = attachments.value_in(self._namespace, name)
        for name in update.unshared:
            if entry := self._heap.find(run.known.pop(name, None)):
                run.dropped.append(entry.uid)
                self._forget(run, [entry.uid])
        run.applied = True
        return values

    def _apply(self, run: Run, update: Update) -> tuple[dict[str, Any], list[Any]]:
        loaded = len(sys.modules)
        if update.ambient:
            self._ambient.apply(update.ambient)
        filters = list(sys.modules["warnings"].filters)
        if update.modules:
            self._modules.take(update.modules)
        records = self._records_of(update)
        if update.behind:
            records = [
                record
                for record in records
                if self._reporter.jobs.keys().isdisjoint(update.behind.delivered.get(record.uid, ()))
            ]
        self._outlines |= {record.uid: record for record in records if record.outline}
        adopted = (
            attachments.adopt(self._heap, update.bindings, {each.uid: each for each in records}) if records else ()
        )
        if self._lingering.uids:
            run.rescued |= rescue(self._heap, self._lingering.uids.intersection(record.uid for record in records))
        load = Load(self._heap, records)
        self._release(update.released)
        run.dropped += load.failed
        bindings = self._bindings(run, update, load, adopted)
        values = [load.value(value) for value in update.values]
        if update.traces:
            traces.restore(update.traces, self._heap, bindings)
        run.working.update(update.working)
        run.shared |= set(update.working).difference(update.remote_only)
        run.absent.update(update.absent)
        if update.modules or len(sys.modules) != loaded:
            catch_up(self._modules.waiting)
        if len(sys.modules) != loaded:  # The kernel's filters already show what these imports do to them.
            sys.modules["warnings"].filters[:] = filters
        return bindings, values

    def _records_of(self, update: Update) -> list[Record]:
        return [*update.records, *(record for parcel in update.parcels for record in self._get(parcel))]

    def _bindings(self, run: Run, update: Update, load: Load, adopted: Collection[Uid]) -> dict[str, Any]:
        bindings: dict[str, Any] = {}
        for names, value in update.bindings:
            try:
                bindings |= dict.fromkeys(names, load.value(value))
            except Exception as error:  # Raised by the value's own code, or by an import.
                if not set(names).issubset(update.optional):
                    raise _cannot_load(f"`{names[0]}`", error) from None
                run.unloadable |= dict.fromkeys(names, error)
        for uid in (load.failed.keys() & load.old_ids.keys()) - set(adopted):  # Something holds the outdated object.
            raise _cannot_load(f"A {load.records[uid].type.partition(':')[2]} that the cell uses", load.failed[uid])
        if untold := sorted(filter(attachments.is_attachment, run.unloadable.keys() - self._told)):
            self._told.update(untold)
            others = f" and {len(untold) - 1} more" if untold[1:] else ""
            print(
                f"`{dotted(untold[0])}`{others} cannot be rebuilt in the remote shell ({run.unloadable[untold[0]]!r}). "
                "It keeps what its own import made: make any change to that in a remote cell too.",
                file=sys.stderr,
            )
        return bindings

    def _release(self, uids: Sequence[Uid]) -> None:
        self._heap.drop(uids)
        for uid in uids:
            self._outlines.pop(uid, None)

    def _let_go(self, uids: list[Uid]) -> None:
        """Between cells, when the namespace still has the last one's variables."""
        keys = {self._heap.entries[uid].key for uid in uids if uid in self._heap.entries}
        self._release(uids)
        for name in [name for name, value in self._namespace.items() if id(value) in keys] if self._run is None else ():
            del self._namespace[name]

    def finish(self, result: Any = None) -> Any:
        """The report for `KernelVariables.receive`. Call it however the cell ended, with interrupts held back.

        `result` is the last expression if it was displayed.
        """
        run, self._run = self._run, None
        if run is None or not run.applied:
            return self._reporter.refusal()
        repeats.note(in_kernel=False)
        plots = {} if run.update.figures is None else figures.open_figures()
        report = self._last_report(run, run.working, [result, *plots.values()], has_result=True)
        return report._replace(
            figures=None if run.update.figures is None else list(plots), reloaded=self._modules.reloaded()
        )

    def _last_report(self, run: Run, uids: Iterable[Uid], values: list[Any], *, has_result: bool = False) -> Report:
        seen = self._lingering.look()
        report = self._reporter.report(run, uids, None, values, has_result=has_result)
        threads = self._lingering.note(seen, run.known, run.working)
        return report if threads is None else report._replace(threads=threads)

    def explain(self, error: BaseException) -> None:
        """Add a note to the cell's error, before it is shown, if a stand-in or a name that was not sent is to blame."""
        run = self._run
        misuse.explain(error, self._namespace, in_kernel=False)
        if run is None or not isinstance(error, NameError) or isinstance(error, UnboundLocalError):
            return
        name = error.name or str(error).partition("'")[2].partition("'")[0]
        if name in run.unloadable:
            error.add_note(str(_cannot_load(f"`{name}`", run.unloadable[name])))
        elif name.isidentifier() and name not in run.absent and name not in run.known:
            error.add_note(
                f"Only what a cell is seen to read is sent. If the notebook has `{name}`, add `--in {name}`."
            )

    def serve(self, question: Any, ask: Ask) -> Any:
        """Answer `Transport.ask` or `tell`. It may run user code, which prints and can be interrupted."""
        if type(question) is Release:
            return self._let_go(question.uids)
        if type(question) is Inventory:
            return self._inventory(question)
        if type(question) is Export:
            return self._reporter.export(question)
        outer = self._run
        update: Any = question.message if type(question) is Call else question
        try:
            values = self._start(update, ask) if outer is None else self._merge(outer, update)
            assert self._run is not None
            answer = proxies.attempt(question.method, question.keywords, values) if type(question) is Call else []
            if outer is None:
                return self._last_report(self._run, update.working, answer)
            return self._reporter.report(outer, update.working, _names_in(update), answer)
        finally:
            self._run = outer

    def _inventory(self, inventory: Inventory) -> Report:
        values = self._reporter.estate.gather(self._heap, inventory)
        self._start(inventory.update, None)
        run, self._run = self._run, None
        assert run is not None
        self._namespace.update(values)
        report = self._reporter.report(run, (), None, [])
        self._release(list(self._heap.entries.keys() - run.working))
        return report

    def _merge(self, run: Run, update: Update) -> list[Any]:
        """An update in the middle of a cell, whose own bindings are newer than any that the kernel knows."""
        bindings, values = self._apply(run, update)
        for name, value in (
            bindings | {name: MISSING for name in update.absent if name not in self._reporter.own}
        ).items():
            if attachments.value_in(self._namespace, name) is run.known.get(name, MISSING):
                run.known[name] = value
                attachments.bind(self._namespace, name, value)
        return values

    def _stand_in(self, record: Record) -> Any:
        return proxies.stand_in(record, self._call)

    def _call(self, proxy: proxies.Proxy, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A stand-in was used here."""
        self._heap.refuse_if_busy()
        with self._calling:
            run, target = self._run, self._outlines.get(proxy._nbray_uid)
            if run is None or run.ask is None or run.update.job or target is None:
                raise _unanswered(proxy)
            idle = [uid for uid in run.lent if self._is_idle(uid)]
            touched = [*idle, *run.working.intersection(target.children)]
            report = self._reporter.report(run, touched, target.names, [proxy, *args, *kwargs.values()])
            idle = [uid for uid in idle if uid not in report.changed]
            self._forget(run, idle)
            update = run.ask(Call(method, tuple(kwargs), report._replace(dropped=[*report.dropped, *idle])))
            if update is None:
                raise _unanswered(proxy)
            run.lent.extend(record.uid for record in update.records if record.uid not in run.working)
            returned, value = self._merge(run, update)
        if returned:
            return value
        raise value

    def _is_idle(self, uid: Uid) -> bool:
        entry = self._heap.entries.get(uid)
        return entry is not None and sys.getrefcount(entry.held) == 2

    def _forget(self, run: Run, uids: list[Uid]) -> None:
        self._release(uids)
        run.working.difference_update(uids)
        run.shared.difference_update(uids)

    def peek(self, key: Any) -> Any:
        """The value that `KernelVariables.locate` found, to be looked at and not changed."""
        return self._heap.entries[key].value

    def begin_copy(self, snapshot: Any, index: int) -> None:
        """For `--each`, in any worker: lay out a fresh namespace for the value at `index`, with seeds of its own."""
        name, update = snapshot
        bindings = [*update.bindings, ([name], update.values[index])]
        records = self._records_of(update)
        own = needed_for([update.values[index]], records)  # A generator that is the copy's value was chosen for it.
        needed = needed_for((value for _, value in bindings), records)
        self._start(update._replace(bindings=bindings, values=(), records=list(needed.values()), parcels=()), None)
        assert self._run is not None
        self._run.known.pop(name)  # The kernel does not have it.
        states.branch_generators((update.launch, index))
        for uid in needed:
            if self._heap.has(uid) and uid not in own:
                streams.branch(self._heap.entries[uid].value, (update.launch, index))

    def finish_copy(self, result: Any) -> Any:
        """Pack the copy's last expression for `KernelVariables.unpack`, and empty the namespace. Call it always."""
        scan = Scan(self._heap)
        value = scan.value(result)
        scan.follow([value.uid] if type(value) is Link else ())
        known = self._run.known if self._run else self._namespace
        own = globals_of(scan, {name for name, now in self._namespace.items() if now is not known.get(name, MISSING)})
        self._run = None
        self._release(list(self._heap.entries))
        for name in self._namespace.keys() - self._reporter.own.keys():
            del self._namespace[name]
        return value, list(needed_for([value, *own.values()], scan.records.values()).values()), own


def _names_in(update: Update) -> Names:
    return Names(reads=frozenset(name for names, _ in update.bindings for name in names).union(update.absent))


def _cannot_load(subject: str, error: BaseException) -> BaseException:
    if isinstance(error, ModuleNotFoundError):
        return ModuleNotFoundError(f"{error.msg}, which {subject[0].lower()}{subject[1:]} needs", name=error.name)
    if isinstance(error, FileNotFoundError):  # As it is, it gets the advice to send the file.
        error.add_note(f"{subject} needs it.")
        return error
    return VariableError(
        f"{subject} cannot be rebuilt in the remote shell ({type(error).__name__}: {error}). "
        "Make it in a remote cell, or run this cell without %%remote."
    )


def _unanswered(proxy: proxies.Proxy) -> VariableError:
    return VariableError(
        f"This {proxy._nbray_type.partition(':')[2]} is in another process, which answers only a cell that it is "
        "waiting for: not a job, and not a thread that outlives its cell."
    )
