"""The arguments of `init`, completed from the environment and validated."""

import operator
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

MAX_SHARDS = 65536
CHECK_LEVELS = ("off", "calls", "values")
TRANSPORTS = ("auto", "nccl", "cuda-mpi", "staged")


class Settings(NamedTuple):
    devices: str | Sequence[Any] = "cpu"
    num_shards: int | None = None
    seed: int | None = None
    timeout: float = 1800.0
    check: str = "calls"
    transport: str = "auto"


def shard_count(value: Any, name: str = "num_shards") -> int:
    """Return `value` as a number of shards, or raise an error that calls it `name`."""
    count = operator.index(value)
    if not 1 <= count <= MAX_SHARDS:
        raise ValueError(f"{name} must be between 1 and {MAX_SHARDS}, not {count}")
    return count


def _seed(value: Any) -> int:
    seed = operator.index(value)
    if not 0 <= seed < 2**64:
        raise ValueError(f"seed must be between 0 and 2**64 - 1, not {seed}")
    return seed


def _timeout(value: Any) -> float:
    if not float(value) >= 0:
        raise ValueError(f"timeout must be a number of seconds, or 0 for none, not {value}")
    return float(value)


def _check(value: Any) -> str:
    if value not in CHECK_LEVELS:
        raise ValueError(f"check must be one of {CHECK_LEVELS}, not {value!r}")
    return str(value)


def _transport(value: Any) -> str:
    if value not in TRANSPORTS:
        raise ValueError(f"transport must be one of {TRANSPORTS}, not {value!r}")
    return str(value)


# For each setting: how to read it from text, and how to validate it.
_FIELDS: dict[str, tuple[Callable[[str], Any], Callable[[Any], Any]]] = {
    "devices": (str, lambda devices: devices),
    "num_shards": (int, shard_count),
    "seed": (int, _seed),
    "timeout": (float, _timeout),
    "check": (str, _check),
    "transport": (str, _transport),
}


def read_settings(**given: Any) -> Settings:
    """Take each setting from `given`, else from its DISTKIT_* variable, else its default."""
    values = {}
    for name, (parse, validate) in _FIELDS.items():
        variable = f"DISTKIT_{name.upper()}"
        if given.get(name) is not None:
            values[name] = validate(given[name])
        elif text := os.environ.get(variable, "").strip():
            try:
                values[name] = validate(parse(text))
            except ValueError as error:
                raise ValueError(f"{variable}={text!r}: {error}") from None
    return Settings(**values)
