"""Holding back Ctrl-C, and other signals' handlers, while data is half changed."""

# `signal`'s wrappers try to make an enum of every handler, which costs more than a small write.
import _signal  # type: ignore[import-not-found]
import signal
import threading
from typing import Any

# Those by which people, schedulers and timers ask a program to stop or to save.
_SIGNALS = tuple(
    int(getattr(signal, f"SIG{name}")) for name in ("INT", "TERM", "HUP", "USR1", "USR2", "ALRM")
)


class Uninterrupted:
    """A block whose signals are handled at its end. It must not wait for other ranks.

    Masking the signals would not do: another thread would take them, and Python would still run
    the handler in this one.
    """

    def __init__(self) -> None:
        self.handlers: dict[int, Any] = {}
        self.pending: dict[int, Any] = {}
        self.is_holding = False

    def __enter__(self) -> None:
        # Handlers run in the main thread alone.
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                if callable(handler := _signal.getsignal(number)):
                    self.handlers[number] = handler
                    _signal.signal(number, self._receive)
            self.is_holding = True

    def _receive(self, number: int, frame: Any) -> None:
        if self.is_holding:
            self.pending[number] = frame
        else:
            # It came while the handlers were being swapped.
            self._restore()
            self.handlers[number](number, frame)

    def _restore(self) -> None:
        for number, handler in self.handlers.items():
            _signal.signal(number, handler)

    def __exit__(self, *_: Any) -> None:
        self.is_holding = False
        self._restore()
        self._deliver()

    def _deliver(self) -> None:
        if self.pending:
            number = next(iter(self.pending))
            try:
                self.handlers[number](number, self.pending.pop(number))
            finally:
                self._deliver()
