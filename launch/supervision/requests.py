"""Signals that reach the launcher while no attempt is running: between two, or after the last."""

import atexit
import contextlib
import signal
from collections.abc import Iterator

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
USER_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)


class Ended(BaseException):
    """An ending signal has cut a wait short."""


class Requests:
    """Notes signals from its making until the process exits. `supervise` takes over meanwhile."""

    def __init__(self) -> None:
        self.was_warned = False  # by SIGUSR1
        self.ending_signal = 0
        self.can_stop = False  # an earlier attempt has called `should_stop`
        self._is_waiting = False
        for number in (*ENDING_SIGNALS, *USER_SIGNALS):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._receive)
                # Python drops its handlers before it exits, and the job's status must survive.
                atexit.register(signal.signal, number, signal.SIG_IGN)

    def _receive(self, number: int, frame: object) -> None:
        self.was_warned |= number == signal.SIGUSR1
        if number in ENDING_SIGNALS:
            self.ending_signal = self.ending_signal or number
        if self._is_waiting and self.forbid_attempt:
            self._is_waiting = False
            raise Ended

    def repeat(self) -> None:
        """Send this process what it has noted, for the handlers of the attempt that is starting."""
        if self.was_warned:
            signal.raise_signal(signal.SIGUSR1)
        if self.ending_signal:
            signal.raise_signal(self.ending_signal)

    @property
    def forbid_attempt(self) -> bool:
        """A program that can stop in good order is still started after a warning, and gets it."""
        return bool(self.ending_signal) or (self.was_warned and not self.can_stop)

    @contextlib.contextmanager
    def interruptible(self) -> Iterator[None]:
        """A block that raises `Ended` as soon as the next attempt is forbidden."""
        self._is_waiting = True
        try:
            if self.forbid_attempt:
                raise Ended
            yield
        finally:
            self._is_waiting = False
