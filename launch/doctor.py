"""`distkit doctor`: what is installed, whether it works together, and how to fix what does not."""

import json
import os
import platform
import shutil
import signal
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

import click
import numpy as np
from threadpoolctl import threadpool_info

import distkit as dk
from distkit.core.devices.gpus import report as report_gpus
from distkit.launch import exchange_check
from distkit.launch.command import build_command
from distkit.launch.errors import LaunchError
from distkit.launch.jobs.job import Job, Options
from distkit.launch.jobs.variables import job_variables
from distkit.launch.launchers import slurm
from distkit.launch.launchers.mpi import INSTALL_MPI, Library, find_library, find_mpiexec, identify
from distkit.launch.supervision.rank import host_cores
from distkit.launch.supervision.supervise import supervise

EXCHANGE_SECONDS = 60
_ENOUGH_SHARED_MEMORY = 256 << 20
_COLOURS = {"ok": "green", "note": "yellow", "PROBLEM": "red"}


class Finding(NamedTuple):
    topic: str
    text: str
    level: str = "ok"
    fix: str = ""


def examine() -> int:
    """Print every finding as it is made, and return 1 if one of them is a problem."""
    problems = 0
    for finding in _findings():
        text = f"{finding.text}\nFix: {finding.fix}" if finding.fix else finding.text
        level = click.style(f"{finding.level:<8}", fg=_COLOURS[finding.level])
        click.echo(f"{level} {finding.topic:<15}{textwrap.indent(text, ' ' * 24).lstrip()}")
        problems += finding.level == "PROBLEM"
    click.echo(f"\nProblems found: {problems}" if problems else "\nNo problem found.")
    return min(problems, 1)


def _findings() -> Iterator[Finding]:
    yield Finding("Python", f"{platform.python_version()} ({sys.executable})")
    yield Finding("distkit", f"{dk.__version__}, with NumPy {np.__version__}")
    yield Finding("CPU kernel", dk.cpu_kernel())
    yield _blas()
    gpus = report_gpus()
    yield from _gpus(gpus)
    yield from _shared_memory()
    topic = "MPI library"
    try:
        library = find_library(os.environ)
        yield Finding(topic, str(library))
        topic = "Launcher"
        yield from _launcher(library)
        topic = "Exchange"
        yield from _exchange(on_gpus=bool(gpus["gpus"]))
    except LaunchError as error:
        text, _, fix = str(error).partition("\nFix: ")
        yield Finding(topic, text, "PROBLEM", fix or "correct that, and run the doctor again")


def _blas() -> Finding:
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    found = ", ".join(f"{p['internal_api']} {p['version']}: {p['num_threads']}" for p in pools)
    text = f"{found or 'unknown'} (cores: {host_cores()})"
    if any(pool["num_threads"] > host_cores() for pool in pools):
        return Finding("BLAS threads", text, "note", f"export OMP_NUM_THREADS={host_cores()}")
    return Finding("BLAS threads", text)


def _gpus(report: dict[str, Any]) -> Iterator[Finding]:
    for card in report["gpus"]:
        memory = card["memory"] / 2**30
        text = f"cuda:{card['index']} {card['name']}, {memory:.0f} GiB, CuPy {report['cupy']}"
        yield Finding("GPU", text)
    if report["problem"]:
        level = "PROBLEM" if "cuda" in os.environ.get("DISTKIT_DEVICES", "") else "note"
        fix = "for GPUs, install NVIDIA's driver and the [cuda12] or [cuda13] extra"
        yield Finding("GPU", f"none: {report['problem']}", level, fix)
    if report["nccl"] or not report["gpus"]:
        yield Finding("NCCL", report["nccl"] or "not installed, and only GPUs need it")
    else:
        fix = "install distkit with its [cuda12] or [cuda13] extra"
        yield Finding("NCCL", "not installed, so GPUs exchange data more slowly", "note", fix)


def _shared_memory() -> Iterator[Finding]:
    if os.path.isdir("/dev/shm"):
        free = shutil.disk_usage("/dev/shm").free
        if free < _ENOUGH_SHARED_MEMORY:
            text = f"{free >> 20} MiB free in /dev/shm; MPI crashes when it runs out"
            fix = "remove the files of killed jobs there, or enlarge it (docker run --shm-size=1g)"
            yield Finding("Shared memory", text, "note", fix)


def _launcher(library: Library) -> Iterator[Finding]:
    if slurm.in_allocation(os.environ):
        plugin = slurm.mpi_plugin(library, os.environ) or "the site's default"
        yield Finding("Launcher", f"srun, in a Slurm allocation; its MPI plugin is {plugin}")
        return
    mpiexec = find_mpiexec(library, os.environ)
    yield Finding("Launcher", f"{mpiexec}, which matches the library")
    on_path = shutil.which("mpiexec")
    if on_path and (other := identify(on_path, os.environ)).family != library.family:
        yield Finding(
            "Launcher",
            f"the mpiexec on PATH is {other}, which does not match",
            "note",
            "start jobs with `distkit launch`; to use that MPI, set MPI4PY_LIBMPI to its libmpi",
        )


def _exchange(on_gpus: bool) -> Iterator[Finding]:
    found = _run_exchange("cuda" if on_gpus else "cpu")
    if found["ranks"] != 2 or not found["correct"]:
        raise LaunchError(f"two ranks gave the wrong answer: {found}\nFix: {INSTALL_MPI}")
    reason = f" between GPUs, since {found['reason']}" if on_gpus else ""
    yield Finding("Exchange", f"2 ranks swapped data by {found['transport']}{reason}")
    yield Finding("CUDA-aware MPI", "yes" if found["cuda_aware_mpi"] else "no")


def _run_exchange(device: str) -> dict[str, Any]:
    options = Options(ranks=2, devices=device, num_shards=2)
    job = Job(options, module=exchange_check.__name__)
    command = build_command(job, job_variables(job))
    with tempfile.TemporaryFile() as log:
        outcome = supervise(command, options, output=log, timeout=EXCHANGE_SECONDS)
        log.seek(0)
        lines = list(filter(str.strip, log.read().decode(errors="replace").splitlines()))
    if outcome.ending_signal == signal.SIGINT:
        raise KeyboardInterrupt
    answers = [line.partition(exchange_check.MARK)[2] for line in lines]
    if outcome.status == 0 and any(answers):
        found: dict[str, Any] = json.loads(max(answers))
        return found
    has_hung = outcome.ending_signal == signal.SIGALRM
    ending = f"hung for {EXCHANGE_SECONDS} s" if has_hung else "failed"
    raise LaunchError(
        "\n".join([f"a job of 2 ranks {ending}:", *lines[-12:]])
        + f"\nFix: check that this host's name resolves and that no firewall blocks it; or "
        f"{INSTALL_MPI}. To repeat the job:\n{command.for_a_shell(job)}"
    )
