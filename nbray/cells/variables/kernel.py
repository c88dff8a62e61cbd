"""The kernel's side, as the magics see it."""

import re
import sys
from collections.abc import Iterable
from typing import Any

from nbray.cells.names import NOTHING, Names, of_cell
from nbray.cells.variables import attachments, figures, misuse, proxies, sets
from nbray.cells.variables.ambient import leave_streams
from nbray.cells.variables.arrivals import Arrivals
from nbray.cells.variables.calls import Calls
from nbray.cells.variables.census import Census
from nbray.cells.variables.copies import load_copy
from nbray.cells.variables.directory import Directory
from nbray.cells.variables.exchange import Exchange
from nbray.cells.variables.following import Following
from nbray.cells.variables.gather import local_reach
from nbray.cells.variables.heap import Heap, closure
from nbray.cells.variables.importing import catch_up
from nbray.cells.variables.inheritance import Heirloom, Inventory
from nbray.cells.variables.interface import Outcome, Row, Transport, VariableError
from nbray.cells.variables.libraries import frames
from nbray.cells.variables.messages import Link, Record, Threads, Uid, Update
from nbray.cells.variables.proxies import Proxy
from nbray.cells.variables.reach import reach
from nbray.cells.variables.reducers import is_array
from nbray.cells.variables.repeats import repeats
from nbray.cells.variables.sweeping import Sweeper
from nbray.cells.variables.tickets import Ticket

_SEEDING = re.compile(r"seed|default_rng|RandomState|Random\(")
"""After such a cell the launches are counted from zero again, so that running it again repeats what followed."""
_SETS_SEED = re.compile(r"seed\w*\(")


class KernelVariables:
    """One for each connection. `ipython` is the kernel's InteractiveShell. Sources are without the magic's line."""

    def __init__(self, ipython: Any, transport: Transport) -> None:
        self._ipython, self._transport = ipython, transport
        self._heap = Heap(ipython.user_ns, lambda record: proxies.stand_in(record, self._calls.forward), in_kernel=True)
        self._directory = Directory(self._heap)
        self._arrivals = Arrivals(ipython, self._directory, transport)
        self._exchange = Exchange(ipython, self._directory, self._arrivals, transport)
        self.bequest = self._exchange.bequest
        self._sweeper = Sweeper(ipython, self._directory, self._exchange, self._arrivals, transport)
        self._calls: Calls = Calls(self._directory, self._exchange, self._arrivals, self._sweeper)
        self._census = Census(ipython, self._directory)
        self._following = Following(ipython, self._directory, self._exchange, self._sync)
        self._inputs_seen = self._launches = 0
        self._remote_imports: list[str] = []
        self._last_source = ""
        repeats.note(in_kernel=True)

    def awaited(self, source: str, also: Iterable[str] = ()) -> list[Ticket]:
        """The jobs that bind a name which this cell, local or remote, reads. Wait for them and `receive` them first."""
        jobs = self._exchange.jobs()
        if not jobs:
            return []
        names = local_reach(self._ipython, self._heap, of_cell(source).union(Names(reads=frozenset(also)))).names
        awaits = ((job, job.awaits(self._ipython.user_ns)) for job in jobs)
        return [job for job, bound in awaits if bound & (names.reads | names.deletes) or (bound and names.everything)]

    def reaches(self, names: Iterable[str], ticket: Ticket, inputs: Iterable[str]) -> bool:
        """Whether these variables lead to an object that is a part of these inputs of a job."""
        nodes = self._directory.nodes

        def data(uids: Iterable[Uid]) -> list[Uid]:
            return [uid for uid in uids if uid in nodes and not nodes[uid].record.definition]

        roots = [ticket.roots[name] for name in inputs if name in ticket.roots]
        parts = closure(roots, lambda uid: data(self._directory.parts(uid)))
        if not parts:
            return False
        found = reach(self._heap, map(self._ipython.user_ns.get, names))
        remote = closure(
            data(proxy._nbray_uid for proxy in found.proxies), lambda uid: data(self._directory.parts(uid))
        )
        return not parts.isdisjoint(remote.union(found.uids))

    def before_local_cell(self, source: str) -> Outcome:
        """Fetch the remote values that a local cell reads. Not for a `%%remote` cell."""
        outcome = Outcome(notes=self._following.before(source))
        self._last_source = source
        self.bequest.read_locally(source)
        for job in self._exchange.jobs():
            job.rebound |= of_cell(source).binds
        while self._arrivals.placeholders:
            found = local_reach(self._ipython, self._heap, of_cell(source, inspecting=False))
            if not self._arrivals.fetch_all(found.proxies, outcome):
                break
        for name in self._resized(source, local=True):  # Even a weak reference stops it.
            self._heap.drop([entry.uid] if (entry := self._heap.find(self._ipython.user_ns[name])) else ())
        repeats.restore()
        return outcome

    def after_local_cell(self) -> None:
        """Tell the shells' threads, and let go of what the notebook has dropped. Call it after a cell of any kind."""
        source, self._last_source = self._last_source, ""
        repeats.note(in_kernel=True)
        if self._launches and _SEEDING.search(source):
            self._launches = 0
        for note in self._following.after():
            print(note, file=sys.stderr)
        self._sweeper.after_cell(deleting="del" in source or "reset" in source)

    def send(
        self,
        shell: str,
        source: str,
        *,
        also: Iterable[str] = (),
        fetch: Iterable[str] = (),
        keep: Iterable[str] = (),
        env: Iterable[str] = (),
        job: str | None = None,
    ) -> Ticket:
        """Prepare a cell. The keywords are `--in`, `--out`, `--keep`, `--env`, and the name of a `--bg` job.

        Before a cell that is not a job, wait for that shell's jobs and `receive` them. May raise `VariableError`.
        """
        names = self._names_of(source, also)
        notes = self._following.before(source, names.reads, shell)
        self._last_source = "" if job else source
        if job is not None and (inherited := self._exchange.inherited_reads(shell, names.reads)):
            names = names.union(Names(reads=frozenset(inherited)))
        gathering = self._exchange.gathering(shell, source, list(env))
        unshared = self._resized(source, local=False) if job is None else []
        with frames.freezing_frames(job is not None):
            gathering.read(names, attached=self._exchange.attached)
        could_plot = job is None and (
            names.imports or any(type(value) in (Link, Record) for _, value in gathering.bindings)
        )
        plots = figures.open_figures() if could_plot else {}
        values = [gathering.value(figure, "the open figures") for figure in plots.values()]
        if values:
            gathering.read(NOTHING)
        ticket = self._exchange.ticket(shell, job=job, source=source, fetch=frozenset(fetch))
        ticket.outcome.notes += notes
        self._directory.commit(gathering.scan)
        if job is not None:
            gathering.refuse_stand_ins("a job")
            ticket.bound = dict(self._ipython.user_ns)
        ticket.names = gathering.names
        ticket.roots = gathering.roots()
        with self._exchange.undone_on_error(ticket):
            windows = gathering.windows() if job is None else {}  # The next job counts on what this one was sent.
            update = self._exchange.update(ticket, gathering, values, list(env), windows=windows)
            shown = list(plots) if could_plot and figures.are_shared() else None
            ticket.request = update._replace(
                unshared=unshared, figures=shown, fetch=list(ticket.fetch), keep=list(keep), job=job is not None
            )
            if job is not None:
                takes_stream = gathering.names.draws and not _SETS_SEED.search(source) and leave_streams()
                ticket.request = ticket.request._replace(launch=0 if takes_stream else self._launch())
                self._exchange.peers[shell].ambient.forget_all()
        return ticket

    def _launch(self) -> int:
        self._launches += 1
        return self._launches

    def read_history(self) -> None:
        """Note what local cells have imported and assigned. Call it before a remote cell's entry loses its magic."""
        inputs = self._ipython.history_manager.input_hist_parsed
        for earlier in inputs[self._inputs_seen if self._inputs_seen <= len(inputs) else 0 :]:
            if not earlier.startswith("get_ipython().run_cell_magic('remote'"):
                self._exchange.imports |= of_cell(earlier).imports
                self._exchange.share_clearing(earlier)
                self._exchange.attached |= attachments.assigned(of_cell(earlier).assigns, self._ipython.user_ns)
        self._inputs_seen = len(inputs)

    def _names_of(self, source: str, also: Iterable[str]) -> Names:
        self.read_history()
        extra = frozenset(also)
        return of_cell(source).union(Names(reads=extra)) if extra else of_cell(source)

    def _resized(self, source: str, *, local: bool) -> list[str]:
        """The arrays that the cell resizes, where numpy would allow it but for the heap's reference."""
        names = set(re.findall(r"(?<![\w.])(\w+)\.resize\(", source)) if ".resize(" in source else ()
        user_ns = self._ipython.user_ns
        arrays = [name for name in names if is_array(user_ns.get(name))]
        return [name for name in arrays if sys.getrefcount(user_ns[name]) == 2 or (local and "refcheck" in source)]

    def inherit(
        self, shell: str, heirlooms: dict[str, Heirloom], serials: list[int], writes: Iterable[str], job: str
    ) -> Ticket:
        """For a shell of an earlier kernel's: a job that binds its variables. The request is for `serve`."""
        ticket = self.send(shell, "", job=job)
        ticket.names = Names(writes=frozenset(heirlooms).union(writes))
        ticket.request = Inventory(ticket.request, heirlooms, serials)
        return ticket

    def detach(self, ticket: Ticket, job: str) -> None:
        """The kernel stops waiting for this cell, which becomes a job."""
        ticket.job, ticket.bound = job, dict(self._ipython.user_ns)
        self._exchange.peers[ticket.shell].ambient.forget_all()

    def receive(self, ticket: Ticket, report: Any) -> Outcome:
        """Apply what `ShellVariables.finish` returned, also for a cell that failed. For a job, do so between cells."""
        values = self._exchange.finish(ticket, report, all_values=False)
        ticket.outcome.result = values[0] if values else None
        if new := ticket.names.imports - self._exchange.imports:
            self._exchange.imports |= new
            self._remote_imports += sorted(new)
        catch_up(self._remote_imports)
        if ticket.fetch and ticket.job is None:  # Also those that were remote already.
            self._arrivals.fetch_all([self._ipython.user_ns.get(name) for name in ticket.fetch], ticket.outcome)
        outcome, ticket.outcome = ticket.outcome, Outcome()
        outcome.notes += (
            f"`{name}` is a set of strings, which a local cell would list in another order. Use `sorted({name})`, "
            "or start Jupyter with PYTHONHASHSEED set."
            for name in sets.listed_in_another_order(ticket.source, self._ipython.user_ns)
        )
        repeats.restore()
        return outcome

    def abandon(self, ticket: Ticket) -> None:
        """No report will come, though the shell lives: the submit failed, or the job was cancelled in the queue."""
        self._exchange.abandon(ticket)

    def serve(self, shell: str, question: Any) -> Any:
        """Answer a running cell's question, on the main thread. An error in user code is part of the answer."""
        return self._calls.serve(shell, question)

    def explain(self, error: BaseException) -> None:
        """Add a note to a local cell's error, if a stand-in is to blame."""
        misuse.explain(error, self._ipython.user_ns, in_kernel=True)

    def remember(self, result: Any) -> None:
        """Make `Outcome.result` the running cell's `_` and `Out[n]`, without displaying or fetching it."""
        if result is not None:
            self._ipython.displayhook.check_for_underscore()
            self._ipython.displayhook.update_user_ns(result)

    def _existing(self, names: Iterable[str]) -> list[str]:
        names = list(names)
        for name in names:
            if name not in self._ipython.user_ns:
                raise VariableError(f"There is no variable named `{name}`.")
        return names

    def put(self, shell: str, names: Iterable[str]) -> Outcome:
        """`%put`."""
        ticket = self.send(shell, "", also=self._existing(names))
        with self._exchange.undone_on_error(ticket):
            report = self._transport.ask(shell, ticket.request._replace(figures=None))
        return self.receive(ticket, report)

    def _sync(self, shell: str, threads: Threads) -> Outcome:
        gathering = self._exchange.gathering(shell)
        gathering.read_shared(threads)
        ticket = self._exchange.ticket(shell, roots=gathering.roots())
        return self.receive(ticket, self._exchange.ask(ticket, gathering, [], lambda update: update))

    def get(self, names: Iterable[str]) -> Outcome:
        """`%get`. For `%remote EXPRESSION`, pass `fetch=["_"]` to `send` and the result is the real value."""
        outcome, user_ns = Outcome(), self._ipython.user_ns
        names = self._existing(names)
        self._arrivals.fetch_all([user_ns[name] for name in names], outcome)
        for name in names:
            if issubclass(type(user_ns[name]), Proxy):
                outcome.notes.append(
                    f"`{name}` cannot be brought to the kernel. It stays in its shell, and can be used from here."
                )
        return outcome

    def snapshot(
        self, source: str, name: str, values: list[Any], *, also: Iterable[str] = (), env: Iterable[str] = ()
    ) -> Any:
        """For `--each name=values`: all that the copies read. `nbray.put` it once, for `begin_copy`."""
        names = self._names_of(source, also)
        notes = self._following.before(source, names.reads)
        gathering = self._exchange.gathering(None, source, list(env))
        gathering.checked.add(name)
        packed = [gathering.value(value, name) for value in values]
        gathering.read(names, attached=self._exchange.attached)
        self._directory.commit(gathering.scan)
        gathering.refuse_stand_ins("a copy made by --each")
        ticket = self._exchange.ticket("--each", source=source)
        update: Update = self._exchange.update(ticket, gathering, packed, list(env), self._exchange.new_peer())
        for note in (*notes, *ticket.outcome.notes):
            print(note, file=sys.stderr)
        return name, update._replace(job=True, launch=self._launch())

    def unpack(self, packed: Any) -> Any:
        """For `--each`: the value that `finish_copy` packed, as an instance of the notebook's classes."""
        value, records, own = packed
        for record in records:
            if record.outline is not None:
                raise VariableError(
                    f"The last expression is, or holds, a {record.outline.qualname}, which cannot leave its process. "
                    "End the cell with its contents, such as a list."
                )
        return load_copy(self._heap, value, records, self._heap.stand_in, own)

    def locate(self, name: str) -> tuple[str, Any] | None:
        """For completion and `?`: if the value is only remote, its shell and a key for `ShellVariables.peek`."""
        return self._census.locate(name)

    def rows(self) -> list[Row]:
        """`%nbray vars`: the variables that a shell has."""
        return self._census.rows(self._exchange.small)

    def only_copies(self, shell: str | None = None) -> list[str]:
        """The variables that would be lost with this shell, or with all of them."""
        return self._census.only_copies(shell)

    def lose(self, shell: str | None = None) -> list[str]:
        """This shell, or every shell, has ended. Ends its tickets, and unbinds and returns the lost names."""
        user_ns, missed = self._ipython.user_ns, self.only_copies(shell)
        for name in self._census.holding(self._directory.only_in(shell)):
            if issubclass(type(user_ns[name]), Proxy):  # A local container keeps its other items.
                del user_ns[name]
        self._exchange.lose(shell)
        self._directory.lose(shell)
        return missed
