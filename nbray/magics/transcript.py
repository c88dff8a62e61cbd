"""A job's output, drawn as one display that is updated.

Once a cell has ended, only an update of its displays reaches it in every front end, and is saved with the notebook.
"""

import base64
import html
import re
import time
import uuid
from collections import deque
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

from nbray.cells import protocol
from nbray.cells.protocol import Bundle, Output
from nbray.wire.records import BarState
from nbray.wire.units import format_size

_MOST_TEXT = 1_000_000
_MOST_PIECES = 1000
_LEAST_PAUSE = 0.2
_BYTES_A_SECOND = 500_000
_ANSI = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_OVERWRITTEN = re.compile(r"^[^\n]*\r(?=[^\r\n])", re.MULTILINE)
_PRE = "margin: 0; padding-left: 6px; font-size: var(--jp-code-font-size, 13px); white-space: pre-wrap"
_ERROR = "; background: var(--jp-rendermime-error-background, #fdd)"


@dataclass(eq=False)
class _Piece:
    text: str
    stream: str | None = None
    markup: str | None = None
    key: object = None
    """What a later event updates it by."""


class Transcript:
    """Keeps the last megabyte of text, and the last thousand outputs."""

    def __init__(self, shell: Any) -> None:
        self._publisher = shell.display_pub
        self._id = {"display_id": uuid.uuid4().hex}
        self._pieces: deque[_Piece] = deque()
        self._bars_began: dict[int, float] = {}
        self._text = self._dropped = 0
        self._clear_before_next = self._changed = False
        self._next_draw = 0.0
        self._publisher.publish({"text/plain": ""}, transient=self._id)

    @property
    def behind(self) -> bool:
        return False

    def show(self, event: Output) -> None:
        match event:
            case protocol.Text():
                self._add(_Piece(event.text, event.stream))
            case protocol.Traceback():
                self._add(_Piece("\n".join(event.lines) + "\n", "stderr"))
            case protocol.Display() if event.update:
                if not self._replace(_rich(event.data, event.id)):  # it was displayed by another cell
                    self._publisher.publish(event.data, event.metadata, transient=event.transient, update=True)
            case protocol.Display():
                self._add(_rich(event.data, event.id))
            case protocol.Result():
                self._add(_rich(event.data))
            case protocol.Page():
                self._add(
                    _rich({"text/plain": event.data if isinstance(event.data, str) else event.data["text/plain"]})
                )
            case protocol.Clear():
                self._clear_before_next = event.wait
                if not event.wait:
                    self._clear()
            case BarState():
                self._show_bar(event)
        self._changed = True
        self.rest()

    def rest(self) -> None:
        if time.monotonic() >= self._next_draw:
            self.close()

    def close(self) -> None:
        if not self._changed:
            return
        self._changed = False
        pieces = list(self._pieces)
        if self._dropped:
            pieces.insert(0, _Piece(f"[{format_size(self._dropped)} of earlier output is not shown]\n", "stderr"))
        data = {
            "text/plain": "".join(_visible(piece.text) for piece in pieces),
            "text/html": "".join(map(_html, pieces)),
        }
        self._publisher.publish(data, transient=self._id, update=True)
        self._next_draw = time.monotonic() + max(_LEAST_PAUSE, sum(map(len, data.values())) / _BYTES_A_SECOND)

    def _add(self, piece: _Piece) -> None:
        if self._clear_before_next:
            self._clear()
        pieces = self._pieces
        if piece.stream and pieces and pieces[-1].stream == piece.stream:
            last = pieces.pop().text
            self._text -= len(last)
            earlier, newline, line = last.rpartition("\n")
            piece.text = earlier + newline + _OVERWRITTEN.sub("", line + piece.text)
        pieces.append(piece)
        self._text += len(piece.text)
        while len(pieces) > _MOST_PIECES or self._text > _MOST_TEXT:
            first = pieces[0]
            cut = len(first.text) if len(pieces) > _MOST_PIECES else min(len(first.text), self._text - _MOST_TEXT)
            first.text = first.text[cut:]
            self._text -= cut
            self._dropped += cut
            if not first.text:
                pieces.popleft()

    def _replace(self, new: _Piece) -> bool:
        same = [piece for piece in self._pieces if piece.key == new.key]
        for piece in same:
            self._text += len(new.text) - len(piece.text)
            piece.text, piece.markup = new.text, new.markup
        return bool(same)

    def _clear(self) -> None:
        self._pieces.clear()
        self._text = self._dropped = 0
        self._clear_before_next = False

    def _show_bar(self, state: BarState) -> None:
        elapsed = time.monotonic() - self._bars_began.setdefault(state.id, time.monotonic())
        options: dict[str, Any] = {"prefix": state.description, "postfix": state.postfix, "unit": state.unit}
        line = tqdm.format_meter(state.n, state.total or 0, elapsed, unit_scale=state.unit_scale, **options)
        piece = _Piece(line + "\n", key=state.id)
        if not self._replace(piece):
            self._add(piece)
        if state.closed:
            del self._bars_began[state.id]
            if not state.leave:
                self._pieces = deque(piece for piece in self._pieces if piece.key != state.id)
                self._text = sum(len(piece.text) for piece in self._pieces)


def _rich(data: Bundle, key: object = None) -> _Piece:
    markup = data.get("text/html")
    for mime_type in ("image/svg+xml", "image/png", "image/jpeg", "image/gif"):
        if markup is None and (image := data.get(mime_type)):
            image = image.encode() if mime_type == "image/svg+xml" and isinstance(image, str) else image
            encoded = base64.b64encode(image).decode() if isinstance(image, bytes) else html.escape(image.strip())
            markup = f'<img src="data:{mime_type};base64,{encoded}">'
    text = data.get("text/markdown") or data.get("text/plain", "")
    return _Piece(f"{text}\n", markup=markup, key=key)


def _visible(text: str) -> str:
    return _ANSI.sub("", text)


def _html(piece: _Piece) -> str:
    if piece.markup is not None:
        return f"<div>{piece.markup}</div>"
    return f'<pre style="{_PRE}{_ERROR * (piece.stream == "stderr")}">{html.escape(_visible(piece.text))}</pre>'
