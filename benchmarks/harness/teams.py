"""A contender's processes, as the driver sees them.

Every contender has processes of its own, so that none inherits another's allocator, threads or
MPI state. Those whose turn it is not are asleep, and leave both cores to the one that runs.
"""

import contextlib
import socket
import subprocess
import sys
import time
from multiprocessing.connection import Connection, wait
from pathlib import Path

from contenders import CONTENDERS

from harness.processes import TIMEOUT, bare_mpiexec, distkit_launch, started

BENCHMARKS = Path(__file__).resolve().parents[1]


def _launcher(name):
    env = ["env", *CONTENDERS[name].variables]
    if CONTENDERS[name].processes == 1:
        return [*env, sys.executable]
    return env + (distkit_launch(2) if name == "distkit" else bare_mpiexec(2))


class Team:
    def __init__(self, name, job, listener):
        self.name, self.job, self.listener = name, job, listener
        self.links = []

    def connect(self):
        for _ in range(CONTENDERS[self.name].processes):
            self._await(self.listener)
            self.links.append(Connection(self.listener.accept()[0].detach()))

    def ask(self, *request):
        """Have every process call a method of its `Worker`; all give the same answer."""
        try:
            for link in self.links:
                link.send(request)
            return [self._await(link).recv() for link in self.links][-1]
        except (EOFError, ConnectionError):
            self.job.wait(TIMEOUT)
            sys.exit(f"{self.name} failed in {request}; its error is above")

    def dismiss(self):
        """Let the processes end by themselves: a signal makes mpiexec bury any real error."""
        for link in self.links:
            link.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.job.wait(20)

    def _await(self, source):
        deadline = time.monotonic() + TIMEOUT
        while not wait([source], 1):
            if self.job.poll() is not None:
                sys.exit(f"{self.name} ended with status {self.job.returncode}; see above")
            if time.monotonic() > deadline:
                sys.exit(f"{self.name} gave no answer in {TIMEOUT} s")
        return source


@contextlib.contextmanager
def assembled(names, shrink, folder):
    """The named teams, ready for requests. Their sockets are files in `folder`."""
    with contextlib.ExitStack() as stack:
        teams = {}
        for name in names:
            address = str(Path(folder, name))
            listener = stack.enter_context(socket.create_server(address, family=socket.AF_UNIX))
            command = [*_launcher(name), "-m", "harness.worker", name, address, str(shrink)]
            teams[name] = Team(
                name, stack.enter_context(started(command, cwd=BENCHMARKS)), listener
            )
        for team in teams.values():
            team.connect()
            stack.callback(team.dismiss)
        yield teams
