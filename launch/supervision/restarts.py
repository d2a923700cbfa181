"""Attempt after attempt at a job, on the hosts that are left."""

import contextlib
import dataclasses
import itertools
import os
import secrets
import signal
import subprocess
import time
from collections.abc import Iterator

from distkit.launch.command import Command, build_command, listed_slots, probes
from distkit.launch.errors import say
from distkit.launch.jobs.job import Job
from distkit.launch.jobs.variables import Variables
from distkit.launch.launchers.hosts import Hosts, place
from distkit.launch.supervision.folders import discard_records
from distkit.launch.supervision.keeper import INVITATION
from distkit.launch.supervision.orphans import end_with_parent
from distkit.launch.supervision.outcome import Outcome
from distkit.launch.supervision.rank import ATTEMPT
from distkit.launch.supervision.requests import Ended, Requests
from distkit.launch.supervision.supervise import supervise

RUN_ID = "DISTKIT_RUN_ID"
_PROBE_SECONDS = 30
_PROBES_AT_ONCE = 32
_LONGEST_PAUSE = 30
_HEALTHY_SECONDS = 60  # an attempt that lasted this long did not fail on its way up


def run_with_restarts(
    job: Job, variables: Variables, progress: bool, requests: Requests
) -> Outcome:
    """Run `job` until it succeeds or may not be restarted, and return how it ended last."""
    attempts = 1 + (job.options.max_restarts or 0)
    # Open MPI passes on only the variables that its command names, so the link's is there early.
    variables = variables.plus({RUN_ID: secrets.token_hex(8), INVITATION: "", ATTEMPT: "1"})
    input_start, pauses, pause = _seek_input(0, os.SEEK_CUR), _pauses(), 0.0
    command, outcome = None, Outcome(returncode=1)
    for attempt in range(1, attempts + 1):
        try:
            with requests.interruptible():
                time.sleep(pause)
                command = _next_command(job, variables, progress, command)
        except Ended:
            return _called_off(outcome if attempt > 1 else None, requests)
        if command is None:
            break
        discard_records(job.options.profile)
        _seek_input(input_start, os.SEEK_SET)
        started, own = time.monotonic(), command.variables.plus({ATTEMPT: str(attempt)})
        outcome = supervise(dataclasses.replace(command, variables=own), job.options, requests)
        if not outcome.status or not _report_failure(job, outcome, attempt, attempts):
            break
        requests.can_stop |= outcome.polls
        pauses = _pauses() if time.monotonic() - started > _HEALTHY_SECONDS else pauses
        pause = next(pauses)
    return outcome


def _next_command(
    job: Job, variables: Variables, progress: bool, last: Command | None
) -> Command | None:
    """The `last` attempt's again, unless hosts may come and go. None if too few are left."""
    command = last or build_command(job, variables, progress)
    if not (job.options.min_ranks and listed_slots(job)):
        return command
    smaller = _on_remaining_hosts(job, variables)
    return build_command(smaller, variables, progress) if smaller else None


def _called_off(last: Outcome | None, requests: Requests) -> Outcome:
    """How a job ends that is told to stop while none of its ranks runs."""
    say(f"not {'restarting' if last else 'starting'} the job: it was told to stop")
    if last and not requests.ending_signal:
        return last
    return Outcome(ending_signal=requests.ending_signal or signal.SIGUSR1)


def _report_failure(job: Job, outcome: Outcome, attempt: int, attempts: int) -> bool:
    """Say what went wrong, and return whether another attempt follows."""
    if outcome.is_news or attempts > 1 or job.options.log_dir:
        say(outcome.explanation())
    if attempts == 1:
        return False
    objection = outcome.objection_to_restart()
    if objection or attempt == attempts:
        say(f"not restarting the job: {objection or f'all {attempts} attempts failed'}")
        return False
    say(f"restarting the job: attempt {attempt + 1} of {attempts}")
    return True


def _pauses() -> Iterator[float]:
    """A job that keeps failing at once may need a file server back, and should not spin."""
    yield from (0, 0, 0, 1, 2, 4, 8, 16)
    yield from itertools.repeat(_LONGEST_PAUSE)


def _seek_input(offset: int, whence: int) -> int:
    """Standard input that is a file can be read again by each attempt."""
    try:
        return os.lseek(0, offset, whence)
    except OSError:
        return 0


def _on_remaining_hosts(job: Job, variables: Variables) -> Job | None:
    """`job` without the hosts that do not answer now. None if too few ranks would remain."""
    slots = listed_slots(job)
    answering = _answering(*probes(job, variables, slots))
    left = {name: count for name, count in slots.items() if name in answering}
    if left == slots:
        return job
    wanted = job.options.ranks or sum(slots.values())
    ranks, gone = remaining_ranks(wanted, slots, left), [name for name in slots if name not in left]
    if ranks < (job.options.min_ranks or 1):
        say(
            f"no answer from {', '.join(gone)}; that leaves {ranks} of {wanted} ranks, and "
            f"min_ranks is {job.options.min_ranks}"
        )
        return None
    say(f"no answer from {', '.join(gone)}; going on with {ranks} of {wanted} ranks")
    hosts = ",".join(f"{name}:{count}" for name, count in left.items())
    options = dataclasses.replace(job.options, ranks=ranks, hosts=hosts, hostfile=None)
    return dataclasses.replace(job, options=options)


def remaining_ranks(wanted: int, slots: Hosts, left: Hosts) -> int:
    """Spare slots take over from a lost host, but no host gets more than it was meant to."""
    placed = place(wanted, slots)
    return min(wanted, sum(max(count, placed.get(name, 0)) for name, count in left.items()))


def _answering(commands: dict[str, list[str]], variables: Variables) -> set[str]:
    """The hosts whose command succeeds in time."""
    names, found, env = list(commands), set(), variables.complete()
    for first in range(0, len(names), _PROBES_AT_ONCE):
        with contextlib.ExitStack() as stack:
            batch = names[first : first + _PROBES_AT_ONCE]
            running = {name: stack.enter_context(_probe(commands[name], env)) for name in batch}
            deadline = time.monotonic() + _PROBE_SECONDS
            for name, process in running.items():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    if process.wait(max(0, deadline - time.monotonic())) == 0:
                        found.add(name)
    return found


@contextlib.contextmanager
def _probe(words: list[str], env: dict[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        words,
        env=env,
        stdin=quiet,
        stdout=quiet,
        stderr=quiet,
        start_new_session=True,
        preexec_fn=end_with_parent,
    ) as process:
        try:
            yield process
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
