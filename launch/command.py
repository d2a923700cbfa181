"""The exact command that starts a job: environment, launcher and program."""

import os
import re
import shlex
import sys
from dataclasses import dataclass, field
from pathlib import Path

from distkit.launch.errors import LaunchError
from distkit.launch.jobs.job import MAX_RANKS, Job, Options
from distkit.launch.jobs.variables import Variables
from distkit.launch.launchers import loopback, slurm
from distkit.launch.launchers.hosts import Hosts, is_this_host, parse_hosts, place, read_hostfile
from distkit.launch.launchers.mpi import OPEN_MPI, Mpiexec, find_library, find_mpiexec
from distkit.launch.launchers.mpiexec import forwarded_names, mpiexec_command
from distkit.launch.private import env_prefix, variable_set_by
from distkit.launch.supervision import rank

MAX_LOCAL_RANKS = max(256, 4 * (os.cpu_count() or 1))
# By these variables, and flags of this form, mpiexec can come to know of other hosts.
_HOST_VARIABLES = (
    *("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "PE_HOSTFILE", "COBALT_NODEFILE"),
    *("HYDRA_HOST_FILE", "HYDRA_CONFIG_FILE", "I_MPI_HYDRA_HOST_FILE"),
    *("OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile"),
)
_HOST_FLAG = re.compile(
    r"host|machine|rankfile|^--?([fH]|configfile|app|rf|rmk|launcher|bootstrap|iface|dvm)\b"
)


@dataclass(frozen=True)
class Command:
    words: list[str]
    variables: Variables
    cwd: Path | None
    ranks: int = 1
    hosts: Hosts = field(default_factory=dict)  # the ranks on each, if hosts were listed
    is_local: bool = True  # every rank is known to be on this machine
    is_direct: bool = False  # `words` start the only rank itself
    is_open_mpi: bool = False  # `words` start its mpiexec

    def for_a_shell(self, job: Job) -> str:
        """One command for a POSIX shell."""
        env = env_prefix(job, self.variables.added, self.variables.dropped)
        line = f"{env} {shlex.join(self.words)}"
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


def probes(job: Job, variables: Variables, hosts: Hosts) -> tuple[dict[str, list[str]], Variables]:
    """For each host, words that succeed if `mpiexec` starts Python there; and their variables."""
    env, program = variables.complete(), [sys.executable, "-S", os.devnull]
    mpiexec = find_mpiexec(find_library(env), env, job.options.mpiexec)
    forwarded = forwarded_names(env, variables.added)
    is_confined = all(map(is_this_host, hosts)) and _can_confine(mpiexec, job.options)
    words = {
        name: mpiexec_command(mpiexec, job.options, 1, {name: 1}, forwarded, program, is_confined)
        for name in hosts
    }
    return words, _confined(variables, has_listener=True) if is_confined else variables


def _program(job: Job, progress: bool) -> list[str]:
    words = ["--log-dir", str(job.options.log_dir.absolute())] if job.options.log_dir else []
    words += ["--rank0-only"] * (job.options.rank0_only and not job.options.log_dir)
    words += ["--torch-env"] * job.options.torch_env
    if job.script:
        words.append(str(job.script))
    elif job.module:
        words += ["-m", job.module]
    else:
        words += ["-m", "distkit.launch.steps", str(job.file), *["--progress"] * progress]
        # The ranks read the file again. They have its variables already, and `ps` shows words.
        words += [f"--set={text}" for text in job.overrides if not variable_set_by(text)]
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
    if is_local := slurm.is_on_only_node(env):
        variables = variables.plus(loopback.for_ranks(env))
    return Command(words, variables, job.workdir, ranks, is_local=is_local)


def _under_mpiexec(job: Job, slots: Hosts, variables: Variables, program: list[str]) -> Command:
    options, env = job.options, variables.complete()
    allocated = slurm.allocated_ranks(env) if slurm.in_allocation(env) else 1
    ranks = options.ranks or sum(slots.values()) or allocated
    hosts = place(ranks, slots) if slots else {}
    remote = sum(count for name, count in hosts.items() if not is_this_host(name))
    elsewhere = not hosts and _may_find_hosts(options.mpi_args, env)
    _check_ranks(job, ranks, local=0 if elsewhere else ranks - remote)
    if ranks == 1 and not remote:
        variables = _confined(variables, has_listener=options.torch_env)
        return Command(program, variables, job.workdir, is_direct=True)
    mpiexec = find_mpiexec(find_library(env), env, options.mpiexec)
    forwarded = forwarded_names(env, variables.added) if hosts or elsewhere else []
    is_local = not (remote or elsewhere)
    if is_confined := is_local and _can_confine(mpiexec, options):
        variables = _confined(variables, has_listener=True)
    words = mpiexec_command(mpiexec, options, ranks, hosts, forwarded, program, is_confined)
    is_open_mpi = mpiexec.family == OPEN_MPI
    return Command(words, variables, job.workdir, ranks, hosts, is_local, is_open_mpi=is_open_mpi)


def _can_confine(mpiexec: Mpiexec, options: Options) -> bool:
    """Not a launcher of an unknown kind, nor one that the user has told how to reach its hosts."""
    return mpiexec.family is not None and not any(map(_HOST_FLAG.search, options.mpi_args))


def _confined(variables: Variables, has_listener: bool) -> Variables:
    env = variables.complete()
    preload = loopback.for_listeners(env) if has_listener else {}
    # Hydra's proxies would call back on that interface, where it no longer listens.
    dropped = [name for name in os.environ if name in loopback.HYDRA_INTERFACES]
    added = {
        name: text
        for name, text in variables.added.items()
        if name not in loopback.HYDRA_INTERFACES
    }
    return Variables(added | loopback.for_ranks(env) | preload, variables.dropped + dropped)


def _may_find_hosts(mpi_args: tuple[str, ...], env: dict[str, str]) -> bool:
    if any(map(_HOST_FLAG.search, mpi_args)):
        return True
    return any(name in env for name in _HOST_VARIABLES) and not slurm.is_on_only_node(env)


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
