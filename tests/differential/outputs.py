"""What a cell shows, less what differs between two plain runs by nature: addresses, timings and made-up names."""

import base64
import hashlib
import io
import json
import re
from dataclasses import dataclass, field
from itertools import groupby

from PIL import Image

_DURATION = r"(?:(?<![\d.])[\d.]+(?:e\+\d+)? ?(?:ns|[µμu]s|ms|s|min|h) ?)+"
_BY_NATURE = [
    (re.compile(pattern, re.MULTILINE), replacement)
    for pattern, replacement in [
        (r"(?<= at )0x[0-9a-fA-F]+", "0x..."),
        (r"(?<=/ipykernel_)\d+(?=/)", "..."),  # the process id in the name of a cell's file
        (rf"^CPU times: user {_DURATION}, sys: {_DURATION}, total: {_DURATION}$", "CPU times: ..."),
        (rf"^Wall time: {_DURATION}$", "Wall time: ..."),
        (r"^(?:(?:Compiler|Parser)[ a-z]*: [\d.]+ s|The slowest run took [\d.]+ times longer .*)\n", ""),
        (rf"{_DURATION}± {_DURATION}(per loop \(mean ± std\. dev\. of \d+ runs?), [\d,]+ loops?", r"... \1, ... loops"),
        (r"^(Ran \d+ tests? in )[\d.]+s$", r"\1..."),
        (r"\[[\d:]+<[\d:?]+, +[\d.?]+(?:it/s|s/it)", "[..."),  # tqdm
        (r"(?<=[#\"])T_[0-9a-f]{5}(?![0-9a-f])", "T_..."),  # the id of a styled pandas table
        (r"<dc:date>.*</dc:date>", "<dc:date/>"),  # matplotlib's SVG
        (r"(?<=[#\"])(?:[mph]|image|C\w+_)[0-9a-f]{10}(?=[\")])", "id..."),
        (r'"model_id": "[0-9a-f]{32}"', '"model_id": ...'),  # a widget
    ]
]
_BITMAPS = ("image/png", "image/jpeg", "image/gif")


@dataclass(frozen=True)
class Output:
    """One comparable piece of a cell's output. `detail` helps a reader, and is not compared."""

    kind: str
    content: str
    detail: str = field(default="", compare=False)
    image: bytes = field(default=b"", compare=False, repr=False)


def comparable(outputs, pages=(), folder=None):
    """Reduce nbformat-style outputs, and the pager's bundles, of a cell that ran in `folder` to a tuple of Outputs."""

    def steady(text):
        if folder:
            text = text.replace(str(folder), "<folder>")
        for pattern, replacement in _BY_NATURE:
            text = pattern.sub(replacement, text)
        return text

    shown = [output for output in outputs if "nbray" not in output.get("metadata", {})]
    shown += [{"output_type": "page", "data": page} for page in pages]
    pieces = []
    for kind, group in groupby(shown, key=lambda output: output["output_type"]):
        if kind == "stream":
            pieces += [Output(name, steady(_overwritten(text))) for name, text in _streams(group) if text]
        elif kind == "error":
            pieces += [
                Output(f"error {each['ename']}", steady(each["evalue"]), "\n".join(each["traceback"])) for each in group
            ]
        else:
            for output in group:
                place = f"Out[{output.get('execution_count')}]" if kind == "execute_result" else kind
                pieces += [_rich(place, mime, value, steady) for mime, value in sorted(output["data"].items())]
    return tuple(pieces)


def _streams(outputs):
    """The kernel flushes stdout and stderr on timers, so their order between two displays is a matter of chance."""
    texts = {"stdout": [], "stderr": []}
    for output in outputs:
        texts[output["name"]].append(output["text"])
    return [(name, "".join(parts)) for name, parts in texts.items()]


def _overwritten(text):
    """What a front end leaves of lines with carriage returns. How often a progress line is redrawn depends on time."""
    lines = []
    for line in text.split("\n"):
        visible = ""
        for part in line.split("\r"):
            visible = part + visible[len(part) :]
        lines.append(visible.rstrip(" ") if "\r" in line.rstrip("\r") else visible)
    return "\n".join(lines)


def _rich(place, mime, value, steady):
    kind = f"{place} {mime}"
    if mime not in _BITMAPS:
        return Output(kind, steady(value if isinstance(value, str) else json.dumps(value, sort_keys=True)))
    try:
        encoded = base64.b64decode(value)
        return Output(kind, _pixels(encoded), image=encoded)
    except (OSError, ValueError, TypeError):
        return Output(kind, f"not an image: {value!r}")


def _pixels(encoded):
    digest = hashlib.sha256()
    with Image.open(io.BytesIO(encoded)) as image:
        for frame in range(getattr(image, "n_frames", 1)):
            image.seek(frame)
            digest.update(image.convert("RGBA").tobytes())
        return f"{image.width} x {image.height} pixels, hash {digest.hexdigest()[:16]}"
