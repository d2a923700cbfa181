"""Starting a benchmark's processes, each with one BLAS and OpenMP thread."""

import contextlib
import os
import subprocess
import sys

from distkit.launch.launchers.mpi import OPEN_MPI, find_library, find_mpiexec

TIMEOUT = 600
_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_AS_RANK = "BENCHMARK_RANK"


def environment():
    """Without DISTKIT_* variables, so that the figures are those of the default settings."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("DISTKIT_")}
    return {**kept, **dict.fromkeys(_THREADS, "1"), _AS_RANK: "1"}


def distkit_launch(ranks):
    """The words that start a Python script or module the way distkit's users do."""
    return [sys.executable, "-m", "distkit", "launch", "-n", str(ranks)]


def bare_mpiexec(ranks):
    """The same without distkit. An exception aborts the job, thanks to `-m mpi4py`."""
    mpiexec = find_mpiexec(find_library(os.environ), os.environ)
    flags = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    flags = flags if mpiexec.family == OPEN_MPI else []
    return [mpiexec.path, *flags, "-n", str(ranks), sys.executable, "-m", "mpi4py"]


@contextlib.contextmanager
def started(command, **options):
    """A process that ends with the block, by SIGTERM: SIGKILL would orphan Open MPI's ranks."""
    with subprocess.Popen(command, env=environment(), stdin=subprocess.DEVNULL, **options) as job:
        try:
            yield job
        finally:
            job.terminate()


def is_rank():
    """Whether this module started this process."""
    return _AS_RANK in os.environ


def rerun(ranks, args):
    """Run this script again on `ranks` ranks, and return what it prints."""
    command = [*distkit_launch(ranks), sys.argv[0], *map(str, args)]
    with started(command, stdout=subprocess.PIPE, text=True) as job:
        output, _ = job.communicate(timeout=TIMEOUT)
    if job.returncode:
        sys.exit(f"{output}{sys.argv[0]} failed on {ranks} ranks with status {job.returncode}")
    return output


def move_to_ranks(ranks):
    """Return on each of `ranks` ranks; the process that the user started only waits for them."""
    if not is_rank():
        print(rerun(ranks, sys.argv[1:]), end="")
        sys.exit()
