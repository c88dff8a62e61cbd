"""Addresses with their tokens, saved under a name by `nbray login`."""

import re
from contextlib import suppress
from pathlib import Path

from nbray.client import address, stored
from nbray.client.tokens import Token

NAME = re.compile(r"\w[\w.-]*")


class Profile(stored.Versioned, kw_only=True):
    address: str
    token: str = ""

    def __repr__(self) -> str:
        return f"Profile({self.address})"


def path(name: str) -> Path:
    return stored.folder() / "profiles" / f"{name}.json"


def names() -> list[str]:
    """Without what editors and macOS leave beside a file, such as `.#lab.json` and `._lab.json`."""
    return sorted(file.stem for file in path("").parent.glob("*.json") if NAME.fullmatch(file.stem) and file.is_file())


def save(name: str, url: str, token: Token) -> None:
    stored.save(path(name), Profile(version=stored.FORMAT, address=url, token=str(token)))


def load(name: str) -> Profile:
    try:
        return stored.load(path(name), Profile)
    except FileNotFoundError:
        known = f"The saved ones are: {', '.join(names())}." if names() else "None has been saved."
        raise ConnectionError(
            f"There is no profile named {name!r}. {known} `nbray login URL --name {name}` saves one. "
            "An address is 'local', nbray://HOST:PORT or ssh://USER@HOST."
        ) from None
    except (ValueError, OSError) as error:
        raise ConnectionError(f"The profile {name!r} is not usable. {error} `nbray login` saves it anew.") from None


def matching(wanted: address.Address) -> tuple[address.Address, Token] | None:
    """The newest profile of this server. It supplies the fingerprint too, and never serves a different one."""
    for name in sorted(names(), key=lambda name: -path(name).stat().st_mtime):
        with suppress(ConnectionError):
            profile = load(name)
            saved = address.parse(profile.address)
            if isinstance(saved, address.Address) and wanted in (saved, saved._replace(fingerprint="")):
                return saved, Token(profile.token.strip())
    return None
