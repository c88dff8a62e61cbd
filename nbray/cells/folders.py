"""The working directory, between machines whose files differ.

Each side has a root, the folder in which it began. A *place* is a folder relative to the root, and means the same on
both sides. A folder outside the root is an absolute path, and means nothing to the other side.
"""

import contextlib
import os
from pathlib import Path

from nbray.client.process import working_directory

ROOT = "."


def move_to(folder: str | None) -> None:
    if folder and folder != working_directory():
        with contextlib.suppress(OSError):
            os.chdir(folder)


def place_of(folder: str, root: str) -> str:
    return Path(folder).relative_to(root).as_posix() if Path(folder).is_relative_to(root) else folder


def nearest(place: str, root: str = ROOT) -> str:
    """The place if this side has it, or else the nearest one above it."""
    while place != ROOT and not os.path.isdir(os.path.join(root, place)):
        place = os.path.dirname(place) or ROOT
    return place


def folder_at(place: str, root: str) -> str:
    return root if place == ROOT else os.path.normpath(os.path.join(root, nearest(place, root)))
