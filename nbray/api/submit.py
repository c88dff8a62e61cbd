"""The one way in which a function, a class or a method is submitted."""

from collections.abc import Callable
from copy import copy
from typing import Any, Self

from msgspec.structs import replace

from nbray.api import arguments, options
from nbray.api.connection import connected
from nbray.api.edits import look_for_edits
from nbray.api.exports import Export
from nbray.api.generators import ObjectRefGenerator
from nbray.api.runtime_env import RuntimeEnv
from nbray.api.surroundings import surroundings_of
from nbray.api.takeover import Taken
from nbray.client import context
from nbray.client.client import Client
from nbray.client.refs import ObjectRef, Stream
from nbray.wire.messages import Submit
from nbray.wire.records import STREAMING, Options


class Callee:
    """Whatever has `.remote` and `.options`."""

    _target: Export | ObjectRef[Any]
    """The function or class; for a method, the actor."""
    _name: str
    _method = ""
    _signature: arguments.Signature
    _given: options.Given
    _options: Options
    _env: RuntimeEnv | None = None
    """Set if it has files to send."""
    _is_apart = False
    _taken: Taken | None = None
    """The surroundings of all its calls, if not those of the moment."""

    def _configure(self, given: options.Given) -> None:
        """Checks the options, and adds them to those that it has."""
        raise NotImplementedError

    def _with(self, given: options.Given) -> Self:
        other = copy(self)
        other._configure(given)
        return other

    def _surroundings(self) -> Taken:
        """What a call would take over now."""
        client, call = context.client or connected(), context.worker and context.current_call()
        origin = call.run.spec.origin if call else client.console.origin
        needs = (self._options if client.ambient is None else options.inherit(self._options, client.ambient)).needs
        return surroundings_of(client).everything(origin, needs)

    def _within(self, taken: Taken | None = None) -> Self:
        """For calls that are asked for now and sent later: they get these surroundings, or else the present ones."""
        other = copy(self)
        other._taken = taken or self._taken or self._surroundings()
        return other

    def _prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Client, Submit, object]:
        """With the message, what must stay alive until it is sent."""
        self._signature.check(args, kwargs)
        client, target, how = context.client or connected(), self._target, self._options
        call = context.worker and context.current_call()
        origin, parent = (call.run.spec.origin, call.run.spec.id) if call else (client.console.origin, 0)
        seed = 0
        if isinstance(target, Export):
            if not call:
                look_for_edits(client, origin)
            if self._env is not None:
                how = replace(how, needs=self._env.with_files(how.needs, client, origin))
            if client.ambient is not None:
                how = options.inherit(how, client.ambient)
            if (taken := self._taken) is None:
                around = surroundings_of(client)
                taken = around.files(origin) if self._is_apart else around.everything(origin, how.needs)
            target, seed = target.for_call(client, origin, taken)
        (payload, kept), deps = arguments.pack(client, self._name, args, kwargs)
        spec = Submit(client.holds.mint(), target.id, self._name, payload, origin, deps, self._method, how, parent)
        spec.seed = seed
        return client, spec, (target, kept)

    def _submit(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        conversing: bool = False,
        note: Callable[[Any], None] | None = None,
    ) -> Any:
        """Returns what `num_returns` calls for: a ref, a list of them, a generator, or None.

        `note` is given that before the call is sent, so that an interrupt cannot leave one that nobody knows of.
        """
        client, spec, _kept = self._prepare(args, kwargs)
        holds, count = client.holds, spec.options.num_returns
        result: Any = holds.new_ref(spec.id)
        if self._method:
            result.slot.of_method = True
        if count == STREAMING or conversing:
            result.slot.stream = Stream()
            result = ObjectRefGenerator(result)
        elif count > 1:
            spec.more_ids = tuple([holds.mint() for _ in range(count - 1)])
            result = [result, *map(holds.new_ref, spec.more_ids)]
        if note is not None:
            note(result)
        client.send(spec)
        return result if count else None


def apart(callee: Any) -> Any:
    """For nbray's own callees that do without the caller's environment and assignments, or carry them themselves."""
    callee._is_apart = True
    return callee
