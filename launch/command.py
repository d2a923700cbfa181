"""The exact command that starts a job: environment, launcher and program."""

import os
import shlex
import sys
from dataclasses import dataclass, field
from pathlib import Path

from distkit.launch import rank
from distkit.launch.errors import LaunchError
from distkit.launch.job import MAX_RANKS, Job
from distkit.launch.launchers import slurm
from distkit.launch.launchers.hosts import Hosts, is_loopback, parse_hosts, place, read_hostfile
from distkit.launch.launchers.mpi import find_library, find_mpiexec
from distkit.launch.launchers.mpiexec import forwarded_names, mpiexec_command
from distkit.launch.variables import Variables

MAX_LOCAL_RANKS = max(256, 4 * (os.cpu_count() or 1))


@dataclass(frozen=True)
class Command:
    words: list[str]
    variables: Variables
    cwd: Path | None
    ranks: int = 1
    hosts: Hosts = field(default_factory=dict)  # the ranks on each, if hosts were listed
    is_local: bool = True  # every rank is known to be on this machine
    is_direct: bool = False  # `words` start the only rank itself

    def __str__(self) -> str:
        """One command for a POSIX shell."""
        env = [word for name in self.variables.dropped for word in ("-u", name)]
        env += [f"{name}={value}" for name, value in self.variables.added.items()]
        line = shlex.join(["env", *env, *self.words])
        return f"(cd {shlex.quote(str(self.cwd))} && {line})" if self.cwd else line


def build_command(job: Job, variables: Variables, progress: bool = False) -> Command:
    env, program = variables.complete(), _program(job, progress)
    # Listed hosts need mpiexec; srun places ranks by the allocation.
    slots = listed_slots(job)
    launcher = job.options.launcher
    if launcher == "srun" and slots:
        raise LaunchError("srun places the ranks itself: leave out hosts, or use mpiexec")
    if launcher == "srun" or (launcher == "auto" and slurm.in_allocation(env) and not slots):
        return _under_srun(job, variables, program)
    return _under_mpiexec(job, slots, variables, program)


def probes(job: Job, variables: Variables, hosts: Hosts) -> dict[str, list[str]]:
    """For each host, words that succeed if the job's `mpiexec` can start Python there."""
    env, program = variables.complete(), [sys.executable, "-S", os.devnull]
    mpiexec = find_mpiexec(find_library(env), env, job.options.mpiexec)
    forwarded = forwarded_names(env, variables.added)
    return {
        name: mpiexec_command(mpiexec, job.options, 1, {name: 1}, forwarded, program)
        for name in hosts
    }


def _program(job: Job, progress: bool) -> list[str]:
    words = ["--log-dir", str(job.options.log_dir.absolute())] if job.options.log_dir else []
    words += ["--torch-env"] * job.options.torch_env
    if job.script:
        words.append(str(job.script))
    elif job.module:
        words += ["-m", job.module]
    else:
        words += ["-m", "distkit.launch.steps", str(job.file), *["--progress"] * progress]
    return [sys.executable, "-P", rank.__file__, *map(rank.protect, [*words, *job.args])]


def listed_slots(job: Job) -> Hosts:
    try:
        if job.options.hosts is not None:
            return parse_hosts(job.options.hosts)
        return read_hostfile(job.options.hostfile) if job.options.hostfile else {}
    except LaunchError as error:
        raise LaunchError(f"{f'{job.file}: ' if job.file else ''}hosts: {error}") from None


def _under_srun(job: Job, variables: Variables, program: list[str]) -> Command:
    env = variables.complete()
    ranks = job.options.ranks or slurm.allocated_ranks(env)
    plugin: str | None = "none"
    if ranks > 1:
        plugin = job.slurm.get("mpi") or slurm.mpi_plugin(find_library(env), env)
    words = slurm.srun_command(job.options, ranks, plugin, env, program)
    return Command(words, variables, job.workdir, ranks, is_local=False)


def _under_mpiexec(job: Job, slots: Hosts, variables: Variables, program: list[str]) -> Command:
    options, env = job.options, variables.complete()
    allocated = slurm.allocated_ranks(env) if slurm.in_allocation(env) else 1
    ranks = options.ranks or sum(slots.values()) or allocated
    hosts = place(ranks, slots) if slots else {}
    remote = sum(count for name, count in hosts.items() if not is_loopback(name))
    # Under a scheduler, or given the user's own flags, mpiexec may find hosts by itself.
    elsewhere = not hosts and (bool(options.mpi_args) or _scheduled(env))
    _check_ranks(job, ranks, local=0 if elsewhere else ranks - remote)
    if ranks == 1 and not remote:
        return Command(program, variables, job.workdir, is_direct=True)
    mpiexec = find_mpiexec(find_library(env), env, options.mpiexec)
    forwarded = forwarded_names(env, variables.added) if hosts or elsewhere else []
    words = mpiexec_command(mpiexec, options, ranks, hosts, forwarded, program)
    return Command(words, variables, job.workdir, ranks, hosts, not (remote or elsewhere))


def _scheduled(env: dict[str, str]) -> bool:
    return any(name in env for name in ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "PE_HOSTFILE"))


def _check_ranks(job: Job, ranks: int, local: int) -> None:
    where = f"{job.file}: " if job.file else ""
    if ranks > MAX_RANKS:
        raise LaunchError(f"{where}the hosts add up to {ranks} ranks; the limit is {MAX_RANKS}")
    if (least := job.options.min_ranks or 1) > ranks:
        raise LaunchError(f"{where}min_ranks = {least} is more than the job's {ranks} ranks")
    if local > MAX_LOCAL_RANKS:
        raise LaunchError(
            f"{where}ranks = {ranks}: the limit on this machine is {MAX_LOCAL_RANKS}; "
            "list hosts for more, or set num_shards to cut the data finer"
        )
