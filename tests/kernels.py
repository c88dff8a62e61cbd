"""A real ipykernel, driven as a notebook's front end drives it.

with Kernel() as kernel:
    assert kernel.run("1 + 1").text == "2"
"""

import os
import queue
import re
import shutil
import sys
import tempfile
import time
from pathlib import Path

from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec

PATIENCE = 90

_TRANSFER_BAR = re.compile(r"(Up|Down)loading[^:\n]*: +\d+%\|")
"""Any transfer gets one on a busy machine, until it ends."""


class Result:
    """What a notebook shows under one cell. It keeps changing while output arrives, also after the cell has ended."""

    def __init__(self, kernel, inputs):
        self.all_outputs = []  # with nbray's status lines
        self.messages = []  # every IOPub message of the cell, as it came
        self.prompts = []  # (prompt, password) of each input request
        self.reply = None
        self._kernel = kernel
        self._inputs = list(inputs)
        self._idle = False
        self._clear_before_next = False

    @property
    def done(self):
        return self._idle and self.reply is not None

    @property
    def outputs(self):
        """nbformat-style outputs, without nbray's status lines and bars, and with a stream's pieces joined."""
        joined = []
        for output in self.all_outputs:
            if "nbray" in output.get("metadata", {}) or _TRANSFER_BAR.match(_plain_text(output)):
                continue
            if "name" in output and joined and joined[-1].get("name") == output["name"]:
                joined[-1] = {**output, "text": joined[-1]["text"] + output["text"]}
            else:
                joined.append(output)
        return joined

    @property
    def text(self):
        """Streams and the plain text of displays and of the result, in order, stripped."""
        return "".join(map(_plain_text, self.outputs)).strip()

    @property
    def status(self):
        """The plain text of nbray's status lines."""
        return "".join(_plain_text(each) for each in self.all_outputs if "nbray" in each.get("metadata", {})).strip()

    @property
    def error(self):
        """The last error output (ename, evalue, traceback), or None."""
        return next((each for each in reversed(self.all_outputs) if each["output_type"] == "error"), None)

    @property
    def traceback(self):
        """The error as the reader sees it, without colours."""
        return re.sub(r"\x1b\[[0-9;]*m", "", "\n".join(self.error["traceback"]))

    @property
    def kinds(self):
        return [output.get("name", output["output_type"]) for output in self.outputs]

    @property
    def ok(self):
        return self.reply["status"] == "ok"

    @property
    def pages(self):
        """The MIME bundles that the cell sent to the pager."""
        return [each["data"] for each in self.reply.get("payload", []) if each["source"] == "page"]

    def wait(self, timeout=PATIENCE):
        self._kernel.pump_until(lambda: self.done, timeout)
        return self

    def wait_for(self, text, timeout=PATIENCE):
        """Wait until `text` is among the outputs or in the status line."""
        self._kernel.pump_until(lambda: text in self.text or text in self.status, timeout)
        return self

    def __repr__(self):
        return f"Result(text={self.text!r}, status={self.status!r}, error={self.error!r})"

    def _take(self, message):
        self.messages.append(message)
        kind, content = message["msg_type"], message["content"]
        if kind == "status":
            self._idle = content["execution_state"] == "idle"
        elif kind == "clear_output":
            self._clear_before_next = content["wait"]
            if not content["wait"]:
                self.all_outputs.clear()
        elif kind in ("stream", "display_data", "execute_result", "error"):
            if self._clear_before_next:
                self._clear_before_next = False
                self.all_outputs.clear()
            output = {"output_type": kind} | {key: value for key, value in content.items() if key != "transient"}
            self.all_outputs.append(output)
            return output
        return None


def _plain_text(output):
    if output["output_type"] == "stream":
        return output["text"]
    return output["data"].get("text/plain", "") + "\n" if "data" in output else ""


class Kernel:
    """A kernel with an IPython profile of its own. `env` adds to this process's environment; None removes a name."""

    def __init__(self, env=None, cwd=None, python=None):
        self._scratch = Path(tempfile.mkdtemp(prefix="kernel-"))
        self._results = {}
        self._displays = {}
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("NBRAY_", "PYTEST_"))}
        merged = inherited | {"IPYTHONDIR": str(self._scratch / "ipython")} | dict(env or {})
        self.cwd = Path(cwd) if cwd else self._scratch / "notebook"
        self.cwd.mkdir(exist_ok=True)
        self._process = KernelManager(transport="ipc", connection_file=str(self._scratch / "connection.json"))
        self._process.ip = str(self._scratch / "socket")
        self._process._kernel_spec = KernelSpec(
            argv=[python or sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"], language="python"
        )
        self._process.start_kernel(
            cwd=str(self.cwd), env={name: value for name, value in merged.items() if value is not None}
        )
        self.client = self._process.client()
        self.client.start_channels(hb=False)
        try:
            self.client.wait_for_ready(PATIENCE)
        except BaseException:
            self.close()
            raise

    @property
    def pid(self):
        return self._process.provisioner.pid

    def start(self, source, inputs=(), allow_stdin=True):
        """Send a cell and return its Result at once. `inputs` answer its input requests; further ones wait."""
        result = Result(self, inputs)
        self._results[self.client.execute(source, allow_stdin=allow_stdin, stop_on_error=False)] = result
        return result

    def run(self, source, inputs=(), timeout=PATIENCE):
        return self.start(source, inputs).wait(timeout)

    def check(self, source, inputs=()):
        """Run a cell that must succeed, and return its text."""
        result = self.run(source, inputs)
        assert result.ok, result.traceback if result.error else result
        return result.text

    def interrupt(self):
        self._process.interrupt_kernel()

    def complete(self, code):
        return self.client.complete(code, reply=True, timeout=PATIENCE)["content"]["matches"]

    def inspect(self, code):
        """What Shift-Tab shows."""
        return self.client.inspect(code, reply=True, timeout=PATIENCE)["content"]["data"].get("text/plain", "")

    def pump_until(self, condition, timeout=PATIENCE):
        """Take the kernel's messages until `condition()` holds."""
        deadline = time.monotonic() + timeout
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(f"Gave up after {timeout} s. The last cell: {list(self._results.values())[-1:]}")
            if not self._pump() and not self._process.is_alive():
                raise RuntimeError("The kernel died.")

    def _pump(self):
        unanswered = any(result._idle and result.reply is None for result in self._results.values())
        if reply := _next_message(self.client.shell_channel, 0.02 if unanswered else 0):
            if result := self._owner(reply):
                result.reply = reply["content"]
            return True
        if request := _next_message(self.client.stdin_channel, 0):
            result = self._owner(request)
            result.prompts.append((request["content"]["prompt"], request["content"]["password"]))
            if result._inputs:
                self.client.input(result._inputs.pop(0))
            return True
        if message := _next_message(self.client.iopub_channel, 0.02):
            self._show(message)
        return message is not None

    def _owner(self, message):
        return self._results.get(message["parent_header"].get("msg_id"))

    def _show(self, message):
        content = message["content"]
        display_id = (content.get("transient") or {}).get("display_id")
        for earlier in self._displays.get(display_id, ()):
            earlier.update(data=content["data"], metadata=content["metadata"])
        result = self._owner(message)
        if result and (output := result._take(message)) and display_id:
            self._displays.setdefault(display_id, []).append(output)

    def close(self):
        self.client.stop_channels()
        self._process.shutdown_kernel(now=not self._process.is_alive())
        shutil.rmtree(self._scratch, ignore_errors=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def _next_message(channel, timeout):
    try:
        return channel.get_msg(timeout=timeout)
    except queue.Empty:
        return None
