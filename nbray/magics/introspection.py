"""Tab completion and `?` on a value that is still remote. The shell that has it answers, and nothing is fetched."""

import contextlib
import re
from collections.abc import Callable
from typing import Any

from IPython.core import page
from IPython.core.completer import SimpleCompletion, context_matcher

from nbray import api
from nbray.cells.protocol import Bundle
from nbray.exceptions import RayError
from nbray.magics.workspace import Workspace

_BEING_COMPLETED = re.compile(r"(?<![\w.\])])([^\W\d]\w*)(?:\.\w*|\[[^\[\]]*\])*(?:\.\w*|\[[^\[\]]*)$")
_NAME = re.compile(r"\s*([^\W\d]\w*)")
_PATIENCE = 3.0


class Introspection:
    def __init__(self, shell: Any, workspace: Callable[[], Workspace | None]) -> None:
        self._shell, self._workspace = shell, workspace
        self._inspect, self._inspect_mime, self._complete = (
            shell._inspect,
            shell.object_inspect_mime,
            shell.Completer._complete,
        )
        shell._inspect, shell.object_inspect_mime, shell.Completer._complete = (
            self._page,
            self._tooltip,
            self._completions,
        )

        def matcher(context: Any) -> Any:
            return self._match(context.text_until_cursor)

        shell.Completer.custom_matchers.append(context_matcher(priority=100, identifier="nbray")(matcher))

    def _page(self, method: str, path: str, namespaces: Any = None, **options: Any) -> Any:
        if method == "pinfo" and (bundle := self._describe(path, options.get("detail_level", 0), ())):
            page.page(bundle if self._shell.enable_html_pager else {"text/plain": bundle["text/plain"]})
            return None
        return self._inspect(method, path, namespaces, **options)

    def _tooltip(self, path: str, detail_level: int = 0, omit_sections: Any = ()) -> Any:
        return self._describe(path, detail_level, omit_sections) or self._inspect_mime(
            path, detail_level, omit_sections
        )

    def _describe(self, path: str, detail_level: int, omit_sections: Any) -> Bundle | None:
        name = _NAME.match(path)
        if name is None or (shell := self._shell_of(name[1])) is None:
            return None
        bundle: Bundle | None = self._ask(name[1], "describe", path.strip(), detail_level, omit_sections)
        if bundle:
            return bundle
        text = f"{name[1]} is in the shell {shell}, which is busy or has no `{path.strip()}`."
        return {"text/plain": text, "text/html": ""}

    def _completions(self, **options: Any) -> Any:
        """Jedi looks into every value that it offers, so it gets a namespace without the placeholders."""
        completer, namespace = self._shell.Completer, self._shell.user_ns
        remote = {name: object() for name in list(namespace) if self._shell_of(name)}
        if not remote:
            return self._complete(**options)
        real = completer.namespace, completer.global_namespace
        completer.namespace = completer.global_namespace = namespace | remote
        try:
            return self._complete(**options)
        finally:
            completer.namespace, completer.global_namespace = real

    def _match(self, line: str) -> dict[str, Any]:
        found = _BEING_COMPLETED.search(line[-500:])
        if found is None or not self._shell_of(found[1]) or not (answer := self._ask(found[1], "complete", found[0])):
            return {"completions": []}
        fragment, matches = answer
        completions = [SimpleCompletion(match, type="attribute") for match in matches]
        return {"completions": completions, "matched_fragment": fragment, "suppress": True}

    def _shell_of(self, name: str) -> str | None:
        workspace = self._workspace()
        place = workspace.variables.locate(name) if workspace else None
        return place[0] if place else None

    def _ask(self, name: str, method: str, *args: Any) -> Any:
        workspace = self._workspace()
        assert workspace is not None
        shell_name, key = workspace.variables.locate(name) or ("", None)
        shell = workspace.shells.get(shell_name)
        if shell is None or any(not job.done.is_set() for job in workspace.jobs.on(shell_name)):
            return None
        with contextlib.suppress(RayError, ConnectionError):  # the next cell reports a dead shell
            return api.get(getattr(shell.handle, method).remote(name, key, *args), timeout=_PATIENCE)
        return None
