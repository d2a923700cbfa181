"""The keys of a job file, their types and their limits.

These are schemas of pydantic's core, which loads in a fraction of the time that its models take:
every launch pays for the import.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic_core import CoreSchema, SchemaValidator
from pydantic_core import core_schema as core

from distkit.launch.jobs.job import LIMITS
from distkit.launch.jobs.variables import checked_devices

MAX_STEPS = 1000

Keys = dict[str, CoreSchema]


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


def _beside_job_file(text: str, info: core.ValidationInfo) -> Path:
    if not text:
        raise ValueError("the path is empty")
    return Path(info.context or ".", os.path.expanduser(text))


def _one_or_several(value: object, validate: core.ValidatorFunctionWrapHandler) -> Any:
    return tuple(map(validate, value)) if isinstance(value, list) and value else validate(value)


def _early_signal(text: str) -> str:
    """In sbatch's words. "B:" sends it to the batch script, which has become the launcher."""
    match = re.fullmatch(r"(?:(?:B:)?(?:SIG)?(USR1|TERM)@)?([0-9]{1,5})", text)
    if not match or not 1 <= int(match[2]) <= 65535:
        raise ValueError('expected the seconds before the time limit, up to 65535, or "USR1@120"')
    return f"B:{match[1] or 'USR1'}@{match[2]}"


def _then(schema: CoreSchema, convert: Callable[[Any], Any]) -> CoreSchema:
    return core.no_info_after_validator_function(convert, schema)


def _matching(schema: CoreSchema, pattern: str, meaning: str) -> CoreSchema:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"expected {meaning}")
        return text

    return _then(schema, check)


def _table(keys: Keys, required: tuple[str, ...] = ()) -> CoreSchema:
    fields = {key: core.typed_dict_field(keys[key], required=key in required) for key in keys}
    return core.typed_dict_schema(fields, extra_behavior="forbid")


_TEXT = _then(core.str_schema(), _without_nul)
_WORD = core.no_info_before_validator_function(_number_as_text, _TEXT)
_WORDS = _then(core.list_schema(_WORD), tuple)
_COMMA_LIST = core.no_info_before_validator_function(_joined, _TEXT)
_PATH = core.with_info_after_validator_function(_beside_job_file, _TEXT)
_VARIABLE = _matching(_TEXT, r"[A-Za-z_]\w*", "a name of letters, digits and _")
# Such a value can neither end its #SBATCH line nor add an option to it.
_SLURM_WORD = _matching(
    _WORD, r"[\w\[(][\w.,:=@%/+*&|()\[\]-]*", "one word, without spaces, quotes, # or $"
)

LAUNCH: Keys = {
    **LIMITS,
    "devices": _then(_COMMA_LIST, checked_devices),
    "hosts": _COMMA_LIST,
    "hostfile": _PATH,
    "mpiexec": _TEXT,
    "mpi_args": _WORDS,
    "label": core.bool_schema(),
    "rank0_only": core.bool_schema(),
    "log_dir": _PATH,
    "torch_env": core.bool_schema(),
    "profile": _PATH,
}
# All but `modules` and `mpi` are sbatch options of the same name.
SLURM: Keys = {
    **dict.fromkeys(("job_name", "account", "partition", "qos", "reservation"), _SLURM_WORD),
    **dict.fromkeys(("constraint", "time", "gpus_per_node", "gres"), _SLURM_WORD),
    **dict.fromkeys(("mem", "mem_per_cpu", "mpi"), _SLURM_WORD),
    **dict.fromkeys(("nodes", "ntasks_per_node", "cpus_per_task"), LIMITS["ranks"]),
    **dict.fromkeys(("exclusive", "requeue"), core.bool_schema()),
    "signal": _then(_WORD, _early_signal),
    "output": _matching(_TEXT, r"[\w./%][\w./%+-]*", "a path of letters, digits and ./%+-_"),
    "modules": core.list_schema(_SLURM_WORD),
}
CODE_JOB: Keys = {"script": _PATH, "module": _TEXT, "args": _WORDS, "workdir": _PATH}
STEPS_JOB: Keys = {
    "input": core.no_info_wrap_validator_function(_one_or_several, _PATH),
    **dict.fromkeys(("output", "gradient"), _PATH),
    **dict.fromkeys(("dataset", "output_dataset", "gradient_dataset", "dtype"), _TEXT),
    "batch_axis": core.int_schema(),
    **dict.fromkeys(("decode", "stack", "lazy"), core.bool_schema()),
    "steps": core.list_schema(core.dict_schema(), max_length=MAX_STEPS),
}
TABLES: Keys = {
    "launch": _table(LAUNCH),
    "env": core.dict_schema(_VARIABLE, _WORD),
    "slurm": _table(SLURM),
    "job": _table(CODE_JOB | STEPS_JOB),
}
KEYS = {"": TABLES, "launch": LAUNCH, "slurm": SLURM, "job": CODE_JOB | STEPS_JOB}  # by table


def takes_text(table: str, key: str, text: str) -> bool:
    """Whether `text` is a valid value for `key` as it stands."""
    schema = _TEXT if table == "env" else KEYS.get(table, {}).get(key)
    return schema is not None and SchemaValidator(schema).isinstance_python(text, strict=True)


def validate(tables: dict[str, Any], folder: Path) -> dict[str, Any]:
    """`tables` with paths anchored at `folder`, or a ValidationError."""
    validator = SchemaValidator(_table(TABLES, required=("job",)))
    valid: dict[str, Any] = validator.validate_python(tables, strict=True, context=folder)
    return valid
