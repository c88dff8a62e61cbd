"""Tells the threads that may change variables from those of Jupyter and nbray."""

import threading

_PLUMBING = frozenset({"IPython", "debugpy", "grpc", "ipykernel", "nbray", "ray", "tqdm"})
_RUNS_CALLBACKS = "nbray-futures"


def others() -> list[threading.Thread]:
    """The threads that may run the user's code, apart from the main one."""
    return [thread for thread in threading.enumerate() if thread.name == _RUNS_CALLBACKS or _is_users(thread)]


def _is_users(thread: threading.Thread) -> bool:
    code = vars(thread).get("_target") or vars(thread).get("function") or type(thread)
    package = str(getattr(code, "__module__", "")).partition(".")[0]
    return package not in _PLUMBING and type(thread).__name__ not in ("_MainThread", "_DummyThread")
