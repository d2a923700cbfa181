"""One request, in the words of MPICH's, Intel MPI's and Open MPI's `mpiexec`."""

import os
from collections.abc import Iterable

from distkit.launch.jobs.job import Options
from distkit.launch.launchers.hosts import Hosts, is_loopback
from distkit.launch.launchers.mpi import INTEL_MPI, MPICH, OPEN_MPI, Mpiexec

# Hydra sends the whole environment to other hosts, Open MPI only what is named.
_FORWARDED = (
    *("PATH", "LD_", "PYTHON", "VIRTUAL_ENV", "DISTKIT_", "MPI4PY_", "HDF5_"),
    *("OMP_", "OPENBLAS_", "MKL_", "BLIS_", "NUMEXPR_", "CUPY_", "NCCL_", "UCX_", "FI_"),
)


def forwarded_names(inherited: Iterable[str], added: Iterable[str]) -> list[str]:
    """The variables that ranks on other hosts need."""
    return sorted({*added, *(name for name in inherited if name.startswith(_FORWARDED))})


def mpiexec_command(
    mpiexec: Mpiexec,
    options: Options,
    ranks: int,
    hosts: Hosts,
    forwarded: list[str],
    program: list[str],
    on_loopback: bool = False,
) -> list[str]:
    """The words that start `program` on `ranks` ranks, which `hosts` places unless it is empty."""
    start = ["-n", str(ranks), *program]
    if mpiexec.family == OPEN_MPI:
        flags = _open_mpi_flags(mpiexec.version, options, hosts, forwarded)
    elif mpiexec.family == MPICH:
        flags = _mpich_flags(options, hosts)
    elif mpiexec.family == INTEL_MPI:
        flags = _intel_flags(options)
        start = _one_section_per_host(hosts, program) or start
    else:
        flags = [["-hosts", ",".join(hosts)]] if hosts else []
    if on_loopback and mpiexec.family in (MPICH, INTEL_MPI):
        flags.append(["-localhost", "127.0.0.1"])  # where Hydra's proxies are to call back
    # Launchers refuse a flag that comes twice, so the user's replaces ours.
    given = {word.lstrip("-").partition("=")[0] for word in options.mpi_args}
    kept = [flag for flag in flags if flag[0] in ("-x", "-genv") or flag[0].strip("-") not in given]
    return [mpiexec.path, *(word for flag in kept for word in flag), *options.mpi_args, *start]


def _host_list(hosts: Hosts) -> str:
    return ",".join(f"{name}:{count}" for name, count in hosts.items())


def _mpich_flags(options: Options, hosts: Hosts) -> list[list[str]]:
    flags = [["-prepend-rank"]] if options.label else []
    if hosts:
        flags.append(["-hosts", _host_list(hosts)])
        if all(map(is_loopback, hosts)):
            flags.append(["-launcher", "fork"])
    if options.bind == "core":
        flags.append(["-bind-to", f"core:{options.threads or 1}"])
    elif options.bind:
        flags.append(["-bind-to", options.bind])
    return flags


def _intel_flags(options: Options) -> list[list[str]]:
    flags = [["-prepend-rank"]] if options.label else []
    if options.bind == "none":
        flags.append(["-genv", "I_MPI_PIN", "0"])
    elif options.bind:
        several_cores = options.bind == "core" and (options.threads or 1) > 1
        domain = f"{options.threads}:compact" if several_cores else options.bind
        flags.append(["-genv", "I_MPI_PIN_DOMAIN", domain])
    return flags


def _one_section_per_host(hosts: Hosts, program: list[str]) -> list[str]:
    """Intel's host list takes no counts, but a command may have several sections."""
    sections = ([":", "-n", str(count), "-host", name, *program] for name, count in hosts.items())
    return [word for section in sections for word in section][1:]


def _open_mpi_flags(
    version: str, options: Options, hosts: Hosts, forwarded: list[str]
) -> list[list[str]]:
    before_5 = int(version.partition(".")[0] or 5) < 5
    flags = [["--allow-run-as-root"]] if os.geteuid() == 0 else []
    # Left alone, it refuses more ranks than cores, and confines each of 2 ranks to one core.
    bind = options.bind or "none"
    if bind == "core" and options.threads:
        then = "," if before_5 else ":"
        flags.append(["--map-by", f"slot:PE={options.threads}{then}OVERSUBSCRIBE"])
    else:
        flags.append(["--oversubscribe"])
    bind = "package" if bind == "socket" and not before_5 else bind
    flags.append(["--bind-to", bind if bind == "none" else f"{bind}:overload-allowed"])
    if options.label:
        flags.append(["--tag-output"] if before_5 else ["--output", "tag"])
    if hosts:
        flags.append(["--host", _host_list(hosts)])
    return flags + [["-x", name] for name in forwarded]
