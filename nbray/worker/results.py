"""What a call returned or raised, as it travels back."""

import pickle
from collections.abc import Sequence
from types import GeneratorType
from typing import Any

from nbray.api.arguments import unpicklable
from nbray.client.client import Client
from nbray.wire.errors import Portable, describe, shortened
from nbray.wire.messages import Submit
from nbray.wire.records import STREAMING, Failure, Payload
from nbray.worker.call import Call

Results = tuple[list[Payload], Failure | None, Sequence[object]]
"""With the refs that must stay alive until it has been reported."""


def returned(client: Client, call: Call, value: Any) -> Results:
    spec = call.run.spec
    count = spec.options.num_returns
    if count == STREAMING:
        for item in value or ():
            call.send(item)
    if count <= 0:
        value = None
    elif count > 1 or spec.options.yields:
        if not isinstance(value, GeneratorType) and not hasattr(value, "__len__"):
            raise ValueError(f"{spec.name}() has num_returns={count}, but returned one {type(value).__name__}.")
        packed = [_pack(client, spec, item) for _, item in zip(range(count + 1), value, strict=False)]
        if len(packed) != count:
            found = "more" if len(packed) > count else len(packed)
            raise ValueError(f"{spec.name}() has num_returns={count}, but returned {found} values.")
        return [payload for payload, _ in packed], None, packed
    elif isinstance(value, GeneratorType):
        advice = "Return a list, or give it num_returns='streaming' to get the items one by one."
        raise TypeError(f"{spec.name}() returned a generator, which cannot leave its worker. {advice}")
    payload, kept = _pack(client, spec, value)
    return [payload], None, kept


def _pack(client: Client, spec: Submit, value: object) -> tuple[Payload, Sequence[object]]:
    try:
        return client.pack(value)
    except (TypeError, pickle.PicklingError) as error:
        raise unpicklable(f"the {type(value).__name__} that {spec.name}() returned", error) from None


def raised(client: Client, spec: Submit, error: BaseException) -> Results:
    text = shortened(describe(error))
    try:
        cause, kept = client.pack(Portable(error))
    except Exception:  # pickling runs the user's code; the text still says what happened
        return [], Failure("RayTaskError", text, None, spec.name), ()
    return [], Failure("RayTaskError", text, cause, spec.name), kept


def cancelled(spec_name: str) -> Failure:
    return Failure("TaskCancelledError", f"{spec_name} was cancelled.")


def worth_retrying(spec: Submit, error: BaseException) -> bool:
    classes = spec.options.retry_exceptions
    try:
        return bool(classes) and isinstance(error, pickle.loads(classes))
    except Exception:  # the classes cannot be loaded here, so the error is not one of theirs
        return False
