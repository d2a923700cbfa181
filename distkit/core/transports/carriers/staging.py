"""Carries GPU arrays over any MPI, chunk by chunk through pinned host buffers."""

from collections.abc import Sequence

import numpy as np

from distkit.core.devices.arrays import is_gpu_array
from distkit.core.devices.base import Array, GpuArray
from distkit.core.devices.cuda import gpu_of
from distkit.core.devices.gpus import pinned_empty
from distkit.core.transports.carriers.host import COLLECTIVE_BYTES, HostCarrier, Wait


class AnyArrayCarrier(HostCarrier):
    """A CPU mesh's carrier: `all_reduce` may hand it GPU arrays, which MPI must never see.

    While one chunk crosses the bus, others are under way between ranks. Where an array lies
    changes neither the cuts nor the calls, so each rank can have its own on either side.
    """

    gather_bytes = COLLECTIVE_BYTES
    _pins = False

    def is_direct(self, array: Array) -> bool:
        return isinstance(array, np.ndarray) and array.flags.c_contiguous

    def all_gather(self, flat: Array, counts: Sequence[int], wait: Wait) -> bool:
        if flat.nbytes > self.gather_bytes:
            return False
        if not is_gpu_array(flat):
            return super().all_gather(flat, counts, wait)
        if flat.size:
            staged, start = pinned_empty(flat.shape, flat.dtype), sum(counts[: self.comm.rank])
            own = slice(start, start + counts[self.comm.rank])
            self.copy(staged[own], flat[own])
            super().all_gather(staged, counts, wait)
            self.copy(flat, staged)
        return True

    def _stage(self, chunk: Array) -> tuple[Array, Array]:
        if not self._pins and is_gpu_array(chunk):
            self._pins = True
            self._buffers.clear()
        return super()._stage(chunk)

    def new_buffer(self, nbytes: int) -> Array:
        return pinned_empty(nbytes, np.uint8) if self._pins else super().new_buffer(nbytes)

    def copy(self, target: GpuArray, source: GpuArray) -> None:
        if not target.size:
            return
        if is_gpu_array(source):
            gpu_of(source).call(lambda: source.get(out=target))
        elif is_gpu_array(target):
            _unpack(target, source)
        else:
            super().copy(target, source)


def _unpack(target: GpuArray, staged: np.ndarray) -> None:
    device, direct = gpu_of(target), target.flags.c_contiguous
    landing: GpuArray = target if direct else device.empty(target.shape, target.dtype)
    device.call(landing.set, staged)
    # MPI will fill the buffer again.
    device.synchronize()
    if not direct:
        device.copy(target, landing)


class StagedCarrier(AnyArrayCarrier):
    """A GPU mesh's. Each copy over the bus has a fixed cost, so its chunks are larger."""

    name = "staged"
    chunk_bytes = gather_bytes = 1 << 22
