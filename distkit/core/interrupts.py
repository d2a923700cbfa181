"""Holding back Ctrl-C, and other signals' handlers, while data is half changed."""

# `signal`'s wrappers try to make an enum of every handler, which costs more than a small write.
import _signal  # type: ignore[import-not-found]
import ctypes
import signal
import threading
from typing import Any

# Those by which people, schedulers and timers ask a program to stop or to save.
_SIGNALS = tuple(
    int(getattr(signal, f"SIG{name}")) for name in ("INT", "TERM", "HUP", "USR1", "USR2", "ALRM")
)
_sigaction = ctypes.PyDLL(None).sigaction
_Action = ctypes.c_uint64 * 64  # room for any system's `struct sigaction`, which is only copied


def _set_python_handler(number: int, handler: Any) -> None:
    """Change what Python calls, and keep what the system does.

    `signal.signal` alone would undo `siginterrupt`, which asyncio uses, and drop a handler that C
    code has put in front of Python's, as `faulthandler.register` does.
    """
    action = _Action()
    _sigaction(number, None, action)
    try:
        _signal.signal(number, handler)
    finally:
        _sigaction(number, action, None)


class Uninterrupted:
    """A block whose signals are handled at its end. It must not wait for other ranks.

    Masking the signals would not do: another thread would take them, and Python would still run
    the handler in this one.
    """

    def __init__(self) -> None:
        self.handlers: dict[int, Any] = {}
        self.pending: dict[int, Any] = {}
        self.is_holding = True

    def __enter__(self) -> None:
        # Handlers run in the main thread alone.
        if threading.current_thread() is not threading.main_thread():
            return
        try:
            for number in _SIGNALS:
                if callable(handler := _signal.getsignal(number)):
                    self.handlers[number] = handler
                    _set_python_handler(number, self._receive)
        except BaseException:  # from a handler that was not held yet
            self.__exit__()
            raise

    def _receive(self, number: int, frame: Any) -> None:
        if self.is_holding:
            self.pending[number] = frame
        else:
            # Several signals in a row kept the handlers from being put back.
            self._restore()
            self.handlers[number](number, frame)

    def _restore(self) -> None:
        for number, handler in self.handlers.items():
            _set_python_handler(number, handler)

    def __exit__(self, *_: Any) -> None:
        try:
            self._restore()
        except BaseException:  # from a handler that was back already
            self._restore()
            raise
        finally:
            self.is_holding = False
            self._deliver()

    def _deliver(self) -> None:
        if self.pending:
            number = next(iter(self.pending))
            try:
                self.handlers[number](number, self.pending.pop(number))
            finally:
                self._deliver()
