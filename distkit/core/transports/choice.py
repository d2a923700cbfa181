"""Which carrier a mesh uses. All ranks reach the same choice, from the same facts."""

import ctypes
import functools
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from distkit.core.devices import gpus
from distkit.core.devices.base import Device
from distkit.core.devices.cuda import Gpu
from distkit.core.transports.agreement.reports import name_ranks
from distkit.core.transports.carriers.direct import CudaMpiCarrier, NcclCarrier
from distkit.core.transports.carriers.staging import AnyArrayCarrier, StagedCarrier
from distkit.core.transports.process.runtime import running_mpi
from distkit.core.transports.transport import MpiTransport, Transport


class Offer(NamedTuple):
    """What one rank can do."""

    gpu: str  # the identity of its first GPU, which speaks for the rank
    has_nccl: bool
    cuda_aware_mpi: bool


@functools.cache
def is_cuda_aware(mpi: Any) -> bool:
    """What the library says of itself. It can be too modest, where only its UCX knows CUDA."""
    query = getattr(ctypes.CDLL(mpi.__file__), "MPIX_Query_cuda_support", None)
    return bool(query and query())


def nccl_obstacle(offers: Sequence[Offer], ranks: Sequence[int]) -> str | None:
    if lacking := [rank for rank, offer in zip(ranks, offers) if not offer.has_nccl]:
        return f"NCCL is not installed on {name_ranks(lacking)}"
    if len({offer.gpu for offer in offers}) < len(offers):
        return "ranks share a GPU, which NCCL refuses"
    return None


def choose(wanted: str, offers: Sequence[Offer], obstacle: str | None) -> tuple[str, str]:
    """The carrier's name, and the reason for it. `obstacle` is why NCCL cannot be used."""
    if wanted == "nccl" and obstacle:
        raise RuntimeError(f"init: transport='nccl' cannot be used: {obstacle}. Try 'auto'.")
    if wanted != "auto":
        return wanted, "it was asked for"
    if not obstacle:
        return "nccl", "every rank has NCCL and a GPU of its own"
    if all(offer.cuda_aware_mpi for offer in offers):
        return "cuda-mpi", f"{obstacle}, and MPI takes GPU memory"
    return "staged", f"{obstacle}, and MPI does not say that it takes GPU memory"


def equip(transport: Transport, device: Device, wanted: str) -> str:
    """Give `transport` the carrier for a mesh whose first device is `device`, and say why."""
    if not isinstance(transport, MpiTransport):
        return "there is one rank"
    mpi, comm = transport.control.mpi, transport.control.data_comm
    if not isinstance(device, Gpu):
        transport.carrier = AnyArrayCarrier(mpi, comm)
        return "the mesh is on CPUs"
    transport.is_on_cpus = False
    may_use_nccl = wanted in ("auto", "nccl")

    def offer() -> Offer:
        has_nccl = may_use_nccl and gpus.load_nccl() is not None
        return Offer(gpus.identity(device.index), has_nccl, is_cuda_aware(mpi))

    offers = tuple(transport.together(offer))
    obstacle = nccl_obstacle(offers, transport.members) or _start_nccl(transport, device, offers)
    name, reason = choose(wanted, offers, obstacle)
    if name == "nccl":
        communicator = _communicators[transport.control, offers]
        transport.carrier = NcclCarrier(mpi, comm, device, gpus.load_nccl(), communicator)
    elif name == "cuda-mpi":
        transport.carrier = CudaMpiCarrier(mpi, comm, device)
    else:
        transport.carrier = StagedCarrier(mpi, comm)
    return reason


# Making one takes about a second and holds GPU memory, so meshes on the same GPUs share it.
_communicators: dict[Any, Any] = {}


def _start_nccl(transport: MpiTransport, device: Gpu, offers: tuple[Offer, ...]) -> str | None:
    """Make the communicator for these GPUs, or return why that failed."""
    if (transport.control, offers) in _communicators:
        return None
    nccl, made = gpus.load_nccl(), []
    try:
        token = transport.together(lambda: None if transport.rank else nccl.get_unique_id())[0]
        arguments = transport.size, token, transport.rank
        transport.together(lambda: made.append(device.call(nccl.NcclCommunicator, *arguments)))
    except nccl.NcclError as error:
        for communicator in made:
            communicator.abort()
        if transport.rank == 0:
            warnings.warn(f"NCCL could not start; NCCL_DEBUG=WARN shows why: {error}", stacklevel=4)
        return f"NCCL could not start ({error})"
    _communicators[transport.control, offers] = made[0]
    return None


def report(mesh: Any) -> dict[str, Any]:
    """For `distkit doctor`: the `transport` between ranks, its `reason`, and `cuda_aware_mpi`."""
    mpi, between_ranks = running_mpi(), isinstance(mesh.transport, MpiTransport)
    return {
        "transport": mesh.transport.carrier.name if between_ranks else "local",
        "reason": mesh.transport_reason,
        "cuda_aware_mpi": is_cuda_aware(mpi) if mpi else None,
    }
