"""The results of a task that yields."""

from typing import Any, Generic, NoReturn, Self, TypeVar

from nbray.client.refs import ObjectRef, Stream
from nbray.wire.records import Failure

T = TypeVar("T")


class ObjectRefGenerator(Generic[T]):
    """Gives a ref for each value as the task yields it. If the task fails, the last ref holds the error.

    for ref in read_chunks.remote(path):
        chunk = nbray.get(ref)
    """

    def __init__(self, completion: ObjectRef[Any]) -> None:
        assert completion.slot.stream is not None
        self._completion = completion
        self._error_given = False
        self.stream: Stream = completion.slot.stream

    def completed(self) -> ObjectRef[Any]:
        """A ref that is ready once the task has ended."""
        return self._completion

    def _error_due(self) -> bool:
        return isinstance(self.stream.ended, Failure) and not self._error_given

    def next_ready(self) -> bool:
        return bool(self.stream.items) or self._error_due()

    def is_finished(self) -> bool:
        return self.stream.ended is not None and not self.next_ready()

    def _take(self, end: type[Exception]) -> ObjectRef[T] | None:
        ended = self.stream.ended  # read first, since the last items arrive before it
        if self.stream.items:
            return self.stream.items.popleft()
        if ended is None:
            return None
        if not self._error_due():
            raise end
        self._error_given = True
        return self._completion

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> ObjectRef[T]:
        while (ref := self._take(StopIteration)) is None:
            self._completion.client.wait([self.stream], 0, None)
        return ref

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> ObjectRef[T]:
        import asyncio

        while (ref := self._take(StopAsyncIteration)) is None:
            await asyncio.wrap_future(self._completion.client.when_ready(self.stream, lambda: None))
        return ref

    def __reduce__(self) -> NoReturn:
        raise TypeError("an ObjectRefGenerator stays with its caller; pass the refs that it gives")

    def __repr__(self) -> str:
        return f"ObjectRefGenerator({self._completion.hex()})"
