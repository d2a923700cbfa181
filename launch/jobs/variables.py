"""The environment that ranks start in: flags beat the job file, which beats this shell."""

import os
import re
from dataclasses import dataclass

from distkit.core import profiling
from distkit.core.settings import Settings, read_settings
from distkit.core.transports.process.environment import RANK_PID
from distkit.launch.errors import LaunchError, shown, suggestion
from distkit.launch.jobs.job import Job
from distkit.launch.supervision.rank import THREAD_VARIABLES

# If a rank of another job started this launcher, the new ranks must not take its identity.
_RANK_IDENTITY = (
    *(RANK_PID, "PMI_RANK", "PMI_SIZE", "PMI_FD", "PMI_PORT", "PMI_ID", "MPI_LOCAL"),
    *("OMPI_COMM_WORLD_", "PMIX_RANK", "PMIX_NAMESPACE", "PMIX_SERVER_"),
)


@dataclass(frozen=True)
class Variables:
    """How the ranks' environment differs from this process's."""

    added: dict[str, str]
    dropped: list[str]

    def complete(self) -> dict[str, str]:
        kept = {name: value for name, value in os.environ.items() if name not in self.dropped}
        return kept | self.added

    def plus(self, more: dict[str, str]) -> "Variables":
        return Variables(self.added | more, self.dropped)


def job_variables(job: Job) -> Variables:
    added = {"PYTHONUNBUFFERED": "1", **job.env}
    for name in Settings._fields:
        # A setting that has no flag reaches the ranks through its variable alone.
        if (value := getattr(job.options, name, None)) is not None:
            added[f"DISTKIT_{name.upper()}"] = str(value)
    if job.options.profile:
        added[profiling.VARIABLE] = str(job.options.profile.absolute())
    if job.options.threads:
        added |= dict.fromkeys(THREAD_VARIABLES, str(job.options.threads))
    if job.module and job.file:
        search = [job.file.absolute().parent, added.get("PYTHONPATH", os.getenv("PYTHONPATH"))]
        added["PYTHONPATH"] = os.pathsep.join(str(folder) for folder in search if folder)
    _check_settings(job, added)
    return Variables(added, [name for name in os.environ if name.startswith(_RANK_IDENTITY)])


def checked_devices(devices: str) -> str:
    """Check the spelling alone: the devices themselves may be on other hosts."""
    for name in map(str.strip, devices.split(",")):
        if not re.fullmatch(r"cpu|auto|cuda(:[0-9]+)?", name):
            advice = suggestion(name.replace("gpu", "cuda"), ("cpu", "cuda", "cuda:0", "auto"))
            raise ValueError(f"unknown device {shown(name)}; {advice}")
    return devices


def _check_settings(job: Job, added: dict[str, str]) -> None:
    """Read the DISTKIT_* variables as the ranks will."""
    # Not the profile's, or the launcher would record its own rehearsal as that of rank 0.
    names = {name for name in added if name.startswith("DISTKIT_")} - {profiling.VARIABLE}
    os.environ.update({name: added[name] for name in names})
    try:
        checked_devices(str(read_settings().devices))
    except ValueError as error:
        for name, value in job.env.items():
            if (reason := str(error).removeprefix(f"{name}={value.strip()!r}")) != str(error):
                raise LaunchError(f"{job.file}: env.{name}{reason}") from None
        raise LaunchError(str(error)) from None
