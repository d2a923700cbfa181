"""Run a job's command to its end, pass signals on to its ranks, and leave no process behind."""

import contextlib
import math
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Iterator
from typing import IO

from distkit.launch.command import Command
from distkit.launch.errors import LaunchError
from distkit.launch.jobs.job import Options
from distkit.launch.supervision.keeper import INVITATION
from distkit.launch.supervision.links import Links, room_for_links
from distkit.launch.supervision.orphans import (
    CLEAN_UP_SECONDS,
    adopt_orphans,
    end_adopted,
    end_with_parent,
    remove_shared_memory,
)
from distkit.launch.supervision.outcome import Outcome
from distkit.launch.supervision.requests import ENDING_SIGNALS, USER_SIGNALS, Requests

# Seconds of silence after which a host counts as gone. A job that cannot restart gains nothing
# from giving up early.
_PATIENCE, _PATIENCE_WITH_RESTARTS = 900, 20
_START_SECONDS = 120  # with min_ranks: Hydra waits for ever for a host that it cannot reach
_ECHO_SECONDS = 1  # `timeout` sends its signal twice, which is not a second Ctrl-C
# Hydra kills the other ranks when one leaves by `os._exit`, even after `MPI.Finalize()`.
_FAREWELL_SECONDS = 1  # for them to finish as well
_ENDING_SIGNALS = (*ENDING_SIGNALS, signal.SIGALRM)


def supervise(
    command: Command,
    options: Options,
    requests: Requests | None = None,
    *,
    output: IO[bytes] | None = None,
    timeout: int = 0,
) -> Outcome:
    """Run `command` once. After `timeout` seconds, SIGALRM ends it."""
    bystanders = adopt_orphans()
    patience = _PATIENCE_WITH_RESTARTS if options.max_restarts else _PATIENCE
    can_stop = bool(requests and requests.can_stop)
    with contextlib.closing(Links(command, patience, options.torch_env, can_stop)) as links:
        with _signals_as_bytes() as signals:
            links.selector.register(signals, selectors.EVENT_READ)
            run = _Run(links, options, output)
            if requests:
                requests.repeat()
            signal.alarm(timeout)
            with room_for_links():
                run.follow(signals)
            signal.alarm(0)
            links.close()
            if links.outcome.status or links.outcome.ending_signal:
                end_adopted(bystanders)
                remove_shared_memory(links.outcome.shared_memory)
            run.take_signals(signals)  # one that came during the clean-up forbids a restart too
        return links.outcome


@contextlib.contextmanager
def _signals_as_bytes() -> Iterator[int]:
    """A pipe that gets each signal's number, so that one loop can wait for signals and ranks."""
    numbers = {*_ENDING_SIGNALS, *USER_SIGNALS, signal.SIGCHLD}
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # under nohup
        numbers.remove(signal.SIGHUP)
    reading, writing = os.pipe()
    os.set_blocking(reading, False)
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    previous = {number: signal.signal(number, lambda *_: None) for number in numbers}
    try:
        yield reading
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(-1)
        with contextlib.suppress(BlockingIOError):
            # Those that came too late for the loop belong to the handlers that are back now.
            for number in {*os.read(reading, 4096)} - {signal.SIGALRM}:
                signal.raise_signal(number)
        os.close(reading)
        os.close(writing)


class _Run:
    """The process of a command, and the clock that ends it."""

    def __init__(self, links: Links, options: Options, output: IO[bytes] | None) -> None:
        self.links, self.outcome, self.grace = links, links.outcome, options.grace
        self.is_direct = links.command.is_direct
        # A signal to this process's whole group must not reach `mpiexec`, which would cut the
        # grace short. But only the terminal's own group can read the keyboard.
        self.shares_group = self.is_direct or _in_foreground()
        self.process = _start(links, output, self.shares_group)
        self.owes_warning = False
        self.signalled_at = self.kill_at = self.farewell_at = self.wake_at = math.inf
        self.start_by = time.monotonic() + _START_SECONDS if options.min_ranks else math.inf

    def follow(self, signals: int) -> None:
        while self.process.returncode is None:
            deadline = min(self.kill_at, math.inf if self.links.reach_all else self.start_by)
            if time.monotonic() >= deadline:
                if deadline == self.start_by:
                    self.outcome.miss(self.links.command.ranks, _START_SECONDS)
                self._kill()
                continue
            deadline = min(deadline, self.wake_at)
            self.links.listen(None if deadline == math.inf else deadline - time.monotonic())
            self.take_signals(signals)
            self._heed_ranks()
            self._reap()
        self.links.drain()
        self.outcome.returncode = self.process.returncode
        if self.is_direct:
            self.outcome.end(0, self.process.returncode)
        elif not self.links.command.is_local and self.outcome.hosts.keys() - self.outcome.finished:
            # Open MPI 5 can exit with 0 after it has lost a host.
            self.outcome.returncode = self.process.returncode or 1
        elif self._all_finished() and self._was_disturbed():
            self.outcome.returncode = 0

    def _was_disturbed(self) -> bool:
        """Whether the status of `mpiexec` may come from a signal to itself, or to keepers alone."""
        outcome = self.outcome
        was_signalled = outcome.was_warned or outcome.ending_signal or outcome.has_stopped
        return bool(was_signalled) or self.process.returncode == signal.SIGKILL

    def take_signals(self, signals: int) -> None:
        with contextlib.suppress(BlockingIOError):
            for number in os.read(signals, 4096):
                if number in _ENDING_SIGNALS:
                    self._end(number)
                elif number == signal.SIGUSR1:
                    self.outcome.was_warned = self.owes_warning = True
                elif number in USER_SIGNALS:
                    self._pass_on(number)
        # Ranks that are still starting would die of it, though they are known to stop when asked.
        if self.owes_warning and (self.links.reach_all or not self.links.can_stop):
            self.owes_warning = False
            self._pass_on(signal.SIGUSR1)

    def _end(self, number: int) -> None:
        if self.signalled_at < math.inf:
            if number == signal.SIGINT and time.monotonic() > self.signalled_at + _ECHO_SECONDS:
                self._kill_in(0)
            return
        self.outcome.ending_signal, self.signalled_at = number, time.monotonic()
        # Ctrl-C reached the child too, and a second one would cut its clean-up short.
        if not (number == signal.SIGINT and self.shares_group and _in_foreground()):
            self._pass_on(number)
        self._kill_in(self.grace)

    def _heed_ranks(self) -> None:
        outcome = self.outcome
        if outcome.was_killed:
            self.wake_at = math.inf
            self.links.release(only_together=False)
            return
        if outcome.rank_was_terminated and not outcome.ending_signal:
            self._kill_in(self.grace)
        if outcome.has_silent_host:
            self._kill_in(0)
        elif outcome.has_lost_rank:
            # `mpiexec` nearly always ends the job sooner.
            self._kill_in(max(self.grace, CLEAN_UP_SECONDS))
        if outcome.finished:
            self.farewell_at = min(self.farewell_at, time.monotonic() + _FAREWELL_SECONDS)
        lingers = time.monotonic() < self.farewell_at and not outcome.has_lost_rank
        self.wake_at = self.farewell_at if lingers else math.inf
        self.links.release(only_together=bool(outcome.ending_signal) or lingers)

    def _all_finished(self) -> bool:
        return len(self.outcome.finished) == self.links.command.ranks

    def _kill_in(self, seconds: float) -> None:
        self.kill_at = min(self.kill_at, time.monotonic() + seconds)

    def _kill(self) -> None:
        """Kill the ranks, and give `mpiexec` a moment to clean up before it is killed as well."""
        outcome = self.outcome
        if outcome.rank_was_terminated and not outcome.failures:
            outcome.ending_signal = outcome.ending_signal or signal.SIGTERM
        self._send(signal.SIGKILL if outcome.was_killed or self.is_direct else signal.SIGTERM)
        self.links.signal(signal.SIGKILL)
        outcome.was_killed = True
        self.kill_at, self.start_by = time.monotonic() + CLEAN_UP_SECONDS, math.inf

    def _pass_on(self, number: int) -> None:
        if self.links.reach_all and not self.is_direct:
            self.links.signal(number)
        else:
            self._send(number)

    def _send(self, number: int) -> None:
        if self.process.returncode is None:
            number = _ending_signal(self.links.command) if number == signal.SIGTERM else number
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.process.pid, number)

    def _reap(self) -> None:
        """Collect the process if it has ended, and adopted orphans, which would stay zombies."""
        while self.process.returncode is None:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == self.process.pid:
                self.process.returncode = os.waitstatus_to_exitcode(status)
            elif not pid:
                return


def _start(links: Links, output: IO[bytes] | None, shares_group: bool) -> subprocess.Popen[bytes]:
    command = links.command
    try:
        return subprocess.Popen(
            command.words,
            env=command.variables.complete() | {INVITATION: links.invitation()},
            cwd=command.cwd,
            stdout=output,
            stderr=output,
            process_group=None if shares_group else 0,
            preexec_fn=lambda: _prepare_child(command),
        )
    except OSError as error:
        raise LaunchError(f"cannot start {command.words[0]}: {error.strerror}") from None


def _ending_signal(command: Command) -> int:
    """Open MPI's `mpiexec` kills its ranks soon after a SIGTERM, such as a scheduler sends to all.

    So it runs with that signal blocked, and is ended by SIGHUP, which it treats alike.
    """
    return signal.SIGHUP if command.is_open_mpi else signal.SIGTERM


def _prepare_child(command: Command) -> None:
    end_with_parent(_ending_signal(command))  # even SIGKILL to the launcher then ends the job
    signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGTERM] * command.is_open_mpi)


def _in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
