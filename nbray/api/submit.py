"""The one way in which a function, a class or a method is submitted."""

from typing import Any

from msgspec.structs import replace

from nbray.api import arguments, options
from nbray.api.edits import look_for_edits
from nbray.api.exports import Export
from nbray.api.generators import ObjectRefGenerator
from nbray.api.runtime_env import RuntimeEnv
from nbray.client import context
from nbray.client.client import Client
from nbray.client.refs import ObjectRef, Stream
from nbray.wire.messages import Submit
from nbray.wire.records import STREAMING, Options


def prepare(
    client: Client,
    target: Export | ObjectRef[Any],
    name: str,
    method: str,
    how: Options,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    env: RuntimeEnv | None = None,
) -> tuple[Submit, object]:
    """The message, and what must stay alive until it is sent. `env` is given if it has files to send."""
    call = context.worker and context.current_call()
    origin, parent = (call.run.spec.origin, call.run.spec.id) if call else (client.console.origin, 0)
    if isinstance(target, Export):
        if not call:
            look_for_edits(client, origin)
        target = target.ref(client, origin)
        if env is not None:
            how = replace(how, needs=env.with_files(how.needs, client, origin))
        if client.ambient is not None:
            how = options.inherit(how, client.ambient)
    (payload, kept), deps = arguments.pack(client, name, args, kwargs)
    return Submit(client.holds.mint(), target.id, name, payload, origin, deps, method, how, parent), (target, kept)


def submit(
    client: Client,
    target: Export | ObjectRef[Any],
    name: str,
    method: str,
    how: Options,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    env: RuntimeEnv | None = None,
    conversing: bool = False,
) -> Any:
    """Returns what `num_returns` calls for: a ref, a list of them, a generator, or None."""
    spec, _kept = prepare(client, target, name, method, how, args, kwargs, env)
    holds, count = client.holds, how.num_returns
    result: Any = holds.new_ref(spec.id)
    if method:
        result.slot.of_method = True
    if count == STREAMING or conversing:
        result.slot.stream = Stream()
        result = ObjectRefGenerator(result)
    elif count > 1:
        spec.more_ids = tuple([holds.mint() for _ in range(count - 1)])
        result = [result, *map(holds.new_ref, spec.more_ids)]
    client.send(spec)
    return result if count else None
