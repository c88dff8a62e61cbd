"""Remote classes, their handles and their methods."""

import inspect
import pickle
from collections.abc import Callable
from copy import copy
from typing import Any, Generic, NamedTuple, NoReturn, TypeVar

from nbray.api import options, runtime_env
from nbray.api.arguments import Shape, Signature, shape_of
from nbray.api.connection import connected
from nbray.api.exports import Export
from nbray.api.submit import Callee
from nbray.client import context
from nbray.client.refs import ObjectRef
from nbray.wire.messages import CreateActor, FindActor, Kill, ListActors
from nbray.wire.records import ActorOptions, Options
from nbray.wire.serialization import dumps

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

ASYNC_CONCURRENCY = 1000

_METHOD_OPTIONS = "__nbray_options__"


class ExitActor(BaseException):
    """Raised by `exit_actor`, and caught by the worker."""


def exit_actor() -> NoReturn:
    """Ends the actor in which it is called, for good. Calls that are still waiting raise ActorDiedError."""
    _actors_worker("exit_actor")
    raise ExitActor


def checkpoint() -> None:
    """Saves the actor in which it is called, as it is now. A restart (see `max_restarts`) resumes from there."""
    _actors_worker("checkpoint").checkpoint()


def _actors_worker(caller: str) -> context.Worker:
    worker = context.worker
    if worker is None or worker.placement is None or worker.placement.actor is None:
        raise TypeError(f"{caller} can be called only inside an actor.")
    return worker


BUILT_IN_METHODS: dict[str, Callable[..., Any]] = {
    "__ray_ready__": lambda self: True,
    "__ray_terminate__": lambda self: exit_actor(),
    "__ray_call__": lambda self, function, /, *args, **kwargs: function(self, *args, **kwargs),
}


class _Method(NamedTuple):
    shape: Shape
    generates: bool
    given: options.Given


class _Interface(NamedTuple):
    name: str
    methods: dict[str, _Method]
    max_task_retries: int


def method(**given: Any) -> Callable[[F], F]:
    """Sets a method's default options: `@nbray.method(num_returns=2)`."""
    options.for_method(given, generates=True)

    def mark(function: F) -> F:
        setattr(function, _METHOD_OPTIONS, given)
        return function

    return mark


class ActorMethod(Callee):
    """`handle.method`. It keeps the actor alive, as the handle does."""

    def __init__(self, actor: ObjectRef[Any], interface: _Interface, name: str) -> None:
        described = interface.methods[name]
        self._target, self._method, self._generates = actor, name, described.generates
        self._signature = Signature(f"{interface.name}.{name}", described.shape)
        self._given = {
            "name": f"{interface.name}.{name}",
            "max_task_retries": interface.max_task_retries,
        }
        self._configure(described.given)

    def _configure(self, given: options.Given) -> None:
        self._given = {**self._given, **given, "name": options.text(given, "name") or self._given["name"]}
        self._options = options.for_method(self._given, self._generates)
        self._name = self._given["name"]

    def options(self, **given: Any) -> "ActorMethod":
        return self._with(given)

    def remote(self, /, *args: Any, **kwargs: Any) -> Any:
        """Queues a call, and returns the ref of its result at once."""
        return self._submit(args, kwargs)

    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(f"Actor methods cannot be called directly. Use .{self._method}.remote(...).")


class ActorHandle(Generic[T]):
    """A way to call an actor. It can be passed to tasks; an actor that is not detached dies with its last handle."""

    def __init__(self, actor: ObjectRef[Any], interface: bytes) -> None:
        self._actor_id = actor
        self._nbray_pickled = interface
        self._nbray_interface: _Interface = pickle.loads(interface)

    def __getattr__(self, name: str) -> ActorMethod:
        interface = self._nbray_interface
        if name not in interface.methods:
            raise AttributeError(f"The actor {interface.name} has no method {name!r}. A handle reaches only methods.")
        found = self.__dict__[name] = ActorMethod(self._actor_id, interface, name)
        return found

    def __dir__(self) -> list[str]:
        return list(self._nbray_interface.methods)

    def __reduce__(self) -> tuple[Any, ...]:
        return ActorHandle, (self._actor_id, self._nbray_pickled)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ActorHandle) and other._actor_id.id == self._actor_id.id

    def __hash__(self) -> int:
        return hash(self._actor_id.id)

    def __repr__(self) -> str:
        methods = [name for name in self._nbray_interface.methods if not name.startswith("_")]
        listed = f", methods: {', '.join(methods[:8])}{', …' * (len(methods) > 8)}" if methods else ""
        return f"Actor({self._nbray_interface.name}, {self._actor_id.hex()}{listed})"


def _is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)


class ActorClass(Callee, Generic[T]):
    """What `@nbray.remote` makes of a class."""

    def __init__(self, cls: type[T], given: options.Given) -> None:
        self.__name__, self.__doc__, self.__wrapped__ = cls.__name__, cls.__doc__, cls
        self._name, self._target = cls.__name__, Export(cls, f"the class {cls.__name__}")
        self._signature = Signature(
            cls.__name__, () if cls.__init__ is object.__init__ else shape_of(cls.__init__, True)
        )
        self._methods = {
            name: _Method(shape_of(built_in, True), False, {}) for name, built_in in BUILT_IN_METHODS.items()
        }
        self._asynchronous = False
        for name in dir(cls):
            function = getattr(cls, name, None)
            if inspect.isfunction(function) or inspect.ismethod(function):
                takes_self = inspect.isfunction(inspect.getattr_static(cls, name, None))
                generates = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
                given_to_method = getattr(function, _METHOD_OPTIONS, {})
                self._methods[name] = _Method(shape_of(function, takes_self), generates, given_to_method)
                self._asynchronous |= _is_async(function)
        self._given = {}
        self._configure(given)

    def _configure(self, given: options.Given) -> None:
        given = self._given = {**self._given, **given}
        options.check_names(given, options.ACTOR, "an actor")
        if given.get("name") == "":
            raise ValueError("An actor's name cannot be empty.")
        if given.get("get_if_exists") and not given.get("name"):
            raise ValueError("get_if_exists needs the actor's name.")
        if given.get("lifetime") not in (None, "detached", "non_detached"):
            raise ValueError(f"lifetime must be 'detached' or 'non_detached', not {given['lifetime']!r}.")
        # As in Ray, an actor holds no CPU unless it asks for some resource.
        asks = any(given.get(name) is not None for name in ("num_gpus", "memory", "resources"))
        self._options = Options(options.needs(given, default_cpus=int(asks)), max_retries=0)
        self._env = runtime_env.if_it_has_files(given.get("runtime_env"))
        interface = _Interface(self.__name__, self._methods, options.whole(given, "max_task_retries", 0, least=-1))
        self._actor = ActorOptions(
            interface=dumps(interface),
            name=options.text(given, "name"),
            namespace=options.text(given, "namespace"),
            get_if_exists=bool(given.get("get_if_exists")),
            detached=given.get("lifetime") == "detached",
            max_restarts=options.whole(given, "max_restarts", 0, least=-1),
            max_concurrency=options.whole(given, "max_concurrency", ASYNC_CONCURRENCY if self._asynchronous else 1, 1),
            asynchronous=self._asynchronous,
            checkpoint_every=options.whole(given, "checkpoint_every", 0, least=1),
        )

    def options(self, **given: Any) -> "ActorClass[T]":
        """The same class with other options: `Model.options(name="model", num_gpus=1).remote()`."""
        return self._with(given)

    def remote(self, /, *args: Any, **kwargs: Any) -> ActorHandle[T]:
        """Starts an actor, and returns its handle at once."""
        client, spec, _kept = self._prepare(args, kwargs)
        actor = copy(self._actor)
        actor.namespace = actor.namespace or client.info.namespace
        actor.outlives_creator = client.acts_for_its_caller
        ref = client.holds.new_ref(spec.id)
        if not actor.name:
            client.send(CreateActor(spec, actor))
            return ActorHandle(ref, actor.interface)
        existing: tuple[int, bytes] | None = client.ask(CreateActor(spec, actor), tuple[int, bytes] | None)
        return ActorHandle(client.held(existing[0]), existing[1]) if existing else ActorHandle(ref, actor.interface)

    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(f"Actors cannot be instantiated directly. Use {self.__name__}.remote(...).")

    def __getattr__(self, name: str) -> Any:
        """Constants and static methods, as in Ray."""
        if name.startswith("__") or "__wrapped__" not in vars(self):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __mro_entries__(self, _: object) -> NoReturn:
        raise TypeError(f"{self.__name__} is an actor class. Inherit from a plain class, and make the subclass remote.")

    def __repr__(self) -> str:
        return f"<actor class {self.__name__}>"


def get_actor(name: str, namespace: str | None = None) -> ActorHandle[Any]:
    """The handle of a named actor. Raises ValueError if there is none."""
    if not name or not isinstance(name, str):
        raise ValueError(f"get_actor needs an actor's name, not {name!r}.")
    client = connected()
    found: tuple[int, bytes] = client.ask(FindActor(name, namespace or client.info.namespace), tuple[int, bytes])
    return ActorHandle(client.held(found[0]), found[1])


def kill(actor: ActorHandle[Any], *, no_restart: bool = True) -> None:
    """Kills an actor's process at once. With `no_restart=False` it restarts, if its `max_restarts` allows."""
    if not isinstance(actor, ActorHandle):
        raise ValueError(f"kill takes an actor's handle, not {type(actor).__name__}. For a task, use cancel.")
    connected().send(Kill(actor._actor_id.id, no_restart))


def list_named_actors(all_namespaces: bool = False) -> list[Any]:
    """The names in this namespace or, with `all_namespaces`, a dict of the name and namespace of every named actor."""
    client = connected()
    names: list[tuple[str, str]] = client.ask(ListActors(), list[tuple[str, str]])
    if all_namespaces:
        return [{"name": name, "namespace": namespace} for namespace, name in names]
    return [name for namespace, name in names if namespace == client.info.namespace]
