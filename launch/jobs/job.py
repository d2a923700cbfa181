"""What to run and how: the one description that flags and job files both fill."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from distkit.core.settings import SCHEMAS

MAX_RANKS = 65536
# The limits of a flag and of its `[launch]` key, as schemas of pydantic's core.
LIMITS: dict[str, Any] = {
    **SCHEMAS,
    "ranks": {"type": "int", "ge": 1, "le": MAX_RANKS},
    "threads": {"type": "int", "ge": 1, "le": 4096},
    "max_restarts": {"type": "int", "ge": 0, "le": 10_000},
    "min_ranks": {"type": "int", "ge": 1, "le": MAX_RANKS},
    "grace": {"type": "float", "ge": 0, "le": 86_400},
    "bind": {"type": "literal", "expected": ["none", "core", "socket", "numa"]},
    "launcher": {"type": "literal", "expected": ["auto", "mpiexec", "srun"]},
}


@dataclass(frozen=True)
class Options:
    """The `[launch]` table, and the flags of the same names. None means "not given"."""

    ranks: int | None = None
    devices: str | None = None
    num_shards: int | None = None
    seed: int | None = None
    timeout: float | None = None
    check: str | None = None
    transport: str | None = None
    fuse: bool | None = None
    threads: int | None = None
    bind: str | None = None
    hosts: str | None = None
    hostfile: Path | None = None
    launcher: str = "auto"
    mpiexec: str | None = None
    mpi_args: tuple[str, ...] = ()
    label: bool = False
    rank0_only: bool = False
    log_dir: Path | None = None
    max_restarts: int | None = None
    min_ranks: int | None = None
    grace: float = 10.0
    torch_env: bool = False
    profile: Path | None = None


@dataclass(frozen=True)
class StepsJob:
    """The `[job]` table of a job without code."""

    input: Path | tuple[Path, ...]  # each may be a pattern
    output: Path
    gradient: Path | None = None
    dataset: str | None = None
    output_dataset: str | None = None
    gradient_dataset: str | None = None
    dtype: str | None = None
    batch_axis: int = 0
    decode: bool = True
    stack: bool = False
    lazy: bool = False
    steps: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Job:
    """Exactly one of `script`, `module` and `steps` is set."""

    options: Options = field(default_factory=Options)
    env: dict[str, str] = field(default_factory=dict)
    slurm: dict[str, Any] = field(default_factory=dict)
    file: Path | None = None
    script: Path | None = None
    module: str | None = None
    steps: StepsJob | None = None
    args: tuple[str, ...] = ()
    workdir: Path | None = None
    overrides: tuple[str, ...] = ()  # from --set; the other fields have them already

    def where(self, key: str) -> str:
        """How a message names `key`: with the job file and table, if there is a file."""
        return f"{self.file}: job.{key}" if self.file else key
