"""The notebook's remote shells: their names, and the resources that they hold."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import psutil
from IPython.core.error import UsageError

from nbray import api
from nbray.api.submit import apart
from nbray.cells.protocol import Front
from nbray.cells.settings import Settings
from nbray.cells.shell import RemoteShell
from nbray.magics.flags import did_you_mean
from nbray.wire.units import format_amounts, format_size

MAIN = "main"

Resources = dict[str, float]


@dataclass(eq=False)
class Shell:
    name: str
    resources: Resources
    handle: Any
    run: Any
    """`handle.run`, under the name that the task panel shows."""
    settings: Settings | None = None
    """What it is known to have."""
    answered: bool = False


class Shells:
    def __init__(self, front: Front) -> None:
        self._front = front
        self._living: dict[str, Shell] = {}
        self._wanted: dict[str, Resources] = {}  # outlives a shell, so that it comes back as it was

    def __iter__(self) -> Iterator[Shell]:
        return iter(list(self._living.values()))

    def get(self, name: str) -> Shell | None:
        return self._living.get(name)

    def named(self, name: str) -> Shell:
        if name not in self._living:
            known = f"The shells are: {', '.join(self._living)}." if self._living else "None has been started."
            raise UsageError(f"There is no shell named {name}.{did_you_mean(name, self._living)} {known}")
        return self._living[name]

    def find(self, name: str | None, resources: Resources) -> tuple[str, Resources]:
        """The name and the resources of the shell that these flags pick, which may not have started."""
        if name is None and resources:
            same = (shell.name for shell in self if shell.resources == resources)
            return next(
                same, "-".join(f"{key.lower()}{_amount(key, n)}" for key, n in sorted(resources.items()))
            ), resources
        name = name or MAIN
        shell = self._living.get(name)
        if shell and resources and resources != shell.resources:
            raise UsageError(
                f"The shell {name} is running with {describe(shell.resources) or 'no resources of its own'}, not "
                f"{describe(resources)}. Use another name, or `%nbray restart {name}` first."
            )
        return name, resources or self._wanted.get(name, {})

    def start(self, name: str, resources: Resources) -> Shell:
        options = as_options(resources) if resources else {"unconfined": True}
        # The server's messages and the panels call an actor by its class's name.
        actor_class = apart(api.remote(type(f"shell {name}", (RemoteShell,), {})))
        handle = actor_class.options(**options, runtime_env={"env_vars": hash_seed()}).remote(self._front)
        return self.adopt(name, resources, handle)

    def adopt(self, name: str, resources: Resources, handle: Any) -> Shell:
        self._wanted[name] = resources
        run = handle.run.options(name="%%remote" if name == MAIN else f"%%remote --on {name}")
        shell = self._living[name] = Shell(name, resources, handle, run)
        return shell

    def forget(self, name: str) -> None:
        del self._living[name]

    def in_the_way(self, resources: Resources) -> list[Shell]:
        """The shells that must end before the server can give these resources. Raises if it never can."""
        wanted, total = held_by(resources), api.cluster_resources()
        for key, amount in wanted.items():
            if amount > total.get(key, 0):
                has = describe({key: total[key]}) if total.get(key) else "none"
                raise UsageError(f"The cell asks for {describe({key: amount})}, and the server has {has}.")
        holders = {shell: held_by(shell.resources) for shell in self if shell.resources}
        blocking = []
        for shell in list(holders):
            short = [
                key for key in wanted if wanted[key] + sum(h.get(key, 0) for h in holders.values()) > total[key] + 1e-9
            ]
            if any(key in holders[shell] for key in short):
                blocking.append(shell)
                del holders[shell]
        return blocking


def hash_seed() -> dict[str, str]:
    """The seed that the kernel started with, which orders its sets of strings. Setting it later changes nothing."""
    seed = None if sys.flags.ignore_environment else psutil.Process().environ().get("PYTHONHASHSEED")
    return {"PYTHONHASHSEED": seed} if seed and seed != "random" else {}


def held_by(resources: Resources) -> Resources:
    """As in Ray, asking for anything also takes one CPU unless CPUs are named."""
    return {key: amount for key, amount in ({"CPU": 1.0} | resources).items() if amount}


def as_options(resources: Resources) -> dict[str, Any]:
    custom = {key: amount for key, amount in resources.items() if key not in ("CPU", "GPU", "memory")}
    options = {"num_cpus": resources.get("CPU", 1), "num_gpus": resources.get("GPU"), "memory": resources.get("memory")}
    return {key: value for key, value in options.items() if value is not None} | (
        {"resources": custom} if custom else {}
    )


def describe(resources: Resources) -> str:
    return format_amounts(resources.items()) if resources else ""


def _amount(key: str, amount: float) -> str:
    return format_size(amount).replace(" ", "") if key == "memory" else f"{amount:g}"
