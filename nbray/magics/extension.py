"""nbray's hold on the kernel's IPython: what happens around every cell, and the workspace of the current connection."""

import ast
import re
import sys
from typing import TYPE_CHECKING, Any, NamedTuple

from nbray.cells import own_modules
from nbray.magics.stop import StopButton
from nbray.magics.tracebacks import Tracebacks

if TYPE_CHECKING:
    from nbray.magics.workspace import Workspace

_REMOTE = re.compile(r"(?:\s|#[^\n]*+)*+%%remote(?![\w?])")
_ONLY_LOCAL = re.compile(
    r"^\s*(?:[\w, ]+=\s*)?%(?:%?(?:nbray|put|get|remote)|(?:re|un)?load_ext +nbray)\b", re.MULTILINE
)
_NO_CODE = re.compile(r"(?:\s|#[^\n]*+)*+(?:%debug\s*)?")


class WholeCell(NamedTuple):
    source: str
    """Below the magic, as typed."""
    in_history: bool


class Extension:
    """One for each IPython shell, kept as `shell.nbray`."""

    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self.tracebacks = Tracebacks(shell)
        self.auto = False
        self._workspace: Workspace | None = None
        self._introspection: object = None
        self._cells: list[Any] = []  # those now running, outermost first; `%%capture` runs one inside another
        self._whole_cell: Any = None
        self._was_remote = False
        self._refusal: BaseException | None = None
        shell.events.register("pre_execute", self._between_cells)
        shell.events.register("pre_run_cell", self._before_cell)
        shell.events.register("post_run_cell", self._after_cell)
        self._transform_local, shell.transform_cell = shell.transform_cell, self._transform
        self._take_apart, shell._atexit_once = shell._atexit_once, self._before_exit

    def workspace(self) -> "Workspace":
        """Connects if need be."""
        if workspace := self.current_workspace():
            return workspace
        from nbray.api import connection_info
        from nbray.magics.introspection import Introspection
        from nbray.magics.workspace import Workspace

        self._workspace = Workspace(self.shell, self.tracebacks, connection_info())
        self._introspection = self._introspection or Introspection(self.shell, self.current_workspace)
        if self._workspace.connection.resumed:
            self._workspace.succession.inherit()
        return self._workspace

    def current_workspace(self) -> "Workspace | None":
        """Never connects. Notices when `nbray.shutdown()` has ended the session."""
        if self._workspace is not None and not self._workspace.connected():
            name = self._workspace.connection.session_name
            fate = f"{name} was left. These variables went with it" if name else "has ended. These variables were lost"
            if lost := self.close_workspace():
                print(f"The nbray session {fate}: {', '.join(lost)}.", file=sys.stderr)
        return self._workspace

    def close_workspace(self) -> list[str]:
        """Returns the variables that go with it."""
        workspace, self._workspace = self._workspace, None
        return workspace.close() if workspace else []

    def claim_cell(self) -> WholeCell | None:
        """The running cell, if `%%remote` heads it."""
        info, self._whole_cell = self._whole_cell, None
        if info is None:
            return None
        source: str = info.raw_cell
        stored = info.store_history and self.shell.history_manager.input_hist_raw[-1] == source.rstrip("\n")
        magic = _REMOTE.match(source)
        return WholeCell(source[magic.end() :].partition("\n")[2] if magic else source, stored)

    def goes_remote_by_itself(self, source: str) -> bool:
        if not self.auto or self._cells or _ONLY_LOCAL.search(source) or _NO_CODE.fullmatch(source):
            return False
        # A front end's own requests, such as those of a variable inspector, are not the user's cells.
        kernel = getattr(self.shell, "kernel", None)
        request = kernel.get_parent().get("content", {}) if kernel else {}
        return not request.get("silent") and bool(request.get("store_history", True))

    def refusal(self) -> BaseException | None:
        refusal, self._refusal = self._refusal, None
        return refusal

    def _transform(self, raw_cell: str) -> str:
        """A remote cell becomes a call of the magic at once. Its code is transformed later, and only then."""
        if magic := _REMOTE.match(raw_cell):
            line, _, body = raw_cell[magic.end() :].partition("\n")
        elif self.goes_remote_by_itself(raw_cell):
            line, body = "", raw_cell
        else:
            return str(self._transform_local(raw_cell))
        body = body.removesuffix("\n") + "\n"  # IPython refuses a cell magic on an empty cell
        return f"get_ipython().run_cell_magic('remote', {line.strip()!r}, {body!r})\n"

    def _before_exit(self) -> None:
        """Terminal IPython takes itself apart before `atexit`'s turn."""
        if self._workspace is not None:
            self._workspace.jobs.before_exit()
        self._take_apart()

    def _between_cells(self) -> None:
        if not self._cells and (workspace := self._workspace) is not None and workspace.jobs.pending:
            workspace.jobs.collect()

    def _before_cell(self, info: Any) -> None:
        remote = bool(_REMOTE.match(info.raw_cell)) or self.goes_remote_by_itself(info.raw_cell)
        if not self._cells:
            self._was_remote = remote
        self._cells.append(info)
        self._whole_cell = info if remote else None
        if remote or self._workspace is None:
            return
        try:
            if workspace := self.current_workspace():
                workspace.before_local_cell(info.raw_cell)
        except (Exception, KeyboardInterrupt) as error:
            # IPython runs a cell whatever its hooks raise, and this one would run on values that have not arrived.
            self.tracebacks.make_brief(error)
            self._refusal = error
            self.shell.ast_transformers.append(_Refuse(self.shell))

    def _after_cell(self, result: Any) -> None:
        if result is None:
            self._cells.clear()
        elif self._cells and self._cells[-1].raw_cell is result.info.raw_cell:  # a blank cell has an end and no start
            self._cells.pop()
        self._whole_cell = None
        if self._refusal is not None:  # the cell did not parse
            self._refusal = None
            self.shell.ast_transformers[:] = [each for each in self.shell.ast_transformers if type(each) is not _Refuse]
        own_modules.loaded.observe()
        if not self._cells and self._workspace is not None and (workspace := self.current_workspace()):
            with StopButton():  # the cell has ended, and there is nothing left to stop
                workspace.variables.after_local_cell()
                workspace.disk.after_cell(None if result is None or self._was_remote else result.info.raw_cell)
                workspace.succession.update()


class _Refuse(ast.NodeTransformer):
    """Replaces the next cell's code."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell

    def visit(self, node: ast.AST) -> ast.AST:
        self._shell.ast_transformers.remove(self)
        return ast.parse("raise get_ipython().nbray.refusal()")
