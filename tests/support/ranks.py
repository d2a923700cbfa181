"""Start real MPI ranks from a test, always with a timeout."""

import functools
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
MPIEXEC = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")


@functools.cache
def is_open_mpi():
    banner = subprocess.run([MPIEXEC, "--version"], capture_output=True, text=True, timeout=60)
    return "Open MPI" in banner.stdout or "OpenRTE" in banner.stdout  # the latter until version 5


def mpiexec(ranks, two_hosts=False):
    """The words that start `ranks` ranks; `two_hosts` simulates two nodes on loopback."""
    if is_open_mpi():
        if two_hosts:
            pytest.skip("simulated hosts need Hydra's fork launcher")
        flags = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    else:
        flags = ["-launcher", "fork", "-hosts", "127.0.0.1,127.0.0.2"] if two_hosts else []
    return [MPIEXEC, *flags, "-n", str(ranks)]


def clean_env(extra=None):
    """This environment without distkit's settings, and with one BLAS thread, plus `extra`."""
    env = {key: value for key, value in os.environ.items() if not key.startswith("DISTKIT_")}
    return {**env, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", **(extra or {})}


def run(command, *, env=None, cwd=None, timeout=120):
    """Run `command` and return its CompletedProcess; a hang fails the test."""
    command = [str(word) for word in command]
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


def run_python(args, ranks=None, *, two_hosts=False, **options):
    """Run Python with `args` on `ranks` ranks, or with no launcher if `ranks` is None."""
    launcher = mpiexec(ranks, two_hosts) if ranks else []
    return run([*launcher, sys.executable, *args], **options)


def run_script(source, folder, ranks=None, *, args=(), **options):
    """Write `source` to `folder`/job.py and run it there."""
    script = Path(folder) / "job.py"
    script.write_text(textwrap.dedent(source))
    return run_python([script, *args], ranks, cwd=folder, **options)
