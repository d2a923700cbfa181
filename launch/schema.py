"""The keys of a job file, their types and their limits."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo

from distkit.launch.job import MAX_RANKS, MAX_SEED, MAX_THREADS
from distkit.launch.variables import checked_devices
from distkit.settings import MAX_SHARDS

MAX_STEPS = 1000


class SpeltFloat(float):
    """A float that keeps its spelling, so that an argument 3.10 does not become "3.1"."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __str__(self) -> str:
        return self.text


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("no command, path or variable can hold a NUL character")
    return text


def _number_as_text(value: object) -> object:
    return str(value) if type(value) in (int, SpeltFloat) else value


def _joined(value: object) -> object:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return ",".join(value)
    return value


def _beside_job_file(value: object, info: ValidationInfo) -> Path:
    if not isinstance(value, str) or not value:
        raise ValueError("expected a path in quotes")
    return Path(info.context or ".", os.path.expanduser(_without_nul(value)))


def _matching(pattern: str, meaning: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"expected {meaning}")
        return text

    return AfterValidator(check)


Text = Annotated[str, AfterValidator(_without_nul)]
Word = Annotated[Text, BeforeValidator(_number_as_text)]
CommaList = Annotated[Text, BeforeValidator(_joined)]
JobPath = Annotated[Path, BeforeValidator(_beside_job_file)]
Count = Annotated[int, Field(ge=1, le=MAX_RANKS)]
VariableName = Annotated[str, _matching(r"[A-Za-z_]\w*", "a name of letters, digits and _")]
SlurmValue = Annotated[
    Word, _matching(r"\w[\w.,:=@%/+*&|()\[\]-]*", "one word, without spaces, quotes, # or $")
]
SlurmPath = Annotated[str, _matching(r"[\w./%][\w./%+-]*", "a path of letters, digits and ./%+-_")]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)


class LaunchTable(Table):
    ranks: Count | None = None
    devices: Annotated[CommaList, AfterValidator(checked_devices)] | None = None
    num_shards: Annotated[int, Field(ge=1, le=MAX_SHARDS)] | None = None
    seed: Annotated[int, Field(ge=0, le=MAX_SEED)] | None = None
    timeout: Annotated[float, Field(ge=0)] | None = None
    check: Literal["off", "calls", "values"] | None = None
    threads: Annotated[int, Field(ge=1, le=MAX_THREADS)] | None = None
    bind: Literal["none", "core", "socket", "numa"] | None = None
    hosts: CommaList | None = None
    hostfile: JobPath | None = None
    launcher: Literal["auto", "mpiexec", "srun"] = "auto"
    mpiexec: Text | None = None
    mpi_args: list[Word] = []
    label: bool = False
    log_dir: JobPath | None = None


class SlurmTable(Table):
    """All but `modules` and `mpi` are sbatch options of the same name."""

    job_name: SlurmValue | None = None
    account: SlurmValue | None = None
    partition: SlurmValue | None = None
    qos: SlurmValue | None = None
    reservation: SlurmValue | None = None
    constraint: SlurmValue | None = None
    time: SlurmValue | None = None
    nodes: Count | None = None
    ntasks_per_node: Count | None = None
    cpus_per_task: Count | None = None
    gpus_per_node: SlurmValue | None = None
    gres: SlurmValue | None = None
    mem: SlurmValue | None = None
    mem_per_cpu: SlurmValue | None = None
    exclusive: bool = False
    output: SlurmPath | None = None
    modules: list[SlurmValue] = []
    mpi: SlurmValue | None = None


class StepsJob(Table):
    input: JobPath
    dataset: Text | None = None
    dtype: Text | None = None
    batch_axis: int = 0
    output: JobPath
    output_dataset: Text | None = None
    gradient: JobPath | None = None
    gradient_dataset: Text | None = None
    steps: Annotated[list[dict[str, Any]], Field(max_length=MAX_STEPS)] = []


class CodeJob(Table):
    script: JobPath | None = None
    module: Text | None = None
    args: list[Word] = []
    workdir: JobPath | None = None


class JobFile(Table):
    launch: LaunchTable = Field(default_factory=LaunchTable)
    env: dict[VariableName, Word] = {}
    slurm: SlurmTable | None = None
    job: dict[str, Any]
