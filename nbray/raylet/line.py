"""Tasks in the order in which they will be served."""

from collections import deque
from collections.abc import Iterator

from nbray.engine import Task


class Line:
    """Any task can leave at once, yet each costs only a pointer: one that has left is skipped when its turn comes."""

    __slots__ = ("_tasks", "size")

    def __init__(self) -> None:
        self._tasks: deque[Task] = deque()
        self.size = 0

    def join(self, task: Task, first: bool = False) -> None:
        task.queued = True
        self.size += 1
        (self._tasks.appendleft if first else self._tasks.append)(task)

    def leave(self, task: Task) -> None:
        task.queued = False
        self.size -= 1
        if not self.size:
            self._tasks.clear()

    def take(self, count: int) -> list[Task]:
        taken: list[Task] = []
        while len(taken) < count:
            if (task := self._tasks.popleft()).queued:
                task.queued = False
                taken.append(task)
        self.size -= count
        return taken

    def __iter__(self) -> Iterator[Task]:
        return iter(dict.fromkeys(task for task in self._tasks if task.queued))
