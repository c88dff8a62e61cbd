"""A job's output, drawn as one display that is updated.

Once a cell has ended, only an update of its displays reaches it in every front end, and is saved with the notebook.
What cannot be a part of that display's HTML, such as a widget, is an output of its own: under the job's cell in
JupyterLab, which still takes one, and elsewhere under `%nbray wait`.
"""

import base64
import html
import re
import time
import uuid
from collections import deque
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from tqdm import tqdm

from nbray.cells import protocol
from nbray.cells.protocol import Bundle, Output
from nbray.widgets.kernel import in_jupyterlab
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
    apart: protocol.Display | None = None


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
        self._parent = shell.kernel.get_parent() if in_jupyterlab() else None
        self._shown_apart: list[protocol.Display | None] = []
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
                if not self._replace(self._rich(event)):  # it was displayed by another cell
                    self._publisher.publish(event.data, event.metadata, transient=event.transient, update=True)
            case protocol.Display():
                self._add(self._rich(event))
            case protocol.Result():
                self._add(self._rich(protocol.Display(event.data, event.metadata)))
            case protocol.Page():
                self._add(_Piece(f"{event.data if isinstance(event.data, str) else event.data['text/plain']}\n"))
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
        if self._parent:
            self._draw_apart()

    def show_what_is_left(self) -> None:
        """Under the running cell, once the job has ended."""
        for piece in () if self._parent else self._pieces:
            if piece.apart:
                self._publisher.publish(piece.apart.data, piece.apart.metadata)
                piece.apart = None

    def _draw_apart(self) -> None:
        """Outputs cannot be taken back, so those that were cleared are emptied, and used again."""
        wanted, publisher = [piece.apart for piece in self._pieces if piece.apart], self._publisher
        for slot, (old, new) in enumerate(zip_longest(self._shown_apart, wanted)):
            if old is not new:
                content = {
                    "data": new.data if new else {"text/plain": ""},
                    "metadata": (new and new.metadata) or {},
                    "transient": {"display_id": f"{self._id['display_id']}-{slot}"},
                }
                kind = "update_display_data" if slot < len(self._shown_apart) else "display_data"
                publisher.session.send(publisher.pub_socket, kind, content, parent=self._parent)
        self._shown_apart = [new for _, new in zip_longest(self._shown_apart, wanted)]

    def _rich(self, event: protocol.Display) -> _Piece:
        markup, text = _as_html(event.data), event.data.get("text/plain", "")
        special = any(mime_type.startswith("application/vnd.") for mime_type in event.data)
        if (markup is None and event.data.keys() <= {"text/plain"}) or (
            markup and not special and "<script" not in markup
        ):
            return _Piece(f"{text}\n", markup=markup, key=event.id)
        where = "below" if self._parent else "by `%nbray wait`"
        return _Piece(f"[an output that is shown {where}]\n", key=event.id, apart=event)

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
            piece.text, piece.markup, piece.apart = new.text, new.markup, new.apart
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


def _as_html(data: Bundle) -> str | None:
    markup: str | None = data.get("text/html")
    for mime_type in ("image/svg+xml", "image/png", "image/jpeg", "image/gif"):
        if markup is None and (image := data.get(mime_type)):
            image = image.encode() if mime_type == "image/svg+xml" and isinstance(image, str) else image
            encoded = base64.b64encode(image).decode() if isinstance(image, bytes) else html.escape(image.strip())
            markup = f'<img src="data:{mime_type};base64,{encoded}">'
    return markup


def _visible(text: str) -> str:
    return _ANSI.sub("", text)


def _html(piece: _Piece) -> str:
    if piece.markup is not None:
        return f"<div>{piece.markup}</div>"
    return f'<pre style="{_PRE}{_ERROR * (piece.stream == "stderr")}">{html.escape(_visible(piece.text))}</pre>'
