"""From the `devices` argument to this rank's devices."""

from collections.abc import Sequence
from typing import Any

from distkit.devices.base import Device
from distkit.devices.cpu import Cpu


def choose_devices(spec: Any, node_rank: int = 0, node_size: int = 1) -> tuple[Device, ...]:
    """The devices that `spec` names, for rank `node_rank` of the `node_size` on this node."""
    names = _names(spec)
    if not names:
        raise ValueError("devices: the list is empty; name at least one, such as 'cpu'")
    return tuple(device for name in names for device in _named(name, node_rank, node_size))


def _names(spec: Any) -> list[str]:
    if isinstance(spec, str):
        return [name.strip() for name in spec.split(",")]
    if isinstance(spec, Sequence):
        return [str(name).strip() for name in spec]
    return [str(spec)]


def _named(name: str, node_rank: int, node_size: int) -> list[Device]:
    if name in ("cpu", "auto"):
        return [Cpu()]
    raise ValueError(f"devices: unknown device {name!r}; use 'cpu', 'cuda', 'cuda:N' or 'auto'")
