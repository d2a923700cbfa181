"""From the `devices` argument to this rank's devices."""

import re
from collections.abc import Sequence
from typing import Any

from distkit.core.devices import gpus
from distkit.core.devices.base import Device
from distkit.core.devices.cpu import Cpu
from distkit.core.devices.cuda import Gpu
from distkit.core.layout.placement import part_start


def choose_devices(spec: Any, place: int = 0, sharers: int = 1) -> tuple[Device, ...]:
    """The devices that `spec` names, for the rank at `place` among the `sharers` of its GPUs."""
    return tuple(device for name in device_names(spec) for device in _named(name, place, sharers))


def device_names(spec: Any) -> list[str]:
    """`spec` as a list of "cpu", "cuda" and "cuda:N", all of which exist."""
    if isinstance(spec, str):
        spec = spec.split(",")
    names = [str(name).strip() for name in (spec if isinstance(spec, Sequence) else [spec])]
    if not names:
        raise ValueError("devices: the list is empty; name at least one, such as 'cpu'")
    return [_checked(name) for name in names]


def shared_gpus(names: Sequence[str]) -> tuple[str, ...]:
    """The cards of which this rank wants a share. Ranks that name the same ones divide them.

    Those are the ranks of one node, unless a scheduler shows each its own cards.
    """
    return tuple(map(gpus.identity, range(gpus.count_gpus()))) if "cuda" in names else ()


def _checked(name: str) -> str:
    if name == "cpu":
        return name
    if not re.fullmatch(r"auto|cuda(:[0-9]{1,9})?", name):
        raise ValueError(f"devices: unknown device {name!r}; use 'cpu', 'cuda', 'cuda:N' or 'auto'")
    try:
        count = gpus.count_gpus()
    except gpus.NoGpuError as error:
        if name == "auto":
            return "cpu"
        raise RuntimeError(
            f"devices: {name!r} needs a GPU, but {error}. Use 'auto' to fall back to the CPU."
        ) from error
    if int(name.partition(":")[2] or 0) >= count:
        raise ValueError(
            f"devices: there is no {name!r}; the last GPU that this process sees is "
            f"'cuda:{count - 1}'{gpus.visibility_note()}"
        )
    return "cuda" if name == "auto" else name


def _named(name: str, place: int, sharers: int) -> list[Device]:
    if name == "cpu":
        return [Cpu()]
    if name == "cuda":
        return [Gpu(index) for index in share(gpus.count_gpus(), place, sharers)]
    return [Gpu(int(name.partition(":")[2]))]


def share(count: int, place: int, sharers: int) -> range:
    """A run of the `count` GPUs; with too few, neighbouring ranks have the same one."""
    if count < sharers:
        return range(place * count // sharers, place * count // sharers + 1)
    return range(part_start(count, sharers, place), part_start(count, sharers, place + 1))
