"""`put_file` and `get_file`."""

import os
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nbray.api.connection import connected
from nbray.api.decorator import remote
from nbray.api.objects import get
from nbray.api.runtime import nodes
from nbray.api.submit import apart
from nbray.client.progress import transfer_bar
from nbray.wire.messages import Release, Seen

if TYPE_CHECKING:
    from nbray.client.refs import ObjectRef

StrPath = str | os.PathLike[str]


@contextmanager
def _far_end() -> Iterator[tuple[Any, "deque[ObjectRef[Any]]"]]:
    """An actor on the server's own machine, and a queue for its calls under way."""
    from nbray.api.folders import FarEnd
    from nbray.api.placement import NodeAffinitySchedulingStrategy

    client, options = connected(), {}
    if client.info.engine == "ray":
        own = [node["NodeID"] for node in nodes() if node["Alive"] and node["NodeManagerHostname"] == client.info.host]
        options = {"scheduling_strategy": NodeAffinitySchedulingStrategy(own[0], soft=False)} if own else {}
    far = apart(remote(FarEnd)).options(**options).remote(os.getcwd() if client.info.private else "")
    calls: deque[ObjectRef[Any]] = deque()
    try:
        yield far, calls
    finally:
        with suppress(ConnectionError):
            # Released now, since a notebook keeps an error's traceback, and that the refs.
            ids = [call.id for call in calls]
            client.send(Seen(ids))
            client.send(Release(ids))
            far.__ray_terminate__.remote()


def same_place(path: Path) -> Path:
    """Where a path goes by default: a relative one stays as it is, so that code which opens it works on both sides."""
    normal = Path(os.path.normpath(path))
    return Path(Path(os.path.abspath(path)).name) if normal.anchor or ".." in normal.parts else normal


def _destination(path: Path, to: StrPath | None, is_folder: bool) -> Path:
    if to is None:
        return same_place(path)
    return Path(to, path.name) if os.fspath(to).endswith(("/", os.sep)) and not is_folder else Path(to)


def _mention(skipped: list[str]) -> None:
    if skipped:
        more = f" and {len(skipped) - 3:,} more" if len(skipped) > 3 else ""
        warnings.warn(
            f"Not copied, being broken or looping links or special files: {', '.join(skipped[:3])}{more}", stacklevel=3
        )


def put_file(path: StrPath, to: StrPath | None = None) -> str:
    """Copies a file or a folder into the session's working directory, and returns its path there.

        nbray.put_file("data/train.csv")        # a remote cell can now open "data/train.csv"

    Only the chunks that differ from the copy there are sent. Each file is replaced atomically, and none is deleted.
    """
    from nbray.api.folders import Source

    local = Path(path).expanduser()
    source = Source(local)
    target = _destination(local, to, local.is_dir()).as_posix()
    total, done = sum(entry.size or 0 for entry in source.entries), 0
    with _far_end() as (far, calls), transfer_bar(f"Uploading {local.name}", total, whole=True) as bar:
        reply: tuple[str, list[list[bytes]]] = get(far.open_sink.remote(target, source.entries, local.name))
        for batch in source.batches(reply[1]):
            calls.append(far.write.remote(batch))
            bar.reach(done := done + sum(part.size for part in batch))
            if len(calls) > 1:
                get(calls.popleft())
        get(calls.pop())
    _mention(source.skipped)
    return reply[0]


def get_file(path: StrPath, to: StrPath | None = None) -> str:
    """Copies a file or a folder from the session's working directory, as `put_file` does, and returns its path here."""
    from nbray.api.folders import Sink

    wanted = Path(path)
    with _far_end() as (far, calls):
        entries, skipped = get(far.open_source.remote(wanted.as_posix()))
        target = _destination(wanted, to, entries[0].size is None).expanduser()
        total, done = sum(entry.size or 0 for entry in entries), 0
        with (
            closing(Sink(target, None, entries, wanted.name)) as sink,
            transfer_bar(f"Downloading {wanted.name}", total, whole=True) as bar,
        ):
            far.begin.remote(sink.digests())
            calls.extend(far.read.remote() for _ in range(2))
            while (batch := get(calls[0])) is not None:
                calls.popleft()
                calls.append(far.read.remote())
                sink.write(batch)
                bar.reach(done := done + sum(part.size for part in batch))
    _mention(skipped)
    return str(sink.target)
