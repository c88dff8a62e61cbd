"""The functions and classes that a worker has been given, and the surroundings in which they run."""

import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from nbray.api import streams, takeover
from nbray.api.turns import Drawing
from nbray.client.client import Client
from nbray.wire.records import ObjectId, Payload
from nbray.worker.call import Call


@dataclass
class _Body:
    function: Any
    generators: list[Any] | None = None
    """Those that each call seeds."""


class Functions:
    def __init__(self, client: Client) -> None:
        self.has_environment = False
        self._client = client
        self._pickled: dict[ObjectId, Payload] = {}
        self._loaded: dict[ObjectId, tuple[takeover.Taken, _Body]] = {}
        self._bodies = WeakValueDictionary[bytes, _Body]()
        """By digest. One function that comes in several surroundings is loaded once."""
        self._home, self._has_working_dir = os.getcwd(), False

    def define(self, function: ObjectId, payload: Payload | None) -> None:
        if payload is not None:
            self._pickled[function] = payload
        else:
            self._pickled.pop(function, None)
            self._loaded.pop(function, None)

    def enter(self, call: Call) -> Any:
        """The call's function, once this process is in its runtime_env and its caller's surroundings."""
        spec = call.run.spec
        if self._client.ambient is not None and not self.has_environment and spec.options.needs.has_environment:
            self._build_environment(call)
        if spec.target not in self._loaded:
            self._loaded[spec.target] = self._load(self._pickled[spec.target])
        taken, body = self._loaded[spec.target]
        takeover.enter(taken)
        directory = taken.directory
        try:
            os.chdir(self._home if self._has_working_dir else directory or self._home)  # whatever an earlier task did
        except OSError:  # it has been deleted or is on another node, which the task may not mind
            with suppress(OSError):
                os.chdir(self._home)
        if (actor := call.run.actor) is not None and actor.max_concurrency > 1:
            takeover.import_readers()
        if type(function := body.function) is not Drawing:
            return function
        if function.as_they_are:  # A call that comes with the same ones must not find them used.
            del self._loaded[spec.target]
        if body.generators is None:
            body.generators = function.to_seed()
        resumes = actor is not None and actor.checkpoint is not None  # and must not draw its first numbers again
        streams.reseed(body.generators, spec.seed, call.run.restarts if resumes else 0)
        return function.function

    def _load(self, target: Payload) -> tuple[takeover.Taken, _Body]:
        taken, digest, payload = self._client.unpack(target)
        takeover.extend_path(taken)
        if (body := self._bodies.get(digest)) is None:
            takeover.enter(taken)
            body = self._bodies[digest] = _Body(self._client.unpack(payload))
        return taken, body

    def _build_environment(self, call: Call) -> None:
        from nbray.worker import environment

        needs = call.run.spec.options.needs
        with call.interruptible():
            environment.enter(self._client, needs)
        self.has_environment = True
        self._home, self._has_working_dir = os.getcwd(), bool(needs.working_dir)
