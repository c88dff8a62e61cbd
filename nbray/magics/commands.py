"""The magics. Their docstrings are the help pages, and their work is imported on first use."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, line_magic, magics_class, needs_local_scope, no_var_expand

from nbray.magics.extension import Extension
from nbray.magics.flags import parse_flags, split_expression

F = TypeVar("F", bound=Callable[..., Any])


def _brief_errors(magic: F) -> F:
    @wraps(magic)
    def run(self: "NbrayMagics", *args: Any, **options: Any) -> Any:
        try:
            return magic(self, *args, **options)
        except (Exception, KeyboardInterrupt) as error:
            if not isinstance(error, UsageError):
                self.extension.tracebacks.make_brief(error)
            raise

    return cast(F, run)


@magics_class
class NbrayMagics(Magics):
    shell: Any

    def __init__(self, shell: Any, extension: Extension) -> None:
        super().__init__(shell)
        self.extension = extension

    @no_var_expand
    @cell_magic("remote")  # type: ignore[arg-type]
    @_brief_errors
    def remote_cell(self, line: str, cell: str) -> None:
        """Run this cell in another process, or on another machine, as if it were local.

            %%remote [--on NAME] [--cpus N] [--gpus N] [--memory SIZE] [--resource NAME=N] [--timeout TIME]
                     [--in NAMES] [--out NAMES] [--keep NAMES] [--env NAMES] [--bg [JOB]]
                     [--each VAR=VALUES --into NAME]

        The variables that the cell reads go with it. Those that it binds, changes or deletes come back: a value over
        8 MB when a local cell first reads it. Prints, plots, the last expression, errors, input() and the stop button
        work as usual. The first remote cell starts a private server, unless `%nbray connect` has chosen another.

        Where it runs
          --on NAME          in the shell of that name. Each shell is a process of its own; the default is `main`
          --cpus N           in a shell that holds N CPUs. A shell without resource flags may use every core and GPU
          --gpus N           ... N GPUs, or a fraction of one
          --memory SIZE      ... that much memory, such as 8GB or 500 MiB
          --resource NAME=N  ... N of a resource that the server declares

        How it runs
          --timeout TIME     stop it with a TimeoutError after TIME, such as 30s or 1h30m
          --bg [JOB]         return at once. Output keeps arriving here, and the variables when it ends;
                             see `%nbray jobs`, `%nbray wait` and `%nbray cancel`
          --each VAR=VALUES  run one copy for each value, in parallel. The copies change no variable
          --into NAME        with --each: bind the list of the copies' last expressions

        What travels (NAMES are separated by commas)
          --in NAMES         also send these, for code that reads them in a way that cannot be seen
          --out NAMES        fetch these when the cell ends, however large
          --keep NAMES       leave these remote until a local cell reads them, however small
          --env NAMES        send these environment variables, though their names look like secrets

        Examples
            %%remote
            model = RandomForestClassifier().fit(X, y)

            %%remote --gpus 1 --bg train
            history = fit(model, batches)

            %%remote --each depth=[2, 4, 8] --into scores
            cross_val_score(DecisionTreeClassifier(max_depth=depth), X, y).mean()

        See also `%remote?`, `%nbray?`, `%put?` and `%get?`.
        """
        whole = self.extension.claim_cell()
        flags = parse_flags(line, self.shell.var_expand)
        workspace = self.extension.workspace()
        source = whole.source if whole else cell
        if source.strip() == "%debug":  # it goes to the last error, on whichever side that was
            self.shell.run_line_magic("debug", "")
        elif flags.each:
            from nbray.magics.each import run_each

            run_each(
                workspace, workspace.cell(source, show_result=False, show_error=False, timeout=flags.timeout), flags
            )
        else:
            work = workspace.cell(source, show_error=whole is not None or flags.job is not None, timeout=flags.timeout)
            if whole and whole.in_history:
                workspace.record_as_plain(work)
            if flags.job is None:
                workspace.run(work, flags)
            else:
                workspace.start_job(work, flags)

    @no_var_expand
    @needs_local_scope
    @line_magic("remote")  # type: ignore[arg-type]
    @_brief_errors
    def remote_line(self, line: str, local_ns: dict[str, Any]) -> Any:
        """Evaluate an expression remotely, and return its value.

            total = %remote big.sum()
            %remote --on gpu torch.cuda.get_device_name()

        Only the value comes back, so this is the way to look at a part of something large. It takes the flags of
        `%%remote` except --bg and --each, with values of one word.
        """
        flag_text, source = split_expression(line)
        flags = parse_flags(flag_text, self.shell.var_expand)
        if not source.strip():
            raise UsageError("%remote needs an expression, as in `%remote x.sum()`. For a whole cell, use `%%remote`.")
        if flags.each or flags.job is not None:
            raise UsageError("--bg and --each work only on a whole cell, with `%%remote`.")
        workspace = self.extension.workspace()
        if local_ns is not self.shell.user_ns and (unseen := workspace.names_in(source, local_ns)):
            raise UsageError(f"%remote sees the notebook's variables, not a function's own, such as {unseen[0]}.")
        flags.fetch.append("_")
        value = workspace.run(workspace.cell(source, show_result=False, show_error=False, timeout=flags.timeout), flags)
        return None if source.rstrip().endswith(";") else value

    @line_magic
    @_brief_errors
    def put(self, line: str) -> None:
        """Send variables to a shell now, so that a later remote cell starts at once.

        %put X, y
        %put --on gpu model
        %put --file data/train.csv     a file or a folder, into the server's working directory
        """
        from nbray.magics.transfers import put

        put(self.extension, line)

    @line_magic
    @_brief_errors
    def get(self, line: str) -> None:
        """Fetch variables that are still remote, now.

        %get model, history
        %get --file runs/best.pt       a file or a folder, from the server's working directory
        """
        from nbray.magics.transfers import get

        get(self.extension, line)

    @line_magic
    @_brief_errors
    def nbray(self, line: str) -> Any:
        """Connect to a server, and look after the notebook's shells and jobs.

            %nbray connect [ADDRESS] [--discard]   use nbray://HOST:PORT, ssh://USER@HOST, a profile, or `local`
            %nbray connect ADDRESS --session NAME  use a session that outlives the kernel, and get back what it has
            %nbray disconnect [--end] [--discard]  end the session; a named one is only left, unless you add --end
            %nbray status                          the server and the shells
            %nbray vars                            the variables that are in a shell, and their sizes
            %nbray jobs                            the cells started with --bg
            %nbray wait [JOB]                      wait for a job, or for all, and raise its error if it failed
            %nbray cancel [JOB]                    interrupt a job, or all
            %nbray restart [NAME] [--discard]      give a shell a fresh process (default: main)
            %nbray auto on|off                     run every cell remotely, without `%%remote`
            %nbray debug                           open the debugger where the last remote error happened
            %nbray panel                           the dashboard: in JupyterLab's side bar, and inline elsewhere
            %nbray logs [WORKER]                   the end of what each worker has printed, or all of one's
            %nbray timeline [FILE]                 a lane for each worker, or with FILE a Chrome trace

        connect, disconnect and restart refuse to destroy the only copy of a value, or a running job, unless you add
        --discard. The server's token comes from `nbray login`, or from the environment variable NBRAY_TOKEN.
        """
        from nbray.magics.control import dispatch

        return dispatch(self.extension, line)
