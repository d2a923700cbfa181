"""A layout plus this rank's arrays, and running a function on each of them."""

import abc
import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distkit.core.devices import blas
from distkit.core.devices.base import Array, Device
from distkit.core.devices.dtypes import is_bfloat16
from distkit.core.layout.layouts import Layout, terms
from distkit.core.layout.plans import Box, Tile
from distkit.core.mesh import Mesh
from distkit.engine import native
from distkit.engine.storage.formulas import Formula

# With fewer elements than this, waking a thread costs more than the work that it takes over.
PARALLEL_SIZE = 1 << 17


class Slot:
    """Where one local block lives and what it covers. Every kernel gets one."""

    __slots__ = ("device", "index", "position", "shape", "start", "xp")

    def __init__(self, device: Device, layout: Layout, index: int, position: int) -> None:
        self.device, self.xp = device, device.xp
        self.index, self.position = index, position  # among all blocks, and among this rank's
        self.shape = layout.block_shape(index)
        self.start = 0 if layout.split is None else layout.spans.starts[index]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def empty(self, dtype: np.dtype) -> Array:
        return self.device.empty(self.shape, dtype)

    def zeros(self, dtype: np.dtype) -> Array:
        return self.device.zeros(self.shape, dtype)


Kernel = Callable[..., Any]  # most return a block


@functools.lru_cache(maxsize=1024)
def slots(mesh: Mesh, layout: Layout) -> tuple[Slot, ...]:
    place, count = mesh.placement, layout.num_shards
    return tuple(
        Slot(mesh.devices[place.local_device_of(index, count) if count else 0], layout, index, at)
        for at, index in enumerate(place.local_blocks(layout))
    )


class Rule(abc.ABC):
    """How a pending array follows from its operands: a map, a move, or a kernel's call."""

    __slots__ = ()
    is_traced = False  # a map or a move, which the evaluator sees through
    is_kept = False  # the array keeps its rule and its operands once it is finished
    in_parts = False  # `part` gives a Formula, so that nobody has to make a whole block
    # Of streams, which streams.py describes.
    overlaps = False  # its tiles are windows, which take more memory as copies

    def file(self, data: "Sharded") -> Callable[[Tile], np.ndarray] | None:
        """For a file, a function that gives any rank any tile of the whole, finished or not."""
        return None

    def streams(self, data: "Sharded") -> bool:
        """Whether a pending split array is a stream, or is computed from one tile by tile."""
        return False

    def read(self, data: "Sharded", slot: Slot, box: Box) -> Array:
        """A box of a streamed array's block, for reading."""
        raise NotImplementedError

    @abc.abstractmethod
    def finish(self, data: "Sharded") -> None:
        """Compute the local blocks, and `keep` them. This never communicates."""

    def part(self, data: "Sharded", slot: Slot) -> Any:
        """What a kernel in `slot` reads of a pending array, which need not be finished for it."""
        self.finish(data)
        return data.block(slot)


class Sharded(native.NodeBase):
    """One array of a mesh, without a gradient: a node of the engine's expressions.

    It is a buffer if its blocks are `stored`. Otherwise it is pending, and its `rule` computes it
    from its `operands` when something reads `blocks`. It never changes while anything shares it,
    so a write to an operand of pending work goes to a copy.
    """

    __slots__ = (
        *("__weakref__", "mesh", "layout", "dtype", "stored", "rule", "operands"),
        *("reach", "held", "ghosts", "call_site", "runs", "steps", "traits"),
        *("copies", "summary", "is_lent"),
    )  # fmt: skip

    # `Sharded(mesh, layout, dtype, blocks, rule=None, operands=())`
    mesh: Mesh
    layout: Layout
    dtype: np.dtype
    stored: Any
    rule: Any
    operands: Sequence[Any]  # a tuple, for a map or a move
    # Rows beyond a shard's own: see fusion/ghosts.py.
    reach: Any
    held: Any
    ghosts: Any
    # For fusion/scheduler.py.
    call_site: Any
    runs: int
    steps: int
    traits: Any
    copies: dict[Device, Array] | None
    summary: Any  # hashes of the values, for the agreement check and `recompute`
    # A replicated block that is the caller's own array, of any dtype, strides and device.
    # Only `exchange` reads one, and it copies just the rows that it needs.
    is_lent: bool

    @property
    def blocks(self) -> list[Array]:
        if self.stored is None:
            self.rule.finish(self)
        return self.stored

    def finish(self) -> None:
        """Compute the `blocks` now, if they would otherwise be computed when first read."""
        if self.stored is None:
            self.rule.finish(self)

    def keep(self, blocks: list[Array]) -> None:
        """For a rule: these are the blocks, so the operands can go."""
        if self.stored is None:  # unless another thread was first
            self.stored, self.steps = blocks, 0
            if not self.rule.is_kept:
                self.operands = ()

    def form(self) -> tuple[Any, ...]:
        """All that the plan of an op on this array follows from. A slice has its source's rows."""
        holder = self.operands[0] if self.reach is self.rule and self.operands else self
        return self.mesh, self.layout, self.dtype, self.reach, holder.held

    @property
    def in_parts(self) -> bool:
        return bool(self.operands) and self.rule.in_parts

    @property
    def is_streamed(self) -> bool:
        return self.stored is None and self.mesh.has_streams and self.rule.streams(self)

    @property
    def is_lazy(self) -> bool:
        """Whether to finish it may take more memory than there is."""
        return self.is_streamed or self.in_parts

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        # numpy.ma takes any operand's `_data` for its values, and a tensor's is this object.
        raise TypeError(
            "masked arrays are not supported beside tensors; pass array.filled(...) instead, or "
            "give numpy.ma x.numpy()"
        )

    def whole_on(self, device: Device) -> Array:
        """A replicated array's block on one of this rank's devices."""
        if device.kind == "cpu" or device is self.mesh.devices[0]:
            return self.blocks[0]
        if self.copies is None:
            self.copies = {}
        if device not in self.copies:
            self.copies[device] = device.put(self.blocks[0])
        return self.copies[device]

    def finished_block(self, slot: Slot) -> Array:
        """`block`, once all of them are computed and kept."""
        return self.blocks[slot.position] if self.layout.num_shards else self.whole_on(slot.device)

    def part(self, slot: Slot) -> Any:
        """`block`, or a Formula for it."""
        return self.rule.part(self, slot) if self.in_parts else self.block(slot)

    def block(self, slot: Slot) -> Array:
        """The block that a kernel running in `slot` reads."""
        if self.stored is None:
            part = self.rule.part(self, slot)
            return as_block(slot, part.expanded() if type(part) is Formula else part, self.dtype)
        return self.stored[slot.position] if self.layout.num_shards else self.whole_on(slot.device)

    def changed(self) -> None:
        """Forget what was derived from the values; they were overwritten in place."""
        self.rule, self.operands = None, ()
        self.copies = self.summary = self.reach = self.held = self.ghosts = None


native.know(Sharded=Sharded, Slot=Slot, numpy=np)


def per_block(
    mesh: Mesh,
    layout: Layout,
    kernel: Kernel,
    *operands: Any,
    heavy: bool = False,
    uses_blas: bool = False,
) -> list[Any]:
    """Call `kernel(slot, *operands)` for each local block of `layout`, on its device.

    An operand that has shards, as many as `layout`, gives the matching one; a replicated
    operand gives its whole; anything else is passed as it is. If a shard fails, the other ranks
    are told. `heavy` says that the calls are worth a thread each, whatever the arrays' sizes.
    """
    return for_blocks(mesh, layout, kernel, operands, heavy, uses_blas)


def for_blocks(
    mesh: Mesh,
    layout: Layout,
    kernel: Kernel,
    operands: Sequence[Any],
    heavy: bool = False,
    uses_blas: bool = False,
) -> list[Any]:
    """`per_block`, for a caller that has the operands in a list. To unpack one takes a while."""
    here, devices = slots(mesh, layout), mesh.devices
    # The bits are pinned, or the devices are the threads.
    pins_blas = uses_blas and (mesh.is_pinned or len(devices) > 1) and mesh.is_on_cpus
    try:
        if len(here) == 1 and mesh.is_on_cpus and not pins_blas:
            return [kernel(*native.arguments(here[0], operands))]
        tasks = [(slot.device, native.arguments(slot, operands)) for slot in here]
        if len(devices) > 1 and not heavy:
            heavy = _largest(layout, operands) >= PARALLEL_SIZE
        with blas.SingleThreaded() if pins_blas else contextlib.nullcontext():
            return devices[0].run(kernel, tasks, heavy)
    except Exception as error:
        if layout.num_shards:  # work on a replicated array fails on every rank by itself
            mesh.transport.fail(error)
        raise


def _largest(layout: Layout, operands: Sequence[Any]) -> int:
    return max([layout.size, *(x.layout.size for x in operands if isinstance(x, Sharded))])


def compute(
    mesh: Mesh,
    layout: Layout,
    dtype: np.dtype,
    kernel: Kernel,
    *operands: Any,
    heavy: bool = False,
    uses_blas: bool = False,
) -> Sharded:
    """The array whose blocks `kernel` returns, cast to `dtype`; see `per_block`."""
    return computed(mesh, layout, dtype, kernel, operands, heavy, uses_blas)


def computed(
    mesh: Mesh,
    layout: Layout,
    dtype: np.dtype,
    kernel: Kernel,
    operands: Sequence[Any],
    heavy: bool = False,
    uses_blas: bool = False,
) -> Sharded:
    """`compute`, with the operands in a list."""
    blocks = for_blocks(mesh, layout, kernel, operands, heavy, uses_blas)
    for block in blocks:
        if (block.dtype is not dtype and block.dtype != dtype) or isinstance(block, np.generic):
            blocks = [as_block(*pair, dtype) for pair in zip(slots(mesh, layout), blocks)]
            break
    return Sharded(mesh, layout, dtype, blocks)


def as_block(slot: Slot, value: Array, dtype: np.dtype) -> Array:
    """NumPy hands back a scalar in place of a 0-d array."""
    if value.dtype == dtype and not isinstance(value, np.generic):
        return value
    return converted(slot, value, dtype)


def converted(slot: Slot, block: Array, dtype: np.dtype) -> Array:
    """A kernel: a C-ordered copy as `dtype`. Complex to real keeps the real part."""
    loses_a_part = block.dtype.kind == "c" and dtype.kind in "fiu"
    return slot.device.clone(block.real if loses_a_part else block, dtype)


def copied(data: Sharded, dtype: np.dtype | None = None) -> Sharded:
    """A copy, `converted` to `dtype` if that is given."""
    to = data.dtype if dtype is None else dtype
    return compute(data.mesh, data.layout, to, converted, data, to)


@functools.cache
def accumulator(dtype: Any) -> np.dtype:
    """The dtype to sum `dtype` in: float16 and bfloat16 have too few digits."""
    return np.dtype(np.float32 if dtype == np.float16 or is_bfloat16(np.dtype(dtype)) else dtype)


def ragged(num_shards: int) -> Layout:
    """The layout of an op's scratch arrays: one per shard, in shapes that only its rank knows."""
    return terms((), num_shards)
