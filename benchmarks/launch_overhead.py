"""What `distkit launch` adds to a bare `mpiexec`, and how soon `--help` and `--version` answer.

    python benchmarks/launch_overhead.py [--repeats 15]

Every command starts the same script on 2 ranks. They take turns, so that load on the machine
falls on all alike.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from distkit.launch.launchers.mpi import OPEN_MPI, find_library, find_mpiexec

SCRIPT = "import distkit\ndistkit.get_mesh().barrier()\n"
JOB = '[launch]\nranks = 2\n[job]\nscript = "job.py"\n'
DISTKIT = str(Path(sys.executable).with_name("distkit"))


def bare_mpiexec():
    mpiexec = find_mpiexec(find_library(os.environ), os.environ)
    flags = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    return [mpiexec.path, *(flags if mpiexec.family == OPEN_MPI else []), "-n", "2"]


def children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def seconds(command, folder):
    """Elapsed time, and processor time, which other load disturbs far less."""
    # The launcher caps BLAS threads, which saves time at start-up; give the peer the same.
    env = {**os.environ, "OMP_NUM_THREADS": "1"}
    # An installed package has bytecode, which a checkout may lack.
    env.update(PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=f"{folder}/bytecode")
    quiet = {"stdin": subprocess.DEVNULL, "capture_output": True}
    start, cpu = time.perf_counter(), children_cpu()
    subprocess.run(command, cwd=folder, env=env, check=True, timeout=120, **quiet)
    return time.perf_counter() - start, children_cpu() - cpu


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--repeats", type=int, default=15)
    repeats = parser.parse_args().repeats
    commands = {
        "mpiexec -n 2 python job.py": [*bare_mpiexec(), sys.executable, "job.py"],
        "distkit launch -n 2 job.py": [DISTKIT, "launch", "-n", "2", "job.py"],
        "distkit launch job.toml": [DISTKIT, "launch", "job.toml"],
        "distkit --help": [DISTKIT, "--help"],
        "distkit --version": [DISTKIT, "--version"],
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.py").write_text(SCRIPT)
        Path(folder, "job.toml").write_text(JOB)
        for words in commands.values():
            seconds(words, folder)
        rounds = [[seconds(words, folder) for words in commands.values()] for _ in range(repeats)]
    medians = dict(zip(commands, np.median(rounds, axis=0)))
    bare = medians["mpiexec -n 2 python job.py"]
    print(f"{find_library(os.environ)}; median of {repeats}; load {os.getloadavg()[0]:.1f}")
    print(f"{'seconds':28}{'elapsed':>8}{'CPU':>8}")
    for name, median in medians.items():
        added = "   added: {:.3f}, {:.3f}".format(*median - bare) if " launch " in name else ""
        print(f"{name:28}{median[0]:8.3f}{median[1]:8.3f}{added}")


if __name__ == "__main__":
    main()
