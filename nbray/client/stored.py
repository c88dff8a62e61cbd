"""The files in which nbray keeps this user's secrets."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec
from platformdirs import user_config_path

FORMAT = 1

T = TypeVar("T", bound="Versioned")


class Versioned(msgspec.Struct, kw_only=True):
    version: int


def folder() -> Path:
    return user_config_path("nbray")


def write(file: Path, text: str, replace: bool = True) -> None:
    """All at once, with mode 0600. Without `replace`, a file that is already there wins."""
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=file.parent, prefix=".draft-")
    try:
        with open(descriptor, "w", encoding="utf-8") as stream:
            stream.write(text)
        with suppress(FileExistsError):
            (os.replace if replace else os.link)(draft, file)
    finally:
        Path(draft).unlink(missing_ok=True)


def save(file: Path, record: Versioned) -> None:
    write(file, msgspec.json.format(msgspec.json.encode(record)).decode() + "\n")


def load(file: Path, kind: type[T]) -> T:
    """Raises ValueError, naming the file and the fault but none of its values."""
    try:
        text = file.read_text(encoding="utf-8-sig")
        version = msgspec.json.decode(text, type=Versioned).version
        if version == FORMAT:
            return msgspec.json.decode(text, type=kind)
    except UnicodeError:
        raise ValueError(f"{file} is not UTF-8 text.") from None
    except msgspec.DecodeError as error:
        raise ValueError(f"{file} cannot be read: {error}.") from None
    finally:
        text = ""
    raise ValueError(f"{file} has format {version}, and this nbray reads format {FORMAT}. Upgrade nbray.")
