"""What type checkers see of `f.remote`: the function's own signature, where the first three arguments may be refs."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, overload

from nbray.api.generators import ObjectRefGenerator
from nbray.client.refs import ObjectRef

P = ParamSpec("P")
Q = ParamSpec("Q")
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
T = TypeVar("T")
R = TypeVar("R", covariant=True)


class _Wraps(Protocol[R]):
    @property
    def __wrapped__(self) -> R: ...


class TypedCalls(Generic[P, R]):
    if TYPE_CHECKING:

        @property
        def __wrapped__(self) -> Callable[P, R]: ...

        @overload
        def remote(  # type: ignore[overload-overlap]
            self: "TypedCalls[Q, Iterator[T]]", /, *args: Q.args, **kwargs: Q.kwargs
        ) -> ObjectRefGenerator[T]: ...
        @overload
        def remote(self, /, *args: P.args, **kwargs: P.kwargs) -> ObjectRef[R]: ...
        @overload
        def remote(
            self: _Wraps[Callable[Concatenate[A, Q], T]], a: ObjectRef[A], /, *args: Q.args, **kwargs: Q.kwargs
        ) -> ObjectRef[T]: ...
        @overload
        def remote(
            self: _Wraps[Callable[Concatenate[A, B, Q], T]],
            a: A | ObjectRef[A],
            b: ObjectRef[B],
            /,
            *args: Q.args,
            **kwargs: Q.kwargs,
        ) -> ObjectRef[T]: ...
        @overload
        def remote(
            self: _Wraps[Callable[Concatenate[A, B, C, Q], T]],
            a: A | ObjectRef[A],
            b: B | ObjectRef[B],
            c: ObjectRef[C],
            /,
            *args: Q.args,
            **kwargs: Q.kwargs,
        ) -> ObjectRef[T]: ...
        def remote(self, /, *args: Any, **kwargs: Any) -> Any: ...
