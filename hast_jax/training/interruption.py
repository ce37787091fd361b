"""Lets a step end and be saved before SIGTERM or Ctrl-C takes effect."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from hast_jax.core import hosts
from hast_jax.data.prefetching import STOP_SIGNALS


class Interruption:
    def __init__(self) -> None:
        self._signal = 0

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        # Only the main thread may set handlers.
        ours = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
        before = {number: signal.signal(number, self._note) for number in ours}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def pending(self, step: int, ask_now: bool) -> int:
        """Returns the signal that any host has got, or 0. All hosts learn of it at one step."""
        if hosts.count() > 1 and not ask_now and step % hosts.STEPS_PER_AGREEMENT:
            return 0
        return hosts.highest([self._signal])[0]

    def _note(self, number: int, _: object) -> None:
        if number == self._signal == signal.SIGINT:  # A second Ctrl-C does not wait.
            raise KeyboardInterrupt
        self._signal = number
