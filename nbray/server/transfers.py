"""One session's uploads and downloads, and the chunks that it is known to hold."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import cached_property, partial

from nbray.exceptions import ObjectLostError
from nbray.server.core import Server
from nbray.server.sessions import Peer
from nbray.wire import chunks
from nbray.wire.chunks import DIGEST_SIZE, Span
from nbray.wire.datapath import PART
from nbray.wire.framing import ProtocolError, encode
from nbray.wire.records import Blob, Failure, ObjectId, Place

_LARGEST = 1 << 42
_FIRST_SWEEP = 256


class Refused(Exception):
    """There is no room for the upload. The argument is the engine's Failure."""


def _check(blob: Blob) -> None:
    if not blob.sizes or min(blob.sizes) < 0 or not 0 < chunks.extent(blob.sizes) <= _LARGEST:
        raise ProtocolError("a blob's sizes are impossible")


class _Upload:
    def __init__(self, blob: Blob) -> None:
        self.blob = blob
        self.room: Place | Failure | None = None
        self.digests: dict[int, bytes] = {}
        """Of the chunks that have been written."""
        self.sealing: asyncio.Task[None] | None = None

    @cached_property
    def spans(self) -> list[Span]:
        return chunks.spans(self.blob.sizes)


class Transfers:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._uploads: dict[ObjectId, _Upload] = {}
        self._places: dict[bytes, dict[ObjectId, int]] = {}
        """For each digest, the blobs that have such a chunk, and its offset in each. Some may have been freed."""
        self._added = 0
        self._changed = asyncio.Event()

    def begin(self, peer: Peer, blob: Blob) -> None:
        _check(blob)
        self._sweep()
        upload = self._uploads[blob.id] = _Upload(blob)
        self._server.allocate(peer, blob, partial(self._allocated, upload))

    def _allocated(self, upload: _Upload, room: Place | Failure) -> None:
        upload.room = room
        self._changed.set()

    def abandon(self) -> None:
        self._uploads.clear()

    def _sweep(self) -> None:
        """Forgets the blobs that have been freed, whenever enough has been added to pay for the search."""
        self._added += 1
        if 2 * self._added < max(_FIRST_SWEEP, len(self._places) + len(self._uploads)):
            return
        self._added, living = 0, self._server.objects.table
        self._uploads = {id: upload for id, upload in self._uploads.items() if id in living}
        places = (
            (digest, {id: at for id, at in found.items() if id in living}) for digest, found in self._places.items()
        )
        self._places = {digest: found for digest, found in places if found}

    def _note(self, digest: bytes, blob: ObjectId, offset: int) -> None:
        self._places.setdefault(digest, {})[blob] = offset
        self._added += 1

    async def _held(self, digest: bytes, size: int) -> bytes | None:
        places = self._places.get(digest, {})
        while places:
            blob = next(reversed(places))
            if blob in self._server.objects.table:
                with suppress(ObjectLostError):
                    chunk = await self._server.engine.read(blob, places[blob], size)
                    if chunks.digest(chunk) == digest:
                        return chunk
            places.pop(blob, None)
        return None

    async def upload(self, id: ObjectId, parts: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """The answers to an Upload call, which may have overtaken its BeginUpload."""
        while (upload := self._uploads.get(id)) is None or upload.room is None:
            self._changed.clear()
            await self._changed.wait()
        if isinstance(upload.room, Failure):
            raise Refused(upload.room)
        while len(upload.digests) < len(upload.spans):
            part = await anext(parts, None)
            if part is None:
                return
            if len(part) <= PART.size:
                raise ProtocolError("a part of an upload is too short")
            (is_chunk, index), body = PART.unpack_from(part), memoryview(part)[PART.size :]
            if is_chunk:
                # By its true digest, since the client's value may have changed after it was offered.
                self._write(upload, index, body, chunks.digest(body))
            else:
                yield encode(await self._wanted(upload, index, bytes(body)))
        if upload.sealing is None:
            upload.sealing = asyncio.create_task(self._seal(upload))
        await asyncio.shield(upload.sealing)
        yield b""

    def _write(self, upload: _Upload, index: int, chunk: bytes | memoryview, digest: bytes) -> None:
        if index >= len(upload.spans) or len(chunk) != upload.spans[index].size:
            raise ProtocolError("a chunk does not fit its blob")
        if index not in upload.digests:
            self._server.engine.write(upload.blob.id, upload.spans[index].offset, chunk)
            upload.digests[index] = digest

    async def _wanted(self, upload: _Upload, first: int, offer: bytes) -> list[int]:
        """Copies the offered chunks that the session holds, and returns the indexes of the others."""
        digests = [offer[at : at + DIGEST_SIZE] for at in range(0, len(offer), DIGEST_SIZE)]
        if first + len(digests) > len(upload.spans):
            raise ProtocolError("an offer does not fit its blob")
        wanted = []
        for index, digest in enumerate(digests, start=first):
            if index not in upload.digests:
                if chunk := await self._held(digest, upload.spans[index].size):
                    self._write(upload, index, chunk, digest)
                    await asyncio.sleep(0)
                else:
                    wanted.append(index)
        return wanted

    async def _seal(self, upload: _Upload) -> None:
        await self._server.engine.seal(upload.blob.id)
        for index, digest in upload.digests.items():
            self._note(digest, upload.blob.id, upload.spans[index].offset)

    async def download(self, blob: Blob, first: int) -> AsyncIterator[bytes]:
        _check(blob)
        self._sweep()
        known = blob.id in self._uploads
        for offset, size in chunks.spans(blob.sizes)[first:]:
            chunk = await self._server.engine.read(blob.id, offset, size)
            if len(chunk) != size:
                raise ObjectLostError("The object is shorter than its description says.")
            if not known:  # the client may send it back
                self._note(chunks.digest(chunk), blob.id, offset)
            yield chunk
