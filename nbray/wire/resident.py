"""What the far end of an ssh connection says about the user's server there: one marked line of JSON at a time."""

from msgspec import Struct

MARK = "nbray-report-1 "


class Found(Struct, kw_only=True):
    python: str
    process: tuple[int, float]
    """The server's pid and time of creation."""
    port: int
    certificate: bytes
    token: str

    def __repr__(self) -> str:
        return f"Found(pid {self.process[0]}, port {self.port})"


class Report(Struct, kw_only=True, omit_defaults=True):
    found: Found | None = None
    problem: str = ""
    missing: bool = False
    """From the shell, if no interpreter has nbray. `python` is then the first that exists."""
    python: str = ""
