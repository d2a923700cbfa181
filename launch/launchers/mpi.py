"""Find the MPI library that the ranks will load, and the `mpiexec` that belongs to it."""

import json
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from distkit.core.transports.process import library as library_script
from distkit.launch.errors import LaunchError, shown

MPICH, INTEL_MPI, OPEN_MPI = "MPICH", "Intel MPI", "Open MPI"
PROBE_SECONDS = 60
INSTALL_MPI = (
    "install distkit with its [mpich] extra (`pip install mpich` does the same), "
    "or set MPI4PY_LIBMPI to the libmpi file of your own MPI"
)

# Distributions that ship several MPIs tell the launchers apart by a suffix.
_NAMES = {
    MPICH: ("mpiexec.mpich", "mpiexec", "mpiexec.hydra"),
    INTEL_MPI: ("mpiexec", "mpiexec.hydra"),
    OPEN_MPI: ("mpiexec.openmpi", "mpiexec", "mpirun"),
}
_BANNERS = {"Intel(R) MPI": INTEL_MPI, "HYDRA": MPICH, "Open MPI": OPEN_MPI, "OpenRTE": OPEN_MPI}


@dataclass(frozen=True)
class Library:
    vendor: str
    version: str
    banner: str
    path: str

    @property
    def family(self) -> str:
        """MVAPICH, Cray MPI and the like are built on MPICH."""
        return self.vendor if self.vendor in (INTEL_MPI, OPEN_MPI) else MPICH

    def __str__(self) -> str:
        return f"{self.vendor} {self.version} ({self.path})"


@dataclass(frozen=True)
class Mpiexec:
    path: str
    family: str | None
    version: str

    def __str__(self) -> str:
        kind = f"{self.family} {self.version}" if self.family else "an unknown launcher"
        return f"{kind} ({self.path})"


def find_library(env: Mapping[str, str]) -> Library:
    """The library that mpi4py loads in the environment `env`."""
    probe = _ask([sys.executable, "-P", library_script.__file__], env)
    if probe.returncode:
        found = {"error": probe.stderr.strip()[-300:] or f"it crashed ({probe.returncode})"}
    else:
        found = json.loads(probe.stdout.splitlines()[-1])
    if "error" in found:
        chosen = env.get("MPI4PY_LIBMPI")
        place = f" from MPI4PY_LIBMPI={shown(chosen)}" if chosen else ""
        cause = found["error"].splitlines()[-1]
        raise LaunchError(f"mpi4py cannot load an MPI library{place}: {cause}\nFix: {INSTALL_MPI}")
    return Library(**found)


def find_mpiexec(library: Library, env: Mapping[str, str], chosen: str | None = None) -> Mpiexec:
    """The launcher `chosen`, or else the nearest one of the library's own kind."""
    others = []
    for path in dict.fromkeys([_locate(chosen, env)] if chosen else _candidates(library, env)):
        mpiexec = identify(path, env)
        # A site's wrapper or launcher may have a banner of its own; its user knows best.
        if mpiexec.family == library.family or (chosen and mpiexec.family is None):
            return mpiexec
        others.append(mpiexec)
    found = f"the launcher is {others[0]}" if others else "no mpiexec is beside it or on PATH"
    raise LaunchError(
        f"mpi4py loads {library}, but {found}\n"
        f"Fix: put the mpiexec of that {library.vendor} on PATH or name it with --mpiexec, "
        "or set MPI4PY_LIBMPI to the libmpi file of the MPI that you mean"
    )


def identify(path: str, env: Mapping[str, str]) -> Mpiexec:
    answer = _ask([path, "--version"], env)
    banner = answer.stdout + answer.stderr
    family = next((family for mark, family in _BANNERS.items() if mark in banner), None)
    version = re.search(r"\d+(\.\d+)+", banner)
    return Mpiexec(path, family, version[0] if version else "")


def _locate(name: str, env: Mapping[str, str]) -> str:
    path = shutil.which(name, path=env.get("PATH"))
    if path is None:
        raise LaunchError(f"mpiexec: {shown(name)} is not an executable file, nor on PATH")
    return str(Path(path).absolute())


def _candidates(library: Library, env: Mapping[str, str]) -> Iterator[str]:
    # Libraries lie in PREFIX/lib, or one deeper (Intel's lib/release, Debian's lib/ARCH).
    prefixes = [*Path(library.path).resolve().parents[1:3], *Path(library.path).parents[1:3]]
    for search in [*(str(prefix / "bin") for prefix in prefixes), env.get("PATH")]:
        for name in _NAMES[library.family]:
            if path := shutil.which(name, path=search):
                yield path


def _ask(command: list[str], env: Mapping[str, str]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=PROBE_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(command, 1, "", str(error))
