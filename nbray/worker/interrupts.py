"""Stops the call that runs on the main thread, where a signal can interrupt even a system call."""

import signal
import threading
import time
from contextlib import suppress

from nbray.worker.call import Call

_GIL_PAUSE = 0.01
_SYSTEM_PATIENCE = 0.2


class Interrupts:
    """Made on the main thread."""

    def __init__(self) -> None:
        self.call: Call | None = None
        self._thread = threading.get_ident()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT, signal.SIGURG])
        signal.signal(signal.SIGINT, self._on_sigint)
        signal.signal(signal.SIGURG, self._on_nudge)

    def _on_sigint(self, *_: object) -> None:
        if self.call is not None:
            self.call.raise_if_due()

    def _handles_sigint(self) -> bool:
        return signal.getsignal(signal.SIGINT) == self._on_sigint

    def _on_nudge(self, *_: object) -> None:
        """Lets the link's thread have the GIL, and raises a cancel whose SIGINT was dropped.

        A handler for SIGINT that an actor (a remote shell, say) has set for itself is respected.
        """
        time.sleep(_GIL_PAUSE)
        if self.call is not None and (not self.call.run.spec.method or self._handles_sigint()):
            self.call.raise_if_due()

    def send(self) -> None:
        """From any thread."""
        signal.pthread_kill(self._thread, signal.SIGINT)
        timer = threading.Timer(_SYSTEM_PATIENCE, self._interrupt_children, [self.call])
        timer.daemon = True
        timer.start()

    def _interrupt_children(self, call: Call | None) -> None:
        """`os.system` ignores SIGINT while it waits, because it expects the terminal to signal its child."""
        import psutil

        if call is not None and call.pending and call.exposed and self._handles_sigint():
            signal.pthread_kill(self._thread, signal.SIGURG)
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    if child.create_time() > call.loaded - 1:  # the system gives its boot time to the second
                        child.send_signal(signal.SIGINT)
