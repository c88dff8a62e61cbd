"""A real JupyterLab on loopback, and Chromium to drive it. Neither reaches any other address.

with Lab(folder) as lab, lab.notebook() as notebook:
    notebook.run("import nbray; nbray.widgets.Tasks()").get_by_text("No tasks yet")
"""

import itertools
import json
import os
import secrets
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import nbformat
from playwright.sync_api import expect, sync_playwright

from tests.servers import wait_until

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
NO_CHROMIUM = "needs Chromium on PATH: `apt-get install chromium`, or your system's equivalent"
PATIENCE = 30_000

_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "extensionmanager-extension/plugin": {"enabled": False},
    "docmanager-extension/plugin": {"autosave": False},
}
_FLAGS = [
    "--no-browser",
    "--allow-root",
    "--ip=127.0.0.1",
    "--port=0",
    "--expose-app-in-browser",
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
]
_UNWANTED = ["jupyter_lsp", "ipyparallel"]

_START = """source => {
    const panel = notebookPanel(), cells = panel.content.model.sharedModel;
    const index = cells.cells.length - 1;
    cells.cells[index].setSource(source);
    cells.addCell({cell_type: "code", metadata: {trusted: true}});
    return index;
}"""
_EXECUTE = """index => {
    const notebook = notebookPanel().content;
    notebook.activeCellIndex = index;
    const run = window.lastRun = {ended: false};
    jupyterapp.commands.execute("notebook:run-cell").finally(() => run.ended = true);
}"""
_KERNEL = "notebookPanel().sessionContext.session.kernel"
_READY = "notebookPanel()?.sessionContext.session?.kernel?.connectionStatus === 'connected'"
_PANEL = (
    "window.notebookPanel = () => [...(window.jupyterapp?.shell.widgets('main') ?? [])].find(w => w.sessionContext)"
)


class Notebook:
    def __init__(self, page, path):
        self.page, self.path = page, path
        page.add_init_script(_PANEL)
        self.requests = []
        self.errors = []
        """Those thrown by the widgets' scripts."""
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("pageerror", lambda error: "blob:" in (error.stack or "") and self.errors.append(error.stack))

    @property
    def side_bar(self):
        return self.page.locator("#jp-right-stack .nbray")

    def cell(self, index):
        return self.page.locator(f'.jp-CodeCell[data-windowed-list-index="{index}"]')

    def start(self, source):
        """Runs a new last cell, and returns its locator at once."""
        index = self.page.evaluate(_START, source.strip())
        self.page.evaluate(_EXECUTE, index)
        return self.cell(index)

    def run(self, source):
        cell = self.start(source)
        assert self.finish(), self.outputs()[-1]
        return cell

    def rerun(self, index):
        self.page.evaluate(_EXECUTE, index)
        assert self.finish()

    def finish(self, timeout=PATIENCE):
        """Waits for the cell that was started last. False if it raised."""
        self.page.wait_for_function("lastRun.ended", polling=20, timeout=timeout)
        return not any(output["output_type"] == "error" for output in self.outputs()[-1])

    def outputs(self):
        cells = self.page.evaluate("notebookPanel().content.model.toJSON().cells")
        return [cell["outputs"] for cell in cells if cell["source"]]

    def value(self, expression):
        """Of a Python expression that gives plain data, with no cell added to the page."""
        reply = self.page.evaluate(
            f"""async code => (await {_KERNEL}.requestExecute(
                {{code: "", silent: true, user_expressions: {{value: code}}}}).done).content.user_expressions.value""",
            f"__import__('IPython').display.JSON([{expression}])",
        )
        assert reply["status"] == "ok", reply
        return reply["data"]["application/json"][0]

    def record_messages(self):
        """Returns a function that gives the kernel's time and the type of every IOPub message from now on."""
        self.page.evaluate(
            f"""() => {{ const seen = window.seen = [];
            const record = (_, {{header}}) => seen.push([Date.parse(header.date), header.msg_type]);
            {_KERNEL}.iopubMessage.connect(record) }}"""
        )
        return lambda: [(moment / 1000, kind) for moment, kind in self.page.evaluate("seen")]

    def resize_side_bar(self, width):
        box = self.page.locator("#jp-right-stack").bounding_box()
        self.page.mouse.move(box["x"] - 0.5, 300)
        self.page.mouse.down()
        self.page.mouse.move(box["x"] + box["width"] - width, 300, steps=2)
        self.page.mouse.up()

    def command(self, name, **arguments):
        self.page.evaluate(
            "([name, args]) => jupyterapp.commands.execute(name, args).then(() => {})", [name, arguments]
        )

    def kernel(self, method):
        self.page.evaluate(f"{_KERNEL}.{method}()")

    def save(self):
        self.page.evaluate("notebookPanel().context.save()")
        return nbformat.read(self.path, 4)

    def reload(self):
        self.save()
        self.page.reload()
        self.wait_until_ready()

    def wait_until_ready(self):
        self.page.wait_for_function(_READY)
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)


class Lab:
    def __init__(self, folder):
        self.folder = Path(folder)
        self._names = itertools.count(1)

    def __enter__(self):
        expect.set_options(timeout=PATIENCE)
        with ExitStack() as stack:
            self._start_server(stack)
            flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server", "--disable-gpu"]
            self.browser = stack.enter_context(sync_playwright()).chromium.launch(executable_path=CHROMIUM, args=flags)
            stack.callback(self.browser.close)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _start_server(self, stack):
        home, self._token = self.folder / ".jupyter", secrets.token_hex(16)
        for name, settings in _SETTINGS.items():
            file = home / "settings" / "@jupyterlab" / f"{name}.jupyterlab-settings"
            file.parent.mkdir(parents=True)
            file.write_text(json.dumps(settings))
        (home / "labconfig").mkdir()
        (home / "labconfig" / "page_config.json").write_text(
            '{"disabledExtensions": {"ipyparallel-labextension": true}}'
        )
        config = {"ServerApp": {"jpserver_extensions": dict.fromkeys(_UNWANTED, False)}}
        (home / "jupyter_server_config.json").write_text(json.dumps(config))
        env = {name: value for name, value in os.environ.items() if not name.startswith(("NBRAY_", "PYTEST_"))} | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "JUPYTER_TOKEN": self._token,
            "JUPYTER_CONFIG_DIR": str(home),
            "JUPYTER_DATA_DIR": str(home / "data"),
            "JUPYTER_RUNTIME_DIR": str(home / "runtime"),
            "JUPYTERLAB_SETTINGS_DIR": str(home / "settings"),
            "JUPYTERLAB_WORKSPACES_DIR": str(home / "workspaces"),
            "IPYTHONDIR": str(home / "ipython"),
        }
        log = stack.enter_context((home / "log").open("w"))
        command = [sys.executable, "-m", "jupyterlab", *_FLAGS]
        server = stack.enter_context(subprocess.Popen(command, cwd=self.folder, env=env, stdout=log, stderr=log))
        stack.callback(server.terminate)
        info = home / "runtime" / f"jpserver-{server.pid}.json"
        wait_until(lambda: server.poll() is not None or (info.exists() and info.read_text().endswith("}")), 90)
        assert server.poll() is None, (home / "log").read_text()
        self.url = f"http://127.0.0.1:{json.loads(info.read_text())['port']}"

    @contextmanager
    def notebook(self, name=None, width=1280, height=1000, scale=1):
        """An empty one, with a kernel of its own."""
        number = next(self._names)
        path = self.folder / (name or f"notebook{number}.ipynb")
        spec = {"name": "python3", "display_name": "Python 3", "language": "python"}
        nbformat.write(
            nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell()], metadata={"kernelspec": spec}), path
        )
        size = {"width": width, "height": height}
        with self.browser.new_context(viewport=size, device_scale_factor=scale) as context:
            context.set_default_timeout(PATIENCE)
            notebook = Notebook(context.new_page(), path)
            try:
                notebook.page.goto(f"{self.url}/lab/workspaces/w{number}/tree/{path.name}?token={self._token}")
                notebook.wait_until_ready()
                notebook.page.evaluate("jupyterapp.shell.collapseLeft()")
                yield notebook
            finally:
                headers = {"Authorization": f"token {self._token}"}
                for session in context.request.get(f"{self.url}/api/sessions", headers=headers).json():
                    if session["path"] == path.name:
                        context.request.delete(f"{self.url}/api/sessions/{session['id']}", headers=headers)


def busiest_second(moments):
    return max((sum(start <= other < start + 1 for other in moments) for start in moments), default=0)
