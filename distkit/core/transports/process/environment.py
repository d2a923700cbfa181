"""What the launcher's variables say about this process. Needs no MPI."""

import os
from collections.abc import Mapping
from typing import NamedTuple

# Children inherit a rank's variables, but not its place in the job. This marks who has it.
RANK_PID = "DISTKIT_RANK_PID"
IMPORT_GUARD = "DISTKIT_IMPORT_GUARD"


class Launch(NamedTuple):
    launcher: str
    rank: int
    size: int | None  # PALS does not say
    is_mpiexec: bool  # schedulers also start tasks that have nothing to do with MPI


# The most specific first: mpiexec inside an allocation leaves Slurm's variables in place.
_LAUNCHERS = (
    ("Open MPI's mpiexec", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("Hydra, the mpiexec of MPICH and Intel MPI", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    ("Slurm's srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", None),
    ("a PMI launcher", "PMI_RANK", "PMI_SIZE", None),
)


def is_child_of_rank() -> bool:
    return os.environ.get(RANK_PID, str(os.getpid())) != str(os.getpid())


def detect_launch() -> Launch | None:
    """How this process was started, if it is a rank of a launched job."""
    return None if is_child_of_rank() else launch_in(os.environ)


def launch_in(env: Mapping[str, str]) -> Launch | None:
    for name, rank, size, mark in _LAUNCHERS:
        if rank in env and size in env and (mark is None or mark in env):
            launch = Launch(name, int(env[rank]), int(env[size]), mark is not None)
            return launch if launch.is_mpiexec or launch.size != 1 else None
    if "PALS_RANKID" in env:
        return Launch("Cray PALS", int(env["PALS_RANKID"]), None, False)
    return None


def guards_on_import() -> bool:
    """Whether a rank is guarded from its import of distkit, and not only from its first mesh."""
    text = os.environ.get(IMPORT_GUARD, "").strip().lower()
    if text not in ("", "on", "1", "off", "0"):
        raise ValueError(f"{IMPORT_GUARD}={text!r}: must be 'on' or 'off'")
    return text not in ("off", "0")


def claim_rank(pid: int) -> None:
    """Record that process `pid` is the rank, and so that its children are not."""
    os.environ[RANK_PID] = str(pid)
