"""Checks that every rank has the same tensors."""

from collections.abc import Mapping
from typing import Any

import torch
from xxhash import xxh3_64_intdigest

from distkit.core.devices.foreign import imported
from distkit.core.errors import MismatchError
from distkit.core.mesh import Mesh
from distkit.core.transports.agreement.journal import call_site

_SAMPLE = 1024  # elements that stand for a tensor under check="calls"
_ROW = 1024


def as_bytes(x: torch.Tensor) -> torch.Tensor:
    flat = x.detach().resolve_conj().resolve_neg().reshape(-1)
    if flat.stride() != (1,):
        flat = flat.clone(memory_format=torch.contiguous_format)
    return flat.view(torch.uint8)


def digest(x: torch.Tensor, is_sample: bool = False) -> int:
    if x.layout != torch.strided:
        x = x.detach().to_sparse().coalesce().values()
    if is_sample:
        x = x.detach().reshape(-1)[:: x.numel() // _SAMPLE + 1]
    data = as_bytes(x)
    if not data.is_cpu and (whole := len(data) // (4 * _ROW) * 4 * _ROW):
        # Only the sums of the rows and of the columns, as integers, leave a GPU.
        words = (data if data.storage_offset() % 4 == 0 else data.clone())[:whole]
        table = words.view(torch.int32).view(-1, _ROW)
        sums = [as_bytes(table.sum(axis, dtype=torch.int32)) for axis in (0, 1)]
        data = torch.cat([*sums, data[whole:]])
    return xxh3_64_intdigest(imported(data))


def version(x: torch.Tensor) -> int:
    return 0 if x.is_inference() else int(x._version)


def require_equal(op: str, mesh: Mesh, tensors: Mapping[str, torch.Tensor], advice: str) -> None:
    """Collective. Raises MismatchError, with the name of the first tensor that differs."""
    if mesh.num_ranks == 1 or mesh.check == "off":
        return
    own = {name: (*x.shape, digest(x, mesh.check == "calls")) for name, x in tensors.items()}
    first, *others = mesh.transport.share(own)
    for rank, other in zip(mesh.transport.members[1:], others):
        if names := [name for name in first | other if first.get(name) != other.get(name)]:
            raise MismatchError(
                f"{op}: {names[0]} differs between rank {mesh.transport.members[0]} and rank "
                f"{rank} at {call_site()}. {advice}"
            )


class Weights:
    """Compares a model's state once a step, however often the step calls the model."""

    def __init__(self) -> None:
        self._versions: Any = None

    def expect_change(self) -> None:
        """An optimizer may write without raising a tensor's version."""
        self._versions = None

    def compare(self, op: str, mesh: Mesh, state: Mapping[str, torch.Tensor]) -> None:
        if mesh.num_ranks == 1 or mesh.check == "off":
            return
        versions = [(id(x), version(x)) for x in state.values()]
        if any(mesh.transport.share(versions != self._versions)):
            require_equal(
                op,
                mesh,
                {f"the model's {name}": x for name, x in state.items()},
                "Every rank must change the model in the same way: look for a learning rate, an "
                "optimizer step or a load_state_dict that depends on the rank.",
            )
        self._versions = versions
