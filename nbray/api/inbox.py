"""Waiting for another thread, as if for a task."""

from typing import Any

from nbray.client.client import Client
from nbray.client.refs import Stream


class Inbox:
    """A queue between threads. A task that waits on it gives back its CPU, so that what it waits for can run."""

    def __init__(self, client: Client) -> None:
        self._client, self._stream = client, Stream()

    def put(self, item: Any) -> None:
        self._stream.items.append(item)
        for waiter in self._stream.waiters:
            waiter(self._stream)

    def get(self, timeout: float | None = None) -> Any:
        """Raises IndexError at the timeout."""
        self._client.wait([self._stream], 0, timeout)
        return self._stream.items.popleft()
