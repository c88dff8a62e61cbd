"""The token that this user's servers keep, which also serves the same user's clients on the same machine."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from platformdirs import user_config_path


def path() -> Path:
    return user_config_path("nbray") / "token"


def kept() -> str | None:
    try:
        return path().read_text(encoding="utf-8-sig").strip() or None
    except FileNotFoundError:
        return None


def keep() -> str:
    """The kept token, which is made, readable by this user alone, if there is none."""
    file = path()
    if not file.exists():
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=file.parent) as draft, suppress(FileExistsError):
            print(secrets.token_urlsafe(32), file=draft, flush=True)
            os.link(draft.name, file)
    if token := kept():
        return token
    raise ValueError(f"{file} is empty. Delete it, and a new token will be made.")
