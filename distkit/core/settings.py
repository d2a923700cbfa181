"""The arguments of `init`, completed from the environment and validated.

The launcher's flags and job files take their limits from here.
"""

import operator
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

MAX_SHARDS = 65536
SEED_BITS = 64


class Settings(NamedTuple):
    devices: str | Sequence[Any] = "cpu"
    num_shards: int | None = None
    seed: int | None = None
    timeout: float = 1800.0
    check: str = "values"
    transport: str = "auto"
    fuse: bool = True


# Schemas of pydantic's core, as plain dicts so that only validating a value imports the library.
SCHEMAS: dict[str, Any] = {
    "num_shards": {"type": "int", "ge": 1, "le": MAX_SHARDS},
    "seed": {"type": "int", "ge": 0, "le": 2**SEED_BITS - 1},
    "timeout": {"type": "float", "ge": 0},
    "check": {"type": "literal", "expected": ["off", "calls", "values"]},
    "transport": {"type": "literal", "expected": ["auto", "nccl", "cuda-mpi", "staged"]},
    "fuse": {"type": "bool"},
}


class _Type(NamedTuple):
    from_text: Callable[[str], Any]
    from_argument: Callable[[Any], Any]  # such as one of NumPy's scalars
    wanted: str  # for messages, filled in from the schema


_TYPES = {
    "int": _Type(int, operator.index, "between {ge} and {le}"),
    "float": _Type(float, float, "a number of seconds, or 0 for none"),
    "bool": _Type(str, lambda flag: flag, "True or False, or 1 or 0"),
    "literal": _Type(str, str, "one of {expected}"),
}


def shard_count(value: Any, name: str = "num_shards") -> int:
    """Return `value` as a number of shards, or raise an error that calls it `name`.

    Ops call this for every split, so it does without the library.
    """
    count = operator.index(value)
    if not 1 <= count <= MAX_SHARDS:
        raise _refusal(name, SCHEMAS["num_shards"], count)
    return count


def read_settings(**given: Any) -> Settings:
    """Take each setting from `given`, else from its DISTKIT_* variable, else its default."""
    values = {}
    for name in Settings._fields:
        variable = f"DISTKIT_{name.upper()}"
        if given.get(name) is not None:
            values[name] = _validated(name, given[name], is_text=False)
        elif text := os.environ.get(variable, "").strip():
            try:
                values[name] = _validated(name, text, is_text=True)
            except ValueError as error:
                raise ValueError(f"{variable}={text!r}: {error}") from None
    return Settings(**values)


def _validated(name: str, given: Any, is_text: bool) -> Any:
    if name not in SCHEMAS:
        return given  # only choosing the devices shows whether they exist
    from pydantic_core import SchemaValidator, ValidationError

    schema = SCHEMAS[name]
    kind = _TYPES[schema["type"]]
    value = kind.from_text(given) if is_text else kind.from_argument(given)
    try:
        return SchemaValidator(schema).validate_python(value)
    except ValidationError:
        raise _refusal(name, schema, value) from None


def _refusal(name: str, schema: dict[str, Any], value: Any) -> ValueError:
    wanted = _TYPES[schema["type"]].wanted.format_map(schema)
    return ValueError(f"{name} must be {wanted}, not {value!r}")
