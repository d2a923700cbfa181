"""The mesh: the ordered devices of all ranks."""

import contextlib
import functools
import os
import platform
import secrets
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, Self

import numpy as np

from distkit.core.devices import gpus
from distkit.core.devices.base import Array, Device
from distkit.core.devices.choose import choose_devices, device_names, shared_gpus
from distkit.core.devices.cpu import Cpu
from distkit.core.errors import MismatchError
from distkit.core.generator import default_generator
from distkit.core.layout.placement import Placement
from distkit.core.profiling.recorder import timed
from distkit.core.settings import Settings, read_settings
from distkit.core.transports.agreement.journal import call_site
from distkit.core.transports.agreement.reports import by_rank
from distkit.core.transports.choice import equip
from distkit.core.transports.transport import Transport, connect

_BARRIER = 2  # the signature of `barrier`


class Mesh:
    """The devices of all ranks, in order. Made by `init`.

    `with mesh:` makes it the default, and its generator the default one, for a block of this
    thread or task. Entering and leaving send no messages.

    Attributes:
        rank, num_ranks: this process's number, and how many there are.
        devices: this rank's devices.
        num_devices: the number of devices on all ranks.
        num_shards: the default number of shards.
        comm: an mpi4py communicator over the same ranks, free for your own use; None without MPI.

    A library can have a mesh of its own, from `init(set_default=False)`:

    - The default mesh is where new tensors go. An op on tensors, and `backward`, use the tensors'
      mesh.
    - Each mesh has a generator. A draw uses that of its tensor arguments' mesh, or of the default
      mesh if it has none. Give your mesh a `seed`: with `DISTKIT_SEED` alone, it repeats the
      program's stream.
    - `seed`, `get_generator`, `save_checkpoint` and `load_checkpoint` use the default mesh's
      generator, so call them inside the block.
    - Blocks nest, and the earlier default returns when one ends, also after an exception. An
      `init()` inside a block sets the default until that block ends.
    - A block holds for its own thread or asyncio task. A forked child drops a default mesh that
      uses MPI.
    - Meshes over the same ranks share one agreement check, so every rank must make its calls on
      them in the same order, from one thread at a time.
    """

    auto_shards = 0  # into how many shards a large result of small operands is split; 0 for never

    def __init__(
        self,
        transport: Transport,
        devices: tuple[Device, ...],
        devices_per_rank: tuple[int, ...],
        settings: Settings,
        seed: int,
        transport_reason: str = "",
    ) -> None:
        self.rank, self.num_ranks, self.comm = transport.rank, transport.size, transport.comm
        self.devices = devices
        self.transport, self.transport_reason = transport, transport_reason
        self.placement = _placement(devices_per_rank, transport.rank)
        self.num_devices = self.placement.num_devices
        self.num_shards = settings.num_shards or self.num_devices
        self.is_pinned = settings.num_shards is not None
        self.check = settings.check
        self.generator = default_generator(seed, is_given=settings.seed is not None)
        self.fuse = settings.fuse
        self.is_on_cpus = devices[0].kind == "cpu"
        # For the engine's scheduler: weak references to this rank's pending arrays, oldest first,
        # and how many more bytes they may come to hold before it looks at them.
        self.pending: list[Callable[[], Any]] = []
        self.room = 0
        self.has_streams = False  # so that arrays in memory never look for one

    @functools.cached_property
    def twin(self) -> "Mesh":
        """This mesh as `distkit.numpy` uses it. The two have one state, and their tensors mix."""
        twin = object.__new__(_Twin)
        twin.__dict__ = self.__dict__
        return twin

    def __repr__(self) -> str:
        return (
            f"Mesh(rank={self.rank}, num_ranks={self.num_ranks}, "
            f"devices={[str(device) for device in self.devices]}, num_shards={self.num_shards})"
        )

    def __enter__(self) -> Self:
        _blocks.set((*_blocks.get(), self))
        return self

    def __exit__(self, *error: object) -> None:
        _blocks.set(_blocks.get()[:-1])

    @timed
    def barrier(self) -> None:
        """Finish deferred work, wait for this rank's devices, and then for every rank."""
        while self.pending:
            # The newest first: that frees the steps before it which nothing else needs.
            if (data := self.pending.pop()()) is not None and not data.is_streamed:
                data.finish()
        for device in self.devices:
            device.synchronize()
        self.transport.check(_BARRIER, always=True)


class _Twin(Mesh):
    """Results take their operands' mesh, so this marks all that descend from `distkit.numpy`."""

    @property
    def auto_shards(self) -> int:  # type: ignore[override]
        return self.num_shards


# Shared, so that a new mesh of the same shape finds its plans in the cache.
_placement = functools.lru_cache(maxsize=64)(Placement)


class _Member(NamedTuple):
    """What a rank tells the others when it joins."""

    names: list[str]  # of its devices
    shared_gpus: tuple[str, ...]
    settings: Settings
    fresh_seed: int
    version: str
    platform: str


_default: list[Mesh] = []  # the process's, once there is one
# The mesh of each open `with` block, innermost last. None stands for the process's.
_blocks: ContextVar[tuple[Mesh | None, ...]] = ContextVar("distkit_mesh_blocks", default=())


def present_default() -> Mesh | None:
    """The default mesh, if there is one yet."""
    blocks = _blocks.get()
    return (blocks[-1] if blocks else None) or (_default[0] if _default else None)


def _set_default(mesh: Mesh) -> None:
    """Within a block, only until the block ends."""
    if blocks := _blocks.get():
        _blocks.set((*blocks[:-1], mesh))
    else:
        _default[:] = [mesh]


def _forget_parents_ranks() -> None:
    """A forked child is no rank, so no mesh that uses MPI stays its default."""
    _default[:] = [mesh for mesh in _default if mesh.comm is None]
    _blocks.set(tuple(mesh if mesh and mesh.comm is None else None for mesh in _blocks.get()))


os.register_at_fork(after_in_child=_forget_parents_ranks)


@timed
def init(
    devices: str | Sequence[Any] | None = None,
    *,
    num_shards: int | None = None,
    seed: int | None = None,
    comm: Any = None,
    timeout: float | None = None,
    check: str | None = None,
    transport: str | None = None,
    fuse: bool | None = None,
    set_default: bool = True,
) -> Mesh:
    """Make a mesh and set it as the default. Collective, and optional: the first use calls it.

    An argument left out is read from DISTKIT_DEVICES, DISTKIT_NUM_SHARDS, DISTKIT_SEED,
    DISTKIT_TIMEOUT, DISTKIT_CHECK, DISTKIT_TRANSPORT or DISTKIT_FUSE.

    Args:
        devices: this rank's: "cpu" (the default), "cuda" (its share of the visible GPUs),
            "auto", or a list such as ["cuda:0", "cuda:1"] or ["cpu"] * 4 (four threads).
        num_shards: the default number of shards, one per device unless given. Giving it makes
            results the same, bit for bit, on any mesh.
        seed: of the default generator; drawn on rank 0 unless given.
        comm: an mpi4py communicator, the world unless given. distkit works on a duplicate.
        timeout: seconds to wait for other ranks (1800); 0 waits for ever.
        check: what ranks compare: "values" (the default), every call with all of its replicated
            data; "calls", which is cheaper and takes only a sample of that data; or "off".
        transport: how GPU data passes between ranks: "nccl", "cuda-mpi", "staged" (through the
            host), or "auto" (the default), the first of those that is known to work.
        fuse: False computes every elementwise op at its call, where by default those on large
            tensors wait and then run together. The results are the same.
        set_default: False leaves the default mesh and generator alone; use the new mesh through
            `with mesh:`. Within such a block, a new default lasts until the block ends.
    """
    settings = read_settings(
        devices=devices,
        num_shards=num_shards,
        seed=seed,
        timeout=timeout,
        check=check,
        transport=transport,
        fuse=fuse,
    )
    link = connect(comm, settings.timeout, settings.check != "off")

    def join() -> _Member:
        names, shared = device_names(settings.devices), settings._replace(devices=())
        runs_on = _platform() if "cpu" in names else f"{_platform()}, {gpus.platform()}"
        version = sys.modules["distkit"].__version__
        return _Member(names, shared_gpus(names), shared, secrets.randbits(63), version, runs_on)

    members = link.together(join)
    _compare(members, link)
    # The current GPU stays that of the default mesh, if there is one.
    own, counts = _take_devices(members, link, activate=set_default or not present_default())
    reason = equip(link, own[0], settings.transport)
    seed = members[0].fresh_seed if settings.seed is None else settings.seed
    mesh = Mesh(link, own, counts, settings, seed, reason)
    if set_default:
        _set_default(mesh)
    return mesh


def _take_devices(
    members: list[_Member], link: Transport, activate: bool
) -> tuple[tuple[Device, ...], tuple[int, ...]]:
    """This rank's devices, and how many each rank has."""
    me = members[link.rank]
    sharers = [rank for rank, other in enumerate(members) if other.shared_gpus == me.shared_gpus]
    own: list[Device] = []

    def take() -> int:
        own.extend(choose_devices(me.names, sharers.index(link.rank), len(sharers)))
        if activate:
            own[0].activate()
        return len(own)

    counts = link.together(take)
    return tuple(own), tuple(counts)


def get_mesh() -> Mesh:
    """Return the default mesh, calling `init()` if there is none yet."""
    return present_default() or init()


def keeping_default(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn` with the present default mesh, for a call in backward, when a block may have ended."""
    mesh = present_default()

    def call(*args: Any) -> Any:
        # If there was none, the first call made the process's.
        with mesh or (_default[0] if _default else contextlib.nullcontext()):
            return fn(*args)

    return call


def _compare(members: list[_Member], link: Transport) -> None:
    named = dict(zip(link.members, members))
    for name in ("num_shards", "seed", "check", "transport"):
        values = {r: repr(getattr(member.settings, name)) for r, member in named.items()}
        if len(set(values.values())) > 1:
            raise MismatchError(
                f"init: ranks passed different values for `{name}` at {call_site()}:\n"
                f"{by_rank(values)}\nEvery rank must pass the same {name}, also through "
                f"DISTKIT_{name.upper()}; do not derive it from the rank."
            )
    kinds = [{name.partition(":")[0] for name in member.names} for member in members]
    if len(set().union(*kinds)) > 1:
        listed = {r: " and ".join(sorted(own)) for r, own in zip(named, kinds)}
        raise ValueError(f"init: a mesh cannot mix CPUs and GPUs:\n{by_rank(listed)}")
    versions = {r: member.version for r, member in named.items()}
    if len(set(versions.values())) > 1:
        raise MismatchError(
            f"init: ranks run different versions of distkit at {call_site()}:\n"
            f"{by_rank(versions)}\nInstall one version on every host."
        )
    if link.journal:
        link.journal.platforms = {r: member.platform for r, member in named.items()}


@functools.cache
def _platform() -> str:
    features = np.show_config(mode="dicts").get("SIMD Extensions", {}).get("found", [])
    return (
        f"NumPy {np.__version__}, Python {platform.python_version()}, "
        f"{platform.machine()} {' '.join(features)}"
    )


class _DryTransport(Transport):
    size = 2

    def share(self, value: Any) -> list[Any]:
        return [value, value]


class _DryCpu(Cpu):
    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        return self.zeros(shape, dtype)


def dry_mesh() -> Mesh:
    """A mesh whose shards all lie on a rank that does not exist.

    Ops then work out shapes, dtypes and errors without data. Replicated results are zeros.
    """
    return Mesh(_DryTransport(), (_DryCpu(),), (0, 1), Settings(), 0)
