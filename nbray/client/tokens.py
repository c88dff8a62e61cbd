"""Tokens, and the one that this user's servers keep, which also serves the same user's clients on the same machine."""

from pathlib import Path


class Token(str):
    """Never shown, even in a traceback that lists local variables."""

    def __repr__(self) -> str:
        return "<token>"


def path() -> Path:
    from nbray.client import stored

    return stored.folder() / "token"


def kept() -> Token:
    try:
        return Token(path().read_text(encoding="utf-8-sig").strip())
    except FileNotFoundError:
        return Token()
    except UnicodeError:
        raise ValueError(f"{path()} is not UTF-8 text. Delete it, and a new token will be made.") from None


def keep() -> Token:
    """The kept token, which is made if there is none."""
    import secrets

    from nbray.client import stored

    if not path().exists():
        stored.write(path(), secrets.token_urlsafe(32) + "\n", replace=False)
    if token := kept():
        return token
    raise ValueError(f"{path()} is empty. Delete it, and a new token will be made.")
