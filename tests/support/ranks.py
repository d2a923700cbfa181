"""Start real MPI ranks from a test, always with a timeout."""

import contextlib
import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
MPIEXEC = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
# Set by tests/network/run.py, whose hosts then get the ranks of every job.
HOSTS = [name for name in os.environ.get("TEST_HOSTS", "").split(",") if name]


@functools.cache
def is_open_mpi():
    banner = subprocess.run([MPIEXEC, "--version"], capture_output=True, text=True, timeout=60)
    return "Open MPI" in banner.stdout or "OpenRTE" in banner.stdout  # the latter until version 5


def mpiexec(ranks, two_hosts=False):
    """The words that start `ranks` ranks; `two_hosts` simulates two nodes on loopback."""
    flags = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"] * is_open_mpi()
    if HOSTS:
        hosts = HOSTS[: min(ranks, 2) if two_hosts else ranks]
        flags += ["--map-by", "node", "--host"] if is_open_mpi() else ["-hosts"]
        flags.append(",".join(hosts))
    elif two_hosts:
        if is_open_mpi():
            pytest.skip("simulated hosts need Hydra's fork launcher")
        flags += ["-launcher", "fork", "-hosts", "127.0.0.1,127.0.0.2"]
    return [MPIEXEC, *flags, "-n", str(ranks)]


def clean_env(extra=None):
    """This environment without distkit's settings, and with one BLAS thread, plus `extra`."""
    env = {key: value for key, value in os.environ.items() if not key.startswith("DISTKIT_")}
    return {**env, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", **(extra or {})}


def run(command, *, env=None, cwd=None, timeout=120):
    """Run `command` and return its CompletedProcess; a hang fails the test."""
    command = [str(word) for word in command]
    if HOSTS and command[0] == MPIEXEC and is_open_mpi():  # which sends only what it is told to
        command[1:1] = [word for name in clean_env(env) for word in ("-x", name)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=clean_env(env), cwd=cwd, text=True, **pipes) as process:
        try:
            out, err = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            # SIGKILL would orphan Open MPI's ranks.
            process.terminate()
            out, err = process.communicate(timeout=30)
            pytest.fail(f"no end after {timeout} s: {command}\n{out[-4000:]}\n{err[-4000:]}")
    return subprocess.CompletedProcess(command, process.returncode, out, err)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"nothing happened in {seconds} s"
        time.sleep(0.02)


class Running(subprocess.Popen):
    """A command in a process group of its own, whose output can be read at any time."""

    def __init__(self, command, log, **options):
        self.log, words = log, [str(word) for word in command]
        with log.open("w") as file:
            streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
            super().__init__(words, process_group=0, **streams, **options)

    @property
    def output(self):
        return self.log.read_text()

    def wait_until(self, condition, seconds=120):
        wait_until(lambda: condition() or self.poll() is not None, seconds)
        assert condition(), self.output


@contextlib.contextmanager
def running(command, folder, *, env=None):
    """Start `command` in `folder`, for a test that acts while it runs."""
    handle, log = tempfile.mkstemp(".output", dir=folder)
    os.close(handle)
    with Running(command, Path(log), cwd=folder, env=clean_env(env)) as job:
        try:
            yield job
        finally:
            job.kill()


def rank_processes(launcher):
    """The ids of the processes that run the script of the process `launcher`, by rank."""
    found, generation = {}, [launcher]
    for pid in generation:  # a rank comes after its keeper, and so takes its place
        with contextlib.suppress(OSError):
            for children in Path(f"/proc/{pid}/task").glob("*/children"):
                generation += map(int, children.read_text().split())
            variables = Path(f"/proc/{pid}/environ").read_bytes()
            rank = re.search(rb"(?:^|\0)(?:PMI|OMPI_COMM_WORLD)_RANK=(\d+)", variables)
            if rank and b"rank.py" in Path(f"/proc/{pid}/cmdline").read_bytes():
                found[int(rank[1])] = pid
    return found


def run_python(args, ranks=None, *, two_hosts=False, **options):
    """Run Python with `args` on `ranks` ranks, or with no launcher if `ranks` is None."""
    launcher = mpiexec(ranks, two_hosts) if ranks else []
    return run([*launcher, sys.executable, *args], **options)


def run_script(source, folder, ranks=None, *, args=(), **options):
    """Write `source` to `folder`/job.py and run it there."""
    script = Path(folder) / "job.py"
    script.write_text(textwrap.dedent(source))
    return run_python([script, *args], ranks, cwd=folder, **options)
