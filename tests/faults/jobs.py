"""Small programs for real ranks. They mostly wait, so conftest.py runs several at a time."""

import json
import sys
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from support.ranks import mpiexec, run

_PROGRAM = '''\
import json, os, signal, sys, time
import numpy as np
import distkit as dk

def tell(name, value=True):
    """In a file, since an abort may discard what ranks have printed."""
    with open(f"told-{{rank}}", "a") as file:
        print(json.dumps([name, value]), file=file)

def wait_to_be_told(name, by):
    while not os.path.exists(f"told-{{by}}") or f'["{{name}}"' not in open(f"told-{{by}}").read():
        time.sleep(0.02)

rank = int(os.getenv("PMI_RANK") or os.getenv("OMPI_COMM_WORLD_RANK") or 0)
tell("pid", os.getpid())
{before}
try:
    mesh = dk.init({options})  # init
finally:
    tell("shared memory", [line.split()[-1] for line in open("/proc/self/maps") if "_shm_" in line])
x = dk.arange(12.0, split=0)
{body}
'''


@dataclass(frozen=True, eq=False)
class Job:
    """`body` runs after `dk.init(options)`, with `mesh`, `rank` and a split `x` at hand."""

    body: str
    ranks: int = 3
    before: str = ""
    options: str = ""
    two_hosts: bool = False
    python: tuple[str, ...] = (sys.executable,)
    launcher: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)

    def run(self, folder, timeout=120):
        parts = {name: textwrap.dedent(getattr(self, name)) for name in ("before", "body")}
        (folder / "job.py").write_text(_PROGRAM.format(options=self.options, **parts))
        launcher = self.launcher or mpiexec(self.ranks, self.two_hosts)
        done = run([*launcher, *self.python, "job.py"], env=self.env, cwd=folder, timeout=timeout)
        outcome = Outcome(done.returncode, done.stdout, done.stderr, folder)
        # An aborted MPICH leaves these behind, and a container's /dev/shm is small.
        for paths in outcome.told("shared memory").values():
            for path in paths:
                if path.startswith("/dev/shm/mpich_shm_"):
                    Path(path).unlink(missing_ok=True)
        return outcome


@dataclass
class Outcome:
    status: int
    out: str
    err: str
    folder: Path

    def told(self, name):
        """What each rank passed to `tell` under `name`."""
        found = {}
        for path in sorted(self.folder.glob("told-*")):
            values = dict(map(json.loads, path.read_text().splitlines()))
            if name in values:
                found[int(path.name.removeprefix("told-"))] = values[name]
        return found

    def place(self, words):
        """'job.py:12' for the first line with `words` in it."""
        lines = (self.folder / "job.py").read_text().splitlines()
        return f"job.py:{next(n for n, line in enumerate(lines, 1) if words in line)}"

    def assert_failed(self, *phrases, tracebacks=1):
        assert self.status != 0, self.err
        for phrase in phrases:
            assert phrase in self.err, self.err
        assert self.err.count("Traceback (most recent call last)") == tracebacks, self.err

    def assert_clean(self):
        assert self.status == 0, self.err
        assert "distkit" not in self.err and "Traceback" not in self.err, self.err


def running(*jobs, **named):
    """Give the test each job's `Outcome` as its `job`."""
    ids = [*(f"{job.ranks}ranks" for job in jobs), *named]
    return pytest.mark.parametrize("job", [*jobs, *named.values()], ids=ids, indirect=True)
