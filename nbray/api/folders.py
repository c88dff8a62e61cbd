"""The two ends of a copy of a file or a folder. Either may be the server's, where it runs as an actor."""

import os
import pickle
import stat
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePath
from typing import IO, NamedTuple

from nbray.wire.chunks import CHUNK_SIZE, digest

BATCH = 32 << 20
_FILE_COST = 8 << 10
"""What a file adds to a batch beside its bytes."""


class Entry(NamedTuple):
    parts: tuple[str, ...]
    """Its path below what is copied: empty for that itself."""
    size: int | None
    """None for a folder."""
    mode: int


class Part(NamedTuple):
    entry: int
    chunk: pickle.PickleBuffer | bytes | None
    """The file's next chunk; None if it is as in the old copy; empty at the end."""
    size: int


def inside(root: str, path: str) -> Path:
    """A path on the server, which cannot lead out of the working directory."""
    base = Path(root or os.getcwd())
    found = Path(os.path.normpath(base / path))
    if not found.is_relative_to(base):
        raise ValueError(f"{path} is outside the session's working directory, {base}. Give a path inside it.")
    return found


def _chunks(file: Path) -> Iterator[bytes]:
    with open(file, "rb") as stream:
        yield from iter(partial(stream.read, CHUNK_SIZE), b"")


class Source:
    """Links are followed, since what they point to may not exist on the other side."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.skipped: list[str] = []
        if not path.exists():
            raise FileNotFoundError(f"There is no file or folder {path}.")
        self.entries = list(self._walk((), frozenset()))
        if not self.entries:
            raise ValueError(f"{path} is neither a regular file nor a folder.")

    def _walk(self, parts: tuple[str, ...], above: frozenset[Path]) -> Iterator[Entry]:
        path = self._path.joinpath(*parts)
        if path.is_file():
            status = path.stat()
            yield Entry(parts, status.st_size, stat.S_IMODE(status.st_mode) & 0o777)
        elif path.is_dir() and (real := path.resolve()) not in above:
            yield Entry(parts, None, 0)
            for name in sorted(os.listdir(path)):
                yield from self._walk((*parts, name), above | {real})
        else:
            self.skipped.append(str(path))

    def batches(self, old: list[list[bytes]]) -> Iterator[list[Part]]:
        """`old` has the digests of the other side's copy of each entry."""
        batch: list[Part] = []
        cost = 0
        for number, entry in enumerate(self.entries):
            if entry.size is None:
                continue
            digests = iter(old[number])
            for chunk in _chunks(self._path.joinpath(*entry.parts)):
                same = next(digests, None) == digest(chunk)
                batch.append(Part(number, None if same else pickle.PickleBuffer(chunk), len(chunk)))
                cost += len(chunk)
                if cost >= BATCH:
                    yield batch
                    batch, cost = [], 0
            batch.append(Part(number, b"", 0))
            cost += _FILE_COST
        yield batch


class Sink:
    """Writes each file beside its place, and renames it once it is whole."""

    def __init__(self, target: Path, limit: Path | None, entries: list[Entry], name: str) -> None:
        """Nothing is written outside `limit`, even through a link. A single file goes into a folder as `name`."""
        self.target = target / name if entries[0].size is not None and target.is_dir() else target
        self._entries = entries
        self._draft: IO[bytes] | None = None
        self._old: IO[bytes] | None = None
        self._same = 0
        """How much of the current file has been like the old copy, before a draft was needed."""
        is_folder = entries[0].size is None
        self._bounds = (self.target if is_folder else self.target.parent).resolve()
        if limit is not None and not self._bounds.is_relative_to(limit.resolve()):
            raise ValueError(f"{self.target} leads through a link to {self._bounds}, outside {limit}.")
        self._paths = [self._place(entry) for entry in entries]
        self._digests = [
            [digest(chunk) for chunk in _chunks(path)] if path.is_file() and not path.is_symlink() else []
            for path in self._paths
        ]
        for entry, path in zip(entries, self._paths, strict=True):
            (path if entry.size is None else path.parent).mkdir(parents=True, exist_ok=True)

    def _place(self, entry: Entry) -> Path:
        if any(part in ("", ".", "..") or PurePath(part).name != part for part in entry.parts):
            raise ValueError(f"{'/'.join(entry.parts)!r} cannot be the name of a file in {self.target}.")
        path = self.target.joinpath(*entry.parts)
        if not (folder := (path if entry.size is None else path.parent).resolve()).is_relative_to(self._bounds):
            raise ValueError(f"{path} leads through a link to {folder}, outside {self.target}.")
        if entry.size is None and path.exists() and not path.is_dir():
            raise NotADirectoryError(f"A folder cannot be copied over the file {path}.")
        if entry.size is not None and path.is_dir():
            raise IsADirectoryError(f"A file cannot be copied over the folder {path}.")
        return path

    def digests(self) -> list[list[bytes]]:
        return self._digests

    def write(self, batch: list[Part]) -> None:
        for number, chunk, size in batch:
            path = self._paths[number]
            if chunk is None and self._draft is None:
                self._same += size
            elif chunk is None:
                self._copy(number, size)
            elif size:
                self._drafting(number).write(chunk)
            else:
                if self._draft or not self._same or self._same != path.stat().st_size:
                    draft = self._drafting(number)
                    draft.close()
                    os.chmod(draft.name, self._entries[number].mode)
                    os.replace(draft.name, path)
                else:
                    path.chmod(self._entries[number].mode)
                self.close()

    def _drafting(self, number: int) -> IO[bytes]:
        if self._draft is None:
            folder = self._paths[number].parent
            self._draft = tempfile.NamedTemporaryFile(dir=folder, prefix=".nbray-", delete=False)  # noqa: SIM115
            for offset in range(0, self._same, CHUNK_SIZE):
                self._copy(number, min(CHUNK_SIZE, self._same - offset))
        return self._draft

    def _copy(self, number: int, size: int) -> None:
        """The next chunk, from the old copy."""
        assert self._draft is not None
        self._old = self._old or open(self._paths[number], "rb")  # noqa: SIM115
        offset = self._old.seek(self._draft.tell())
        chunk = self._old.read(size)
        if digest(chunk) != self._digests[number][offset // CHUNK_SIZE]:
            raise OSError(f"{self._paths[number]} changed while it was being replaced. Copy it again.")
        self._draft.write(chunk)
        if size < CHUNK_SIZE:  # the last, and Windows cannot replace a file that is open
            self._old.close()

    def close(self) -> None:
        """Removes a file that is not whole."""
        draft, old, self._draft, self._old, self._same = self._draft, self._old, None, None, 0
        if old is not None:
            old.close()
        if draft is not None:
            Path(draft.name).unlink(missing_ok=True)
            draft.close()


class FarEnd:
    """The server's end. `root` is the session's working directory, or empty for this process's."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._sink: Sink | None = None

    def open_sink(self, to: str, entries: list[Entry], name: str) -> tuple[str, list[list[bytes]]]:
        base = inside(self._root, "")
        self._sink = Sink(inside(self._root, to), base, entries, name)
        return self._sink.target.relative_to(base).as_posix(), self._sink.digests()

    def write(self, batch: list[Part]) -> None:
        if self._sink is not None:
            try:
                self._sink.write(batch)
            except BaseException:
                self.close()  # so that the batches behind this one finish no file that has a hole
                raise

    def open_source(self, path: str) -> tuple[list[Entry], list[str]]:
        self._source = Source(inside(self._root, path))
        return self._source.entries, self._source.skipped

    def begin(self, old: list[list[bytes]]) -> None:
        self._batches = self._source.batches(old)

    def read(self) -> list[Part] | None:
        return next(self._batches, None)

    def close(self) -> None:
        sink, self._sink = self._sink, None
        if sink is not None:
            sink.close()

    __ray_shutdown__ = close
