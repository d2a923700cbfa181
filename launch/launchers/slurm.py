"""Slurm: `srun` inside an allocation, and `sbatch` files that ask for one."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from distkit.launch.errors import LaunchError
from distkit.launch.jobs.job import Options
from distkit.launch.launchers.mpi import OPEN_MPI, Library

SIGNATURE = "# Written by `distkit launch --sbatch`."
_CPU_BIND = {"none": "none", "core": "cores", "socket": "sockets", "numa": "ldoms"}


def in_allocation(env: Mapping[str, str]) -> bool:
    return "SLURM_JOB_ID" in env


def is_on_only_node(env: Mapping[str, str]) -> bool:
    """Whether the allocation has one node, and this is it: `salloc` leaves its shell elsewhere."""
    node = env.get("SLURMD_NODENAME")
    return in_allocation(env) and node is not None and node == env.get("SLURM_JOB_NODELIST")


def allocated_ranks(env: Mapping[str, str]) -> int:
    """The tasks that the allocation was made for, or else one for each node."""
    return int(env.get("SLURM_NTASKS") or env.get("SLURM_JOB_NUM_NODES") or 1)


def mpi_plugin(library: Library, env: Mapping[str, str]) -> str | None:
    """The protocol by which `library` learns its rank from srun; None leaves it to the site."""
    if "SLURM_MPI_TYPE" in env or "CRAY" in library.banner.upper():
        return None
    return "pmix" if library.family == OPEN_MPI else "pmi2"


def srun_command(
    options: Options, ranks: int, plugin: str | None, env: Mapping[str, str], program: list[str]
) -> list[str]:
    """The words that start `program` on `ranks` tasks of the allocation."""
    srun = shutil.which("srun", path=env.get("PATH")) or "srun"
    flags = [f"--ntasks={ranks}", "--kill-on-bad-exit=1", "--export=ALL"]
    if plugin:
        flags.append(f"--mpi={plugin}")
    if ranks < int(env.get("SLURM_JOB_NUM_NODES", 1)):
        flags.append(f"--nodes={ranks}")
    # From version 22.05, srun does not inherit this from sbatch.
    if cpus := env.get("SLURM_CPUS_PER_TASK"):
        flags.append(f"--cpus-per-task={cpus}")
    # The shell of `srun --pty bash` is a step, and holds the very CPUs that the job wants.
    if "SLURM_STEP_ID" in env:
        flags.append("--overlap")
    if ranks > allocated_ranks(env) and "SLURM_NTASKS" in env:
        flags.append("--overcommit")
    if options.bind:
        flags.append(f"--cpu-bind={_CPU_BIND[options.bind]}")
    if options.label:
        flags.append("--label")
    return [srun, *flags, *options.mpi_args, *program]


def sbatch_script(request: Mapping[str, Any], ranks: int | None, command: str) -> str:
    """A batch script that asks for `request` (a `[slurm]` table) and runs the line `command`.

    The table's schema admits no space, quote or newline, so each value stays one directive's.
    """
    directives = {**request, "ntasks": ranks}
    modules = directives.pop("modules", ())
    directives.pop("mpi", None)
    if directives.get("requeue"):
        directives["open_mode"] = "append"  # or the next run would erase this one's output
    directives["no_requeue"] = directives.get("requeue") is False
    lines = ["#!/bin/bash", SIGNATURE]
    lines += [
        f"#SBATCH --{key.replace('_', '-')}" + ("" if value is True else f"={value}")
        for key, value in directives.items()
        if value is not None and value is not False
    ]
    lines += ["", "set -e"]
    lines += [f"module load {one_line(module)}" for module in modules]
    lines += [f"cd {one_line(os.getcwd())}", f"exec {command}"]
    return "\n".join(lines) + "\n"


def requeue(env: Mapping[str, str]) -> None:
    """Put the batch job back in the queue. Slurm then ends this process."""
    # One task of a job array has the id of the whole array, which would requeue them all.
    array, task = env.get("SLURM_ARRAY_JOB_ID"), env.get("SLURM_ARRAY_TASK_ID")
    command = ["scontrol", "requeue", f"{array}_{task}" if array and task else env["SLURM_JOB_ID"]]
    try:
        subprocess.run(command, env=env, stdin=subprocess.DEVNULL, timeout=120, check=True)
    except (OSError, subprocess.SubprocessError) as error:
        raise LaunchError(f"the job stopped, but could not be requeued: {error}") from None


def one_line(word: str) -> str:
    """Quote `word` for bash without a line break, after which sbatch might read a directive."""
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"


def write_sbatch(path: Path, script: str, is_private: bool) -> None:
    """Write `script`, but never over a file that someone else wrote."""
    try:
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(200)
            if start and SIGNATURE.encode() not in start:
                raise LaunchError(f"--sbatch: {path} exists, and distkit did not write it")
        handle = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600 if is_private else 0o666)
        with open(handle, "w", encoding="utf-8") as file:
            if path.is_file():
                if is_private:
                    os.fchmod(handle, 0o600)
                file.truncate()
            file.write(script)
    except OSError as error:
        raise LaunchError(f"--sbatch: cannot write {path}: {error.strerror}") from None
